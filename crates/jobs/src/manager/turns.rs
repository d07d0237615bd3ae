//! The turns that the machine links by itself: the one that a caller's key continues, and the one
//! that follows a provider's limit. This module is given the time and does no I/O.

use ac_journal::{AfterLimit, JobRecord, Phase, Plan};
use ac_protocol::{
    Id, Timestamp,
    job::{Job, Status},
};

use super::admission::new_job;

/// Allows for a provider's clock that is a little behind.
const RESET_MARGIN_MS: i64 = 2000;
/// Each further turn in a row waits this much longer at least, in case the limit has not reset.
const BACKOFF_MS: i64 = 60_000;
/// A day more than a weekly limit can take.
const MAX_WAIT_MS: i64 = 8 * 24 * 3600 * 1000;
/// Turns that wait for a reset take no place in the queue, so they have a limit of their own.
const MAX_AWAITING_RESET: usize = 100;
const PROMPT: &str = "The usage limit that stopped you has reset. Continue where you left off.";

/// Finds the job that a new one with a key continues, among those with that key, newest first.
pub fn last_with_key<'a>(new: &Plan, keyed: &'a [JobRecord]) -> Option<&'a JobRecord> {
    let ours = new.coding()?;
    let is_alike = |plan: &Plan| {
        plan.coding()
            .is_some_and(|it| it.runtime == ours.runtime && it.agent_name() == ours.agent_name())
            && plan.workspace.checkout() == new.workspace.checkout()
            && plan.parameters.origin() == new.parameters.origin()
            && plan.workspace.worktree().is_some() == new.workspace.worktree().is_some()
    };
    keyed.iter().find(|it| it.plan.as_ref().is_some_and(is_alike))
}

/// Makes a plan the next turn after a job, which need not have ended.
pub fn follow(plan: &mut Plan, earlier: &JobRecord) {
    let (Some(coding), Some(theirs)) = (&mut plan.options.coding, &earlier.plan) else { return };
    coding.continues = Some(earlier.job.id.clone());
    coding.session = earlier.session().cloned();
    plan.workspace = theirs.workspace.clone();
    plan.part_of = earlier.conversation().cloned();
}

/// Makes the turn that goes on once the limit that stopped a job has reset. `open` has the other
/// unfinished jobs. An error says why a job that was to go on does not.
pub fn after_limit(
    ended: &JobRecord,
    open: &[&JobRecord],
    id: Id,
    now: Timestamp,
) -> Option<Result<JobRecord, String>> {
    let mut plan = ended.plan.clone()?;
    let AfterLimit { allowed, used } = plan.coding()?.after_limit?;
    let resets_at = ended.job.limit_resets_at().filter(|_| ended.job.status == Status::Failed)?;
    let is_next_turn = |other: &&JobRecord| {
        other.job.conversation.is_some()
            && (&other.pairing, other.conversation()) == (&ended.pairing, ended.conversation())
    };
    let obstacle = if ended.inherited || open.iter().any(is_next_turn) {
        return None;
    } else if used >= allowed {
        Some(format!("it has done so as often in a row as it may ({allowed})"))
    } else if resets_at.saturating_sub(now) > MAX_WAIT_MS {
        Some("the limit takes over eight days to reset".into())
    } else if open.iter().filter(|it| it.job.awaits_reset()).count() >= MAX_AWAITING_RESET {
        Some(format!("{MAX_AWAITING_RESET} others wait for a limit already"))
    } else {
        None
    };
    if let Some(obstacle) = obstacle {
        return Some(Err(format!(
            "the conversation does not continue by itself, since {obstacle}"
        )));
    }

    follow(&mut plan, ended);
    // They would replace what the turn has made of them.
    plan.parameters.files = None;
    let conversation = ended.job.conversation.as_ref()?;
    let Job { plugin, mut label, repo, schedule, .. } = ended.job.clone();
    // A runtime may not keep a prompt that its model never answered.
    if conversation.session.is_some() && conversation.usage.output_tokens > 0 {
        plan.input = Some(PROMPT.into());
        label = format!("{} {PROMPT}", conversation.runtime);
    }
    let coding = plan.options.coding.as_mut()?;
    coding.after_limit = Some(AfterLimit { allowed, used: used + 1 });
    coding.is_unchecked &= conversation.session.is_none();
    let mut job = new_job(id, plugin, &plan, now);
    job.label = label;
    job.repo = repo;
    job.schedule = schedule;
    job.starts_at = Some((resets_at + RESET_MARGIN_MS).max(now + BACKOFF_MS * i64::from(used)));
    Some(Ok(JobRecord::new(ended.pairing.clone(), Phase::Open, job, Some(plan))))
}

