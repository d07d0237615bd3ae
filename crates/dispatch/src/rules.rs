//! Decides which checks a request gets and how its verb is run. Nothing here does any I/O.

use ac_journal::{IdempotencyKey, Scope};
use ac_protocol::{CONSOLE_PLUGIN, job};
use ac_verb::{Idempotency, JobReply, Verb};

use crate::Origin;

/// How one request is handled.
#[derive(Debug, PartialEq, Eq)]
pub struct Rules {
    /// It is refused if an earlier copy may have run and left no record.
    pub must_be_new: bool,
    pub is_rate_limited: bool,
    /// It is refused if it arrives after its deadline.
    pub has_deadline: bool,
    pub execution: Execution,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Execution {
    /// It stops if its caller leaves.
    Inline,
    /// It runs to its end even if its caller leaves.
    Detached,
    /// As `Detached`, and its start and its answer are recorded for a resend.
    Recorded,
    /// As `Detached`, and it admits a job. The console is told of the job by an announcement if
    /// the answer will not reach it at once.
    Job { is_announced: bool },
}

impl Rules {
    pub fn new<C>(verb: &Verb<C>, idempotency: Idempotency, origin: &Origin) -> Self {
        let is_scheduled = matches!(origin, Origin::Schedule { .. });
        // The other transports make each id up, so their requests never come twice.
        let may_be_resent = is_scheduled || matches!(origin, Origin::Link { .. });
        // Stopping a job is always allowed, however often or late it is asked for.
        let is_cancel = verb.name == job::CANCEL;
        let execution = match idempotency {
            Idempotency::Safe => Execution::Inline,
            Idempotency::Recorded if may_be_resent => Execution::Recorded,
            Idempotency::Recorded => Execution::Detached,
            Idempotency::Job => Execution::Job {
                is_announced: is_scheduled || matches!(verb.job_reply, JobReply::Summary),
            },
        };
        Self {
            must_be_new: may_be_resent && idempotency != Idempotency::Safe,
            is_rate_limited: !is_cancel && !is_scheduled,
            has_deadline: !is_cancel && (verb.changes(idempotency) || verb.is_destructive),
            execution,
        }
    }
}

/// Gives the jobs that a caller may see. A plugin sees those that it started. The console itself
/// sees all of its pairing's, and so does every plugin of a version 2 console.
pub fn scope(key: &IdempotencyKey) -> Scope {
    let sees_all = key.plugin.as_str() == CONSOLE_PLUGIN || key.pairing.is_rest();
    Scope { pairing: Some(key.pairing.clone()), plugin: (!sees_all).then(|| key.plugin.clone()) }
}

#[cfg(test)]
mod tests {
    use ac_journal::Principal;
    use ac_protocol::Id;
    use ac_verb::{NoInput, Requirement};

    use super::*;
    use crate::ConsoleClock;

    fn verb(name: &str, idempotency: Idempotency) -> Verb<()> {
        Verb::new(name, Requirement::OwnJobs, idempotency, async |(), _: NoInput| Ok(()))
    }

    fn id(text: &str) -> Id {
        text.parse().unwrap()
    }

    fn link() -> Origin {
        Origin::Link { machine: id("box"), clock: ConsoleClock::new(ac_os::now()).into() }
    }

    fn schedule() -> Origin {
        Origin::Schedule { signer: None, is_owners: true }
    }

    #[test]
    fn a_side_effect_is_recorded_wherever_its_request_can_come_twice() {
        let pull = verb("repos.pull", Idempotency::Recorded);
        for (origin, may_be_resent) in
            [(link(), true), (schedule(), true), (Origin::Http, false), (Origin::Local, false)]
        {
            let rules = Rules::new(&pull, Idempotency::Recorded, &origin);
            let expected = if may_be_resent { Execution::Recorded } else { Execution::Detached };
            assert_eq!(rules.execution, expected, "{origin:?}");
            assert_eq!(rules.must_be_new, may_be_resent, "{origin:?}");
        }
    }

    #[test]
    fn a_read_runs_again_and_has_no_deadline() {
        let rules = Rules::new(&verb("repos.list", Idempotency::Safe), Idempotency::Safe, &link());
        let expected = Rules {
            must_be_new: false,
            is_rate_limited: true,
            has_deadline: false,
            execution: Execution::Inline,
        };
        assert_eq!(rules, expected);
    }

    #[test]
    fn a_cancel_is_never_too_late_or_too_frequent() {
        let rules = Rules::new(
            &verb(job::CANCEL, Idempotency::Safe).destructive(),
            Idempotency::Safe,
            &link(),
        );
        assert!(!rules.has_deadline && !rules.is_rate_limited);
        let other = Rules::new(
            &verb("jobs.delete", Idempotency::Safe).destructive(),
            Idempotency::Safe,
            &link(),
        );
        assert!(other.has_deadline && other.is_rate_limited);
    }

    #[test]
    fn a_job_is_announced_only_if_no_answer_brings_it_at_once() {
        let execution =
            |verb: Verb<()>, origin| Rules::new(&verb, Idempotency::Job, &origin).execution;
        let start = || verb(job::START, Idempotency::Job);
        assert_eq!(execution(start(), link()), Execution::Job { is_announced: false });
        assert_eq!(execution(start(), schedule()), Execution::Job { is_announced: true });
        assert_eq!(execution(start().summarizing(), link()), Execution::Job { is_announced: true });
    }

    #[test]
    fn only_a_plugin_of_a_linked_console_is_kept_to_its_own_jobs() {
        let plugin_of = |pairing, plugin| {
            scope(&IdempotencyKey { pairing, plugin: id(plugin), id: id("job") }).plugin
        };
        let linked = || Principal::link(&id("office"));
        assert_eq!(plugin_of(linked(), "builds"), Some(id("builds")));
        assert_eq!(plugin_of(linked(), CONSOLE_PLUGIN), None);
        assert_eq!(plugin_of(Principal::rest(), "builds"), None);
    }
}
