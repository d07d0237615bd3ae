//! Running the console as a service, under the same service managers as the agent.

use std::{env, fs::File, path::Path, time::Duration};

use ac_config::{Folders, VERSION};
use ac_console_api::local::{Address, LocalConsole};
use ac_journal::DaemonLock;
use ac_service::{Action, Releases, Service, log::Log};
use ac_terminal::{note, out, output::Format};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{options::ServeOptions, serve::service_folders};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);
const LOG_LINES_SHOWN: usize = 3;

#[derive(Args)]
pub struct Install {
    #[command(flatten)]
    settings: ServeOptions,
    /// Print the service files that would be written, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

impl Install {
    pub async fn run(self) -> Result<()> {
        let dir = Folders::console()?;
        let folders = service_folders(&dir);
        // Checked now, so that a mistake does not stop a console that is running.
        let settings = self.settings.clone().with_file(&dir)?;
        settings.options(dir.clone())?;
        settings.storage.check_for_service()?;
        let args = ["console".into(), "serve".into(), format!("--service={}", dir.display())];
        let service =
            Service::of_console(&folders, &[&args[..], &self.settings.flags()?].concat())?;
        let files = service.definitions()?;
        if self.dry_run {
            return self.format.print(&json!({ "files": files }), |_| {
                files.iter().try_for_each(|file| {
                    out!("Would write {}:", file.path.display())?;
                    file.text
                        .lines()
                        .try_for_each(|line| out!("{}", format!("    {line}").trim_end()))
                })
            });
        }
        if let Some(running) = LocalConsole::find(&dir)?
            && DaemonLock::holder(&folders.state).is_none()
        {
            bail!(
                "a console (pid {}) is serving {} in the foreground; stop it first, and no job will notice",
                running.address.pid,
                dir.display()
            );
        }
        ensure!(
            service.conflicting_service().await?.is_none(),
            "the service {} is another console's; uninstall that one first",
            service.name()
        );
        service.perform(Action::Check).await.context(
            "cannot reach your service manager, which `su`, `sudo` and most containers lack; run `ac-agent console serve` in the foreground",
        )?;

        let releases = Releases::of(&folders);
        let this = env::current_exe().and_then(File::open);
        let release = releases.add(VERSION, this.context("cannot read this program")?)?;
        service.stop().await?;
        releases.switch_to(&release)?;
        service.register().await?;
        let address = match start(&service, &dir).await {
            Ok(address) => address,
            Err(error) => {
                // Or its manager would go on starting it.
                service.stop().await?;
                for line in Log::of(&folders).tail(LOG_LINES_SHOWN) {
                    note!("log: {line}");
                }
                bail!("the console did not start: {error:#}");
            }
        };
        releases.prune();
        if let Some(advice) = service.advice() {
            note!("{advice}");
        }
        let installed = json!({ "installed": true, "service": service.name(), "address": address, "log": Log::of(&folders).path() });
        self.format.print(&installed, |_| settings.print_next_steps(&address, &dir))
    }
}

pub async fn uninstall(format: Format) -> Result<()> {
    let dir = Folders::console()?;
    let folders = service_folders(&dir);
    ensure!(
        Service::is_installed(&folders),
        "the console in {} is not installed as a service",
        dir.display()
    );
    let service = Service::of_console(&folders, &[])?;
    service.stop().await?;
    service.unregister().await?;
    ac_os::files::remove_tree(&folders.state)
        .with_context(|| format!("cannot remove {}", folders.state.display()))?;
    format.print(&json!({ "installed": false }), |_| {
        out!("Removed the service. The console's data stays in {}.", dir.display())
    })
}

async fn start(service: &Service, dir: &Path) -> Result<Address> {
    service.perform(Action::Start).await?;
    let answered = async {
        loop {
            match LocalConsole::find(dir) {
                Ok(Some(console)) => return console.address,
                _ => sleep(POLL).await,
            }
        }
    };
    timeout(START_TIMEOUT, answered)
        .await
        .map_err(|_| anyhow!("it did not answer within {} seconds", START_TIMEOUT.as_secs()))
}
