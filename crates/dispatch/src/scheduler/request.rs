//! One occurrence's request, made in the name of the schedule's owner.

use ac_config::tools_capability;
use ac_jobs::Jobs;
use ac_journal::{
    Scope,
    schedules::{Occurrence, Owner, Schedule},
};
use ac_protocol::{ErrorCode, Fault, Id, frame::Request};
use serde_json::Value;

use crate::{Caller, Dispatcher, Origin};

/// A console can push grants between our reading their revision and the dispatcher's check.
const MAX_STALE_RETRIES: usize = 2;

/// Starts the occurrence's job, unless it has started before.
pub async fn send(
    dispatcher: &Dispatcher,
    jobs: &Jobs,
    journal: &Id,
    schedule: &Schedule,
    occurrence: &Occurrence,
) -> Result<(), Fault> {
    let Owner { pairing, plugin, .. } = schedule.owner.clone();
    let scope = Scope { pairing: Some(pairing), plugin: Some(plugin) };
    // What started before a crash has started, whatever has been withdrawn since.
    if jobs.find(scope, occurrence.job.clone()).await?.is_some() {
        return Ok(());
    }
    let mut retries = 0;
    loop {
        match attempt(dispatcher, journal, schedule, occurrence).await {
            Err(fault) if fault.code == ErrorCode::StaleGrants && retries < MAX_STALE_RETRIES => {
                retries += 1;
            }
            result => return result,
        }
    }
}

async fn attempt(
    dispatcher: &Dispatcher,
    journal: &Id,
    Schedule { owner, signer, verb, body, .. }: &Schedule,
    occurrence: &Occurrence,
) -> Result<(), Fault> {
    let caller = Caller {
        pairing: owner.pairing.clone(),
        machine_name: "this machine".into(),
        origin: Origin::Schedule { signer: signer.clone(), is_owners: owner.is_machine_owner },
    };
    let held = dispatcher.grants(&owner.pairing).await?;
    let revision = held.map(|held| held.grants.revision).unwrap_or_default();
    if !owner.is_machine_owner {
        check_may_schedule(dispatcher, &caller, &owner.plugin, &revision).await?;
    }
    let mut request = Request::new(
        occurrence.job.clone(),
        owner.plugin.clone(),
        verb.name.clone(),
        Value::Object(body.clone()).to_string().into(),
        occurrence.issued_at,
        journal.clone(),
        revision,
    );
    request.requires.clone_from(&verb.requires);
    let answer = dispatcher.begin(&caller, request).await.answer;
    match answer.code {
        Some(code) => Err(Fault::from_body(&answer.body).unwrap_or(Fault::new(code, "refused"))),
        None => Ok(()),
    }
}

/// Checks that the schedule's owner may still have schedules. The dispatcher checks the job itself.
async fn check_may_schedule(
    dispatcher: &Dispatcher,
    caller: &Caller,
    plugin: &Id,
    revision: &str,
) -> Result<(), Fault> {
    let capability = tools_capability("schedule");
    if caller.pairing.has_grants() {
        return dispatcher.check(caller, plugin, revision, &capability).await;
    }
    let verbs = dispatcher.verbs_for(&caller.pairing).await?;
    if verbs.iter().any(|it| it.defer.is_some() && it.need.capabilities().contains(&capability)) {
        return Ok(());
    }
    let message = format!("the machine's policy or the token no longer allows {capability}");
    Err(Fault::new(ErrorCode::NotGranted, message))
}
