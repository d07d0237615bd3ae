//! What a monitor does next, given what the job's folder shows. This module does no I/O.

use ac_journal::{DiskState, FolderLock, Outcome, Plan};
use ac_protocol::{Fault, job::Status};

/// A launch can fail by chance, as when a signal to the daemon's group arrives before it detaches.
const MAX_LAUNCHES: usize = 3;

#[derive(Debug)]
pub enum Step<'a> {
    /// Start a supervisor. Until then, the lock keeps one from an earlier launch out.
    Launch(&'a Plan, Option<FolderLock>),
    /// Connect to the supervisor that is running.
    Adopt,
    /// End a job that has never run, and never will.
    EndUnstarted(Unstarted, Option<FolderLock>),
    /// End the job with the result in its folder.
    Finish(Box<Outcome>),
    /// End a job that may have run and has no result. It must not run again.
    Interrupt,
}

/// Why a job will never start.
#[derive(Debug, PartialEq, Eq)]
pub enum Unstarted {
    Cancelled,
    Failed(Fault),
}

/// What the daemon knows of a job, apart from its folder.
pub struct Known<'a> {
    /// `None` for a job that this daemon must not run.
    pub plan: Option<&'a Plan>,
    pub status: Status,
    pub is_cancelled: bool,
    pub failed_launches: &'a [Fault],
}

pub fn next<'a>(disk: DiskState, known: &Known<'a>) -> Step<'a> {
    match (disk, known.plan) {
        (DiskState::Finished(outcome), _) => Step::Finish(outcome),
        (DiskState::Supervised, _) => Step::Adopt,
        // A job that was seen running has run, even if its folder has been lost since.
        (DiskState::Unstarted(lock), Some(plan)) if known.status != Status::Running => {
            if known.is_cancelled {
                Step::EndUnstarted(Unstarted::Cancelled, lock)
            } else if let Some(fault) = known.failed_launches.get(MAX_LAUNCHES - 1) {
                Step::EndUnstarted(Unstarted::Failed(fault.clone()), lock)
            } else {
                Step::Launch(plan, lock)
            }
        }
        (DiskState::Unstarted(_) | DiskState::Abandoned, _) => Step::Interrupt,
    }
}

#[cfg(test)]
mod tests {
    use ac_protocol::ErrorCode;

    use super::*;
    use crate::manager::fixtures::command;

    fn queued(plan: &Plan) -> Known<'_> {
        Known {
            plan: Some(plan),
            status: Status::Queued,
            is_cancelled: false,
            failed_launches: &[],
        }
    }

    #[test]
    fn a_job_is_launched_only_if_nothing_says_that_it_may_have_run() {
        let plan = command();
        assert!(matches!(next(DiskState::Unstarted(None), &queued(&plan)), Step::Launch(..)));
        assert!(matches!(next(DiskState::Abandoned, &queued(&plan)), Step::Interrupt));
        let seen_running = Known { status: Status::Running, ..queued(&plan) };
        assert!(matches!(next(DiskState::Unstarted(None), &seen_running), Step::Interrupt));
        let inherited = Known { plan: None, ..queued(&plan) };
        assert!(matches!(next(DiskState::Unstarted(None), &inherited), Step::Interrupt));
    }

    #[test]
    fn a_cancel_ends_an_unstarted_job_and_hides_no_result() {
        let plan = command();
        let cancelled = Known { is_cancelled: true, ..queued(&plan) };
        let step = next(DiskState::Unstarted(None), &cancelled);
        assert!(matches!(step, Step::EndUnstarted(Unstarted::Cancelled, _)));
        assert!(matches!(next(DiskState::Supervised, &cancelled), Step::Adopt));
        assert!(matches!(next(DiskState::Abandoned, &cancelled), Step::Interrupt));
        let step = next(DiskState::Finished(Outcome::new(Status::Done, None).into()), &cancelled);
        assert!(matches!(step, Step::Finish(outcome) if outcome.status == Status::Done));
    }

    #[test]
    fn the_third_failed_launch_fails_the_job_unless_it_started_after_all() {
        let plan = command();
        let faults = ["1", "2", "3"].map(|message| Fault::new(ErrorCode::Internal, message));
        let after = |count| Known { failed_launches: &faults[..count], ..queued(&plan) };
        assert!(matches!(next(DiskState::Unstarted(None), &after(2)), Step::Launch(..)));
        let step = next(DiskState::Unstarted(None), &after(3));
        assert!(
            matches!(step, Step::EndUnstarted(Unstarted::Failed(last), _) if last == faults[2])
        );
        assert!(matches!(next(DiskState::Supervised, &after(3)), Step::Adopt));
    }
}
