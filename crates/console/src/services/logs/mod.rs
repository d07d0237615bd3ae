//! Reads jobs' logs: as a stream of events ([`follower`]) or as numbered lines ([`lines`]).

pub mod approvals;
pub mod follower;
pub mod layout;
pub mod lines;
pub mod markers;
pub mod terminal;

use std::sync::Arc;

use ac_console_store::{Folder, JobLog, JobRow, LogSpace, LogStore, Store};
use derive_new::new;

use super::changes::{Changes, JobChanged};

#[derive(new)]
pub struct Logs {
    store: Store,
    changes: Arc<Changes>,
    /// Keeps the data folder locked for as long as any task can write a log.
    _folder: Arc<Folder>,
    pub files: LogStore,
    pub space: LogSpace,
}

impl Logs {
    /// The log of the job with this sequence number.
    pub fn file(&self, job: i64) -> JobLog {
        self.files.log(job)
    }

    /// How much of a log can be read, which can be more than the database has recorded.
    pub fn length(&self, row: &JobRow) -> u64 {
        readable_bytes(row, *self.changes.jobs.get(row.seq).borrow())
    }
}

fn readable_bytes(row: &JobRow, latest: JobChanged) -> u64 {
    let recorded = row.position.end.cursor;
    if row.view.job.status.is_final() { recorded } else { recorded.max(latest.log_bytes) }
}
