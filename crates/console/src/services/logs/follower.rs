//! Follows one job's log as it grows.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use ac_console_api::JobView;
use ac_console_store::{EXPIRED, Error, JobLog, JobRow, LogUnit, Result, reading_logs};
use ac_log::{Batch, Loss};
use ac_protocol::{ErrorCode, Id, job::Event};
use tokio::sync::watch;

use super::{Logs, readable_bytes};
use crate::services::{
    auth::{Auth, Caller},
    changes::JobChanged,
    jobs::Jobs,
    topics::Topic,
};

/// The job is repeated this often, so that both ends and any proxy see that the stream is alive.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const REAUTH_INTERVAL: Duration = Duration::from_secs(1);

/// Reads one job's log from a place in it, and on as it grows.
pub struct Follower {
    logs: Arc<Logs>,
    jobs: Arc<Jobs>,
    auth: Arc<Auth>,
    caller: Caller,
    /// When the caller's rights were last checked. A stream must end soon after they are taken away.
    authenticated_at: Instant,
    access: watch::Receiver<()>,
    row: JobRow,
    log: JobLog,
    cursor: u64,
    follow: bool,
    /// The job has changed since the last [`Item::Job`].
    has_job_update: bool,
    /// The gap for a removed log has been yielded.
    has_reported_removal: bool,
    seen: JobChanged,
    changed: watch::Receiver<JobChanged>,
    presence: watch::Receiver<()>,
    topics: (Topic<JobChanged>, Topic<()>),
}

pub enum Item {
    /// With a `loss`, the one event is a gap that the log itself does not hold.
    Events(Batch),
    /// The job, when all of the log so far has been given. An ended job is the last item.
    Job(Box<JobView>),
}

impl Follower {
    pub async fn open(
        logs: Arc<Logs>,
        jobs: Arc<Jobs>,
        auth: Arc<Auth>,
        caller: Caller,
        id: Id,
        follow: bool,
    ) -> Result<Self> {
        let access = logs.changes.watch_access();
        let seq = jobs.get_as(&caller, id).await?.seq;
        // Subscribed before the row is read, so that no change falls between the two.
        let topic = logs.changes.jobs.get(seq);
        let mut changed = topic.subscribe();
        let seen = *changed.borrow_and_update();
        let mut row = jobs.get_by_seq(seq).await?;
        let machine = jobs.presence(&row.view);
        let presence = machine.subscribe();
        jobs.refresh_presence(&mut row.view);
        Ok(Self {
            log: logs.file(seq),
            access,
            logs,
            jobs,
            auth,
            caller,
            authenticated_at: Instant::now(),
            row,
            cursor: 0,
            follow,
            has_job_update: true,
            has_reported_removal: false,
            seen,
            changed,
            presence,
            topics: (topic, machine),
        })
    }

    pub fn job(&self) -> &JobView {
        &self.row.view
    }

    /// Starts at a cursor that an earlier stream has given.
    pub async fn seek_to(&mut self, cursor: u64) -> Result<()> {
        self.cursor = cursor;
        let is_bad = if cursor < self.length() {
            self.read().await?.loss == Some(Loss::BadOffset)
        } else {
            // A log that is still growing can be behind its reader after a crash, and catches up.
            cursor > self.length()
                && self.row.view.job.status.is_final()
                && !self.row.view.log_expired
        };
        if is_bad {
            let message = "that cursor is not the end of one of this log's events";
            return Err(Error::refused(ErrorCode::Invalid, message));
        }
        Ok(())
    }

    /// Seeks to a checkpoint at or before `count` units, and returns the count at that checkpoint.
    pub async fn seek_before(&mut self, measure: LogUnit, count: u64) -> Result<u64> {
        if count == 0 {
            return Ok(0);
        }
        let seq = self.row.seq;
        let place =
            self.logs.store.read(move |db| db.checkpoint_before(seq, measure, count)).await?;
        self.cursor = place.cursor;
        Ok(measure.of(&place))
    }

    pub async fn next(&mut self) -> Result<Option<Item>> {
        loop {
            self.check_caller().await?;
            if self.row.view.log_expired && !self.has_reported_removal {
                self.has_reported_removal = true;
                let events = vec![Event::gap(EXPIRED)];
                return Ok(Some(Item::Events(Batch {
                    events,
                    loss: Some(Loss::Removed),
                    end: self.cursor,
                })));
            }
            if self.cursor < self.length() {
                let batch = self.read().await?;
                self.cursor = batch.end;
                self.has_reported_removal |= batch.loss == Some(Loss::Removed);
                return Ok(Some(Item::Events(batch)));
            }
            if std::mem::take(&mut self.has_job_update) {
                return Ok(Some(Item::Job(Box::new(self.row.view.clone()))));
            }
            if self.row.view.job.status.is_final() || !self.follow {
                return Ok(None);
            }
            self.wait().await?;
        }
    }

    fn length(&self) -> u64 {
        readable_bytes(&self.row, self.seen)
    }

    async fn read(&mut self) -> Result<Batch> {
        let log = self.log.clone();
        let cursor = self.cursor;
        let limit = self.length();
        reading_logs(move || log.read_if_available(cursor, limit)).await
    }

    async fn check_caller(&mut self) -> Result<()> {
        if self.access.borrow_and_update().has_changed()
            || self.authenticated_at.elapsed() >= REAUTH_INTERVAL
        {
            let caller = self.auth.recheck(&self.caller).await?;
            self.jobs.check_still_visible(&caller, self.row.seq).await?;
            self.authenticated_at = Instant::now();
        }
        Ok(())
    }

    async fn wait(&mut self) -> Result<()> {
        let before = self.seen.revision;
        let only_output = tokio::select! {
            _ = self.changed.changed() => true,
            _ = self.presence.changed() => false,
            () = tokio::time::sleep(KEEP_ALIVE) => false,
        };
        self.seen = *self.changed.borrow_and_update();
        if !only_output || self.seen.revision != before {
            self.row = self.jobs.get_by_seq(self.row.seq).await?;
            // A job from the queue may have got its machine just now.
            self.topics.1 = self.jobs.presence(&self.row.view);
            self.presence = self.topics.1.subscribe();
            self.jobs.refresh_presence(&mut self.row.view);
            self.has_job_update = true;
        }
        Ok(())
    }
}
