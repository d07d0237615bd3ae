//! Adds a named agent's settings to the requests that start its jobs, and holds them to its budget.

use std::collections::BTreeSet;

use ac_console_api::{Agent, Dispatched};
use ac_console_store::{ADD_SCHEDULE, Db, Error, Result, Submission, now, over_budget};
use ac_os::token::TokenHash;
use ac_protocol::{
    ErrorCode, Id,
    job::{self, JobSpec},
};
use serde_json::{Value, json};

/// Stores a job or a schedule with all of a named agent's settings added.
pub(super) fn submit_as(db: Db, name: &Id, asked: Submission) -> Result<i64> {
    if ![job::START, ADD_SCHEDULE].contains(&&*asked.verb) || asked.signature.is_some() {
        return Err(invalid("`agent` goes only with an unsigned `jobs.start` or `schedules.add`"));
    }
    submit_changed(db, name, asked, |asked| {
        let agent = db.agent(name)?;
        let mut input: Value = serde_json::from_str(&asked.body)?;
        let is_job = asked.verb == job::START;
        let job = if is_job { Some(&mut input) } else { input.get_mut("body") };
        let job = job.ok_or_else(|| invalid("a schedule needs a `body`"))?;
        let spec = serde_json::from_value(job.take())
            .map_err(|error| invalid(format!("invalid job: {error}")))?;
        let spec = apply(db, &agent, &asked.machine, spec)?;
        asked.requires.extend(features(&spec));
        *job = json!(spec);
        asked.body = input.to_string().into();
        if is_job { check_budget(db, &agent) } else { Ok(()) }
    })
}

/// Stores any other request. If it continues or repeats a job of a saved agent, it gets the
/// variables and limits that the agent has now, so that a long conversation cannot outlive those.
pub(super) fn submit(db: Db, asked: Submission) -> Result<i64> {
    let Some((name, mut spec)) = agent_of(db, &asked)? else { return db.submit(&asked, now()) };
    submit_changed(db, &name, asked, |asked| {
        let agent = match db.agent(&name) {
            Err(Error::Refused(_)) => return Ok(()),
            found => found?,
        };
        let offer = db.machine(asked.machine.as_str())?.profile.offer;
        let may_have_others = (spec.continues.is_some() || spec.agent_settings.is_some())
            && offer.features.iter().any(|it| it == JobSpec::AGENT_SETTINGS);
        if asked.signature.is_none() && (may_have_others || !agent.settings.is_empty()) {
            spec.agent_settings = Some(agent.settings.clone());
            asked.requires.extend(features(&spec));
            asked.body = serde_json::to_string(&spec)?.into();
        }
        check_budget(db, &agent)
    })
}

/// Builds a job's input for one machine, with the agent's settings and its skills there.
pub(super) fn apply(db: Db, agent: &Agent, machine: &Id, spec: JobSpec) -> Result<JobSpec> {
    if !spec.command.is_empty() {
        return Err(takes_no_command());
    }
    Ok(agent.apply(spec, db.skills_of(machine, &agent.name)?))
}

/// The features that a machine needs for the fields that a named agent can add to a job.
pub(super) fn features(spec: &JobSpec) -> BTreeSet<String> {
    let settings = spec.agent_settings.as_ref().map(|_| JobSpec::AGENT_SETTINGS);
    let continuing = spec.continue_after_limit.map(|_| JobSpec::CONVERSATIONS);
    settings.into_iter().chain(continuing).map(String::from).collect()
}

/// Refuses a job once its agent has spent its daily budget. Each machine enforces the budget for
/// its own jobs too, but only the console knows of them all.
pub(super) fn check_budget(db: Db, agent: &Agent) -> Result<()> {
    let Some(budget) = agent.settings.daily_micro_usd else { return Ok(()) };
    if db.unrestricted().usage_today(&agent.name, now())?.micro_usd < budget {
        return Ok(());
    }
    Err(over_budget(agent.name.as_str(), budget))
}

/// Stores a request after a change. A retry is recognised by the original body, so it finds the
/// first request even if the agent has changed since.
fn submit_changed(
    db: Db,
    name: &Id,
    mut asked: Submission,
    change: impl FnOnce(&mut Submission) -> Result<()>,
) -> Result<i64> {
    let digest = json!([asked.machine, name.as_str().to_lowercase(), &*asked.body]);
    let digest = TokenHash::of(&digest.to_string()).0;
    let known = db.find_request(&asked.machine, &asked.plugin, &asked.id);
    if db.find_dispatch(&asked.id, &digest)?.is_some() {
        return Ok(known?.0);
    }
    // An earlier release stored such a request as it came.
    if known.is_err() {
        change(&mut asked)?;
        db.add_dispatch(&asked.id, &digest, &Dispatched::default(), now())?;
    }
    db.submit(&asked, now())
}

/// Finds the named agent that a job would run as, by its own input or by the job that it continues.
fn agent_of(db: Db, asked: &Submission) -> Result<Option<(Id, JobSpec)>> {
    if asked.verb != job::START || asked.plugin != Id::console_plugin() {
        return Ok(None);
    }
    let Ok(spec) = serde_json::from_str::<JobSpec>(&asked.body) else { return Ok(None) };
    let name = match (&spec.agent, &spec.continues) {
        (Some(agent), _) => Some(agent.name.clone()),
        (None, Some(earlier)) => {
            db.job_of_machine(&asked.machine, earlier)?.and_then(|it| it.view.agent)
        }
        (None, None) => None,
    };
    Ok(name.map(|name| (name, spec)))
}

pub(super) fn takes_no_command() -> Error {
    invalid("an agent takes a prompt, not a command")
}

fn invalid(message: impl Into<String>) -> Error {
    Error::refused(ErrorCode::Invalid, message)
}
