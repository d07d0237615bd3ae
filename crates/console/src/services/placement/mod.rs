//! Places jobs on machines by their labels. A job waits in the console until a machine that fits has
//! a free slot, and never moves once a machine may have started it.
//!
//! This module takes new jobs, and `queue` starts those that had to wait. `choice` and `turns` make
//! the decisions.

mod binding;
mod choice;
mod probes;
mod queue;
mod turns;

use std::{hash::RandomState, sync::Arc, time::Duration};

use ac_console_api::{Dispatched, Machine, NewDispatch, PlacedJob, shell_command};
use ac_console_store::{
    Db, Error, LabelInput, LabelJob, Lane, Result, Store, now, validate_labels,
};
use ac_os::token::TokenHash;
use ac_protocol::{
    ErrorCode, Id,
    job::{self, JobSpec},
};
use derive_new::new;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::Instant;
use tracing::debug;

pub use self::binding::Binder;
use self::{
    binding::{home_of, submission},
    choice::{Chooser, Decision, ProbeResult, RepoProbes},
};
use super::{
    agent_jobs,
    auth::Caller,
    changes::Changes,
    request_span,
    requests::{AfterCommit, DEFAULT_WAIT, MAX_WAIT, Requests, with_required},
};

/// How long a job that names no time waits for a slot.
const DEFAULT_QUEUE_WAIT: Duration = Duration::from_secs(24 * 3600);
const MAX_CONCURRENT_PROBES: usize = 64;

#[derive(new)]
pub struct Placement {
    store: Store,
    changes: Arc<Changes>,
    requests: Arc<Requests>,
    binder: Arc<Binder>,
}

/// A job to place, which has passed its checks.
struct CheckedDispatch {
    id: Id,
    /// Of what the caller asked for, to tell a retry from another use of the same id.
    digest: [u8; 32],
    lane: Lane,
    input: LabelInput,
    all: bool,
    /// With this, the job waits even if no machine could run it now.
    wait: Option<Duration>,
    /// Breaks ties among machines, in the same way each time that they are ranked.
    tie_breaker: RandomState,
}

enum Attempt {
    Placed(Dispatched),
    /// These machines must first be asked whether they have the job's repository.
    Probe(Vec<Id>),
}

impl Placement {
    /// Starts or queues a job for one or all of the machines with some labels. A retry is idempotent.
    pub async fn place(&self, caller: &Caller, new: NewDispatch) -> Result<Dispatched> {
        let dispatch = Arc::new(self.check(caller, new).await?);
        let mut probes = RepoProbes::new(Instant::now());
        loop {
            let (binder, own, known) = (self.binder.clone(), dispatch.clone(), probes.clone());
            let attempt = move |db: Db, after: &mut _| attempt(db, &binder, &own, &known, after);
            match self.requests.commit(attempt).await? {
                Attempt::Placed(outcome) => {
                    for job in &outcome.jobs {
                        let _span = request_span(&job.id).entered();
                        debug!(by = caller.name, machine = job.machine_name, "submitted by label");
                    }
                    return Ok(outcome);
                }
                Attempt::Probe(machines) => self.probe_all(&dispatch, machines, &mut probes).await,
            }
        }
    }

    /// Says why no machine has a job of this lane yet.
    pub async fn explain(&self, lane: Lane) -> Result<String> {
        let binder = self.binder.clone();
        self.store.read(move |db| binder.explain(db.unrestricted(), &lane)).await
    }

