//! Choosing machines for a job by their labels. Once chosen, a job never moves.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use ac_protocol::{
    ErrorCode, Id,
    job::{self, JobSpec},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{json, value::to_raw_value};

use super::{Hub, agents, requests::DEFAULT_WAIT};
use crate::{
    access::Caller,
    after, bounds,
    error::{Error, Result},
    now, secret,
    store::{Candidate, Submission, checked_labels},
    types::{Dispatched, Machine, NewDispatch, NewRequest, Placement},
};

/// How long a machine has to say whether it has a repository, and how many are asked at once.
const PROBE_PATIENCE: Duration = Duration::from_secs(5);
const PROBES_AT_ONCE: usize = 64;
/// For one job, the least busy few are asked together.
const PROBES_AHEAD: usize = 4;
/// No machine is asked after this, so that the caller is answered before it gives up.
const CHOICE_PATIENCE: Duration = Duration::from_secs(20);
/// Machines are read only as they are needed, since the first in rank usually gets the job.
const READ_AT_ONCE: usize = 16;
const MAX_REASONS_TOLD: usize = 5;

impl Hub {
    pub async fn dispatch(
        self: &Arc<Self>,
        caller: &Caller,
        new: NewDispatch,
    ) -> Result<Dispatched> {
        let NewDispatch { id, plugin, labels, all, agent, job: spec } = new;
        // As from a variable that is not set. Dropping it would widen the choice of machines.
        if labels.iter().any(|label| label.trim().is_empty()) {
            return Err(Error::refused(ErrorCode::Invalid, "a label is blank"));
        }
        let (id, plugin, labels) =
            (id.unwrap_or_else(secret::new_id), caller.acting_as(plugin)?, checked_labels(labels)?);
        if spec.continues.is_some() || spec.session.is_some() {
            return Err(Error::refused(
                ErrorCode::Invalid,
                "a session is on one machine, so name that machine",
            ));
        }
        if agent.is_some() || spec.agent.is_some() {
            agents::require_own(caller, &plugin)?;
        }
        let (name, key) = (agent.as_ref().map(|it| it.as_str().to_lowercase()), id.clone());
        let digest = secret::hash(&json!([plugin, labels, all, name, spec]).to_string());
        if let Some(earlier) = self.store.run(move |db| db.dispatched(&key, &digest)).await? {
            return Ok(earlier);
        }
        let agent = match agent {
            Some(name) => Some(self.store.run(move |db| db.agent(&name)).await?),
            None => None,
        };
        // The agent's runtime and permission decide which machines are fit.
        let spec = match &agent {
            Some(agent) => agent.apply(spec, Vec::new()),
            None => spec,
        };
        let ranked = self.rank(labels).await?;
        let (chosen, skipped) = self.choose(caller, &plugin, &spec, &ranked, all).await?;

        let (hub, by) = (self.clone(), caller.name.clone());
        self.send(move |db| {
            // A copy of this dispatch can have been quicker.
            if let Some(earlier) = db.dispatched(&id, &digest)? {
                return Ok((earlier, Vec::new(), None));
            }
            let mut outcome = Dispatched { jobs: Vec::new(), skipped };
            for machine in &chosen {
                let too_long = |_| {
                    Error::refused(
                        ErrorCode::Invalid,
                        "that id is too long to have a machine's added",
                    )
                };
                let id = if all {
                    format!("{id}.{}", machine.id).parse().map_err(too_long)?
                } else {
                    id.clone()
                };
                outcome.jobs.push(Placement { id: id.clone(), machine_name: machine.name.clone() });
                let submission = Submission {
                    by: by.clone(),
                    machine: machine.id.clone(),
                    plugin: plugin.clone(),
                    id,
                    verb: job::START.into(),
                    body: agents::job_body(db, agent.as_ref(), &machine.id, &spec)?,
                    signature: None,
                    wait_until: Some(after(now(), DEFAULT_WAIT)),
                    journal: hub.fleet.journal(&machine.id),
                };
                hub.store_request(db, &submission)?;
            }
            db.add_dispatch(&id, &digest, &outcome, now())?;
            Ok((outcome, chosen.into_iter().map(|machine| machine.id).collect(), None))
        })
        .await
    }

    /// The machines with these labels, by the share of their slots that are taken and by chance
    /// among equals. Those that are offline come last.
    async fn rank(&self, labels: BTreeSet<String>) -> Result<Vec<Id>> {
        let mut candidates = self.store.run(move |db| db.candidates(&labels)).await?;
        let chance = RandomState::new();
        candidates.sort_by_cached_key(|Candidate { id, taken, slots }| {
            let share = (u64::from(*taken) << 16) / u64::from(*slots).max(1);
            (!self.fleet.is_online(id), share, chance.hash_one(id))
        });
        Ok(candidates.into_iter().map(|candidate| candidate.id).collect())
    }

