//! What the three service managers have in common. Each describes only the files to write and the
//! commands to run.

use std::{
    fmt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use ac_config::{ConfigError, Folders};
use ac_os::run::{Finished, Limits, RunError, run};
use futures_util::{FutureExt, future::BoxFuture};
use serde::Serialize;

use crate::{Releases, ServiceError};

/// The timeout is longer than any manager waits for the daemon to start.
const COMMAND_LIMITS: Limits = Limits { time: Duration::from_secs(90), output_bytes: 256 << 10 };

pub trait ServiceManager: Send + Sync {
    /// The files to write. The first is the one that the manager reads.
    fn definitions(&self, spec: &ServiceSpec) -> Result<Vec<Definition>, ServiceError>;

    /// Adapts the written definition to the user's login sessions, before it is registered or
    /// started.
    fn choose_session<'a>(&'a self, _: &'a ServiceSpec) -> BoxFuture<'a, Result<(), ServiceError>> {
        async { Ok(()) }.boxed()
    }

    fn commands(&self, spec: &ServiceSpec, action: Action) -> Vec<ManagerCommand>;

    /// A command that prints the registered definition, if that is not a file of the user's.
    fn export(&self, _: &ServiceSpec) -> Option<ManagerCommand> {
        None
    }

    fn state_query(&self, spec: &ServiceSpec) -> ManagerCommand;

    fn read_state(&self, printed: &str) -> Option<String> {
        Some(printed.trim().to_owned()).filter(|state| !state.is_empty())
    }

    fn stopped_state(&self) -> &'static str;

    /// Whether stopping is asynchronous, so that a start must wait for the stopped state.
    fn stops_in_background(&self) -> bool {
        false
    }

    /// Text that is in this service's first definition, and in no other state folder's.
    fn marker(&self, spec: &ServiceSpec) -> String;

    fn advice(&self, _: &ServiceSpec) -> Option<String> {
        None
    }
}

/// What a service runs, as text that a definition can hold.
pub struct ServiceSpec {
    pub name: String,
    pub profile: String,
    pub home: PathBuf,
    /// The user's folder for every program's settings.
    pub settings: PathBuf,
    pub state: PathBuf,
    pub releases: String,
    /// The program's path, through the link to the current release.
    pub program: String,
    pub arguments: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Fails if the manager cannot be reached.
    Check,
    /// Registers the definitions, after they are written.
    Register,
    Start,
    Stop,
    /// Kills what a replaced service leaves running when it is stopped.
    KillLeftovers,
    /// Unregisters the definitions, before they are removed.
    Unregister,
    /// Makes the manager notice that the definitions were removed.
    Reload,
}

#[derive(Debug, Clone, Serialize)]
pub struct Definition {
    pub path: PathBuf,
    pub text: String,
    #[serde(skip)]
    pub utf16: bool,
}

/// One command to a service manager.
#[derive(Debug, Clone)]
pub struct ManagerCommand {
    argv: Vec<String>,
    variable: Option<(&'static str, PathBuf)>,
    may_fail: bool,
}

impl ServiceSpec {
    pub fn new(folders: &Folders) -> Result<Self, ServiceError> {
        let user = directories::BaseDirs::new().ok_or(ConfigError::NoHome)?;
        let releases = Releases::of(folders);
        let arguments = ["serve".into(), "--service".into()].into_iter().chain(folders.flags());
        Ok(Self {
            name: folders.profile.name().map_or("ac-agent".into(), |it| format!("ac-agent-{it}")),
            profile: folders.profile.to_string(),
            home: user.home_dir().to_owned(),
            settings: user.config_dir().to_owned(),
            state: folders.state.clone(),
            releases: text(releases.dir())?,
            program: text(&releases.linked_program())?,
            arguments: arguments.map(|word| text(word.as_ref())).collect::<Result<_, _>>()?,
        })
    }

    pub fn command(&self) -> impl Iterator<Item = &String> {
        [&self.program].into_iter().chain(&self.arguments)
    }
}

impl Definition {
    /// Fills each `{{name}}` of a template, in one pass, so that no value is taken for a name.
    pub fn fill(path: PathBuf, template: &str, values: &[(&str, &str)]) -> Self {
        let fill = |piece: &str| {
            let Some((name, rest)) = piece.split_once("}}") else { return piece.to_owned() };
            let value = values.iter().find(|(known, _)| *known == name);
            format!("{}{rest}", value.expect("the templates name only what is given").1)
        };
        Self { path, text: template.split("{{").map(fill).collect(), utf16: false }
    }

    pub fn write(&self) -> Result<(), ServiceError> {
        let bytes = if self.utf16 {
            "\u{feff}"
                .encode_utf16()
                .chain(self.text.encode_utf16())
                .flat_map(u16::to_le_bytes)
                .collect()
        } else {
            self.text.clone().into_bytes()
        };
        ac_os::files::replace(&self.path, &bytes).map_err(ServiceError::io("write", &self.path))
    }
}

impl ManagerCommand {
    pub fn new<'a>(argv: impl IntoIterator<Item = &'a str>) -> Self {
        Self { argv: argv.into_iter().map(String::from).collect(), variable: None, may_fail: false }
    }

    /// Ignores a failure, for a command that fails when it has nothing to do.
    pub fn may_fail(self) -> Self {
        Self { may_fail: true, ..self }
    }

    /// Hands a path to a script without making it part of the script.
    pub fn with_variable(self, name: &'static str, value: &Path) -> Self {
        Self { variable: Some((name, value.to_owned())), ..self }
    }

    pub(super) async fn capture(&self) -> Result<Finished, RunError> {
        let mut command = Command::new(&self.argv[0]);
        command.args(&self.argv[1..]).envs(self.variable.clone());
        run(command, COMMAND_LIMITS).await
    }

    pub(super) async fn run(&self) -> Result<(), ServiceError> {
        let output = match self.capture().await {
            Ok(ran) if ran.status.success() || self.may_fail => return Ok(()),
            Ok(ran) => [ran.stderr.text(), ran.stdout.text(), ran.status.to_string()].join(" "),
            Err(_) if self.may_fail => return Ok(()),
            Err(error) => error.to_string(),
        };
        let output = output.split_whitespace().collect::<Vec<_>>().join(" ");
        Err(ServiceError::Command { command: self.to_string(), output })
    }
}

impl fmt::Display for ManagerCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.argv.join(" "))
    }
}

pub fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn text(path: &Path) -> Result<String, ServiceError> {
    match path.to_str() {
        Some(text) if !text.contains(char::is_control) => Ok(text.to_owned()),
        _ => Err(ServiceError::Path(path.to_owned(), "it is not printable text")),
    }
}
