//! Whose turn it is. This is handed the time and does no I/O.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use ac_config::JobSettings;
use ac_journal::{JobRecord, Principal, Work};
use ac_protocol::Id;
use ac_supervisor::control::Stage;
use tokio::time::Instant;

/// What a job takes of the machine while it runs.
#[derive(Debug, Clone)]
pub struct SlotRequest {
    job: Id,
    plugin: (Principal, Id),
    is_coding: bool,
    is_scheduled: bool,
    /// The real path of the working tree that it may change.
    tree: Option<PathBuf>,
    /// A legacy console expects its jobs to run side by side.
    is_legacy: bool,
}

/// What the jobs that are past the queue have taken.
#[derive(Default)]
pub struct SlotUsage<'a> {
    pub running: usize,
    starting: usize,
    scheduled: usize,
    by_plugin: HashMap<&'a (Principal, Id), usize>,
    writers: HashMap<&'a Path, &'a SlotRequest>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum QueueDecision {
    Now,
    /// Not before this time.
    At(Instant),
    /// Not while this job writes in the same working tree.
    Behind(Id),
    /// Not until some job has started or ended.
    Later,
}

impl SlotRequest {
    pub fn of(JobRecord { pairing, job, plan, .. }: &JobRecord) -> Self {
        let work = plan.as_ref().map(|plan| &plan.work);
        // A worktree may not exist yet, and is always named by the same path.
        let real = |plan: &ac_journal::Plan| {
            let tree = plan.written_tree()?;
            Some(if plan.place.worktree().is_some() {
                tree.into()
            } else {
                ac_os::paths::real_path(tree)
            })
        };
        Self {
            job: job.id.clone(),
            plugin: (pairing.clone(), job.plugin.clone()),
            is_coding: matches!(work, Some(Work::Runtime(_))),
            is_scheduled: job.schedule.is_some(),
            tree: plan.as_ref().and_then(real),
            is_legacy: matches!(work, Some(Work::Claude { .. })),
        }
    }

    pub fn is_coding(&self) -> bool {
        self.is_coding
    }
}

impl<'a> SlotUsage<'a> {
    /// A parked job keeps only its working tree.
    pub fn add(&mut self, seat: &'a SlotRequest, stage: Stage) {
        self.writers.extend(seat.tree.as_deref().map(|tree| (tree, seat)));
        if !matches!(stage, Stage::Parked(_)) {
            self.running += 1;
            self.starting += usize::from(seat.is_coding && stage == Stage::Starting);
            self.scheduled += usize::from(seat.is_scheduled);
            *self.by_plugin.entry(&seat.plugin).or_default() += 1;
        }
    }

    /// No coding runtime is to start before `gate_opens`.
    pub fn turn(
        &self,
        seat: &SlotRequest,
        limits: &JobSettings,
        gate_opens: Instant,
        now: Instant,
    ) -> QueueDecision {
        let writer = seat.tree.as_deref().and_then(|tree| self.writers.get(tree));
        let is_rival = |other: &&&SlotRequest| {
            !(std::ptr::eq(**other, seat) || other.is_legacy && seat.is_legacy)
        };
        let of_plugin = self.by_plugin.get(&seat.plugin).copied().unwrap_or(0);
        if let Some(rival) = writer.filter(is_rival) {
            QueueDecision::Behind(rival.job.clone())
        } else if self.running >= limits.max_running.get()
            || limits.max_per_plugin.is_some_and(|limit| of_plugin >= limit.get())
            || seat.is_scheduled && self.scheduled >= limits.max_scheduled.get()
            || seat.is_coding && self.starting >= limits.max_starting.get()
        {
            QueueDecision::Later
        } else if seat.is_coding && now < gate_opens {
            QueueDecision::At(gate_opens)
        } else {
            QueueDecision::Now
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{num::NonZeroUsize, time::Duration};

    use super::*;

    fn seat(job: &str, plugin: &str, is_coding: bool, tree: Option<&str>) -> SlotRequest {
        let plugin = (Principal::link(&Id::console_plugin()), plugin.parse().unwrap());
        SlotRequest {
            job: job.parse().unwrap(),
            plugin,
            is_coding,
            is_scheduled: false,
            tree: tree.map(Into::into),
            is_legacy: false,
        }
    }

    #[test]
    fn runtimes_start_spaced_and_few_at_a_time_while_commands_pass() {
        let limits = JobSettings { max_starting: NonZeroUsize::MIN, ..JobSettings::default() };
        let (first, second, command) =
            (seat("a", "p", true, None), seat("b", "p", true, None), seat("c", "p", false, None));
        let (now, gap) = (Instant::now(), Duration::from_secs(1));
        let mut taken = SlotUsage::default();
        taken.add(&first, Stage::Starting);
        assert_eq!(taken.turn(&second, &limits, now, now), QueueDecision::Later);
        assert_eq!(taken.turn(&command, &limits, now + gap, now), QueueDecision::Now);
        let mut taken = SlotUsage::default();
        taken.add(&first, Stage::Working);
        assert_eq!(taken.turn(&second, &limits, now + gap, now), QueueDecision::At(now + gap));
        assert_eq!(taken.turn(&second, &limits, now + gap, now + gap), QueueDecision::Now);
    }

    #[test]
    fn a_parked_job_gives_up_its_slot_but_not_its_checkout() {
        let limits =
            JobSettings { max_per_plugin: Some(NonZeroUsize::MIN), ..JobSettings::default() };
        let (parked, now) = (seat("a", "p", true, Some("/r")), Instant::now());
        let (rival, other) = (seat("b", "q", false, Some("/r")), seat("c", "p", false, None));
        let mut taken = SlotUsage::default();
        taken.add(&parked, Stage::Parked(1));
        let turn = |taken: &SlotUsage, seat| taken.turn(seat, &limits, now, now);
        assert_eq!(
            [&parked, &other].map(|seat| turn(&taken, seat)),
            [QueueDecision::Now, QueueDecision::Now]
        );
        assert_eq!(turn(&taken, &rival), QueueDecision::Behind(parked.job.clone()));
        taken.add(&other, Stage::Working);
        assert_eq!(turn(&taken, &parked), QueueDecision::Later);
    }
}
