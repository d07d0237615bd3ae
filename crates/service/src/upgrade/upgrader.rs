//! The process that performs one upgrade, and watches the new release until it works or is rolled
//! back.

use std::{
    fs::File,
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use ac_config::{Config, ConfigFile, Credential, Folders, VERSION};
use ac_net::Dialler;
use ac_os::describe;
use ac_protocol::{
    ErrorCode, Fault,
    upgrade::{Phase, Upgrade},
};
use semver::Version;
use tokio::time::{Instant, sleep, timeout};

use super::{fetch::Fetcher, record, record::UpgradeRecord, trial};
use crate::{Releases, Service, ServiceError, log::Log};

/// The upgrader's hidden subcommand. A later release may run it, so arguments may only be added.
pub const COMMAND: &str = "run-upgrade";

/// Other processes take the upgrader's lock briefly to see whether it is free, so try several
/// times.
const LOCK_TRIES: u32 = 10;
const POLL: Duration = Duration::from_millis(100);
/// A release that starts this often without completing is crashing.
const MAX_STARTS: u32 = 5;
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
/// After this long without a console, the new release is left to complete by itself.
const MAX_WATCH: Duration = Duration::from_secs(30 * 24 * 3600);

struct Upgrader {
    folders: Folders,
    config: Arc<Config>,
    service: Service,
    releases: Releases,
    _lock: File,
}

/// Upgrades to a version or, with `None`, resumes the unfinished upgrade.
///
/// It first prints one line of JSON: the upgrade as recorded, or why there is none.
pub async fn main(folders: Folders, to: Option<Version>) -> Result<(), ServiceError> {
    let begun = Upgrader::begin(folders, to.as_ref()).await;
    let report = begun.as_ref().map(|(_, record)| &record.upgrade);
    // Whoever asked may be gone by now, which is no reason to stop.
    let _ = writeln!(io::stdout(), "{}", serde_json::json!(report));
    let Ok((upgrader, record)) = begun else { return Ok(()) };
    let outcome = match to {
        Some(version) => tokio::select! {
            () = upgrader.until_cancelled() => return Ok(()),
            staged = upgrader.stage(&version) => match staged {
                Ok(name) => upgrader.start_trial_and_watch(&name).await,
                Err(fault) => return upgrader.fail(fault),
            },
        },
        None if record.upgrade.phase == Phase::Downloading => {
            return record::interrupt(&upgrader.folders);
        }
        None if upgrader.releases.serving() == Some(record.previous) => {
            return upgrader
                .fail(Fault::new(ErrorCode::Interrupted, "the upgrade was cut off; try again"));
        }
        None => {
            record::reset_starts(&upgrader.folders)?;
            upgrader.watch().await
        }
    };
    match outcome {
        Ok(()) => {
            trial::sync_pointers(&upgrader.folders);
            upgrader.releases.prune();
        }
        Err(fault) => upgrader.roll_back(fault).await?,
    }
    Ok(())
}

impl Upgrader {
    async fn begin(folders: Folders, to: Option<&Version>) -> Result<(Self, UpgradeRecord), Fault> {
        let service = Service::installed(&folders)?;
        let config = ConfigFile::open(folders.config_file()).map_err(ServiceError::from)?.current();
        let releases = Releases::of(&folders);
        let _lock = lock_upgrader(&folders).await?;
        let record = match to {
            Some(version) => {
                Fetcher::new(&folders, &config.update)?;
                trial::sync_pointers(&folders);
                let upgrade = Upgrade::new(
                    VERSION.into(),
                    version.to_string(),
                    Phase::Downloading,
                    ac_os::now(),
                );
                let record = UpgradeRecord {
                    upgrade,
                    previous: releases.current().unwrap_or_default(),
                    starts: 0,
                };
                record::save(&folders, &record)?;
                // This takes the place of any upgrade that was left unfinished.
                releases.end_trial()?;
                tracing::info!("upgrading from {VERSION} to {version}");
                record
            }
            None => record::load(&folders)
                .ok_or_else(|| Fault::new(ErrorCode::NotFound, "there is no upgrade"))?,
        };
        Ok((Self { folders, config, service, releases, _lock }, record))
    }

    async fn until_cancelled(&self) {
        while record::newest(&self.folders).is_some_and(|upgrade| !upgrade.phase.is_final()) {
            sleep(POLL).await;
        }
    }

    async fn stage(&self, version: &Version) -> Result<String, Fault> {
        let fetcher = Fetcher::new(&self.folders, &self.config.update)?;
        fetcher.stage(&fetcher.manifest(Some(version)).await?, &self.releases).await
    }

    async fn start_trial_and_watch(&self, name: &str) -> Result<(), Fault> {
        // Recorded first, so that a crash in between cannot leave a trial that nobody watches.
        let announce = |record: &mut UpgradeRecord| {
            record.upgrade.phase = Phase::Restarting;
            Ok(())
        };
        let begin = |_: &mut UpgradeRecord| self.releases.begin_trial(name);
        if !record::change(&self.folders, announce)? || !record::change(&self.folders, begin)? {
            self.releases.discard(name);
            return Ok(());
        }
        self.service.restart().await.map_err(|error| self.start_failure(&describe(&error)))?;
        self.watch().await
    }

    /// Watches the new release. Returns `Ok` when the upgrade completes, or when the owner stops
    /// the service.
    async fn watch(&self) -> Result<(), Fault> {
        let trial_timeout = self.config.update.trial_timeout;
        let begun = Instant::now();
        let mut alive_at = begun;
        let mut probe_at = begun + trial_timeout;
        let mut console_was_up = false;
        while let Some(UpgradeRecord { upgrade, starts, .. }) = record::load(&self.folders)
            && !upgrade.phase.is_final()
            && begun.elapsed() < MAX_WATCH
        {
            if upgrade.phase == Phase::Connecting && self.service.is_answering().await {
                alive_at = Instant::now();
            }
            if starts >= MAX_STARTS {
                return Err(self.start_failure("it keeps stopping"));
            } else if alive_at.elapsed() > trial_timeout {
                if self.service.is_stopped().await {
                    return Ok(());
                }
                return Err(self.start_failure("it does not answer"));
            } else if Instant::now() >= probe_at {
                let is_up = self.reaches_console().await;
                if is_up && console_was_up {
                    let message = format!(
                        "{} cannot connect to the console, and {VERSION} can{}",
                        upgrade.to,
                        self.last_log_error()
                    );
                    return Err(Fault::new(ErrorCode::ConnectFailed, message));
                }
                // If the console has only just come back, give the new release time to redial.
                let redial = if is_up { self.config.link.max_backoff } else { Duration::ZERO };
                console_was_up = is_up;
                probe_at = Instant::now() + trial_timeout + redial;
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Whether the console accepts a connection. It sends no hello, so it cannot displace the
    /// daemon's link.
    async fn reaches_console(&self) -> bool {
        let Ok(Some(credential)) = Credential::load(&self.folders) else { return false };
        let dialler = Dialler::new(credential.access);
        let opened =
            timeout(PROBE_TIMEOUT, dialler.open_socket(&credential.token, self.config.link.codec));
        matches!(opened.await, Ok(Ok(_)))
    }

    async fn roll_back(&self, fault: Fault) -> Result<(), ServiceError> {
        let back = |record: &mut UpgradeRecord| {
            tracing::warn!("going back to {VERSION}: {fault}");
            record.upgrade.phase = Phase::RolledBack;
            record.upgrade.error = Some(fault);
            self.releases.end_trial()
        };
        // The new release may have completed at the last moment.
        if record::change(&self.folders, back)? {
            self.service.restart().await?;
        }
        trial::sync_pointers(&self.folders);
        Ok(())
    }

    fn fail(&self, fault: Fault) -> Result<(), ServiceError> {
        tracing::warn!("the upgrade failed: {fault}");
        let end = |record: &mut UpgradeRecord| {
            record.upgrade.phase = Phase::Failed;
            record.upgrade.error = Some(fault);
            Ok(())
        };
        record::change(&self.folders, end).map(drop)
    }

    fn start_failure(&self, cause: &str) -> Fault {
        Fault::new(
            ErrorCode::StartFailed,
            format!("the new release did not come up: {cause:.500}{}", self.last_log_error()),
        )
    }

    /// Quotes the last warning or error that was logged since this upgrade began.
    fn last_log_error(&self) -> String {
        const LINES_SEARCHED: usize = 20;
        let lines = Log::of(&self.folders).tail(LINES_SEARCHED);
        let since = lines.iter().rev().take_while(|line| !line.contains(" upgrading from "));
        let mut errors =
            since.filter_map(|line| line.split_once(" ERROR ").or(line.split_once(" WARN ")));
        errors.next().map(|(_, words)| format!("; its log says: {words:.500}")).unwrap_or_default()
    }
}

async fn lock_upgrader(folders: &Folders) -> Result<File, Fault> {
    for _ in 0..LOCK_TRIES {
        match record::try_lock_upgrader(folders)? {
            Some(lock) => return Ok(lock),
            None => sleep(POLL).await,
        }
    }
    Err(Fault::new(ErrorCode::Conflict, "an upgrade is in progress; wait for it to end"))
}
