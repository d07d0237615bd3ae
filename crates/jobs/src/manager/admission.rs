//! Whether a new job is accepted. This module is given the time and does no I/O.

use ac_config::{Confinement, JobSettings, Retention};
use ac_journal::{Backlog, CodingSpec, JobKind, JobRecord, Plan, Principal};
use ac_protocol::{
    ErrorCode, Fault, Id, Timestamp,
    job::{Job, ScheduleRef, Status},
};

use crate::{Admission, Load};

/// Below this much free space new jobs are refused, so that running ones can still be recorded.
pub const MIN_FREE_BYTES: u64 = 4 << 20;
/// How many results a console may leave unacknowledged before its new jobs are refused.
const MAX_BACKLOG: u32 = 1000;

/// What the journal says about a request and its caller.
#[derive(Default)]
pub struct Stored {
    /// The caller's job or tombstone with the same id.
    pub existing: Option<JobRecord>,
    pub backlog: Backlog,
    /// The schedule that makes the request.
    pub schedule: Option<ScheduleRef>,
    /// The caller's jobs that have the request's session key, newest first.
    pub keyed: Vec<JobRecord>,
}

/// The machine's limits, and how much of them is in use.
pub struct Capacity<'a> {
    pub limits: &'a JobSettings,
    pub retention: &'a Retention,
    pub load: Load,
    /// The free space for the state folder, if the system can tell.
    pub free_bytes: Option<u64>,
    /// Every caller's open jobs, in their current state.
    pub open: Vec<(&'a Job, &'a JobRecord)>,
}

#[derive(Debug)]
pub enum Decision {
    /// Record this job and queue it.
    Accept(Box<Job>),
    /// A cancel overtook the request, and left this tombstone.
    AlreadyCancelled(Box<JobRecord>),
}

/// Decides on a request that has no idempotency record, and so is not a resend.
pub fn decide(
    admission: &Admission,
    stored: Stored,
    capacity: &Capacity,
    now: Timestamp,
) -> Result<Decision, Fault> {
    if let Some(existing) = stored.existing {
        if existing.is_tombstone_for(&admission.identity.key.plugin) {
            return Ok(Decision::AlreadyCancelled(existing.into()));
        }
        if !existing.is_tombstone() {
            return Err(Fault::new(ErrorCode::Conflict, "another plugin's job has this id"));
        }
    }
    capacity.check_room(stored.backlog)?;
    if let Some(kind) = &admission.plan.options.kind {
        capacity.check_room_for_kind(kind)?;
    }
    if let Some(coding) = admission.plan.coding() {
        capacity.check_session_is_free(coding, admission.plan.part_of.as_ref())?;
        capacity.check_room_for_agent(&admission.identity.key.pairing, coding)?;
    }
    let Admission { identity, plan, label, repo, warnings } = admission;
    let mut job = new_job(identity.key.id.clone(), identity.key.plugin.clone(), plan, now);
    job.label.clone_from(label);
    job.repo.clone_from(repo);
    job.warnings.clone_from(warnings);
    job.schedule = stored.schedule.map(Box::new);
    Ok(Decision::Accept(job.into()))
}

