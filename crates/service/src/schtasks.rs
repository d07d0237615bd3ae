//! A Task Scheduler task at logon, which runs a script that runs the daemon.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use ac_journal::DaemonLock;
use ac_os::platform::folder_variable;

use crate::{
    ServiceError,
    manager::{Action, Definition, ManagerCommand, ServiceManager, ServiceSpec, escape_xml, text},
};

const TASK: &str = include_str!("../../../service-templates/task.xml");
const LAUNCHER: &str = include_str!("../../../service-templates/launcher.js");
const LAUNCHER_FILE: &str = "launcher.js";
/// Where version 2 registered, so that an install takes its place.
const TASK_FOLDER: &str = r"\ClaudeLocal\";
/// Ending version 2's task leaves its Node process, which runs a file in the state folder.
const END_NODE: &str = "Get-CimInstance Win32_Process | \
    Where-Object { $_.Name -eq 'node.exe' -and $_.CommandLine -and $_.CommandLine.Contains($env:AC_STATE) } | \
    ForEach-Object { Stop-Process -Force -Id $_.ProcessId }";

pub struct TaskScheduler;

impl ServiceManager for TaskScheduler {
    fn definitions(&self, spec: &ServiceSpec) -> Result<Vec<Definition>, ServiceError> {
        let launcher = spec.state.join(LAUNCHER_FILE);
        let launcher_text = text(&launcher)?;
        let between_percents = launcher_text.split('%').skip(1).collect::<Vec<_>>();
        if between_percents
            .iter()
            .rev()
            .skip(1)
            .any(|name| !name.is_empty() && env::var_os(name).is_some())
        {
            return Err(ServiceError::Path(
                launcher,
                "Task Scheduler would expand a variable in it",
            ));
        }
        // The SID, since over ssh USERDOMAIN can be WORKGROUP, which names no account.
        let user = escape_xml(&ac_os::service::account().map_err(ServiceError::Account)?);
        let launcher_text = escape_xml(&launcher_text);
        let values = [("profile", &*spec.profile), ("user", &user), ("launcher", &launcher_text)];
        let task = Definition::fill(task_file(spec), TASK, &values);
        let releases = escape_script(&spec.releases);
        let arguments = spec
            .arguments
            .iter()
            .map(|word| escape_script(word))
            .collect::<Vec<_>>()
            .join("\", \"");
        let script = Definition::fill(
            launcher,
            LAUNCHER,
            &[("releases", &releases), ("arguments", &arguments)],
        );
        Ok(vec![Definition { utf16: true, ..task }, script])
    }

    fn commands(&self, spec: &ServiceSpec, action: Action) -> Vec<ManagerCommand> {
        match action {
            Action::Register => {
                vec![schtasks(spec, "/Create", &["/XML", &task_file(spec).to_string_lossy(), "/F"])]
            }
            Action::Start => vec![schtasks(spec, "/Run", &[])],
            // End the script first, or it would restart the daemon.
            Action::Stop => {
                let kill = |pid: u32| {
                    ManagerCommand::new(["taskkill", "/F", "/PID", &pid.to_string()]).may_fail()
                };
                let end = schtasks(spec, "/End", &[]).may_fail();
                [end].into_iter().chain(DaemonLock::holder(&spec.state).map(kill)).collect()
            }
            Action::KillLeftovers => {
                vec![powershell(END_NODE).with_variable("AC_STATE", &spec.state).may_fail()]
            }
            Action::Unregister => vec![schtasks(spec, "/Delete", &["/F"]).may_fail()],
            Action::Check | Action::Reload => Vec::new(),
        }
    }

    fn export(&self, spec: &ServiceSpec) -> Option<ManagerCommand> {
        // schtasks would print it in the console's code page.
        let export =
            format!("Export-ScheduledTask -TaskPath '{TASK_FOLDER}' -TaskName '{}'", spec.name);
        Some(powershell(&format!(
            "[Console]::OutputEncoding = [Text.UTF8Encoding]::new(); {export}"
        )))
    }

    /// schtasks would print it in the user's language.
    fn state_query(&self, spec: &ServiceSpec) -> ManagerCommand {
        powershell(&format!(
            "(Get-ScheduledTask -TaskPath '{TASK_FOLDER}' -TaskName '{}').State",
            spec.name
        ))
    }

    fn marker(&self, spec: &ServiceSpec) -> String {
        escape_xml(&spec.state.join(LAUNCHER_FILE).to_string_lossy())
    }

    fn stopped_state(&self) -> &'static str {
        "Ready"
    }
}

/// Finds the packaged app, if any, whose private storage receives this process's writes to a
/// folder.
///
/// A logon task cannot see them there. A fresh file is looked for, since old ones prove nothing.
pub fn virtualizing_package(dir: &Path) -> Option<String> {
    let local = folder_variable("LOCALAPPDATA")?;
    let roots = [("Local", Some(local.clone())), ("Roaming", folder_variable("APPDATA"))];
    roots.into_iter().find_map(|(kind, root)| probe(dir, &root?, &local.join("Packages"), kind))
}

fn probe(dir: &Path, root: &Path, packages: &Path, kind: &str) -> Option<String> {
    let existing =
        dir.ancestors().take_while(|dir| dir.starts_with(root)).find(|dir| dir.is_dir())?;
    let nonce = tempfile::tempdir_in(existing).ok()?;
    let relative = nonce.path().strip_prefix(root).ok()?;
    let has_it =
        |it: &fs::DirEntry| it.path().join("LocalCache").join(kind).join(relative).exists();
    let package = fs::read_dir(packages).ok()?.flatten().find(has_it)?;
    Some(package.file_name().to_string_lossy().into_owned())
}

fn task_file(spec: &ServiceSpec) -> PathBuf {
    spec.state.join("task.xml")
}

fn schtasks(spec: &ServiceSpec, verb: &str, rest: &[&str]) -> ManagerCommand {
    let name = format!("{TASK_FOLDER}{}", spec.name);
    ManagerCommand::new(["schtasks", verb, "/TN", &name].iter().chain(rest).copied())
}

fn powershell(script: &str) -> ManagerCommand {
    ManagerCommand::new(["powershell", "-NoProfile", "-NonInteractive", "-Command", script])
}

/// The inside of a JScript string, in ASCII because the host reads a file in the system's code page.
fn escape_script(text: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ (b'\\' | b'"')) => format!("\\{}", char::from(byte)),
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(escape).collect()
}
