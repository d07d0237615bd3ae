//! Deletes logs, files and history by their age and their total size.

use std::{convert::Infallible, sync::Arc, time::Duration};

use ac_console_store::{Db, Result, Retention, Store, json_bounds, now, remove_unneeded_files};
use ac_protocol::{ErrorCode, Id};
use derive_new::new;
use serde_json::json;
use tokio::time::sleep;

use super::{changes::Changes, files::Files, logs::Logs, requests::Requests, usage::UsageReports};

/// How long a read-only verb's answer is kept at most, since it can be a whole patch.
const READ_AGE: Duration = Duration::from_secs(3600);
const ASK_TIMEOUT: Duration = Duration::from_secs(2);
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(300);

#[derive(new)]
pub struct GarbageCollector {
    store: Store,
    changes: Arc<Changes>,
    logs: Arc<Logs>,
    files: Arc<Files>,
    requests: Arc<Requests>,
    usage: Arc<UsageReports>,
    /// As it was when this process started.
    retention: Retention,
}

impl GarbageCollector {
    /// Periodically deletes what is past its retention. Never returns.
    pub async fn run_age_limits(&self) -> Infallible {
        let interval = (self.retention.log_age.min(self.retention.history_age) / 100)
            .clamp(MIN_INTERVAL, MAX_INTERVAL);
        loop {
            sleep(interval).await;
            if let Err(error) = self.delete_expired().await {
                tracing::error!("cannot remove what is past its retention: {error}");
            }
        }
    }

    /// Removes ended jobs' logs whenever all logs come near their total.
    pub async fn run_size_limit(&self) -> Infallible {
        loop {
            if let Err(error) = self.make_room().await {
                tracing::error!("cannot make room for logs: {error}");
                sleep(MIN_INTERVAL).await;
            }
            self.logs.space.end_round();
            self.logs.space.await_pressure().await;
        }
    }

    /// Keeps this replica's count of the logs' sizes in step with what the others write. Never returns.
    pub async fn run_size_refresh(&self) {
        loop {
            sleep(REFRESH_INTERVAL).await;
            // A failure is an outage, which is logged elsewhere.
            let sizes =
                |db: Db| Ok((db.retention()?, db.ended_log_bytes()?, db.unfinished_logs()?));
            if let Ok((retention, ended, unfinished)) = self.store.read(sizes).await {
                self.logs.space.refresh(retention.max_total_bytes, ended, unfinished);
            }
        }
    }

    async fn make_room(&self) -> Result<()> {
        while let excess @ 1.. = self.logs.space.excess() {
            let find =
                move |db: Db| db.surplus_logs(excess, db.retention()?.agent_initiated_share());
            let surplus = self.store.read(find).await?;
            let is_last = surplus.is_empty();
            self.remove_logs(surplus).await?;
            if is_last {
                break;
            }
        }
        Ok(())
    }

    async fn delete_expired(&self) -> Result<()> {
        let Retention { log_age, history_age, .. } = self.store.read(|db| db.retention()).await?;
        let ago =
            |age: Duration| now().saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
        let logs = ago(log_age.min(history_age));
        let history = ago(history_age);
        let files = self.logs.clone();
        let interrupt = move |db: Db| {
            let (requests, jobs) = db.interrupt_revoked_work(logs, now())?;
            for &job in &jobs {
                files.space.mark_ended(job);
            }
            Ok((requests, jobs))
        };
        let (requests, jobs) = self.store.write(interrupt).await?;
        for change in requests {
            self.changes.request_changed(change);
        }
        for job in jobs {
            self.changes.job_changed(job);
        }
        loop {
            let old = self.store.read(move |db| db.old_logs(logs)).await?;
            let is_last = old.is_empty();
            // Even an empty list retries the files that could not be removed before.
            self.remove_logs(old).await?;
            if is_last {
                break;
            }
        }
        self.files.release_old(logs).await?;
        let reads = ago(READ_AGE).max(logs);
        while self.store.write(move |db| db.delete_history(history, logs, reads)).await? {}
        self.store.write(move |db| db.delete_revoked(history)).await?;
        self.release_removed_schedules().await
    }

    /// A machine's owner can remove a schedule without a word to the console.
    async fn release_removed_schedules(&self) -> Result<()> {
        let mut silent = Vec::new();
        for (machine, id, newest) in self.store.read(|db| db.schedules_with_uses()).await? {
            if !self.requests.is_online(&machine) || silent.contains(&machine) {
                continue;
            }
            let (plugin, input) = (Id::console_plugin(), json!({ "id": id }));
            let answer =
                self.requests.ask(&machine, &plugin, "schedules.get", input, ASK_TIMEOUT).await;
            match answer.map(|it| json_bounds::refusal(it.get().as_bytes())) {
                None => silent.push(machine),
                Some(Some(fault)) if fault.code == ErrorCode::NotFound => {
                    self.store
                        .write(move |db| db.release_schedule_uses(&machine, &id, newest))
                        .await?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    async fn remove_logs(&self, jobs: Vec<i64>) -> Result<()> {
        if !jobs.is_empty() {
            self.usage.update().await?;
            self.store
                .write(move |db| jobs.into_iter().try_for_each(|job| db.expire_log(job)))
                .await?;
        }
        remove_unneeded_files(&self.store, &self.logs.files).await?;
        // This is a write transaction, so that no job can end between the count and its use.
        let files = self.logs.clone();
        self.store
            .write_unsynced(move |db| {
                db.ended_log_bytes().map(|bytes| files.space.set_ended_bytes(bytes))
            })
            .await
    }
}
