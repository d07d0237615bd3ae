//! `console serve`: running the console in the foreground or under a service manager.

use std::path::{Path, PathBuf};

use ac_config::{Folders, Profile};
use ac_console::Console;
use ac_journal::DaemonLock;
use ac_os::host::StopSignals;
use ac_service::Service;
use ac_terminal::{output, output::Format};
use anyhow::Result;
use clap::Args;

use super::options::ServeOptions;
use crate::cli::logs;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    settings: ServeOptions,
    /// For the service manager: serve this folder, and log to a file
    #[arg(long, hide = true, value_name = "DIR")]
    service: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl Serve {
    /// Starts the log and, in a service, adopts the captured environment. This must come before the
    /// runtime starts its threads, because changing the environment is safe only with one thread.
    pub fn prepare(&self) -> Result<()> {
        let service = self.service.as_deref().map(service_folders);
        logs::start(service.as_ref())?;
        let adopted = service.as_ref().map_or(Ok(()), Service::adopt_environment);
        self.log_failure(adopted.map_err(Into::into))
    }

    pub async fn run(self) -> Result<()> {
        let service = self.service.as_deref().map(service_folders);
        self.log_failure(self.serve(service.as_ref()).await)
    }

    /// Nobody reads a service's standard error, so its failure goes to its log too.
    fn log_failure(&self, result: Result<()>) -> Result<()> {
        if let (Err(error), Some(_)) = (&result, &self.service) {
            tracing::error!("{error:#}");
        }
        result
    }

    async fn serve(&self, service: Option<&Folders>) -> Result<()> {
        ac_os::process::allow_many_files();
        let mut stop = StopSignals::listen()?;
        let dir = self.service.clone().map_or_else(Folders::console, Ok)?;
        // By this the service's commands tell whether it runs.
        let _lock = service.map(|folders| DaemonLock::acquire(&folders.state)).transpose()?;
        let settings = self.settings.clone().with_file(&dir)?;
        let console = tokio::select! {
            console = Console::bind(settings.options(dir.clone())?) => console?,
            () = stop.recv() => return Ok(()),
        };
        match (service, self.format.json) {
            (Some(_), _) => {
                tracing::info!("serving {} from {}", console.address().url, dir.display())
            }
            (None, true) => output::line(&serde_json::to_string(console.address())?)?,
            (None, false) => settings.print_next_steps(console.address(), &dir)?,
        }
        let feed_watchdog = async {
            let Some(limit) = ac_os::service::watchdog() else {
                return std::future::pending().await;
            };
            loop {
                ac_os::service::announce_alive();
                tokio::time::sleep(limit / 2).await;
            }
        };
        if service.is_some() {
            ac_os::service::announce_ready();
        }
        let (drain, asked_to_drain) = tokio::sync::oneshot::channel();
        // A second signal does not wait for a replica to drain.
        let stop_twice = async {
            stop.recv().await;
            let _ = drain.send(());
            stop.recv().await;
        };
        tokio::select! {
            () = console.serve(ac_console_pages::routes, async { _ = asked_to_drain.await }) => {}
            () = feed_watchdog, if service.is_some() => {}
            () = stop_twice => {}
        }
        Ok(())
    }
}

/// Where the service of the console in a folder keeps its program and its log.
pub fn service_folders(console: &Path) -> Folders {
    Folders {
        config: console.join("service"),
        state: console.join("service"),
        profile: Profile::default(),
    }
}
