//! Builds the command that starts an extension's server.

use std::{path::Path, process::Command, time::Duration};

use ac_config::{Config, Confinement, Folders, expand_home};
use ac_os::{
    programs::{Found, SearchPath},
    tree::JobTag,
};
use ac_protocol::{ErrorCode, Fault, job::Permission};
use ac_sandbox::{PathPolicy, Request, RuntimeNeeds, Sandbox, real};

use crate::manifest::Manifest;

/// The variables that any program needs in order to run. None holds a secret.
const BASE_VARIABLES: [&str; 17] = [
    "APPDATA",
    "COMSPEC",
    "HOME",
    "LANG",
    "LC_ALL",
    "LOCALAPPDATA",
    "LOGNAME",
    "PATH",
    "PATHEXT",
    "PROGRAMFILES",
    "SYSTEMROOT",
    "TEMP",
    "TMP",
    "TMPDIR",
    "TZ",
    "USER",
    "USERPROFILE",
];

/// Everything needed to start a server.
pub struct ServerCommand {
    pub name: String,
    pub command: Command,
    pub sandbox: Option<Sandbox>,
    pub idle: Duration,
    pub tag: JobTag,
}

impl ServerCommand {
    /// Builds the command, replacing `{folder}` and `{data}` in the manifest's command and
    /// variables.
    pub fn new(
        name: &str,
        manifest: &Manifest,
        folder: &Path,
        data: &Path,
        config: &Config,
        folders: &Folders,
    ) -> Result<Self, Fault> {
        let fill = |text: &String| {
            text.replace("{folder}", &folder.to_string_lossy())
                .replace("{data}", &data.to_string_lossy())
        };
        let mut variables = ac_os::environment::merged(config.job_environment());
        variables.retain(|name, _| {
            BASE_VARIABLES.contains(&&*name.to_uppercase()) || manifest.env.contains(name)
        });
        variables
            .extend(manifest.variables.iter().map(|(name, value)| (name.clone(), fill(value))));
        variables.insert("AC_EXTENSION_DATA".into(), data.to_string_lossy().into());
        let mut argv = manifest.command.iter().map(fill);
        let tag = JobTag::random();
        let program = argv.next().unwrap_or_default();
        let search = variables.get("PATH").map_or_else(SearchPath::current, SearchPath::of);
        let found = match Path::new(&program).components().count() {
            1 => search.find(&program).map(|(Found::Program(path) | Found::Shim(path))| path),
            _ => Some(folder.join(&program)),
        };
        let mut command = Command::new(found.ok_or_else(|| {
            Fault::new(
                ErrorCode::SpawnFailed,
                format!("extension {name} cannot start: {program} is not on the PATH"),
            )
        })?);
        command.args(argv).env_clear().envs(variables).current_dir(folder);
        let sandbox =
            confine(name, manifest, &command, data, config, folders).map_err(|mut fault| {
                fault.message = format!("extension {name} cannot start: {}", fault.message);
                fault
            })?;
        Ok(Self { name: name.into(), command, sandbox, idle: manifest.idle(), tag })
    }
}

/// Returns a server's sandbox, unless its manifest or the machine's policy lets it run without one.
fn confine(
    name: &str,
    manifest: &Manifest,
    command: &Command,
    data: &Path,
    config: &Config,
    folders: &Folders,
) -> Result<Option<Sandbox>, Fault> {
    let permission =
        if manifest.full_access { Permission::FullAccess } else { Permission::WorkspaceWrite };
    if config.policy.confinement(permission, false)? != Confinement::Sandbox {
        return Ok(None);
    }
    let paths = PathPolicy::new(config, folders);
    let writable: Vec<_> = manifest.writable.iter().map(|path| expand_home(path)).collect();
    writable.iter().try_for_each(|folder| paths.check(&real(folder)))?;
    let mut needs = RuntimeNeeds {
        readable: command.get_current_dir().map(Into::into).into_iter().collect(),
        writable,
        // It has only the variables that its manifest names.
        variables: vec!["*".into()],
        hosts: manifest.local_network.clone(),
        ..RuntimeNeeds::default()
    };
    let words = [command.get_program()].into_iter().chain(command.get_args());
    needs.add_command(&words.map(|word| word.to_string_lossy().into()).collect::<Vec<_>>());
    let mut sandbox =
        Sandbox::new(config, folders, &Request { permission, workspace: None, hidden: &[] })?;
    sandbox.allow(needs);
    let sandbox = sandbox.with_readable(manifest.readable.iter().map(|path| expand_home(path)));
    let home = if manifest.per_conversation { data } else { Path::new(name) };
    Ok(Some(sandbox.with_private(data).with_lasting_home(home)))
}
