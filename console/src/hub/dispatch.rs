//! Choosing machines for a job by their labels. Once chosen, a job never moves.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use ac_protocol::{
    ErrorCode, Id,
    job::{self, JobSpec},
};
use futures_util::{StreamExt, stream};
use serde_json::{json, value::to_raw_value};

use super::{
    Hub, agents,
    requests::{DEFAULT_WAIT, with_required},
};
use crate::{
    access::Caller,
    bounds,
    error::{Error, Result},
    now, secret,
    store::{Candidate, Changed, Db, Submission, checked_labels},
    types::{Agent, Dispatched, Machine, NewDispatch, NewRequest, Placement},
};

/// How long a machine has to say whether it has a repository, and how many are asked at once.
const PROBE_PATIENCE: Duration = Duration::from_secs(5);
const PROBES_AT_ONCE: usize = 64;
/// For one job, the least busy few are asked together.
const PROBES_AHEAD: usize = 4;
/// No machine is asked after this, so that the caller is answered before it gives up.
const CHOICE_PATIENCE: Duration = Duration::from_secs(20);
const MAX_REASONS_TOLD: usize = 5;

/// A dispatch that has been checked.
struct Order {
    id: Id,
    digest: secret::Hash,
    by: String,
    plugin: Id,
    labels: BTreeSet<String>,
    all: bool,
    agent: Option<Agent>,
    spec: JobSpec,
    requires: BTreeSet<String>,
    /// Breaks ties among machines, in the same way each time that they are ranked.
    chance: RandomState,
    began: Instant,
}

/// By machine: why it cannot give the job its repository, or `None` if it can.
type RepoAnswers = HashMap<Id, Option<String>>;

enum Step {
    Placed(Dispatched),
    /// These must first be asked whether they have the job's repository.
    Ask(Vec<Id>),
}

impl Hub {
    pub async fn dispatch(
        self: &Arc<Self>,
        caller: &Caller,
        new: NewDispatch,
    ) -> Result<Dispatched> {
        let order = Arc::new(self.check_dispatch(caller, new).await?);
        let mut answers = RepoAnswers::new();
        loop {
            let (hub, placed, known) = (self.clone(), order.clone(), answers.clone());
            let machines = match self.send(move |db| hub.place(db, &placed, &known)).await? {
                Step::Placed(outcome) => return Ok(outcome),
                Step::Ask(machines) => machines,
            };
            let order = &*order;
            let ask = |machine: Id| async move {
                (self.lack_of_repo(caller, order, &machine).await, machine)
            };
            let mut asked = stream::iter(machines).map(ask).buffered(PROBES_AT_ONCE).boxed();
            while let Some((lack, machine)) = asked.next().await {
                let is_enough = lack.is_none() && !order.all;
                answers.insert(machine, lack);
                if is_enough {
                    break;
                }
            }
        }
    }

    async fn check_dispatch(self: &Arc<Self>, caller: &Caller, new: NewDispatch) -> Result<Order> {
        let NewDispatch { id, plugin, labels, all, agent, requires, job } = new;
        let invalid = |message: String| Error::refused(ErrorCode::Invalid, message);
        // As from a variable that is not set. Dropping it would widen the choice of machines.
        if labels.iter().any(|label| label.trim().is_empty()) {
            return Err(invalid("a label is blank".into()));
        }
        let id = id.unwrap_or_else(secret::new_id);
        let plugin = caller.acting_as(plugin)?;
        let labels = checked_labels(labels)?;
        let needed = self.authorize(caller, &plugin, job::START, &job.get().into()).await?;
        let mut spec: JobSpec = serde_json::from_str(job.get())
            .map_err(|error| invalid(format!("invalid job: {error}")))?;
        if spec.continues.is_some() || spec.session.is_some() {
            return Err(invalid("a session is on one machine, so name that machine".into()));
        }
        let name = agent.as_ref().map(|it| it.as_str().to_lowercase());
        let digest = secret::hash(&json!([plugin, labels, all, name, spec]).to_string());
        let mut saved = None;
        if let Some(name) = agent {
            caller.require_console(&plugin)?;
            let key = id.clone();
            // A repeat finds its first copy whatever has become of the agent.
            let find = move |db: Db| {
                db.dispatched(&key, &digest)?.is_none().then(|| db.agent(&name)).transpose()
            };
            saved = self.store.read(find).await?;
        }
        if let Some(agent) = &saved {
            // Its runtime and permission decide which machines are fit.
            spec = agent.apply(spec, Vec::new());
        }
        Ok(Order {
            id,
            digest,
            by: caller.name.clone(),
            plugin,
            labels,
            all,
            agent: saved,
            spec,
            requires: with_required(needed, &requires)?,
            chance: RandomState::new(),
            began: Instant::now(),
        })
    }