    /// Gives the machines that are to run the job, by name, and why others cannot.
    async fn choose(
        self: &Arc<Self>,
        caller: &Caller,
        plugin: &Id,
        spec: &JobSpec,
        ranked: &[Id],
        all: bool,
    ) -> Result<(Vec<Machine>, BTreeMap<String, String>)> {
        let batches: Vec<_> = ranked.chunks(READ_AT_ONCE).map(<[Id]>::to_vec).collect();
        let machines = stream::iter(batches)
            .then(|ids| self.unrevoked_machines(ids))
            .map_ok(|batch| stream::iter(batch).map(Ok::<_, Error>))
            .try_flatten();
        let began = Instant::now();
        let judge = |machine: Machine| async move {
            Ok(match unfitness(&machine, plugin, spec) {
                None if spec.repo.is_some() && began.elapsed() > CHOICE_PATIENCE => {
                    (Some("was not asked in time".into()), machine)
                }
                None => (self.lack_of_repo(caller, plugin, spec, &machine).await, machine),
                reason => (reason, machine),
            })
        };
        let at_once = if all { PROBES_AT_ONCE } else { PROBES_AHEAD };
        let mut verdicts = machines.map_ok(judge).try_buffered(at_once).boxed();
        let (mut chosen, mut skipped) = (Vec::new(), BTreeMap::new());
        while (all || chosen.is_empty())
            && let Some((reason, machine)) = verdicts.try_next().await?
        {
            match reason {
                Some(reason) => drop(skipped.insert(machine.name, reason)),
                None => chosen.push(machine),
            }
        }
        if chosen.is_empty() {
            let reasons = skipped
                .iter()
                .take(MAX_REASONS_TOLD)
                .map(|(name, reason)| format!("; {name} {reason}"));
            let message = match skipped.len() {
                0 => "no machine has those labels; `ac-agent console machines` lists them".into(),
                _ => format!(
                    "no machine with those labels can run the job{}",
                    reasons.collect::<String>()
                ),
            };
            return Err(Error::refused(ErrorCode::NotFound, message));
        }
        chosen.sort_by_cached_key(|machine| machine.name.to_ascii_lowercase());
        Ok((chosen, skipped))
    }

    /// A plugin that may not read repositories cannot be told, and takes its chance.
    async fn lack_of_repo(
        self: &Arc<Self>,
        caller: &Caller,
        plugin: &Id,
        spec: &JobSpec,
        machine: &Machine,
    ) -> Option<String> {
        let name = spec.repo.as_ref()?;
        let request = NewRequest {
            id: None,
            plugin: Some(plugin.clone()),
            verb: "repos.status".into(),
            body: to_raw_value(&json!({ "name": name })).ok(),
            wait_ms: Some(0),
            agent: None,
            signature: None,
        };
        let asked = async {
            self.await_answer(
                self.submit(caller, machine.id.to_string(), request).await?,
                PROBE_PATIENCE,
            )
            .await
        };
        let Some(answer) = asked.await.ok().and_then(|view| view.answer) else {
            return Some("does not answer".into());
        };
        let refusal = bounds::refusal(answer.get().as_bytes())?;
        matches!(refusal.code, ErrorCode::NotFound | ErrorCode::Expired)
            .then(|| format!("has no repository {name:.64}"))
    }
}

/// Why a machine cannot run a job, by what it has offered.
fn unfitness(machine: &Machine, plugin: &Id, spec: &JobSpec) -> Option<String> {
    let offer = &machine.profile.offer;
    let capability = format!("agent.exec.{:.64}", spec.runtime.as_deref().unwrap_or("command"));
    let ceiling = offer.max_permission.filter(|ceiling| spec.permission > Some(*ceiling));
    Some(match (&spec.runtime, ceiling) {
        _ if !machine.online => "is offline".into(),
        _ if offer.draining => "is draining".into(),
        _ if offer.signature_required => "takes only requests that are signed for it".into(),
        _ if !offer.capabilities.contains(&capability) => format!("does not allow {capability}"),
        _ if !machine.grants.get(plugin).is_some_and(|held| held.contains(&capability)) => {
            format!("has not granted {capability} to {plugin}")
        }
        (Some(runtime), _) if offer.runtimes.iter().all(|it| it.name != *runtime) => {
            format!("cannot run {runtime}")
        }
        (_, Some(ceiling)) => format!("permits at most {ceiling}"),
        _ => return None,
    })
}