impl Capacity<'_> {
    fn check_room(&self, Backlog { results, bytes }: Backlog) -> Result<(), Fault> {
        let Load { running, queued } = self.load;
        let max_open = self.limits.max_running.get().saturating_add(self.limits.max_queued);
        if running + queued >= max_open {
            let message = format!(
                "the machine's queue is full ({running} running, {queued} waiting); try again later"
            );
            return Err(Fault::new(ErrorCode::Busy, message).with(Fault::RETRY, true));
        }
        if results >= MAX_BACKLOG || bytes > self.retention.max_disk.as_u64() {
            let message = format!(
                "the console has yet to acknowledge {results} jobs of {bytes} bytes; try again later"
            );
            return Err(Fault::new(ErrorCode::Busy, message).with(Fault::RETRY, true));
        }
        if self.free_bytes.is_some_and(|free| free < MIN_FREE_BYTES) {
            let message =
                "the disk of the machine's state folder is full; free some space and try again";
            return Err(Fault::new(ErrorCode::DiskFull, message));
        }
        Ok(())
    }

    fn check_room_for_kind(&self, kind: &JobKind) -> Result<(), Fault> {
        let same_kind = self.unfinished().filter(|(job, _)| job.kind.as_deref() == Some(kind.name));
        if same_kind.count() >= kind.max_open {
            return Err(Fault::new(ErrorCode::Busy, "too many running jobs"));
        }
        Ok(())
    }

    fn check_room_for_agent(&self, pairing: &Principal, coding: &CodingSpec) -> Result<(), Fault> {
        let settings = &coding.agent_settings;
        let Some((name, max_queued)) = coding.agent_name().zip(settings.max_queued) else {
            return Ok(());
        };
        let is_its = |record: &JobRecord| {
            record.agent().is_some_and(|it| it.pairing == *pairing && it.name == *name)
        };
        let open = self.unfinished().filter(|(_, record)| is_its(record)).count();
        let max_running =
            settings.max_running.map_or(self.limits.max_running.get(), |it| it.get() as usize);
        if open >= max_running.saturating_add(max_queued as usize) {
            // Without `retry`, which would make the console hold back every other job too.
            let message =
                format!("the queue of {name} is full ({open} unfinished); try again later");
            return Err(Fault::new(ErrorCode::Busy, message));
        }
        Ok(())
    }

    /// Refuses a session that is in use. Two processes would each write a history without the
    /// other's. The turns that a key continues wait for one another instead.
    fn check_session_is_free(
        &self,
        wanted: &CodingSpec,
        conversation: Option<&Id>,
    ) -> Result<(), Fault> {
        if wanted.session.is_none() {
            return Ok(());
        }
        for (job, record) in self.unfinished() {
            let Some(theirs) = record.plan.as_ref().and_then(Plan::coding) else { continue };
            if wanted.session_key.is_some() && record.conversation() == conversation {
                continue;
            }
            let resumes_it = theirs.session == wanted.session;
            let opened_it =
                job.conversation.as_ref().is_some_and(|it| it.session == wanted.session);
            if theirs.runtime == wanted.runtime && (resumes_it || opened_it) {
                let message = format!(
                    "job {} is using that session; send it a follow-up, or wait for its end",
                    job.id
                );
                return Err(Fault::new(ErrorCode::Conflict, message).with("job", job.id.as_str()));
            }
        }
        Ok(())
    }

    /// A job stays open for a moment after its end is announced. A turn that awaits a limit's reset
    /// gives way to any new one.
    fn unfinished(&self) -> impl Iterator<Item = (&Job, &JobRecord)> {
        self.open.iter().copied().filter(|(job, _)| !job.status.is_final() && !job.awaits_reset())
    }
}

/// Makes a queued job, with all that its plan says about it.
pub fn new_job(id: Id, plugin: Id, plan: &Plan, now: Timestamp) -> Job {
    let mut job = Job::new(id, plugin, Status::Queued, now);
    job.part_of.clone_from(&plan.part_of);
    job.agent_name = plan.coding().and_then(CodingSpec::agent_name).cloned();
    job.permission = Some(plan.permission);
    job.sandbox = plan.confinement.name();
    job.limits = plan.limits;
    job.stdin = plan.parameters.stdin;
    job.terminal = plan.parameters.terminal.is_some();
    job.awaiting_approval = plan.confinement == Confinement::Approval;
    job.worktree = plan.workspace.worktree().map(|worktree| worktree.tree.clone().into());
    job.conversation = plan.coding().map(|coding| coding.initial_conversation().into());
    if let Some(kind) = &plan.options.kind {
        job.kind = Some(kind.name.into());
        job.permission_mode = Some(kind.permission_mode.into());
    }
    job
}

#[cfg(test)]
mod tests {
    use ac_journal::{IdempotencyKey, RequestIdentity};

    use super::*;
    use crate::manager::fixtures::{coding, command, console, id, of_agent, record};

    const NOW: Timestamp = 1234;

    fn key(plugin: &str) -> IdempotencyKey {
        IdempotencyKey { pairing: console(), plugin: id(plugin), id: id("new") }
    }

    /// Decides on the job `new` of the plugin `p`, on a machine that is idle but for `open`.
    fn decide_with(
        plan: Plan,
        stored: Stored,
        open: &[JobRecord],
        change: impl FnOnce(&mut Capacity),
    ) -> Result<Decision, Fault> {
        let identity = RequestIdentity { key: key("p"), digest: None, issued_at: NOW };
        let admission =
            Admission { identity, plan, label: "label".into(), repo: None, warnings: Vec::new() };
        let mut capacity = Capacity {
            limits: &JobSettings::default(),
            retention: &Retention::default(),
            load: Load { running: 0, queued: 0 },
            free_bytes: None,
            open: open.iter().map(|record| (&record.job, record)).collect(),
        };
        change(&mut capacity);
        decide(&admission, stored, &capacity, NOW)
    }

    fn decide_beside(plan: Plan, open: &[JobRecord]) -> Result<Decision, Fault> {
        decide_with(plan, Stored::default(), open, |_| {})
    }

    #[track_caller]
    fn accepted(decision: Result<Decision, Fault>) -> Job {
        let Ok(Decision::Accept(job)) = decision else { panic!("{decision:?}") };
        *job
    }

    #[track_caller]
    fn assert_refused(decision: Result<Decision, Fault>, code: ErrorCode, saying: &str) {
        let fault = decision.unwrap_err();
        assert!(fault.code == code && fault.message.contains(saying), "{fault:?}");
    }

    fn fill_queue(capacity: &mut Capacity) {
        capacity.load.running = capacity.limits.max_running.get();
        capacity.load.queued = capacity.limits.max_queued;
    }

