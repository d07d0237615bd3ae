//! Tells waiting tasks that the database has changed. A signal is only a hint to read it again.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, PoisonError},
};

use ac_console_store::RequestChange;
use ac_protocol::Id;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, futures::Notified, watch};

use crate::{
    hints::{Hint, Outbox},
    topics::Topics,
};

#[derive(Default)]
pub struct Changes {
    /// By the job's sequence number.
    pub jobs: Topics<i64, JobChanged>,
    /// By the request's sequence number.
    pub requests: Topics<i64, ()>,
    access: watch::Sender<()>,
    tasks: [Notify; Task::ALL.len()],
    /// The machines that may be able to take a job from the queue now.
    freed: Mutex<HashSet<Id>>,
    /// Present on a replica.
    outbox: Option<Arc<Outbox>>,
}

/// One of the console's own loops, named for the work that it may have.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    DeliverNotifications,
    ExpireRequests,
    PlaceJobs,
    RemoveBlobs,
    IndexLogs,
}

/// What a job's followers watch.
#[derive(Debug, Clone, Copy, Default)]
pub struct JobChanged {
    /// How much of the log can be read, which can be more than the job's row said when it was read.
    pub log_bytes: u64,
    /// Grows when the job's row changes.
    pub revision: u64,
}

impl Task {
    const ALL: [Self; 5] = [
        Self::DeliverNotifications,
        Self::ExpireRequests,
        Self::PlaceJobs,
        Self::RemoveBlobs,
        Self::IndexLogs,
    ];
}

impl Changes {
    pub(crate) fn of_replica(outbox: Arc<Outbox>) -> Self {
        Self { outbox: Some(outbox), ..Self::default() }
    }

    pub fn request_changed(&self, change: RequestChange) {
        self.announce(Hint::Request(change.seq));
        if let Some(job) = change.job {
            self.job_changed(job);
        }
    }

    pub fn job_changed(&self, job: i64) {
        self.announce(Hint::Job(job));
    }

    /// A job's log is durably stored up to this length.
    pub fn output_stored(&self, job: i64, log_bytes: u64) {
        self.announce(Hint::Output(job, log_bytes));
    }

    /// A token, a session, a role or a grant may have been taken away.
    pub fn access_changed(&self) {
        self.announce(Hint::Access);
    }

    pub fn watch_access(&self) -> watch::Receiver<()> {
        self.access.subscribe()
    }

    /// A machine has connected, ended a job, or changed in a way that decides which jobs fit it.
    pub fn slot_freed(&self, machine: Id) {
        self.announce(Hint::Slot(machine));
    }

    pub fn wake(&self, task: Task) {
        self.announce(Hint::Task(task));
    }

    /// Completes once a task has been woken, even before this call.
    pub fn woken(&self, task: Task) -> Notified<'_> {
        self.tasks[task as usize].notified()
    }

    /// Like [`slot_freed`](Self::slot_freed), for whenever the queue's task runs next.
    pub fn note_freed(&self, machine: Id) {
        self.freed.lock().unwrap_or_else(PoisonError::into_inner).insert(machine);
    }

    pub fn take_freed(&self) -> HashSet<Id> {
        std::mem::take(&mut self.freed.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Wakes this process's tasks only.
    pub(crate) fn apply(&self, hint: &Hint) {
        let tasks: &[Task] = match hint {
            Hint::Job(job) => {
                self.jobs.get(*job).send_modify(|changed| changed.revision += 1);
                &[Task::DeliverNotifications, Task::PlaceJobs]
            }
            Hint::Output(job, length) => {
                self.jobs.get(*job).send_modify(|it| it.log_bytes = it.log_bytes.max(*length));
                &[]
            }
            Hint::Request(request) => {
                self.requests.get(*request).send_replace(());
                &[]
            }
            // A machine's person may be due a notification of it, and waiting jobs may fit other machines.
            Hint::Access => {
                self.access.send_replace(());
                &[Task::DeliverNotifications, Task::PlaceJobs]
            }
            Hint::Slot(machine) => {
                self.note_freed(machine.clone());
                &[Task::PlaceJobs]
            }
            Hint::Task(task) => std::slice::from_ref(task),
            Hint::Missed => {
                self.jobs
                    .all()
                    .iter()
                    .for_each(|job| job.send_modify(|changed| changed.revision += 1));
                self.requests.all().iter().for_each(|request| request.send_replace(()));
                self.access.send_replace(());
                &Task::ALL
            }
            _ => &[],
        };
        tasks.iter().for_each(|&task| self.tasks[task as usize].notify_one());
    }

    fn announce(&self, hint: Hint) {
        self.apply(&hint);
        if let Some(outbox) = &self.outbox {
            outbox.push(hint);
        }
    }
}
