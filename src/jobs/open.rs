//! The jobs that have not ended, for callers that must not wait for the job table's syncs.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::JobHandle;
use crate::os::tree::Tag;

/// Only the table adds and removes jobs.
#[derive(Clone, Default)]
pub struct OpenJobs(Arc<Mutex<HashMap<Tag, JobHandle>>>);

impl OpenJobs {
    pub fn get(&self, tag: Tag) -> Option<JobHandle> {
        self.jobs().get(&tag).cloned()
    }

    pub fn add(&self, job: JobHandle) {
        self.jobs().insert(job.folder.tag(), job);
    }

    pub fn remove(&self, tag: Tag) {
        self.jobs().remove(&tag);
    }

    fn jobs(&self) -> MutexGuard<'_, HashMap<Tag, JobHandle>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
