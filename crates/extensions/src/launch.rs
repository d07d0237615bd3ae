//! Builds the command that starts an extension's server.

use std::{
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use ac_config::Config;
use ac_os::{
    programs::{Found, SearchPath},
    tree::JobTag,
};
use ac_protocol::{ErrorCode, Fault};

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
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        tag.mark(&mut command);
        Ok(Self { name: name.into(), command, idle: manifest.idle(), tag })
    }
}
