//! Gives waiting jobs to the machines that have free slots, within one transaction.

use std::{
    collections::BTreeMap,
    hash::RandomState,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use ac_console_api::{Machine, shell_command};
use ac_console_store::{Db, Error, LabelInput, LabelJob, Lane, Result, Submission, now};
use ac_protocol::{
    ErrorCode, Id,
    job::{self, JobSpec, Status},
};

use super::{
    choice::{self, Fit},
    probes::Probes,
    turns::Turns,
};
use crate::services::{
    agent_jobs,
    connections::Connections,
    requests::{AfterCommit, DEFAULT_WAIT, Requests},
};

/// So that other writes are not held up.
const MAX_BOUND_AT_ONCE: usize = 64;
/// How many machines are looked at to say why a job waits.
const MAX_EXPLAINED: usize = 200;

pub struct Binder {
    pub(super) connections: Arc<Connections>,
    pub(super) probes: Probes,
    turns: Mutex<Turns>,
}

impl Binder {
    pub fn new(connections: Arc<Connections>, requests: Arc<Requests>) -> Self {
        Self { connections, probes: Probes::new(requests), turns: Mutex::default() }
    }

    /// Fills the free slots of some machines, one slot of each at a time. A machine has `wait` to
    /// take its job, which otherwise goes back to the queue.
    pub(super) fn fill(
        &self,
        db: Db,
        machines: &[Id],
        wait: Duration,
        after: &mut AfterCommit,
    ) -> Result<()> {
        let mut lanes = db.waiting_lanes()?;
        let mut open: Vec<_> =
            machines.iter().map(|id| self.machine(db, id)).collect::<Result<_>>()?;
        let mut bound = 0;
        while !open.is_empty() && bound < MAX_BOUND_AT_ONCE {
            for machine in std::mem::take(&mut open) {
                if !db.candidate(&machine.id)?.has_free_slot() {
                    continue;
                }
                let mut fitting = Vec::new();
                for it in &lanes {
                    fitting.extend((self.fit(db, &machine, &it.lane)? == Fit::Yes).then_some(it));
                }
                let chosen = self
                    .turns
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .take(fitting.into_iter());
                let Some((lane, first)) = chosen.map(|it| (it.id, it.first)) else { continue };
                self.bind(db, first, &machine, wait, after)?;
                bound += 1;
                lanes.retain(|it| it.id != lane);
                lanes.extend(db.waiting_lane(lane)?);
                open.push(machine);
            }
        }
        after.free.extend(open.into_iter().map(|machine| machine.id));
        Ok(())
    }

    /// Gives a waiting job to a machine, or to the one that has its key's conversation. A job that
    /// is refused now, as for its agent's budget, fails.
    pub(super) fn bind(
        &self,
        db: Db,
        seq: i64,
        machine: &Machine,
        wait: Duration,
        after: &mut AfterCommit,
    ) -> Result<()> {
        let Some(LabelJob { lane, mut input, .. }) = db.label_job(seq)? else { return Ok(()) };
        let home = home_of(db, &lane, &input.spec)?;
        let (machine, wait) = home.as_ref().map_or((machine, wait), |home| (home, DEFAULT_WAIT));
        // The console makes a command's further attempts, so that another machine can take them.
        if !input.spec.command.is_empty() {
            input.spec.retries = 0;
            input.spec.retry_unknown = false;
        }
        let id = db.job_by_seq(seq)?.view.job.id;
        let bound = submission(db, id, &lane, input, machine, wait)
            .and_then(|(submission, spec)| db.bind(seq, &submission, &spec, now()));
        match bound {
            Ok(()) => after.wake.push(machine.id.clone()),
            Err(Error::Refused(fault)) => db.end_waiting_job(seq, Status::Failed, fault, now())?,
            Err(error) => return Err(error),
        }
        after.jobs.push(seq);
        Ok(())
    }

    pub(super) fn fit(&self, db: Db, machine: &Machine, lane: &Lane) -> Result<Fit> {
        let fit = choice::fit(machine, lane, self.probes.known(&machine.id, lane));
        if fit != Fit::Yes {
            return Ok(fit);
        } else if let Some(reason) = db.refusal(&machine.id, lane, now())? {
            return Ok(Fit::No(format!("has refused it: {reason}")));
        }
        // A secret's labels can have changed while the job waited.
        if let Err(Error::Refused(fault)) = db.check_secret_labels(&lane.secrets, &machine.id)
            && fault.code == ErrorCode::NotGranted
        {
            return Ok(Fit::No(format!("may not have it: {}", fault.message)));
        }
        Ok(match lane.repo.as_deref().filter(|_| lane.shares_checkout) {
            Some(repo) if db.is_checkout_taken(&machine.id, repo)? => Fit::Later,
            _ => Fit::Yes,
        })
    }

    /// Says why no machine has a job of this lane yet.
    pub fn explain(&self, db: Db, lane: &Lane) -> Result<String> {
        Ok(match self.best_fit(db, lane)? {
            Fit::Yes => "every machine that can run it is busy".into(),
            Fit::Unknown => {
                "no machine with a free slot has said that it has the repository".into()
            }
            Fit::Later => {
                "another job writes in the same checkout; `--ref HEAD` would give it its own".into()
            }
            Fit::No(reason) => reason,
        })
    }

    /// How the least busy machine that is not ruled out fits a lane, or why all are.
    pub(super) fn best_fit(&self, db: Db, lane: &Lane) -> Result<Fit> {
        let is_online = |id: &Id| self.connections.is_online(id);
        let ranked = choice::rank(db.candidates(lane)?, is_online, &RandomState::new());
        let mut reasons = BTreeMap::new();
        for id in ranked.iter().take(MAX_EXPLAINED) {
            let machine = self.machine(db, id)?;
            match self.fit(db, &machine, lane)? {
                _ if machine.revoked => {}
                Fit::No(reason) => drop(reasons.insert(machine.name, reason)),
                fit => return Ok(fit),
            }
        }
        Ok(Fit::No(choice::no_machine(lane, &reasons).message))
    }

    pub fn machine(&self, db: Db, id: &Id) -> Result<Machine> {
        Ok(self.connections.with_presence(db.machine(id.as_str())?))
    }
}

/// The machine that has the conversation of a job's key, which must not begin again on another.
pub fn home_of(db: Db, lane: &Lane, spec: &JobSpec) -> Result<Option<Machine>> {
    let home =
        db.machine_of_key(&lane.plugin, spec)?.map(|id| db.machine(id.as_str())).transpose()?;
    Ok(home
        .filter(|home| !home.revoked && lane.labels.is_subset(&home.labels) && lane.may_use(home)))
}

/// Makes the request that starts a job on one machine. Returns that machine's form of the job too.
pub fn submission(
    db: Db,
    id: Id,
    lane: &Lane,
    LabelInput { mut spec, script, agent }: LabelInput,
    machine: &Machine,
    wait: Duration,
) -> Result<(Submission, JobSpec)> {
    if let Some(name) = agent {
        let agent = db.agent(&name)?;
        agent_jobs::check_budget(db, &agent)?;
        spec = agent_jobs::apply(db, &agent, &machine.id, spec)?;
    }
    if let Some(script) = script {
        spec.command = shell_command(&machine.profile.os, &script);
    }
    let submission = Submission {
        by: lane.by.clone(),
        machine: machine.id.clone(),
        plugin: lane.plugin.clone(),
        id,
        verb: job::START.into(),
        body: serde_json::to_string(&spec)?.into(),
        requires: lane.requires.clone(),
        is_read: false,
        signature: None,
        wait: Some(wait),
    };
    Ok((submission, spec))
}
