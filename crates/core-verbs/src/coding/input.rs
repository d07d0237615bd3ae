//! `jobs.send` and `jobs.answer`: writing to a coding job's input queue.

use std::io;

use ac_jobs::JobHandle;
use ac_journal::{InputMessage, InputQueue};
use ac_os::blocking;
use ac_protocol::{
    ErrorCode, Fault,
    coding::{self, ApprovalKind, Decider, Decision, FollowUp, Verdict},
    job::JobAnswer,
};
use ac_verb::{Idempotency, invalid};
use schemars::JsonSchema;
use serde::Serialize;

use super::{capability_of_named_job, find};
use crate::{Context, Verb};

const MAX_REASON_BYTES: usize = 16 << 10;

pub fn verbs() -> Vec<Verb> {
    vec![
        Verb::by_input(coding::SEND, Vec::new(), capability_of_named_job, Idempotency::Recorded, send)
            .destructive()
            .about("Gives a coding job that has not ended another prompt. The job ends once it has answered them all.")
            .allow_read_only(),
        Verb::by_input(coding::ANSWER, Vec::new(), capability_of_named_job, Idempotency::Safe, answer)
            .destructive()
            .about("Decides an approval. The first decision stands, and giving the same one again changes nothing.")
            .changing()
            .allow_read_only(),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Decided {
    decision: Decision,
}

async fn send(context: Context, FollowUp { id, text, .. }: FollowUp) -> Result<JobAnswer, Fault> {
    if text.trim().is_empty() {
        return Err(invalid("a follow-up needs a `text` that is not empty"));
    }
    context.config.policy.check_prompt(&text)?;
    let (job, plan) = find(&context, &id).await?;
    plan.coding().ok_or_else(|| invalid("only a coding job takes follow-ups"))?;
    ac_journal::check_policy_still_allows(&context.config, &plan)?;
    if job.job().awaiting_approval {
        return Err(Fault::new(
            ErrorCode::Conflict,
            "the machine's owner has yet to approve the job as it is",
        ));
    }
    with_input_queue(&job, move |input_queue, is_closed| {
        if is_closed {
            return Err(Fault::new(
                ErrorCode::Conflict,
                "the job has ended or is ending; continue it instead",
            ));
        } else if !input_queue.has_room_for(&text) {
            return Err(Fault::new(
                ErrorCode::TooLarge,
                "the job has had 16 MiB of follow-ups; continue it once it ends",
            ));
        }
        input_queue.post(InputMessage::FollowUp(text)).map_err(unrecorded)
    })
    .await?;
    Ok(JobAnswer::new(job.job()))
}

async fn answer(context: Context, verdict: Verdict) -> Result<Decided, Fault> {
    if verdict.text.as_ref().is_some_and(|text| text.len() > MAX_REASON_BYTES) {
        return Err(Fault::new(ErrorCode::TooLarge, "an answer's `text` may be at most 16 KiB"));
    }
    let (job, plan) = find(&context, &verdict.id).await?;
    if verdict.allow {
        // The owner may have lowered the ceiling since the job began.
        ac_journal::check_policy_still_allows(&context.config, &plan)?;
    }
    let by = if context.identity.is_some() { Decider::Console } else { Decider::Owner };
    let decision = Decision::new(
        verdict.approval,
        verdict.allow,
        by,
        verdict.text.filter(|it| !it.trim().is_empty()),
    );
    let waiting = job.job().conversation.clone().map(|it| it.waiting).unwrap_or_default();
    let asked = waiting.iter().find(|it| it.id == decision.approval);
    if decision.allow
        && decision.text.is_none()
        && asked.is_some_and(|it| it.kind == ApprovalKind::Question)
    {
        return Err(
            invalid("a question needs an answer in words, or a denial").with("field", "text")
        );
    }
    let decide = move |queue: &mut InputQueue, is_closed| record(queue, decision, is_closed);
    Ok(Decided { decision: with_input_queue(&job, decide).await? })
}

/// Records a decision, unless the approval has one already. The first decision stands.
fn record(queue: &mut InputQueue, decision: Decision, is_closed: bool) -> Result<Decision, Fault> {
    if let Some(first) = queue.decision(&decision.approval) {
        if first.allow == decision.allow && first.text == decision.text {
            return Ok(first.clone());
        }
        let outcome = if first.allow { "allowed" } else { "denied" };
        let message = format!("that approval has been {outcome} already");
        return Err(
            Fault::new(ErrorCode::Conflict, message).with("by", serde_json::json!(first.by))
        );
    }
    if !queue.messages().contains(&InputMessage::Asked(decision.approval.clone())) {
        return Err(Fault::new(ErrorCode::NotFound, "the job has not asked for that approval"));
    }
    if is_closed {
        return Err(Fault::new(ErrorCode::Conflict, "the job has ended"));
    }
    queue.post(InputMessage::Decision(decision.clone())).map_err(unrecorded)?;
    Ok(decision)
}

/// Runs `work` on a job's locked input queue, telling it whether the queue is closed, and then
/// notifies the supervisor.
async fn with_input_queue<T: Send + 'static>(
    job: &JobHandle,
    work: impl FnOnce(&mut InputQueue, bool) -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let held = job.clone();
    let result = blocking(move || {
        let mut input_queue = InputQueue::open(&held.folder).map_err(unrecorded)?;
        let is_closed =
            held.job().status.is_final() || input_queue.messages().contains(&InputMessage::Closed);
        work(&mut input_queue, is_closed)
    })
    .await?;
    job.notify_input();
    Ok(result)
}

fn unrecorded(error: io::Error) -> Fault {
    let code =
        if ac_os::files::is_disk_full(&error) { ErrorCode::DiskFull } else { ErrorCode::Internal };
    Fault::new(code, format!("cannot record that for the job: {error}"))
}
