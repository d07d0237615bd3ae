//! The process that carries one upgrade out, and stays until the new release has proved itself.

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

use super::{fetch::Fetcher, record, record::Record, trial};
use crate::{Releases, Service, ServiceError, log::Log};

/// Its first argument. A later release runs this one's upgrader, so the arguments only grow.
pub const COMMAND: &str = "run-upgrade";

/// Others take the claim for a moment, to see whether it is free.
const CLAIM_TRIES: u32 = 10;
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
    _claim: File,
}

/// Upgrades to a version, or with none goes on with the unfinished upgrade.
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
            () = upgrader.until_called_off() => return Ok(()),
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
            record::forgive(&upgrader.folders)?;
            upgrader.watch().await
        }
    };
    match outcome {
        Ok(()) => {
            trial::settle(&upgrader.folders);
            upgrader.releases.prune();
        }
        Err(fault) => upgrader.roll_back(fault).await?,
    }
    Ok(())
}

impl Upgrader {
    async fn begin(folders: Folders, to: Option<&Version>) -> Result<(Self, Record), Fault> {
        let service = Service::installed(&folders)?;
        let config = ConfigFile::open(folders.config_file()).map_err(ServiceError::from)?.current();
        let (releases, _claim) = (Releases::of(&folders), claim(&folders).await?);
        let record = match to {
            Some(version) => {
                Fetcher::new(&folders, &config.update)?;
                trial::settle(&folders);
                let upgrade = Upgrade::new(
                    VERSION.into(),
                    version.to_string(),
                    Phase::Downloading,
                    ac_os::now(),
                );
                let record =
                    Record { upgrade, previous: releases.current().unwrap_or_default(), starts: 0 };
                record::save(&folders, &record)?;
                // This takes the place of any upgrade that was left unfinished.
                releases.end_trial()?;
                tracing::info!("upgrading from {VERSION} to {version}");
                record
            }
            None => record::load(&folders)
                .ok_or_else(|| Fault::new(ErrorCode::NotFound, "there is no upgrade"))?,
        };
        Ok((Self { folders, config, service, releases, _claim }, record))
    }

    async fn until_called_off(&self) {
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
        let announce = |record: &mut Record| {
            record.upgrade.phase = Phase::Restarting;
            Ok(())
        };
        let begin = |_: &mut Record| self.releases.begin_trial(name);
        if !record::change(&self.folders, announce)? || !record::change(&self.folders, begin)? {
            self.releases.discard(name);
            return Ok(());
        }
        self.service.restart().await.map_err(|error| self.start_failure(&describe(&error)))?;
        self.watch().await
    }

    /// Ends without a fault when the upgrade completes, or when the owner stops the service.
    async fn watch(&self) -> Result<(), Fault> {
        let (patience, begun) = (self.config.update.patience, Instant::now());
        let (mut alive_at, mut probe_at, mut console_was_up) = (begun, begun + patience, false);
        while let Some(Record { upgrade, starts, .. }) = record::load(&self.folders)
            && !upgrade.phase.is_final()
            && begun.elapsed() < MAX_WATCH
        {
            if upgrade.phase == Phase::Connecting && self.service.answers().await {
                alive_at = Instant::now();
            }
            if starts >= MAX_STARTS {
                return Err(self.start_failure("it keeps stopping"));
            } else if alive_at.elapsed() > patience {
                let is_wanted = !self.service.is_stopped().await;
                return if is_wanted {
                    Err(self.start_failure("it does not answer"))
                } else {
                    Ok(())
                };
            } else if Instant::now() >= probe_at {
                let is_up = self.reaches_console().await;
                if is_up && console_was_up {
                    let message = format!(
                        "{} cannot connect to the console, and {VERSION} can{}",
                        upgrade.to,
                        self.last_words()
                    );
                    return Err(Fault::new(ErrorCode::ConnectFailed, message));
                }
                // A console that has just come back is owed one of the new release's redials.
                let redial = if is_up { self.config.link.max_backoff } else { Duration::ZERO };
                (console_was_up, probe_at) = (is_up, Instant::now() + patience + redial);
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Opens a socket and says nothing on it, so that it cannot take the daemon's place.
    async fn reaches_console(&self) -> bool {
        let Ok(Some(credential)) = Credential::load(&self.folders) else { return false };
        let dialler = Dialler::new(credential.access);
        let opened =
            timeout(PROBE_TIMEOUT, dialler.open_socket(&credential.token, self.config.link.codec));
        matches!(opened.await, Ok(Ok(_)))
    }

    async fn roll_back(&self, fault: Fault) -> Result<(), ServiceError> {
        let back = |record: &mut Record| {
            tracing::warn!("going back to {VERSION}: {fault}");
            record.upgrade.phase = Phase::RolledBack;
            record.upgrade.error = Some(fault);
            self.releases.end_trial()
        };
        // The new release may have completed at the last moment.
        if record::change(&self.folders, back)? {
            self.service.restart().await?;
        }
        trial::settle(&self.folders);
        Ok(())
    }

    fn fail(&self, fault: Fault) -> Result<(), ServiceError> {
        tracing::warn!("the upgrade failed: {fault}");
        let end = |record: &mut Record| {
            (record.upgrade.phase, record.upgrade.error) = (Phase::Failed, Some(fault));
            Ok(())
        };
        record::change(&self.folders, end).map(drop)
    }

    fn start_failure(&self, cause: &str) -> Fault {
        Fault::new(
            ErrorCode::StartFailed,
            format!("the new release did not come up: {cause:.500}{}", self.last_words()),
        )
    }

    /// The last complaint that the log has from since this upgrade began.
    fn last_words(&self) -> String {
        const LINES_SEARCHED: usize = 20;
        let lines = Log::of(&self.folders).tail(LINES_SEARCHED);
        let since = lines.iter().rev().take_while(|line| !line.contains(" upgrading from "));
        let mut complaints =
            since.filter_map(|line| line.split_once(" ERROR ").or(line.split_once(" WARN ")));
        complaints
            .next()
            .map(|(_, words)| format!("; its log says: {words:.500}"))
            .unwrap_or_default()
    }
}

async fn claim(folders: &Folders) -> Result<File, Fault> {
    for _ in 0..CLAIM_TRIES {
        match record::try_claim(folders)? {
            Some(claim) => return Ok(claim),
            None => sleep(POLL).await,
        }
    }
    Err(Fault::new(ErrorCode::Conflict, "an upgrade is in progress; wait for it to end"))
}
