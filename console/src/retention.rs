//! Keeps the console's disk within bounds.

use std::{convert::Infallible, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::{blocking, error::Result, hub::Hub, log::LogFile, now};

/// The longest that the answer of a verb that only reads is kept, which can be a whole patch.
const READ_AGE: Duration = Duration::from_secs(3600);
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(300);
/// Logs are looked at early once those that have ended since make up the total's limit over this.
const UNSWEPT_DIVISOR: u64 = 8;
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
    /// Of all logs together. The oldest of ended jobs go first.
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
    pub async fn keep_within_retention(&self) -> Infallible {
        let interval = (self.retention.log_age.min(self.retention.history_age) / 100)
            .clamp(MIN_INTERVAL, MAX_INTERVAL);
        let (mut unswept, much) =
            (self.unswept.subscribe(), self.retention.max_total_bytes / UNSWEPT_DIVISOR);
        loop {
            sleep(MIN_INTERVAL).await;
            let _ = timeout(interval - MIN_INTERVAL, unswept.wait_for(|&bytes| bytes > much)).await;
            self.unswept.send_replace(0);
            if let Err(error) = self.sweep().await {
                tracing::error!("cannot remove what is past its retention: {error}");
            }
        }
    }

    pub fn count_ended_log(&self, bytes: u64) {
        self.unswept.send_modify(|unswept| *unswept = unswept.saturating_add(bytes));
    }

    async fn sweep(&self) -> Result<()> {
        let Retention { log_age, history_age, max_total_bytes, .. } = self.retention;
        let ago =
            |age: Duration| now().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
        let (logs, history) = (ago(log_age.min(history_age)), ago(history_age));
        let (requests, jobs) = self.store.run(move |db| db.give_up_on_revoked(logs, now())).await?;
        requests.into_iter().for_each(|closed| self.announce(closed));
        jobs.into_iter().for_each(|job| self.announce_job(job));
        loop {
            let expired = self.store.run(move |db| db.expired_logs(logs, max_total_bytes)).await?;
            if expired.is_empty() {
                break;
            }
            self.update_ledger().await?;
            // The files go first, so that after a crash the next sweep finishes the work.
            let files: Vec<_> =
                expired.iter().map(|&job| LogFile::new(&self.folder.logs(), job)).collect();
            blocking(move || Ok(files.iter().try_for_each(LogFile::remove)?)).await?;
            self.store
                .run(move |db| expired.into_iter().try_for_each(|job| db.forget_log(job)))
                .await?;
        }
        let reads = ago(READ_AGE).max(logs);
        while self.store.run(move |db| db.forget_history(history, logs, reads)).await? {}
        Ok(())
    }
}
