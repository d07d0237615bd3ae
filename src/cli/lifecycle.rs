//! Starting, stopping and removing an installed service.

use std::time::Duration;

use ac_config::{Config, ConfigFile, Credential, Folders};
use ac_journal::{JobFolder, Journal, JournalError};
use ac_os::tree::JobTag;
use ac_protocol::job::{self, Job};
use ac_service::{Action, Service, log::Log};
use ac_terminal::{note, out, output::Format};
use ac_transport::{admin::DaemonStatus, link_status::LinkState};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{drain, local, pair};

const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for the link, only in order to report its state.
const CONNECT_WAIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(25);
/// Added to a job's grace period, for its supervisor to kill it and record that.
const CANCEL_MARGIN: Duration = Duration::from_secs(10);
const LOG_LINES_SHOWN: usize = 3;

#[derive(Args)]
pub struct Stop {
    /// Also cancel every running and queued job
    #[arg(long)]
    cancel_jobs: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Uninstall {
    /// Also remove agent.toml, and the saved copy of any service that `install` replaced
    #[arg(long)]
    purge: bool,
    /// Restore the service that `install` replaced, such as version 2
    #[arg(long, conflicts_with = "purge")]
    restore: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn start(folders: &Folders, format: Format) -> Result<()> {
    let daemon = start_and_wait(folders, &own_service(folders).await?).await?;
    let started = json!({ "running": true, "pid": daemon.pid, "version": daemon.version, "jobs": daemon.jobs });
    format.print(&started, |_| out!("Serving {} as pid {}.", daemon.version, daemon.pid))
}

pub async fn restart(folders: &Folders, format: Format) -> Result<()> {
    let service = own_service(folders).await?;
    // Stopping a daemon that could not start again would cut the machine off.
    ConfigFile::open(folders.config_file()).context("the agent was not restarted")?;
    refuse_foreground(folders).await?;
    service.stop().await?;
    start(folders, format).await
}

/// Starts the service, and waits until the daemon answers.
pub async fn start_and_wait(folders: &Folders, service: &Service) -> Result<DaemonStatus> {
    refuse_foreground(folders).await?;
    let start = async {
        service.perform(Action::Start).await?;
        let deadline = Instant::now() + START_TIMEOUT;
        while Instant::now() < deadline {
            match local::status(folders).await {
                Ok(Some(daemon)) => return Ok(daemon),
                _ => sleep(POLL).await,
            }
        }
        bail!("it did not answer within {} seconds", START_TIMEOUT.as_secs())
    };
    start.await.map_err(|error| {
        Log::of(folders).tail(LOG_LINES_SHOWN).iter().for_each(|line| note!("log: {line}"));
        anyhow!("the agent did not start: {error:#}; {} may say why", folders.command("doctor"))
    })
}

/// Waits a while for the daemon to reach its console, and prints why if it has not.
pub async fn until_connected(folders: &Folders) -> Result<DaemonStatus> {
    let deadline = Instant::now() + CONNECT_WAIT;
    loop {
        let daemon = local::status(folders).await?.with_context(|| local::not_running(folders))?;
        if daemon.link.state != LinkState::Connecting || Instant::now() >= deadline {
            if let Some(error) = &daemon.link.last_error {
                note!("not connected yet: {error}");
            }
            if let Some(advice) = &daemon.link.advice {
                note!("{advice}");
            }
            return Ok(daemon);
        }
        sleep(POLL).await;
    }
}

impl Stop {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        let service = own_service(folders).await?;
        refuse_foreground(folders).await?;
        let jobs = if self.cancel_jobs {
            refuse_own_job(folders)?;
            let (jobs, recorded) = stop_with_jobs(folders, Some(&service)).await?;
            recorded.context("the agent is stopped, but its queued jobs are not cancelled")?;
            jobs
        } else {
            service.stop().await?;
            open_jobs(folders)
        };
        let (key, outcome) = if self.cancel_jobs {
            ("cancelled", "was cancelled")
        } else {
            ("continuing", "goes on")
        };
        self.format.print(&json!({ "running": false, key: jobs }), |_| {
            jobs.iter().try_for_each(|Job { id, status, label, .. }| out!("Job {id} ({status}) {outcome}: {label}"))?;
            if jobs.is_empty() || self.cancel_jobs {
                return out!("Stopped.");
            }
let start = folders.command("start");
let cancel = folders.command("stop --cancel-jobs");
            out!("Stopped. {start} delivers their results and starts those that are queued; {cancel} ends them.")
        })
    }
}

impl Uninstall {
    pub fn purging(format: Format) -> Self {
        Self { purge: true, restore: false, format }
    }

