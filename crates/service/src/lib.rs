//! Running the daemon under the system's service manager, and upgrading it.
//!
//! A [`Service`] is one profile's registration. Its program is whichever of the [`Releases`] is
//! current, so an [`upgrade`] switches a pointer and restarts, and never rewrites a definition.
//!
//! The daemon runs one background task from this crate, [`Maintenance::follow`]. An upgrade runs in
//! a process of its own.

mod launchd;
pub mod log;
mod maintenance;
mod manager;
mod previous;
mod releases;
mod removal;
mod schtasks;
mod systemd;
pub mod upgrade;

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use ac_config::{ConfigError, Folders, Format};
use ac_journal::DaemonLock;
use ac_os::{environment::Variables, ipc, platform::Platform};
pub use maintenance::{Drainer, Maintenance};
pub use manager::{Action, Definition, ManagerCommand};
pub use previous::PreviousService;
pub use releases::Releases;
pub use removal::{end_jobs, remove_config, remove_state};
pub use schtasks::virtualizing_package;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use self::{
    launchd::Launchd,
    manager::{ServiceManager, ServiceSpec},
    schtasks::TaskScheduler,
    systemd::Systemd,
};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const RECORD_FILE: &str = "service.json";
/// The variables that the service gets from the shell that installs it. A proxy's URL can hold a
/// password, so they are kept in a private file and not in the definition.
const CAPTURED: [&str; 10] = [
    "PATH",
    "SHELL",
    "HTTPS_PROXY",
    "https_proxy",
    "ALL_PROXY",
    "all_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];
/// Captured in the same way, but only for jobs. Where the shell had none, the service manager's
/// value stays.
const CAPTURED_FOR_JOBS: [&str; 2] = ["HTTP_PROXY", "http_proxy"];
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

pub struct Service {
    folders: Folders,
    spec: ServiceSpec,
    manager: Box<dyn ServiceManager>,
}

/// The content of `service.json`, whose presence means that this state folder has a service.
#[derive(Serialize, Deserialize)]
struct InstallRecord {
    environment: Variables,
}

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("`{command}` failed: {output}")]
    Command { command: String, output: String },
    #[error("a service cannot use the path {0:?}, because {1}; choose another folder")]
    Path(PathBuf, &'static str),
    #[error("cannot tell which user this is")]
    Account(#[source] io::Error),
    #[error("the agent is not installed as a service; run {0}")]
    NotInstalled(String),
    #[error("the agent did not stop within {} seconds", STOP_TIMEOUT.as_secs())]
    StillRunning,
}

impl Service {
    pub fn of(folders: &Folders) -> Result<Self, ServiceError> {
        Ok(Self {
            folders: folders.clone(),
            spec: ServiceSpec::new(folders)?,
            manager: native_manager(),
        })
    }

    /// The reference console's service, which runs this program with these arguments.
    pub fn of_console(folders: &Folders, arguments: &[String]) -> Result<Self, ServiceError> {
        let mut service = Self::of(folders)?;
        // This cannot collide, since every profile's service name begins with `ac-agent`.
        service.spec.name = "ac-console".into();
        service.spec.profile = "console".into();
        service.spec.arguments =
            arguments.iter().map(|word| manager::text(word.as_ref())).collect::<Result<_, _>>()?;
        Ok(service)
    }

    /// Like [`of`](Self::of), but fails unless the service is installed.
    pub fn installed(folders: &Folders) -> Result<Self, ServiceError> {
        if !Self::is_installed(folders) {
            return Err(ServiceError::NotInstalled(folders.command("install")));
        }
        Self::of(folders)
    }

    pub fn is_installed(folders: &Folders) -> bool {
        folders.state.join(RECORD_FILE).exists()
    }

    /// Gives this process the variables that `install` captured. It must have no other thread yet.
    pub fn adopt_environment(folders: &Folders) -> Result<(), ConfigError> {
        if let Some(InstallRecord { environment }) =
            FORMAT.load(&folders.state.join(RECORD_FILE))?
        {
            let kept = |name| (name, environment.get(name).map(String::as_str));
            ac_os::environment::adopt(CAPTURED.map(kept));
            ac_os::environment::adopt(
                CAPTURED_FOR_JOBS.map(kept).into_iter().filter(|it| it.1.is_some()),
            );
        }
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn definitions(&self) -> Result<Vec<Definition>, ServiceError> {
        self.manager.definitions(&self.spec)
    }

    pub fn commands(&self, action: Action) -> Vec<ManagerCommand> {
        self.manager.commands(&self.spec, action)
    }

    /// What the owner should know for the service to stay up.
    pub fn advice(&self) -> Option<String> {
        self.manager.advice(&self.spec)
    }

    /// The service's state in the manager's own words, such as `active`, if the manager can be
    /// reached.
    pub async fn state(&self) -> Option<String> {
        let ran = self.manager.state_query(&self.spec).capture().await.ok()?;
        self.manager.read_state(&ran.stdout.text())
    }

    /// Whether the service was stopped on purpose, so that the manager will not restart it.
    async fn is_stopped(&self) -> bool {
        self.state().await.is_some_and(|state| state == self.manager.stopped_state())
    }

    /// Writes the definitions and registers them, with the shell's variables as they are now.
    pub async fn register(&self) -> Result<(), ServiceError> {
        let names = CAPTURED.iter().chain(&CAPTURED_FOR_JOBS);
        let captured = names.filter_map(|&name| Some((name.into(), std::env::var(name).ok()?)));
        let record = InstallRecord { environment: captured.collect() };
        FORMAT.save(&self.folders.state.join(RECORD_FILE), &record)?;
        self.definitions()?.iter().try_for_each(Definition::write)?;
        self.perform(Action::Register).await
    }

    pub async fn unregister(&self) -> Result<(), ServiceError> {
        self.perform(Action::Unregister).await?;
        for Definition { path, .. } in self.definitions()? {
            remove(&path)?;
        }
        self.perform(Action::Reload).await
    }

    /// Stops the service, and waits until the daemon has exited. Its jobs keep running.
    pub async fn stop(&self) -> Result<(), ServiceError> {
        upgrade::interrupt(&self.folders)?;
        upgrade::reset_starts(&self.folders)?;
        let stop = async {
            // A manager may have started the daemon again just before it was told to stop.
            loop {
                self.perform(Action::Stop).await?;
                let is_up =
                    self.is_answering().await || DaemonLock::holder(&self.folders.state).is_some();
                if !is_up && (!self.manager.stops_in_background() || self.is_stopped().await) {
                    return Ok(());
                }
                sleep(POLL).await;
            }
        };
        timeout(STOP_TIMEOUT, stop).await.map_err(|_| ServiceError::StillRunning)?
    }

    /// Restarts the service. A job may call this, since jobs outlive the daemon.
    pub async fn restart(&self) -> Result<(), ServiceError> {
        self.stop().await?;
        self.perform(Action::Start).await
    }

    pub async fn perform(&self, action: Action) -> Result<(), ServiceError> {
        if matches!(action, Action::Register | Action::Start) {
            self.manager.choose_session(&self.spec).await?;
        }
        for command in self.commands(action) {
            command.run().await?;
        }
        Ok(())
    }

    async fn is_answering(&self) -> bool {
        ipc::connect(&self.folders.state).await.is_ok()
    }
}

impl ServiceError {
    fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        let path = path.to_owned();
        move |source| Self::Io { action, path, source }
    }
}

fn native_manager() -> Box<dyn ServiceManager> {
    // A debug build lets tests run any manager's commands against a fake, on any system.
    let chosen = std::env::var("AC_AGENT_MANAGER").ok().filter(|_| cfg!(debug_assertions));
    match (chosen.as_deref(), Platform::current()) {
        (Some("launchd"), _) | (None, Platform::MacOs) => Box::new(Launchd),
        (Some("schtasks"), _) | (None, Platform::Windows) => Box::new(TaskScheduler),
        _ => Box::new(Systemd),
    }
}

fn remove(path: &Path) -> Result<(), ServiceError> {
    let removed = match fs::symlink_metadata(path) {
        Ok(entry) if entry.is_dir() => ac_os::files::remove_tree(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    };
    removed.map_err(ServiceError::io("remove", path))
}
