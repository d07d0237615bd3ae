//! Whether there is a slot for one queued job. This module is given the time and does no I/O.

use std::{collections::HashMap, num::NonZeroU32, path::PathBuf};

use ac_config::JobSettings;
use ac_journal::{AgentKey, JobRecord, Principal};
use ac_protocol::Id;
use tokio::time::Instant;

use super::{
    budgets::{BudgetClaim, Spending},
    state::JobState,
};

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
    /// The jobs of one conversation run one at a time.
    conversation: Option<(Principal, Id)>,
    agent: Option<AgentSlot>,
}

/// A job's named agent, and the limits that the job came with.
#[derive(Debug)]
struct AgentSlot {
    key: AgentKey,
    max_running: Option<NonZeroU32>,
    max_scheduled: Option<NonZeroU32>,
    budget: Option<BudgetClaim>,
}

/// What one named agent's jobs are using.
#[derive(Default, Clone, Copy)]
struct AgentUsage {
    running: u32,
    scheduled: u32,
    budget_held: u64,
}

/// What the jobs that have left the queue are using.
#[derive(Default)]
pub struct SlotUsage<'a> {
    pub running: usize,
    starting_runtimes: usize,
    scheduled: usize,
    by_plugin: HashMap<&'a (Principal, Id), usize>,
    writers: Vec<&'a SlotRequest>,
    by_agent: HashMap<&'a AgentKey, AgentUsage>,
    /// The job that has each conversation's folder, or is next to have it.
    by_conversation: HashMap<&'a (Principal, Id), &'a SlotRequest>,
}

/// When a queued job may start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum QueueDecision {
    Now,
    /// Not before this time.
    At(Instant),
    /// Not while this job writes in the same working tree, or is ahead in the conversation.
    Behind(Id),
    /// Not until another job frees a slot.
    Later,
}

impl SlotRequest {
    pub fn new(record: &JobRecord, written_tree: Option<PathBuf>) -> Self {
        let work = record.plan.as_ref().map(|plan| &plan.options);
        let coding = record.plan.as_ref().and_then(|plan| plan.coding());
        Self {
            conversation: record.conversation().map(|id| (record.pairing.clone(), id.clone())),
            agent: record.agent().zip(coding).map(|(key, coding)| AgentSlot {
                key,
                max_running: coding.agent_settings.max_running,
                max_scheduled: coding.agent_settings.max_scheduled,
                budget: BudgetClaim::of(coding),
            }),
            job: record.job.id.clone(),
            plugin: (record.pairing.clone(), record.job.plugin.clone()),
            is_coding: work.is_some_and(|work| work.coding.is_some()),
            is_scheduled: record.job.schedule.is_some(),
            written_tree,
            shares_checkout: work.is_some_and(|work| work.shares_checkout),
        }
    }

    /// What is left of the daily budget of the job's named agent, if it has one.
    pub fn budget_left(&self, spending: &Spending) -> Option<u64> {
        let agent = self.agent.as_ref()?;
        Some(agent.budget?.daily.saturating_sub(spending.of(&agent.key)))
    }

    fn must_wait_for(&self, writer: &Self) -> bool {
        // A job that waits for a retry is both a writer and in the queue.
        let is_same_job = std::ptr::eq(self, writer);
        let both_share = self.shares_checkout && writer.shares_checkout;
        self.written_tree == writer.written_tree && !is_same_job && !both_share
    }
}

impl<'a> SlotUsage<'a> {
    /// Counts a job. One that waits for a retry gives up its slot, but keeps the rest.
    pub fn add(&mut self, job: &'a SlotRequest, state: JobState) {
        if !state.has_monitor() {
            return;
        }
        if job.written_tree.is_some() {
            self.writers.push(job);
        }
        self.line_up(job);
        if let Some(agent) = &job.agent {
            let usage = self.by_agent.entry(&agent.key).or_default();
            usage.running += u32::from(!state.is_waiting());
            usage.scheduled += u32::from(!state.is_waiting() && job.is_scheduled);
            let claimed = agent.budget.map_or(0, |claim| claim.amount);
            usage.budget_held = usage.budget_held.saturating_add(claimed);
        }
        if !state.is_waiting() {
            self.running += 1;
            self.starting_runtimes += usize::from(job.is_coding && state == JobState::Starting);
            self.scheduled += usize::from(job.is_scheduled);
            *self.by_plugin.entry(&job.plugin).or_default() += 1;
        }
    }

    /// Makes a job the next of its conversation, unless another is.
    pub fn line_up(&mut self, job: &'a SlotRequest) {
        if let Some(conversation) = &job.conversation {
            self.by_conversation.entry(conversation).or_insert(job);
        }
    }

    /// Whether the limits of a job's named agent hold the job back.
    pub fn is_agent_busy(&self, job: &SlotRequest, state: JobState, spending: &Spending) -> bool {
        let Some(agent) = &job.agent else { return false };
        let usage = self.by_agent.get(&agent.key).copied().unwrap_or_default();
        let spent = spending.of(&agent.key);
        // A job that waits for a retry still holds its part of the budget.
        let claim = agent.budget.filter(|_| !state.has_monitor());
        agent.max_running.is_some_and(|limit| usage.running >= limit.get())
            || job.is_scheduled && agent.max_scheduled.is_some_and(|it| usage.scheduled >= it.get())
            || claim.is_some_and(|claim| claim.must_wait(spent, usage.budget_held))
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
        let ahead = job.conversation.as_ref().and_then(|it| self.by_conversation.get(it));
        let ahead = ahead.filter(|ahead| !std::ptr::eq(**ahead, job));
        if let Some(other) = ahead.or(self.writers.iter().find(|it| job.must_wait_for(it))) {
            QueueDecision::Behind(other.job.clone())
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
