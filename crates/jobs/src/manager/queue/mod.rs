//! Which queued job starts next, and when. This module is given the time and does no I/O.

#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, VecDeque},
    path::PathBuf,
    time::Duration,
};

use ac_config::JobSettings;
use ac_journal::JobRecord;
use ac_os::tree::JobTag;
use ac_protocol::Timestamp;
use ac_supervisor::control::Stage;
use tokio::time::Instant;

use super::{
    budgets::Spending,
    slots::{QueueDecision, SlotRequest, SlotUsage},
    state::{JobEvent, JobState},
};
use crate::Load;

/// A job that the owner has not approved after this long is cancelled.
const APPROVAL_TIMEOUT: Duration = Duration::from_secs(3600);

/// The state of every open job, and the order of those that wait.
///
/// After any change, call [`start_next`](Self::start_next) until it returns `None`.
pub struct Queue {
    jobs: HashMap<JobTag, Entry>,
    /// The jobs whose state [`is_waiting`](JobState::is_waiting), first in line first.
    waiting: VecDeque<JobTag>,
    /// When the next coding runtime may start.
    next_start_at: Instant,
    pub spending: Spending,
}

struct Entry {
    state: JobState,
    slot: SlotRequest,
    /// When its wait for the owner's approval begins.
    due_at: Timestamp,
    /// It waits for `due_at`, when a provider's limit has reset, and takes no place until then.
    is_deferred: bool,
    retries_granted: u8,
}

/// What the driver must do for a job that has left the queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    SpawnMonitor,
    GrantRetry(u8),
}

impl Queue {
    pub fn new(now: Instant) -> Self {
        Self {
            jobs: HashMap::new(),
            waiting: VecDeque::new(),
            next_start_at: now,
            spending: Spending::default(),
        }
    }

    /// Adds a job at the back. `written_tree` is the real path of the tree that it may change.
    pub fn push(&mut self, record: &JobRecord, written_tree: Option<PathBuf>) {
        let job = &record.job;
        let entry = Entry {
            state: if job.awaiting_approval {
                JobState::AwaitingApproval
            } else {
                JobState::Queued
            },
            slot: SlotRequest::new(record, written_tree),
            due_at: job.starts_at.unwrap_or(job.created_at),
            is_deferred: job.awaits_reset(),
            retries_granted: 0,
        };
        self.jobs.insert(record.tag, entry);
        self.waiting.push_back(record.tag);
    }

    /// Ends the wait of the deferred jobs whose time has come, and returns those.
    pub fn release_due(&mut self, now: Timestamp) -> Vec<JobTag> {
        let due = self.jobs.iter_mut().filter(|(_, job)| job.is_deferred && job.due_at <= now);
        due.map(|(&tag, job)| {
            job.is_deferred = false;
            tag
        })
        .collect()
    }

