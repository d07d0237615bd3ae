//! Places a job on machines by their labels. Once placed, a job never moves.
//!
//! `choice` makes the decisions. This module reads the database and probes machines for it.

mod choice;

use std::{collections::BTreeSet, hash::RandomState, sync::Arc, time::Duration};

use ac_console_api::{
    Agent, Dispatched, Machine, NewDispatch, NewRequest, PlacedJob, shell_command,
};
use ac_console_store::{Db, Error, Result, Store, Submission, now, validate_labels};
use ac_os::token::TokenHash;
use ac_protocol::{
    ErrorCode, Id,
    job::{self, JobSpec},
};
use derive_new::new;
use futures_util::{StreamExt, stream};
use serde_json::{json, value::to_raw_value};
use tokio::time::Instant;
use tracing::debug;

use self::choice::{Chooser, Criteria, Decision, ProbeResult, RepoProbes};
use super::{
    agent_jobs,
    auth::Caller,
    connections::Connections,
    request_span,
    requests::{AfterCommit, DEFAULT_WAIT, Requests, with_required},
};

/// How long a machine has to say whether it has a repository.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CONCURRENT_PROBES: usize = 64;

#[derive(new)]
pub struct Placement {
    store: Store,
    connections: Arc<Connections>,
    requests: Arc<Requests>,
}

/// A job to place, which has passed its checks.
struct CheckedDispatch {
    id: Id,
    /// Of what the caller asked for, to tell a retry from another use of the same id.
    digest: [u8; 32],
    by: String,
    labels: BTreeSet<String>,
    agent: Option<Agent>,
    /// The command, for each machine's own shell.
    script: Option<String>,
    criteria: Criteria,
    /// Breaks ties among machines, in the same way each time that they are ranked.
    tie_breaker: RandomState,
}

enum Attempt {
    Placed(Dispatched),
    /// These machines must first be asked whether they have the job's repository.
    Probe(Vec<Id>),
}

impl Placement {
    /// Starts a job on one or all of the machines with some labels. A retry is idempotent.
    pub async fn place(&self, caller: &Caller, new: NewDispatch) -> Result<Dispatched> {
        let dispatch = Arc::new(self.check(caller, new).await?);
        let mut probes = RepoProbes::new(Instant::now());
        loop {
            match self.attempt(dispatch.clone(), probes.clone()).await? {
                Attempt::Placed(outcome) => {
                    for job in &outcome.jobs {
                        let _span = request_span(&job.id).entered();
                        debug!(by = caller.name, machine = job.machine_name, "submitted by label");
                    }
                    return Ok(outcome);
                }
                Attempt::Probe(machines) => {
                    self.probe_all(caller, &dispatch.criteria, machines, &mut probes).await;
                }
            }
        }
    }

    async fn check(&self, caller: &Caller, new: NewDispatch) -> Result<CheckedDispatch> {
        let NewDispatch { id, plugin, labels, all, agent, requires, script, job } = new;
        let invalid = |message: String| Error::refused(ErrorCode::Invalid, message);
        // A blank label often comes from an unset variable. Dropping it would widen the choice.
        if labels.iter().any(|label| label.trim().is_empty()) {
            return Err(invalid("a label is blank".into()).about("labels"));
        }
        let id = id.unwrap_or_else(ac_os::new_id);
        let plugin = caller.acting_as(plugin)?;
        let labels = validate_labels(labels)?;
        let mut needed =
            self.requests.authorize(caller, &plugin, job::START, &job.get().into()).await?;
        let mut spec: JobSpec = serde_json::from_str(job.get())
            .map_err(|error| invalid(format!("invalid job: {error}")))?;
        if let Some(script) = &script {
            if !spec.command.is_empty() {
                return Err(invalid("give `script` or the job's `command`, and not both".into()));
            }
            spec.command = shell_command("", script);
        }
        if spec.continues.is_some() || spec.session.is_some() || spec.in_folder_of.is_some() {
            return Err(invalid("a session is on one machine, so name that machine".into()));
        }
        let name = agent.as_ref().map(|it| it.as_str().to_lowercase());
        let digest = TokenHash::of(&json!([plugin, labels, all, name, spec]).to_string()).0;
        let mut saved = None;
        if let Some(name) = agent {
            caller.require_console(&plugin)?;
            let id = id.clone();
            // A retry must find its first attempt even if the agent has been removed since.
            let find = move |db: Db| match db.find_dispatch(&id, &digest)? {
                Some(_) => Ok(None),
                None => db.agent(&name).map(Some),
            };
            saved = self.store.read(find).await?;
        }
        if let Some(agent) = &saved {
            // Its runtime and permission decide which machines are eligible.
            spec = agent.apply(spec, Vec::new());
            needed.extend(agent_jobs::features(&spec));
        }
        Ok(CheckedDispatch {
            id,
            digest,
            by: caller.name.clone(),
            labels,
            agent: saved,
            script,
            criteria: Criteria { plugin, spec, requires: with_required(needed, &requires)?, all },
            tie_breaker: RandomState::new(),
        })
    }