    async fn check(&self, caller: &Caller, new: NewDispatch) -> Result<CheckedDispatch> {
        let NewDispatch { id, plugin, labels, all, wait_ms, agent, requires, script, job } = new;
        let invalid = |message: &str| Error::refused(ErrorCode::Invalid, message);
        // A blank label often comes from an unset variable. Dropping it would widen the choice.
        if labels.iter().any(|label| label.trim().is_empty()) {
            return Err(invalid("a label is blank").about("labels"));
        }
        let wait = wait_ms.map(Duration::from_millis);
        if wait.is_some_and(|wait| all || wait > MAX_WAIT) {
            let message = "a job for one machine can wait, for at most 7 days";
            return Err(invalid(message).about("waitMs"));
        }
        let id = caller.requester().job_id(id.unwrap_or_else(ac_os::new_id))?;
        let (plugin, plugins_role) = caller.acting_as(plugin)?;
        let labels = validate_labels(labels)?;
        let mut spec: JobSpec = serde_json::from_str(job.get())
            .map_err(|error| invalid(&format!("invalid job: {error}")))?;
        let mut body = job.get().to_owned();
        if let Some(script) = &script {
            if !spec.command.is_empty() {
                return Err(invalid("give `script` or the job's `command`, and not both"));
            }
            spec.command = shell_command("", script);
            let mut whole: serde_json::Value = serde_json::from_str(&body)?;
            whole["command"] = json!(spec.command);
            body = whole.to_string();
        }
        let needs = self.requests.authorize(caller, &plugin, job::START, &body.into()).await?;
        let (role, mut needed) = (needs.role.max(plugins_role), needs.features);
        let rights = Lane::limit_of(&caller.rights, role);
        if spec.continues.is_some() || spec.session.is_some() || spec.in_folder_of.is_some() {
            return Err(invalid("a session is on one machine, so name that machine"));
        }
        let name = agent.as_ref().map(|it| it.as_str().to_lowercase());
        let mut asked = json!([plugin, labels, all, name, spec]).to_string();
        // A retry is given the first outcome, which names machines that another caller may not see.
        if rights.is_some() {
            asked += &caller.name;
        }
        let digest = TokenHash::of(&asked).0;
        if let Some(name) = agent.clone() {
            caller.require_console(&plugin)?;
            let id = id.clone();
            // A retry must find its first attempt even if the agent has been removed since.
            let find = move |db: Db| match db.find_dispatch(&id, &digest)? {
                Some(_) => Ok(None),
                None => db.agent(&name).map(Some),
            };
            if let Some(saved) = self.store.read(find).await? {
                // Its runtime and permission decide which machines are eligible.
                spec = saved.apply(spec, Vec::new());
                needed.extend(agent_jobs::features(&spec));
            }
        }
        let lane = Lane {
            by: caller.name.clone(),
            rights,
            role,
            plugin,
            labels,
            requires: with_required(needed, &requires)?,
            runtime: spec.runtime.clone(),
            permission: spec.permission,
            repo: spec.repo.clone(),
            shares_checkout: choice::shares_checkout(&spec),
            is_patient: wait.is_some(),
            secrets: spec.secrets.clone(),
            variables: spec.env.keys().cloned().collect(),
            limits: spec.limits,
            has_files: spec.files.is_some(),
        };
        let input = LabelInput { spec, script, agent };
        Ok(CheckedDispatch { id, digest, lane, input, all, wait, tie_breaker: RandomState::new() })
    }

    /// Probes machines in their order. For a single job, it stops at the first with the repository.
    async fn probe_all(
        &self,
        dispatch: &CheckedDispatch,
        machines: Vec<Id>,
        probes: &mut RepoProbes,
    ) {
        let deadline = probes.deadline;
        let probe = |machine: Id| async move {
            let result = if Instant::now() > deadline {
                ProbeResult::NotAsked
            } else {
                self.binder.probes.ask(&machine, &dispatch.lane).await
            };
            (machine, result)
        };
        let mut results = stream::iter(machines).map(probe).buffered(MAX_CONCURRENT_PROBES).boxed();
        while let Some((machine, result)) = results.next().await {
            probes.record(machine, result);
            if result == ProbeResult::Usable && !dispatch.all {
                break;
            }
        }
    }
}