    /// When the next deferred job is due.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.jobs.values().filter(|job| job.is_deferred).map(|job| job.due_at).min()
    }

    /// Takes the first job that may start now out of the queue.
    ///
    /// `enter_gate` has the last word on a coding job. If it gives a wait, all runtimes keep to that.
    pub fn start_next(
        &mut self,
        limits: &JobSettings,
        now: Instant,
        mut enter_gate: impl FnMut(JobTag) -> Result<(), Duration>,
    ) -> Option<(JobTag, Start)> {
        loop {
            let (tag, _) =
                self.decisions(limits, now).find(|(_, when)| *when == QueueDecision::Now)?;
            if self.jobs.get(&tag)?.slot.is_coding {
                if let Err(wait) = enter_gate(tag) {
                    self.next_start_at = now + wait;
                    continue;
                }
                self.next_start_at = now + limits.start_gap;
            }
            return Some((tag, self.leave(tag, JobEvent::GotSlot)?));
        }
    }

    /// Says when each waiting job may start, in their order. Jobs that are deferred or await
    /// approval are left out.
    pub fn decisions(
        &self,
        limits: &JobSettings,
        now: Instant,
    ) -> impl Iterator<Item = (JobTag, QueueDecision)> {
        let mut usage = self.usage();
        self.waiting_jobs().filter(|(_, job)| !job.is_deferred).filter_map(move |(tag, job)| {
            usage.line_up(&job.slot);
            let decision = match usage.decide(&job.slot, limits, self.next_start_at, now) {
                _ if job.state == JobState::AwaitingApproval => return None,
                behind @ QueueDecision::Behind(_) => behind,
                _ if usage.is_agent_busy(&job.slot, job.state, &self.spending) => {
                    QueueDecision::Later
                }
                decision => decision,
            };
            Some((tag, decision))
        })
    }

    /// What is left of the daily budget of a job's named agent, if it has one.
    pub fn budget_left(&self, tag: JobTag) -> Option<u64> {
        self.jobs.get(&tag)?.slot.budget_left(&self.spending)
    }

    pub fn is_starting(&self, tag: JobTag) -> bool {
        self.jobs.get(&tag).is_some_and(|job| job.state == JobState::Starting)
    }

    /// Takes a cancelled or adopted job out of the queue. Returns `None` if it is not waiting.
    pub fn skip(&mut self, tag: JobTag) -> Option<Start> {
        self.leave(tag, JobEvent::SkippedQueue)
    }

    pub fn approve(&mut self, tag: JobTag) {
        self.apply(tag, JobEvent::Approved);
    }

    /// Takes the stage that a supervisor last reported. A job that wants a retry goes to the back.
    pub fn report(&mut self, tag: JobTag, stage: Stage) {
        let Some(job) = self.jobs.get(&tag) else { return };
        let stage = match stage {
            // The supervisor has not seen the grant yet.
            Stage::AwaitingRetry(retry) if retry <= job.retries_granted => Stage::Starting,
            stage => stage,
        };
        self.apply(tag, JobEvent::Reported(stage));
    }

    /// Frees all that a job holds, including its place in the queue if it waits for a retry.
    pub fn end(&mut self, tag: JobTag) {
        self.apply(tag, JobEvent::Ended);
        self.jobs.remove(&tag);
    }

    pub fn is_waiting(&self, tag: JobTag) -> bool {
        self.jobs.get(&tag).is_some_and(|job| job.state.is_waiting())
    }

    pub fn load(&self) -> Load {
        let queued = self.waiting_jobs().filter(|(_, job)| !job.is_deferred).count();
        Load { running: self.usage().running, queued }
    }

    /// The jobs that await the owner's approval, oldest first.
    pub fn awaiting_approval(&self) -> impl Iterator<Item = JobTag> {
        self.waiting_jobs()
            .filter(|(_, job)| job.state == JobState::AwaitingApproval)
            .map(|(tag, _)| tag)
    }

    /// The job whose wait for approval times out first, and the time that it has left.
    pub fn next_approval_timeout(&self, now: Timestamp) -> Option<(JobTag, Duration)> {
        let asking = self.waiting_jobs().filter(|(_, job)| job.state == JobState::AwaitingApproval);
        let (tag, job) =
            asking.filter(|(_, job)| !job.is_deferred).min_by_key(|(_, job)| job.due_at)?;
        let waited = crate::elapsed(job.due_at, now);
        Some((tag, APPROVAL_TIMEOUT.saturating_sub(waited)))
    }

    fn leave(&mut self, tag: JobTag, event: JobEvent) -> Option<Start> {
        let JobState::AwaitingRetry(retry) = self.apply(tag, event)? else {
            return Some(Start::SpawnMonitor);
        };
        self.jobs.get_mut(&tag)?.retries_granted = retry;
        Some(Start::GrantRetry(retry))
    }

    /// Changes a job's state and returns the previous one, or `None` if the event does not apply.
    fn apply(&mut self, tag: JobTag, event: JobEvent) -> Option<JobState> {
        let job = self.jobs.get_mut(&tag)?;
        let before = job.state;
        job.state = before.after(event)?;
        job.is_deferred &= job.state.is_waiting();
        if job.state.is_waiting() && !before.is_waiting() {
            self.waiting.push_back(tag);
        } else if before.is_waiting() && !job.state.is_waiting() {
            self.waiting.retain(|&other| other != tag);
        }
        Some(before)
    }

    fn waiting_jobs(&self) -> impl Iterator<Item = (JobTag, &Entry)> {
        self.waiting.iter().filter_map(|&tag| Some((tag, self.jobs.get(&tag)?)))
    }

    fn usage(&self) -> SlotUsage<'_> {
        let mut usage = SlotUsage::default();
        for job in self.jobs.values() {
            usage.add(&job.slot, job.state);
        }
        usage
    }
}