    /// Chooses machines and stores their jobs in one transaction, so that each of a burst of
    /// dispatches sees the load that the earlier ones have added.
    async fn attempt(&self, dispatch: Arc<CheckedDispatch>, probes: RepoProbes) -> Result<Attempt> {
        let connections = self.connections.clone();
        let attempt = move |db: Db, after: &mut AfterCommit| {
            if let Some(earlier) = db.find_dispatch(&dispatch.id, &dispatch.digest)? {
                return Ok(Attempt::Placed(earlier));
            }
            dispatch.agent.iter().try_for_each(|agent| agent_jobs::check_budget(db, agent))?;
            match decide(db, &connections, &dispatch, &probes)? {
                Decision::Refuse(fault) => Err(fault.into()),
                Decision::Probe(machines) => Ok(Attempt::Probe(machines)),
                Decision::Place { machines, skipped } => {
                    let jobs = machines.iter().map(|machine| submit(db, &dispatch, machine));
                    let outcome = Dispatched { jobs: jobs.collect::<Result<_>>()?, skipped };
                    db.add_dispatch(&dispatch.id, &dispatch.digest, &outcome, now())?;
                    after.wake.extend(machines.into_iter().map(|machine| machine.id));
                    Ok(Attempt::Placed(outcome))
                }
            }
        };
        self.requests.commit(attempt).await
    }

    /// Probes machines in their order. For a single job, it stops at the first with the repository.
    async fn probe_all(
        &self,
        caller: &Caller,
        criteria: &Criteria,
        machines: Vec<Id>,
        probes: &mut RepoProbes,
    ) {
        let deadline = probes.deadline;
        let probe = |machine: Id| async move {
            let result = if Instant::now() > deadline {
                ProbeResult::NotAsked
            } else {
                ProbeResult::of(self.probe(caller, criteria, &machine).await.as_deref())
            };
            (machine, result)
        };
        let mut results = stream::iter(machines).map(probe).buffered(MAX_CONCURRENT_PROBES).boxed();
        while let Some((machine, result)) = results.next().await {
            probes.record(machine, result);
            if result == ProbeResult::Usable && !criteria.all {
                break;
            }
        }
    }

    /// Asks a machine for the status of the job's repository. Returns its answer, if one comes.
    async fn probe(&self, caller: &Caller, criteria: &Criteria, machine: &Id) -> Option<String> {
        let request = NewRequest {
            id: None,
            requires: Vec::new(),
            plugin: Some(criteria.plugin.clone()),
            verb: "repos.status".into(),
            body: to_raw_value(&json!({ "name": criteria.spec.repo })).ok(),
            wait_ms: Some(0),
            agent: None,
            signature: None,
        };
        let seq = self.requests.submit(caller, machine.to_string(), request).await.ok()?;
        let answer = self.requests.await_answer(seq, PROBE_TIMEOUT).await.ok()?.answer?;
        Some(answer.get().to_owned())
    }
}

/// Shows the chooser one machine after another, so that only as many are loaded as it needs.
fn decide(
    db: Db,
    connections: &Connections,
    dispatch: &CheckedDispatch,
    probes: &RepoProbes,
) -> Result<Decision> {
    let candidates = db.candidates(&dispatch.labels)?;
    let mut ranked =
        choice::rank(candidates, |id| connections.is_online(id), &dispatch.tie_breaker);
    let Criteria { plugin, spec, all, .. } = &dispatch.criteria;
    // A key's conversation is on one machine, and must not begin again on another.
    if !all
        && let Some(home) = db.machine_of_key(plugin, spec)?
        && ranked.contains(&home)
    {
        ranked = vec![home];
    }
    let mut chooser = Chooser::new(&dispatch.criteria, probes);
    // After a restore, the console may know a job only from the machine that ran it. The job must
    // go back to that machine, which will not run it twice.
    if !dispatch.criteria.all
        && let Some(row) = db.job(&dispatch.id)?
        && row.request.is_none()
        && ranked.contains(&row.view.machine)
    {
        chooser.force(db.machine(row.view.machine.as_str())?);
    }
    for id in ranked {
        if !chooser.wants_more() {
            break;
        }
        chooser.consider(connections.with_presence(db.machine(id.as_str())?));
    }
    Ok(chooser.decide())
}

fn submit(db: Db, dispatch: &CheckedDispatch, machine: &Machine) -> Result<PlacedJob> {
    let Criteria { plugin, spec, requires, all } = &dispatch.criteria;
    let id = if *all {
        format!("{}.{}", dispatch.id, machine.id).parse().map_err(|_| {
            Error::refused(ErrorCode::Invalid, "that id is too long to have a machine's added")
        })?
    } else {
        dispatch.id.clone()
    };
    let mut spec = match &dispatch.agent {
        Some(agent) => agent_jobs::apply(db, agent, &machine.id, spec.clone())?,
        None => spec.clone(),
    };
    if let Some(script) = &dispatch.script {
        spec.command = shell_command(&machine.profile.os, script);
    }
    let submission = Submission {
        by: dispatch.by.clone(),
        machine: machine.id.clone(),
        plugin: plugin.clone(),
        id: id.clone(),
        verb: job::START.into(),
        body: serde_json::to_string(&spec)?.into(),
        requires: requires.clone(),
        is_read: false,
        signature: None,
        wait: Some(DEFAULT_WAIT),
    };
    db.submit(&submission, now())?;
    Ok(PlacedJob { id, machine_name: machine.name.clone() })
}
