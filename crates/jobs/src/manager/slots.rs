//! Whether there is a slot for one queued job. This module is given the time and does no I/O.

use std::{collections::HashMap, path::PathBuf};

use ac_config::JobSettings;
use ac_journal::{JobRecord, Principal};
use ac_protocol::Id;
use tokio::time::Instant;

use super::state::JobState;

/// What a job uses while it runs.
#[derive(Debug)]
pub struct SlotRequest {
    job: Id,
    plugin: (Principal, Id),
    pub is_coding: bool,
    is_scheduled: bool,
    /// The real path of the working tree that the job may change.
    written_tree: Option<PathBuf>,
    shares_checkout: bool,
}

/// What the jobs that have left the queue are using.
#[derive(Default)]
pub struct SlotUsage<'a> {
    pub running: usize,
    starting_runtimes: usize,
    scheduled: usize,
    by_plugin: HashMap<&'a (Principal, Id), usize>,
    writers: Vec<&'a SlotRequest>,
}

/// When a queued job may start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum QueueDecision {
    Now,
    /// Not before this time.
    At(Instant),
    /// Not while this job writes in the same working tree.
    Behind(Id),
    /// Not until another job frees a slot.
    Later,
}

impl SlotRequest {
    pub fn new(record: &JobRecord, written_tree: Option<PathBuf>) -> Self {
        let work = record.plan.as_ref().map(|plan| &plan.options);
        Self {
            job: record.job.id.clone(),
            plugin: (record.pairing.clone(), record.job.plugin.clone()),
            is_coding: work.is_some_and(|work| work.coding.is_some()),
            is_scheduled: record.job.schedule.is_some(),
            written_tree,
            shares_checkout: work.is_some_and(|work| work.shares_checkout),
        }
    }

    fn must_wait_for(&self, writer: &Self) -> bool {
        // A job that waits for a retry is both a writer and in the queue.
        let is_same_job = std::ptr::eq(self, writer);
        let both_share = self.shares_checkout && writer.shares_checkout;
        self.written_tree == writer.written_tree && !is_same_job && !both_share
    }
}

impl<'a> SlotUsage<'a> {
    /// Counts a job. One that waits for a retry gives up its slot, but keeps its working tree.
    pub fn add(&mut self, job: &'a SlotRequest, state: JobState) {
        if !state.has_monitor() {
            return;
        }
        if job.written_tree.is_some() {
            self.writers.push(job);
        }
        if !state.is_waiting() {
            self.running += 1;
            self.starting_runtimes += usize::from(job.is_coding && state == JobState::Starting);
            self.scheduled += usize::from(job.is_scheduled);
            *self.by_plugin.entry(&job.plugin).or_default() += 1;
        }
    }

    /// Decides when a job may start. No coding runtime may start before `next_start_at`.
    pub fn decide(
        &self,
        job: &SlotRequest,
        limits: &JobSettings,
        next_start_at: Instant,
        now: Instant,
    ) -> QueueDecision {
        let of_plugin = self.by_plugin.get(&job.plugin).copied().unwrap_or(0);
        if let Some(writer) = self.writers.iter().find(|writer| job.must_wait_for(writer)) {
            QueueDecision::Behind(writer.job.clone())
        } else if self.running >= limits.max_running.get()
            || limits.max_per_plugin.is_some_and(|limit| of_plugin >= limit.get())
            || job.is_scheduled && self.scheduled >= limits.max_scheduled.get()
            || job.is_coding && self.starting_runtimes >= limits.max_starting.get()
        {
            QueueDecision::Later
        } else if job.is_coding && now < next_start_at {
            QueueDecision::At(next_start_at)
        } else {
            QueueDecision::Now
        }
    }
}
