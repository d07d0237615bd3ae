//! What each event does to a job's state. This module is given the time and does no I/O.

use ac_journal::{JobRecord, Phase, Principal};
use ac_protocol::{
    ErrorCode, Fault, Timestamp,
    job::{Job, Status},
};
use ac_supervisor::control::{ReportedState, Stage};

use crate::{Snapshot, monitor::Ending};

/// Where an open job is between its admission and its recorded end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    /// The job keeps its place in the queue, but is passed over until the owner approves it.
    AwaitingApproval,
    Queued,
    /// The job has a monitor. A command stays in this state, since only runtimes report a stage.
    Starting,
    Working,
    /// The job is back in the queue, and its supervisor waits for the retry of this number.
    AwaitingRetry(u8),
    Ended,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobEvent {
    Approved,
    GotSlot,
    /// The job was cancelled or adopted. It needs a monitor now, whatever the limits are.
    SkippedQueue,
    Reported(Stage),
    Ended,
}

/// Whether a console has yet to acknowledge an open job's result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResultAck {
    Awaited,
    NotAwaited,
}

impl JobState {
    /// Returns the state after an event, or `None` if the event does not apply in this state.
    pub fn after(self, event: JobEvent) -> Option<Self> {
        match (self, event) {
            (Self::Ended, _) => None,
            (_, JobEvent::Ended) => Some(Self::Ended),
            (Self::AwaitingApproval, JobEvent::Approved) => Some(Self::Queued),
            (Self::Queued | Self::AwaitingRetry(_), JobEvent::GotSlot) => Some(Self::Starting),
            (_, JobEvent::SkippedQueue) if self.is_waiting() => Some(Self::Starting),
            (_, JobEvent::Reported(stage)) if self.has_monitor() => Some(match stage {
                Stage::Starting => Self::Starting,
                Stage::Working => Self::Working,
                Stage::AwaitingRetry(retry) => Self::AwaitingRetry(retry),
            }),
            _ => None,
        }
    }

    /// Whether the job is in the queue.
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::AwaitingApproval | Self::Queued | Self::AwaitingRetry(_))
    }

    pub fn has_monitor(self) -> bool {
        matches!(self, Self::Starting | Self::Working | Self::AwaitingRetry(_))
    }
}

impl ResultAck {
    /// Only a console on the link ever acknowledges.
    pub fn initial(principal: &Principal) -> Self {
        if principal.is_link() { Self::Awaited } else { Self::NotAwaited }
    }

    /// Whether the job must pause rather than drop output that is not acknowledged.
    pub fn waits_for_acks(self, is_live_pairing: bool) -> bool {
        is_live_pairing && self == Self::Awaited
    }

    pub fn phase_at_end(self) -> Phase {
        match self {
            Self::Awaited => Phase::Ended,
            Self::NotAwaited => Phase::Acked,
        }
    }
}

/// Whether a job that a new daemon finds open gets a monitor at once, even over today's limits.
pub fn skips_queue_at_recovery(record: &JobRecord, has_folder: bool) -> bool {
    let had_slot = has_folder || record.job.status == Status::Running;
    had_slot || record.cancel_requested || record.inherited
}

/// Refuses to delete a job that has not ended, or whose result the console still lacks.
pub fn check_deletable(phase: Phase, is_live_pairing: bool) -> Result<(), Fault> {
    let refusal = match phase {
        Phase::Open => "the job has not ended; cancel it first",
        Phase::Ended if is_live_pairing => "the console does not have the job's result yet",
        Phase::Ended | Phase::Acked | Phase::Deleted => return Ok(()),
    };
    Err(Fault::new(ErrorCode::Conflict, refusal))
}

/// Applies a supervisor's report, and returns whether it made the job `running`.
///
/// Any report proves that the job has started, since a supervisor records the start first.
pub fn apply_report(snapshot: &mut Snapshot, report: ReportedState, now: Timestamp) -> bool {
    snapshot.stream_end = report.stream_end;
    let job = &mut snapshot.job;
    if report.conversation.is_some() {
        job.conversation = report.conversation;
    }
    let is_first = job.status == Status::Queued;
    if is_first {
        job.status = Status::Running;
        job.started_at = Some(now);
    }
    is_first
}

/// Returns a job's final snapshot.
pub fn apply_ending(mut job: Job, ending: &Ending) -> Snapshot {
    let outcome = ending.outcome.clone();
    job.status = outcome.status;
    job.started_at = outcome.started_at.or(job.started_at);
    // A daemon that was killed as the job started has left this in the journal.
    job.starts_at = job.starts_at.filter(|_| job.started_at.is_none());
    job.ended_at = Some(outcome.ended_at);
    job.exit_code = outcome.exit_code;
    job.signal = outcome.signal;
    job.error = outcome.error;
    job.masked = outcome.masked;
    job.usage = outcome.usage;
    job.hosts = outcome.hosts;
    job.hosts.truncate(Job::MAX_HOSTS);
    job.auto_run_files = outcome.auto_run_files;
    job.auto_run_files.truncate(Job::MAX_AUTO_RUN_FILES);
    job.diff = ending.diff.as_ref().map(|it| Box::new(it.total.clone()));
    job.turn_diff = ending.diff.as_ref().and_then(|it| it.turn.clone()).map(Box::new);
    job.artifacts = outcome.artifacts;
    job.commit = outcome.commit.or(job.commit);
    job.preparing = None;
    job.awaiting_approval = false;
    job.blocked_by = None;
    job.conversation = outcome.conversation.or(job.conversation);
    if let Some(conversation) = &mut job.conversation {
        conversation.waiting.clear();
    }
    Snapshot { job, stream_end: outcome.stream_end }
}