    /// Chooses machines and stores their jobs in one transaction, so that each of a burst of
    /// dispatches sees the load that the ones before it have added.
    fn place(
        &self,
        db: Db,
        order: &Order,
        answers: &RepoAnswers,
    ) -> Result<(Step, Vec<Id>, Option<Changed>)> {
        if let Some(earlier) = db.dispatched(&order.id, &order.digest)? {
            return Ok((Step::Placed(earlier), Vec::new(), None));
        }
        let ranked = self.rank(db, order)?;
        let (mut chosen, mut to_ask, mut skipped) = (Vec::new(), Vec::new(), BTreeMap::new());
        // After a restore, only its machine knows of a job that has run. It must not run elsewhere.
        let reported = db.job(&order.id)?.filter(|row| !order.all && row.request.is_none());
        if let Some(row) = reported.filter(|row| ranked.contains(&row.view.machine)) {
            chosen.push(db.machine(row.view.machine.as_str())?);
        }
        for id in ranked {
            if !order.all && (!chosen.is_empty() || to_ask.len() >= PROBES_AHEAD) {
                break;
            }
            let machine = self.with_presence(db.machine(id.as_str())?);
            match (unfitness(&machine, order), answers.get(&id)) {
                _ if machine.revoked => {}
                (Some(reason), _) => drop(skipped.insert(machine.name, reason)),
                (None, Some(Some(lack))) => drop(skipped.insert(machine.name, lack.clone())),
                (None, None) if order.spec.repo.is_some() => to_ask.push(id),
                (None, _) => chosen.push(machine),
            }
        }
        if !to_ask.is_empty() {
            return Ok((Step::Ask(to_ask), Vec::new(), None));
        } else if chosen.is_empty() {
            return Err(no_machine(&skipped));
        }
        chosen.sort_by_cached_key(|machine| machine.name.to_ascii_lowercase());
        let jobs =
            chosen.iter().map(|machine| submit(db, order, machine)).collect::<Result<_>>()?;
        let outcome = Dispatched { jobs, skipped };
        db.add_dispatch(&order.id, &order.digest, &outcome, now())?;
        Ok((Step::Placed(outcome), chosen.into_iter().map(|machine| machine.id).collect(), None))
    }

    /// The machines with the labels, by the share of their slots that are taken and by chance
    /// among equals. Those that are offline come last.
    fn rank(&self, db: Db, order: &Order) -> Result<Vec<Id>> {
        let mut candidates = db.candidates(&order.labels)?;
        candidates.sort_by_cached_key(|Candidate { id, taken, slots }| {
            let share = (u64::from(*taken) << 16) / u64::from(*slots).max(1);
            (!self.fleet.is_online(id), share, order.chance.hash_one(id))
        });
        Ok(candidates.into_iter().map(|candidate| candidate.id).collect())
    }

    /// A plugin that may not read repositories cannot be told, and takes its chance.
    async fn lack_of_repo(
        self: &Arc<Self>,
        caller: &Caller,
        order: &Order,
        machine: &Id,
    ) -> Option<String> {
        let name = order.spec.repo.as_ref()?;
        if order.began.elapsed() > CHOICE_PATIENCE {
            return Some("was not asked in time".into());
        }
        let request = NewRequest {
            id: None,
            requires: Vec::new(),
            plugin: Some(order.plugin.clone()),
            verb: "repos.status".into(),
            body: to_raw_value(&json!({ "name": name })).ok(),
            wait_ms: Some(0),
            agent: None,
            signature: None,
        };
        let asked = async {
            self.await_answer(
                self.submit(caller, machine.to_string(), request).await?,
                PROBE_PATIENCE,
            )
            .await
        };
        let Some(answer) = asked.await.ok().and_then(|view| view.answer) else {
            return Some("does not answer".into());
        };
        let refusal = bounds::refusal(answer.get().as_bytes())?;
        match refusal.code {
            ErrorCode::NotFound => Some(format!("has no repository {name:.64}")),
            ErrorCode::Expired => Some("does not answer".into()),
            _ => None,
        }
    }
}

fn submit(db: Db, order: &Order, machine: &Machine) -> Result<Placement> {
    let too_long =
        |_| Error::refused(ErrorCode::Invalid, "that id is too long to have a machine's added");
    let id = match order.all {
        true => format!("{}.{}", order.id, machine.id).parse().map_err(too_long)?,
        false => order.id.clone(),
    };
    let submission = Submission {
        by: order.by.clone(),
        machine: machine.id.clone(),
        plugin: order.plugin.clone(),
        id: id.clone(),
        verb: job::START.into(),
        body: agents::job_body(db, order.agent.as_ref(), &machine.id, &order.spec)?.into(),
        requires: order.requires.clone(),
        is_read: false,
        signature: None,
        wait: Some(DEFAULT_WAIT),
    };
    db.submit(&submission, now()).map(|_| Placement { id, machine_name: machine.name.clone() })
}

fn no_machine(skipped: &BTreeMap<String, String>) -> Error {
    let reasons =
        skipped.iter().take(MAX_REASONS_TOLD).map(|(name, reason)| format!("; {name} {reason}"));
    let message = match skipped.len() {
        0 => "no machine has those labels; `ac-agent console machines` lists them".into(),
        _ => format!("no machine with those labels can run the job{}", reasons.collect::<String>()),
    };
    Error::refused(ErrorCode::NotFound, message)
}

/// Why a machine cannot run a job, by what it has offered.
fn unfitness(machine: &Machine, Order { plugin, spec, requires, .. }: &Order) -> Option<String> {
    let offer = &machine.profile.offer;
    if let Some(feature) = requires.iter().find(|it| machine.online && !offer.features.contains(it))
    {
        return Some(format!("lacks the feature {feature}, and needs an upgrade"));
    }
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