    #[test]
    fn an_accepted_job_is_queued_and_awaits_approval_only_if_its_plan_says_so() {
        let job = accepted(decide_beside(command(), &[]));
        assert_eq!((job.status, job.created_at), (Status::Queued, NOW));
        assert!(!job.awaiting_approval && job.kind.is_none() && job.conversation.is_none());
        let unconfined = Plan { confinement: Confinement::Approval, ..command() };
        assert!(accepted(decide_beside(unconfined, &[])).awaiting_approval);
    }

    #[test]
    fn the_queue_takes_jobs_up_to_its_last_place() {
        accepted(decide_with(command(), Stored::default(), &[], |capacity| {
            fill_queue(capacity);
            capacity.load.running -= 1;
        }));
        let decision = decide_with(command(), Stored::default(), &[], fill_queue);
        assert_refused(decision, ErrorCode::Busy, "queue is full");
    }

    #[test]
    fn a_backlog_of_too_many_results_or_bytes_stops_new_jobs() {
        let with_backlog = |results, bytes| {
            let stored = Stored { backlog: Backlog { results, bytes }, ..Stored::default() };
            decide_with(command(), stored, &[], |_| {})
        };
        let max_bytes = Retention::default().max_disk.as_u64();
        accepted(with_backlog(MAX_BACKLOG - 1, max_bytes));
        assert_refused(with_backlog(MAX_BACKLOG, 0), ErrorCode::Busy, "yet to acknowledge");
        assert_refused(with_backlog(1, max_bytes + 1), ErrorCode::Busy, "yet to acknowledge");
    }

    #[test]
    fn a_nearly_full_disk_stops_new_jobs() {
        let with_free = |bytes| {
            decide_with(command(), Stored::default(), &[], |it| it.free_bytes = Some(bytes))
        };
        accepted(with_free(MIN_FREE_BYTES));
        assert_refused(with_free(MIN_FREE_BYTES - 1), ErrorCode::DiskFull, "is full");
    }

    #[test]
    fn a_tombstone_stops_a_job_only_if_its_sender_could_have_cancelled_that_job() {
        let existing = |record| Stored { existing: Some(record), ..Stored::default() };
        for plugin in ["p", "console"] {
            let stored = existing(JobRecord::tombstone(&key(plugin)));
            let decision = decide_with(command(), stored, &[], fill_queue);
            assert!(matches!(decision, Ok(Decision::AlreadyCancelled(_))), "{decision:?}");
        }
        let stored = existing(JobRecord::tombstone(&key("other")));
        accepted(decide_with(command(), stored, &[], |_| {}));
        let decision = decide_with(command(), existing(record("new", command())), &[], |_| {});
        assert_refused(decision, ErrorCode::Conflict, "has this id");
    }

    #[test]
    fn a_kind_is_shown_on_its_jobs_and_limits_only_them() {
        let mut plan = command();
        plan.options.kind = Some(JobKind { name: "rare", permission_mode: "mode", max_open: 1 });
        let mut open = [record("plain", command()), record("rare", command())];
        open[1].job = accepted(decide_beside(plan.clone(), &open));
        assert_eq!(open[1].job.kind.as_deref(), Some("rare"));
        assert_eq!(open[1].job.permission_mode.as_deref(), Some("mode"));
        assert_refused(decide_beside(plan.clone(), &open), ErrorCode::Busy, "too many");
        accepted(decide_beside(command(), &open));
        open[1].job.status = Status::Done;
        accepted(decide_beside(plan, &open));
    }

    #[test]
    fn a_named_agents_queue_takes_jobs_up_to_its_own_limit() {
        let limited = |name| {
            of_agent(name, |it| {
                it.agent_settings.max_running = 1.try_into().ok();
                it.agent_settings.max_queued = Some(1);
            })
        };
        let open = ["a", "b"].map(|name| record(name, limited("ada")));
        accepted(decide_beside(limited("ada"), &open[..1]));
        assert_refused(decide_beside(limited("ada"), &open), ErrorCode::Busy, "queue of ada");
        accepted(decide_beside(limited("bob"), &open));
    }

    #[test]
    fn a_session_has_one_job_at_a_time() {
        let mut opener = record("opener", coding("fake", None));
        opener.job = accepted(decide_beside(coding("fake", None), &[]));
        opener.job.conversation.as_mut().unwrap().session = Some("s".into());
        for user in [opener, record("resumer", coding("fake", Some("s")))] {
            let mut open = [user];
            let decision = decide_beside(coding("fake", Some("s")), &open);
            assert_refused(decision, ErrorCode::Conflict, "is using that session");
            accepted(decide_beside(coding("fake", Some("t")), &open));
            accepted(decide_beside(coding("other", Some("s")), &open));
            accepted(decide_beside(coding("fake", None), &open));
            open[0].job.status = Status::Done;
            accepted(decide_beside(coding("fake", Some("s")), &open));
        }
    }
}
