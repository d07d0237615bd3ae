//! Keeps the console's disk within bounds.

use std::{convert::Infallible, fs, io, path::Path, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::{
    error::Result,
    hub::Hub,
    now,
    store::{Db, Store},
};

/// The longest that the answer of a verb that only reads is kept, which can be a whole patch.
const READ_AGE: Duration = Duration::from_secs(3600);
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(300);
/// A machine's share for the logs of jobs that the console did not ask for is the total over this.
const UNASKED_DIVISOR: u64 = 4;
const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Retention {
    pub log_age: Duration,
    pub history_age: Duration,
    pub max_log_bytes: u64,
    pub max_total_bytes: u64,
}

/// What is not given stays as the console's folder has it, or a start without flags would delete logs.
#[derive(Debug, Clone, Copy, Default)]
pub struct RetentionChange {
    /// For the logs of ended jobs, and the answers to other verbs.
    pub log_age: Option<Duration>,
    /// For ended jobs themselves, their usage, and the record of who did what.
    pub history_age: Option<Duration>,
    /// Of one log.
    pub max_log_bytes: Option<u64>,
    /// Of all logs together.
    pub max_total_bytes: Option<u64>,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            log_age: 30 * DAY,
            history_age: 365 * DAY,
            max_log_bytes: 4 << 30,
            max_total_bytes: 20 << 30,
        }
    }
}

impl Retention {
    pub fn unasked_share(&self) -> u64 {
        self.max_total_bytes / UNASKED_DIVISOR
    }

    pub fn with(self, change: RetentionChange) -> Self {
        Self {
            log_age: change.log_age.unwrap_or(self.log_age),
            history_age: change.history_age.unwrap_or(self.history_age),
            max_log_bytes: change.max_log_bytes.unwrap_or(self.max_log_bytes),
            max_total_bytes: change.max_total_bytes.unwrap_or(self.max_total_bytes),
        }
    }
}

impl Hub {
    /// Removes what is past its age.
    pub async fn keep_within_retention(self: &Arc<Self>) -> Infallible {
        let interval = (self.retention.log_age.min(self.retention.history_age) / 100)
            .clamp(MIN_INTERVAL, MAX_INTERVAL);
        loop {
            sleep(interval).await;
            if let Err(error) = self.sweep().await {
                tracing::error!("cannot remove what is past its retention: {error}");
            }
        }
    }

    /// Removes ended jobs' logs whenever all logs come near their total.
    pub async fn keep_logs_within_total(self: &Arc<Self>) -> Infallible {
        loop {
            if let Err(error) = self.make_room().await {
                tracing::error!("cannot make room for logs: {error}");
                sleep(MIN_INTERVAL).await;
            }
            self.log_space.end_round();
            self.log_space.await_crowding().await;
        }
    }

    async fn make_room(self: &Arc<Self>) -> Result<()> {
        let share = self.retention.unasked_share();
        while let excess @ 1.. = self.log_space.excess() {
            let surplus = self.store.read(move |db| db.surplus_logs(excess, share)).await?;
            let is_last = surplus.is_empty();
            self.remove_logs(surplus).await?;
            if is_last {
                break;
            }
        }
        Ok(())
    }

    async fn sweep(self: &Arc<Self>) -> Result<()> {
        let Retention { log_age, history_age, .. } = self.retention;
        let ago =
            |age: Duration| now().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
        let (logs, history) = (ago(log_age.min(history_age)), ago(history_age));
        let hub = self.clone();
        let give_up = move |db: Db| {
            let (requests, jobs) = db.give_up_on_revoked(logs, now())?;
            jobs.iter().for_each(|&job| hub.log_space.end(job));
            Ok((requests, jobs))
        };
        let (requests, jobs) = self.store.run(give_up).await?;
        requests.into_iter().for_each(|closed| self.announce(closed));
        jobs.into_iter().for_each(|job| self.announce_job(job));
        loop {
            let old = self.store.read(move |db| db.old_logs(logs)).await?;
            let is_last = old.is_empty();
            // With none too, which tries again the files that could not be removed before.
            self.remove_logs(old).await?;
            if is_last {
                break;
            }
        }
        let reads = ago(READ_AGE).max(logs);
        while self.store.run(move |db| db.forget_history(history, logs, reads)).await? {}
        self.store.run(move |db| db.forget_revoked(history)).await
    }

    async fn remove_logs(self: &Arc<Self>, jobs: Vec<i64>) -> Result<()> {
        if !jobs.is_empty() {
            self.update_ledger().await?;
            self.store
                .run(move |db| jobs.into_iter().try_for_each(|job| db.forget_log(job)))
                .await?;
        }
        remove_unneeded_files(&self.store, &self.folder.logs()).await?;
        // As a write, so that no job's end falls between the count and its use.
        let hub = self.clone();
        self.store
            .run_unsynced(move |db| {
                db.ended_log_bytes().map(|bytes| hub.log_space.set_ended_bytes(bytes))
            })
            .await
    }
}

/// Removes the logs' files that nothing needs. One that cannot be removed is reported, and stays listed.
pub async fn remove_unneeded_files(store: &Store, folder: &Path) -> Result<()> {
    let mut names = store.read(|db| db.files_to_remove()).await?;
    if names.is_empty() {
        return Ok(());
    }
    let folder = folder.to_owned();
    let remove = move || {
        names.retain(|name| match fs::remove_file(folder.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::error!("cannot remove {}: {error}", folder.join(name).display());
                false
            }
            _ => true,
        });
        // Or a power cut could bring back a file that nothing lists any more.
        ac_os::files::sync_dir(&folder).map(|()| names)
    };
    let removed = ac_os::thread::background(remove).await?;
    store.run_unsynced(move |db| removed.iter().try_for_each(|name| db.note_removed(name))).await
}