    pub async fn run(self, folders: &Folders) -> Result<()> {
        let service = Service::of(folders)?;
        refuse_foreground(folders).await?;
        let previous = service.previous()?;
        let has_other = service.conflicting_service().await?.is_some();
        let is_installed = Service::is_installed(folders);
        ensure!(
            !self.restore || previous.is_some(),
            "`install` replaced no service here, so there is none to restore"
        );
        ensure!(
            !has_other || is_installed && !self.restore,
            "the service {} was not installed by this version for {}, so nothing was changed",
            service.name(),
            folders.state.display()
        );
        // Another install may have taken the service's name since, and then that is not ours to remove.
        let is_registered = is_installed && !has_other;
        refuse_own_job(folders)?;
        ac_service::upgrade::cancel(folders).await?;
        // The journal is about to go, so it need not have recorded the cancels.
        let (cancelled, _) = stop_with_jobs(folders, is_registered.then_some(&service)).await?;
        if is_registered {
            service.unregister().await?;
        }
        if let Ok(Some(credential)) = Credential::load(folders) {
            pair::revoke_at_console(credential).await;
        }
        let keeps_previous = previous.is_some() && !self.purge;
        let removed = ac_service::remove_state(folders, keeps_previous);
        match previous {
            Some(previous) if self.restore => service.restore(previous).await?,
            Some(_) if keeps_previous => note!(
                "{} brings back the service that was here before",
                folders.command("uninstall --restore")
            ),
            _ => {}
        }
        if self.purge {
            ac_service::remove_config(folders)?;
        }
        removed
            .context("the service is gone, but one of its files is not; remove that yourself")?;
        let result = json!({ "installed": false, "cancelled": cancelled, "purged": self.purge, "restored": self.restore });
        self.format.print(&result, |_| {
            cancelled
                .iter()
                .try_for_each(|job| out!("Job {} was cancelled: {}", job.id, job.label))?;
            match (self.restore, folders.config_file()) {
                (true, _) => out!("Uninstalled, and the service that was here before runs again."),
                (_, kept) if kept.exists() => {
                    out!("Uninstalled. {} is kept; --purge removes it.", kept.display())
                }
                _ => out!("Uninstalled."),
            }
        })
    }
}

/// Cancels every job and stops the service. Cancels go through a running daemon, so that the
/// console hears of them.
///
/// Returns the jobs, and whether the journal recorded the cancels.
async fn stop_with_jobs(
    folders: &Folders,
    service: Option<&Service>,
) -> Result<(Vec<Job>, Result<(), JournalError>)> {
    let config = ConfigFile::open(folders.config_file())
        .map_or_else(|_| Config::default().into(), |it| it.current());
    let jobs = open_jobs(folders);
    let grace = config.jobs.cancel_grace + CANCEL_MARGIN;
    if local::status(folders).await.is_ok_and(|daemon| daemon.is_some()) {
        // The newest first, so that a queued job does not start in a cancelled one's place.
        for Job { id, .. } in jobs.iter().rev() {
            let _ = local::call::<IgnoredAny>(folders, job::CANCEL, json!({ "id": id })).await;
        }
        let _ = timeout(grace, drain::until_idle(folders)).await;
    }
    if let Some(service) = service {
        service.stop().await?;
    }
    Ok((jobs, ac_service::end_jobs(folders, grace).await))
}

/// The jobs that have not ended, oldest first. With no daemon, some may have ended unnoticed.
fn open_jobs(folders: &Folders) -> Vec<Job> {
    let records = Journal::peek(&folders.state, |db| db.open_jobs()).unwrap_or_default();
    records.into_iter().map(|record| record.job).collect()
}

async fn refuse_foreground(folders: &Folders) -> Result<()> {
    match local::status(folders).await {
        Ok(Some(daemon)) if !daemon.is_service => {
            bail!(
                "`ac-agent serve` (pid {}) is using these folders in the foreground; stop that first",
                daemon.pid
            )
        }
        _ => Ok(()),
    }
}

async fn own_service(folders: &Folders) -> Result<Service> {
    let service = Service::installed(folders)?;
    let name = service.name();
    let install = folders.command("install");
    ensure!(
        service.conflicting_service().await?.is_none(),
        "the service {name} now serves other folders; {install} takes it back"
    );
    Ok(service)
}

fn refuse_own_job(folders: &Folders) -> Result<()> {
    let is_own =
        JobTag::inherited().is_some_and(|tag| JobFolder::new(&folders.state, tag).path().exists());
    ensure!(
        !is_own,
        "a job cannot do this, because it would end itself midway; run it on the machine"
    );
    Ok(())
}
