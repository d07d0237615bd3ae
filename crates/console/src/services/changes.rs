//! Tells waiting tasks that the database has changed. A signal is only a hint to read it again.

use std::{
    collections::HashSet,
    sync::{Mutex, PoisonError},
};

use ac_console_store::RequestChange;
use ac_protocol::Id;
use tokio::sync::{Notify, watch};

use super::topics::Topics;

#[derive(Default)]
pub struct Changes {
    /// By the job's sequence number.
    pub jobs: Topics<i64, JobChanged>,
    /// By the request's sequence number.
    pub requests: Topics<i64, ()>,
    /// A token, a session, a role or a grant may have been taken away.
    pub access: watch::Sender<()>,
    /// There may be a notification to deliver.
    pub notifier_wake: Notify,
    /// The earliest deadline of a request may have changed.
    pub expiry_wake: Notify,
    /// A job may have come into the queue, or a machine into `freed`.
    pub queue_wake: Notify,
    /// Some blobs may have lost their last use.
    pub blobs_released: Notify,
    /// The machines that may be able to take a job from the queue now.
    freed: Mutex<HashSet<Id>>,
}

/// What a job's followers watch.
#[derive(Debug, Clone, Copy, Default)]
pub struct JobChanged {
    /// How much of the log is written, which can be more than the database has recorded.
    pub log_bytes: u64,
    /// Grows when the job's row changes.
    pub revision: u64,
}

impl Changes {
    pub fn request_changed(&self, change: RequestChange) {
        self.requests.get(change.seq).send_replace(());
        if let Some(job) = change.job {
            self.job_changed(job);
        }
    }

    /// A machine's person may be due a notification of it, and waiting jobs may fit other machines.
    pub fn access_changed(&self) {
        self.access.send_replace(());
        self.notifier_wake.notify_one();
        self.queue_wake.notify_one();
    }

    pub fn job_changed(&self, job: i64) {
        self.jobs.get(job).send_modify(|changed| changed.revision += 1);
        self.notifier_wake.notify_one();
        self.queue_wake.notify_one();
    }

    /// A machine has connected, ended a job, or changed in a way that decides which jobs fit it.
    pub fn slot_freed(&self, machine: Id) {
        self.note_freed(machine);
        self.queue_wake.notify_one();
    }

    /// Like [`slot_freed`](Self::slot_freed), for whenever the queue's task runs next.
    pub fn note_freed(&self, machine: Id) {
        self.freed.lock().unwrap_or_else(PoisonError::into_inner).insert(machine);
    }

    pub fn take_freed(&self) -> HashSet<Id> {
        std::mem::take(&mut self.freed.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
