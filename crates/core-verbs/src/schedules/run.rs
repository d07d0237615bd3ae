//! `schedules.run`: one extra occurrence, which the scheduler fires like any other.

use std::time::Duration;

use ac_journal::{
    Db, Principal,
    schedules::{Firing, Schedule},
};
use ac_protocol::{ErrorCode, Fault, Id};
use ac_verb::Idempotency;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ScheduleRef, add_status, change, need};
use crate::{Context, Verb};

const MAX_WAITING_RUNS: usize = 8;
/// How long the answer waits for the scheduler, which may have other schedules to fire first.
const FIRING_TIMEOUT: Duration = Duration::from_secs(10);

pub fn verb() -> Verb {
    Verb::new("schedules.run", need(), Idempotency::Recorded, run).destructive().about(
        "Runs a schedule's job once, even if it is paused, and leaves its deadline alone. If its \
         last job has not ended, the run waits for that.",
    )
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Input {
    /// The schedule.
    id: Id,
    /// Names the run. Asking again with the same name starts nothing more.
    run_id: Option<Id>,
    /// For the machine's owner, when several pairings have a schedule of that id.
    pairing: Option<Principal>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Output {
    /// The run's name.
    run_id: Id,
    /// The id that its job has, or will have.
    job: Id,
    /// How it started. This is absent while it waits its turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    firing: Option<Firing>,
}

async fn run(context: Context, Input { id, run_id, pairing }: Input) -> Result<Output, Fault> {
    let run_id = run_id.unwrap_or_else(ac_os::new_id);
    let run = run_id.clone();
    let schedule = change(&context, ScheduleRef { id, pairing }, |it| enqueue(it, run)).await?;
    let fired = tokio::time::timeout(FIRING_TIMEOUT, await_firing(&context, &schedule, &run_id));
    let mut firing = fired.await.unwrap_or(Ok(None))?;
    if let Some(firing) = &mut firing {
        firing.error.take().map_or(Ok(()), Err)?;
        add_status(&context, &schedule.owner.pairing, firing).await?;
    }
    Ok(Output { job: schedule.job_of_run(&run_id), run_id, firing })
}

/// A run that has left the history still cannot start twice, since its job has the same id.
fn enqueue(schedule: &mut Schedule, run: Id) -> Result<(), Fault> {
    let in_flight = schedule.in_flight.iter().filter_map(|it| it.run.as_ref());
    let fired = schedule.history.iter().filter_map(|it| it.run.as_ref());
    if schedule.runs.iter().chain(in_flight).chain(fired).any(|known| *known == run) {
        return Ok(());
    }
    if schedule.runs.len() >= MAX_WAITING_RUNS {
        let message =
            format!("{MAX_WAITING_RUNS} runs wait for this schedule's job to end already");
        return Err(Fault::new(ErrorCode::Busy, message));
    }
    schedule.runs.push_back(run);
    Ok(())
}

/// Gives `None` as soon as the run turns out to wait behind another job.
async fn await_firing(
    context: &Context,
    schedule: &Schedule,
    run: &Id,
) -> Result<Option<Firing>, Fault> {
    let mut changes = context.journal.schedule_changes();
    loop {
        let pairing = schedule.owner.pairing.clone();
        let id = schedule.id.clone();
        let scope = context.scope.clone();
        let look = move |db: Db| {
            let unended = db.unended_job_of(&pairing, &id)?;
            Ok((ScheduleRef { id, pairing: Some(pairing) }.find(&db, &scope)?, unended))
        };
        let (found, unended) = context.journal.read(look).await?;
        let Schedule { history, runs, .. } = found?;
        let firing = history.into_iter().find(|it| it.run.as_ref() == Some(run));
        let is_behind = unended.is_some() && runs.contains(run);
        if firing.is_some() || is_behind || changes.changed().await.is_err() {
            return Ok(firing);
        }
    }
}