/// Chooses machines and stores their jobs in one transaction, so that each of a burst of dispatches
/// sees the load that the earlier ones have added.
fn attempt(
    db: Db,
    binder: &Binder,
    dispatch: &CheckedDispatch,
    probes: &RepoProbes,
    after: &mut AfterCommit,
) -> Result<Attempt> {
    let CheckedDispatch { id, digest, input, all, wait, .. } = dispatch;
    if let Some(earlier) = db.find_dispatch(id, digest)? {
        return Ok(Attempt::Placed(earlier));
    }
    db.check_inputs(&input.spec)?;
    // From here on the lane has the caller's rights. A slot that is free may go to another's job.
    let db = db.unrestricted();
    if let Some(name) = &input.agent {
        agent_jobs::check_budget(db, &db.agent(name)?)?;
        if !input.spec.command.is_empty() {
            return Err(agent_jobs::takes_no_command());
        }
    }
    let mut lane = dispatch.lane.clone();
    if !all {
        lane.labels.extend(db.labels_of_secrets(&input.spec.secrets)?);
    }
    // After a restore, the console may know a job only from the machine that ran it. The job must
    // go back to that machine, which will not run it twice.
    let reporter =
        db.job(id)?.filter(|row| !all && !row.is_requested()).and_then(|it| it.view.machine);
    let reporter = reporter.map(|id| binder.machine(db, &id)).transpose()?;
    let outcome = if let Some(machine) =
        reporter.filter(|it| lane.labels.is_subset(&it.labels) && lane.may_use(it))
    {
        Dispatched { jobs: vec![submit(db, dispatch, &machine, after)?], ..Dispatched::default() }
    } else if wait.is_some() && db.is_waiting_in(&lane)? {
        enqueue(db, binder, dispatch, lane, None, after)?
    } else {
        match decide(db, binder, dispatch, &lane, probes)? {
            Decision::Place { machines, skipped } if *all => {
                let jobs = machines.iter().map(|machine| submit(db, dispatch, machine, after));
                Dispatched { jobs: jobs.collect::<Result<_>>()?, skipped }
            }
            Decision::Place { machines, skipped } => Dispatched {
                skipped,
                ..enqueue(db, binder, dispatch, lane, machines.first(), after)?
            },
            Decision::Probe(machines) => return Ok(Attempt::Probe(machines)),
            _ if wait.is_some() => enqueue(db, binder, dispatch, lane, None, after)?,
            Decision::Refuse(fault) => return Err(fault.into()),
        }
    };
    db.add_dispatch(id, digest, &outcome, now())?;
    Ok(Attempt::Placed(outcome))
}

/// Shows the chooser one machine after another, so that only as many are loaded as it needs.
fn decide(
    db: Db,
    binder: &Binder,
    dispatch: &CheckedDispatch,
    lane: &Lane,
    probes: &RepoProbes,
) -> Result<Decision> {
    let is_online = |id: &Id| binder.connections.is_online(id);
    let ranked = match home_of(db, lane, &dispatch.input.spec)?.filter(|_| !dispatch.all) {
        Some(home) => vec![home.id],
        None => choice::rank(db.candidates(lane)?, is_online, &dispatch.tie_breaker),
    };
    let mut chooser = Chooser::new(lane, dispatch.all, probes);
    for id in ranked {
        if !chooser.wants_more() {
            break;
        }
        chooser.consider(binder.machine(db, &id)?);
    }
    Ok(chooser.decide())
}

/// Queues a job, and lets the least busy machine that fits take whichever job has its turn.
fn enqueue(
    db: Db,
    binder: &Binder,
    dispatch: &CheckedDispatch,
    lane: Lane,
    least_busy: Option<&Machine>,
    after: &mut AfterCommit,
) -> Result<Dispatched> {
    let wait = dispatch.wait.unwrap_or(DEFAULT_QUEUE_WAIT);
    let job = LabelJob { lane, input: dispatch.input.clone(), wait };
    let seq = db.enqueue(&dispatch.id, &job, now())?;
    after.jobs.push(seq);
    let to_take = if dispatch.wait.is_some() { queue::BIND_WAIT } else { DEFAULT_WAIT };
    if let Some(home) = home_of(db, &job.lane, &job.input.spec)? {
        binder.bind(db, seq, &home, to_take, after)?;
    } else if let Some(machine) = least_busy {
        binder.fill(db, std::slice::from_ref(&machine.id), to_take, after)?;
    }
    let machine_name = db.job_by_seq(seq)?.view.machine_name;
    let jobs = vec![PlacedJob { id: dispatch.id.clone(), machine_name }];
    Ok(Dispatched { jobs, ..Dispatched::default() })
}

/// Stores a job as one for a named machine.
fn submit(
    db: Db,
    dispatch: &CheckedDispatch,
    machine: &Machine,
    after: &mut AfterCommit,
) -> Result<PlacedJob> {
    let id = if dispatch.all {
        format!("{}.{}", dispatch.id, machine.id).parse().map_err(|_| {
            Error::refused(ErrorCode::Invalid, "that id is too long to have a machine's added")
        })?
    } else {
        dispatch.id.clone()
    };
    let input = dispatch.input.clone();
    let (submission, _) = submission(db, id.clone(), &dispatch.lane, input, machine, DEFAULT_WAIT)?;
    db.submit(&submission, now())?;
    after.wake.push(machine.id.clone());
    Ok(PlacedJob { id, machine_name: Some(machine.name.clone()) })
}