#[cfg(test)]
mod tests {
    use ac_journal::Workspace;
    use ac_protocol::{ErrorCode, Fault};

    use super::*;
    use crate::manager::fixtures::{coding, coding_with, id, of_agent, record};

    const NOW: Timestamp = 1_000_000;
    const RESET: Timestamp = NOW + 5000;

    fn fail(mut job: JobRecord, resets_at: Timestamp) -> JobRecord {
        let mut conversation = job.plan.as_ref().unwrap().coding().unwrap().initial_conversation();
        conversation.session = Some("s".into());
        job.job.conversation = Some(conversation.into());
        job.job.status = Status::Failed;
        job.job.error = Some(Fault::new(ErrorCode::RateLimited, "").with("resetsAt", resets_at));
        job
    }

    fn limited(allowed: u8) -> JobRecord {
        let plan = coding_with(|it| it.after_limit = Some(AfterLimit { allowed, used: 0 }));
        fail(record("first", Plan { input: Some("fix it".into()), ..plan }), RESET)
    }

    fn next(ended: &JobRecord) -> Option<Result<JobRecord, String>> {
        after_limit(ended, &[], id("next"), NOW)
    }

    #[test]
    fn the_next_turn_resumes_the_session_just_after_the_reset() {
        let turn = next(&limited(1)).unwrap().unwrap();
        assert_eq!(turn.job.starts_at, Some(RESET + RESET_MARGIN_MS));
        assert_eq!(turn.job.part_of, Some(id("first")));
        assert_eq!(turn.session().unwrap(), "s");
    }

    #[test]
    fn the_prompt_is_given_again_only_if_the_model_had_not_begun() {
        let prompt = |ended| next(ended).unwrap().unwrap().plan.unwrap().input.unwrap();
        let unanswered = limited(1);
        let mut begun = limited(1);
        begun.job.conversation.as_mut().unwrap().usage.output_tokens = 1;
        assert_eq!([prompt(&unanswered), prompt(&begun)], ["fix it", PROMPT]);
    }

    #[test]
    fn turns_in_a_row_back_off_and_are_bounded() {
        let second = fail(next(&limited(2)).unwrap().unwrap(), 0);
        let third = next(&second).unwrap().unwrap();
        assert_eq!(third.job.starts_at, Some(NOW + BACKOFF_MS));
        assert_eq!(third.job.part_of, Some(id("first")));
        assert!(next(&fail(third, RESET)).unwrap().unwrap_err().contains("as often"));
        assert!(next(&fail(limited(1), i64::MAX)).unwrap().unwrap_err().contains("eight days"));
    }

    #[test]
    fn nothing_follows_without_the_option_or_a_reset_time_or_when_a_turn_waits_already() {
        assert!(next(&fail(record("plain", coding("fake", None)), RESET)).is_none());
        let mut no_time = limited(1);
        no_time.job.error = Some(Fault::new(ErrorCode::RateLimited, "no balance"));
        let mut cancelled = limited(1);
        cancelled.job.status = Status::Cancelled;
        assert!(next(&no_time).is_none() && next(&cancelled).is_none());
        let waiting = next(&limited(1)).unwrap().unwrap();
        assert!(after_limit(&limited(1), &[&waiting], id("again"), NOW).is_none());
    }

    #[test]
    fn a_key_continues_only_the_same_agent_and_runtime_in_the_same_repository() {
        let ada = || of_agent("ada", |_| {});
        let keyed = [
            record("bob", of_agent("bob", |_| {})),
            record("codex", of_agent("ada", |it| it.runtime = "codex".into())),
            record("elsewhere", Plan { workspace: Workspace::Checkout("/app".into()), ..ada() }),
            record("newer", ada()),
            record("older", ada()),
        ];
        let new = ada();
        assert_eq!(last_with_key(&new, &keyed).unwrap().job.id, id("newer"));
        assert!(last_with_key(&new, &keyed[..3]).is_none());
    }
}
