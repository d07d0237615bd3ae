use std::sync::Arc;

use ac_protocol::job::Job;
use tokio::sync::watch;

use crate::{
    journal::{
        JobFolder, JournalError, Plan, blocking,
        segments::{Batch, Reader},
    },
    supervisor::control::Orders,
};

/// Follows one job, running or long ended. A live stream is a replay that has caught up.
#[derive(Debug, Clone)]
pub struct JobHandle {
    /// It is kept only to answer a resend of its request.
    pub is_deleted: bool,
    /// The [`remainder`](Plan::remainder) of its plan.
    pub plan: Option<Arc<Plan>>,
    pub folder: JobFolder,
    reader: Reader,
    snapshot: watch::Receiver<Snapshot>,
    orders: watch::Sender<Orders>,
}

/// A job at one moment.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub job: Job,
    /// How far its stream can be read. Once the job has ended, this is the end.
    pub stream_end: u64,
}

impl JobHandle {
    pub(super) fn new(
        folder: JobFolder,
        plan: Option<&Plan>,
        snapshot: watch::Receiver<Snapshot>,
        orders: watch::Sender<Orders>,
    ) -> Self {
        let plan = plan.and_then(Plan::remainder).map(Arc::new);
        Self {
            is_deleted: false,
            plan,
            reader: Reader::new(folder.path()),
            folder,
            snapshot,
            orders,
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot.borrow().clone()
    }

    pub fn job(&self) -> Job {
        self.snapshot().job
    }

    /// Waits for a change since the last wait. Gives `false` once there can be no more.
    pub async fn changed(&mut self) -> bool {
        self.snapshot.changed().await.is_ok()
    }

    /// Reads about `budget` bytes of events, from an offset that is before the stream's end.
    pub async fn read(&self, offset: u64, budget: usize) -> Result<Batch, JournalError> {
        let (reader, limit) = (self.reader.clone(), self.snapshot.borrow().stream_end);
        blocking(move || reader.read(offset, limit, budget)).await
    }

    /// How many line feeds came before the end of a gap, if that is known.
    pub async fn line_feeds_before(&self, gap_end: u64) -> Option<u64> {
        let reader = self.reader.clone();
        blocking(move || reader.line_feeds_before(gap_end)).await
    }

    /// Has the job's supervisor look at its mail. It does so unasked whenever a daemon connects.
    pub fn ring(&self) {
        self.orders.send_modify(|_| {});
    }

    /// Lets the stream before the offset age out, and a paused job go on.
    pub fn acknowledge(&self, offset: u64) {
        self.orders.send_if_modified(|orders| {
            let advanced = offset > orders.acknowledged;
            orders.acknowledged = orders.acknowledged.max(offset);
            advanced
        });
    }
}
