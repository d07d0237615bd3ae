//! The handles of the open jobs, for callers that must not wait for the manager's fsyncs.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use ac_os::tree::JobTag;

use crate::JobHandle;

/// Only the manager adds and removes jobs.
#[derive(Clone, Default)]
pub struct OpenJobs(Arc<Mutex<HashMap<JobTag, JobHandle>>>);

impl OpenJobs {
    pub fn get(&self, tag: JobTag) -> Option<JobHandle> {
        self.jobs().get(&tag).cloned()
    }

    pub fn add(&self, job: JobHandle) {
        self.jobs().insert(job.folder.tag(), job);
    }

    pub fn remove(&self, tag: JobTag) {
        self.jobs().remove(&tag);
    }

    fn jobs(&self) -> MutexGuard<'_, HashMap<JobTag, JobHandle>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