#[cfg(test)]
mod tests {
    use ac_journal::Outcome;
    use ac_protocol::job::HostAccess;

    use super::{JobState::*, *};
    use crate::manager::fixtures::{command, console, record};

    #[test]
    fn each_state_takes_only_the_events_that_apply_to_it() {
        let events = [
            JobEvent::Approved,
            JobEvent::GotSlot,
            JobEvent::SkippedQueue,
            JobEvent::Reported(Stage::Working),
            JobEvent::Reported(Stage::AwaitingRetry(2)),
            JobEvent::Ended,
        ];
        let [queued, starting, working, retry, ended] =
            [Queued, Starting, Working, AwaitingRetry(2), Ended].map(Some);
        for (state, expected) in [
            (AwaitingApproval, [queued, None, starting, None, None, ended]),
            (Queued, [None, starting, starting, None, None, ended]),
            (Starting, [None, None, None, working, retry, ended]),
            (Working, [None, None, None, working, retry, ended]),
            (AwaitingRetry(1), [None, starting, starting, working, retry, ended]),
            (Ended, [None; 6]),
        ] {
            assert_eq!(events.map(|event| state.after(event)), expected, "{state:?}");
        }
    }

    #[test]
    fn only_the_live_consoles_unacknowledged_results_are_waited_for() {
        let awaited = ResultAck::initial(&console());
        assert!(awaited.waits_for_acks(true) && !awaited.waits_for_acks(false));
        assert_eq!(awaited.phase_at_end(), Phase::Ended);
        for principal in [Principal::local(), Principal::rest()] {
            let ack = ResultAck::initial(&principal);
            assert!(!ack.waits_for_acks(true));
            assert_eq!(ack.phase_at_end(), Phase::Acked);
        }
    }

    #[test]
    fn a_job_can_be_deleted_once_nobody_waits_for_its_result() {
        let phases = [Phase::Open, Phase::Ended, Phase::Acked, Phase::Deleted];
        let deletable = |is_live| phases.map(|phase| check_deletable(phase, is_live).is_ok());
        assert_eq!(deletable(true), [false, false, true, true]);
        assert_eq!(deletable(false), [false, true, true, true]);
    }

    #[test]
    fn after_a_restart_only_a_job_that_never_left_the_queue_waits_again() {
        let queued = record("a", command());
        assert!(!skips_queue_at_recovery(&queued, false));
        assert!(skips_queue_at_recovery(&queued, true));
        let mut running = queued.clone();
        running.job.status = Status::Running;
        let cancelled = JobRecord { cancel_requested: true, ..queued.clone() };
        let inherited = JobRecord { inherited: true, ..queued };
        for record in [running, cancelled, inherited] {
            assert!(skips_queue_at_recovery(&record, false));
        }
    }

    #[test]
    fn only_the_first_report_starts_a_job() {
        let mut snapshot = Snapshot { job: record("a", command()).job, stream_end: 0 };
        let report = |stream_end| ReportedState { stream_end, ..ReportedState::default() };
        assert!(apply_report(&mut snapshot, report(10), 1000));
        assert!(!apply_report(&mut snapshot, report(20), 2000));
        assert_eq!(snapshot.job.status, Status::Running);
        assert_eq!(snapshot.job.started_at, Some(1000));
        assert_eq!(snapshot.stream_end, 20);
    }

    #[test]
    fn an_ended_job_lists_a_bounded_number_of_hosts_and_files() {
        let mut outcome = Outcome::new(Status::Done, None);
        outcome.hosts = vec![HostAccess::new("a.example".into(), None, true); Job::MAX_HOSTS + 1];
        outcome.hosts[0] = HostAccess::new("::1".into(), Some(80), false);
        outcome.auto_run_files = vec![".envrc".into(); Job::MAX_AUTO_RUN_FILES + 1];
        let ending = Ending { outcome, diff: None, disk_bytes: 0, is_durable: true };
        let job = apply_ending(record("a", command()).job, &ending).job;
        assert_eq!(job.hosts.len(), Job::MAX_HOSTS);
        assert_eq!(job.auto_run_files.len(), Job::MAX_AUTO_RUN_FILES);
        assert_eq!(job.list_hosts(false).as_deref(), Some("[::1]:80"));
    }

    #[test]
    fn only_a_turn_that_never_started_keeps_the_time_that_it_waited_for() {
        let kept = |started_at| {
            let mut job = record("a", command()).job;
            job.starts_at = Some(5);
            let outcome = Outcome { started_at, ..Outcome::new(Status::Cancelled, None) };
            let ending = Ending { outcome, diff: None, disk_bytes: 0, is_durable: false };
            apply_ending(job, &ending).job.starts_at
        };
        assert_eq!([kept(None), kept(Some(6))], [Some(5), None]);
    }

    #[test]
    fn an_ended_job_waits_for_nothing() {
        let mut job = record("a", command()).job;
        job.awaiting_approval = true;
        job.blocked_by = "b".parse().ok();
        let outcome = Outcome { stream_end: 7, ..Outcome::new(Status::Cancelled, None) };
        let ending = Ending { outcome, diff: None, disk_bytes: 0, is_durable: false };
        let Snapshot { job, stream_end } = apply_ending(job, &ending);
        assert_eq!((job.status, stream_end), (Status::Cancelled, 7));
        assert!(!job.awaiting_approval && job.blocked_by.is_none());
        assert!(job.started_at.is_none() && job.ended_at.is_some());
    }
}
