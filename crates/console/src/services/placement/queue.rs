//! The task that gives waiting jobs to machines as slots come free, and fails them at their deadlines.
//!
//! The queue itself is in the database. A round first reads which machines are worth a look, so that
//! its write touches only those that will get a job.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    hash::RandomState,
    sync::Arc,
    time::Duration,
};

use ac_console_cluster::changes::Task;
use ac_console_store::{Db, Lane, Result, WaitingLane, now};
use ac_protocol::{ErrorCode, Fault, Id, Timestamp, job::Status};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::{
    Placement,
    binding::Binder,
    choice::{self, Fit},
};
use crate::services::requests::AfterCommit;

/// How long a machine has to take a job from the queue. Below the default wait, a request is sent
/// only after the machine has answered a ping, so a dead machine is sent no job.
pub const BIND_WAIT: Duration = Duration::from_secs(30);
/// How often all machines are looked at, for what nothing announces, such as a new repository.
const SCAN_INTERVAL: Duration = Duration::from_secs(15);
const IDLE_INTERVAL: Duration = Duration::from_secs(3600);
/// Every job's changes wake the queue. While it is empty, this lets a burst of them cost one query.
const IDLE_DEBOUNCE: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const MACHINES_AT_ONCE: usize = 64;
const EXPIRED_AT_ONCE: u32 = 500;
const MAX_OPEN_PROBES: usize = 64;

/// How many jobs had come to each lane when the fleet was last searched for it, by the lane's id.
type Arrivals = HashMap<i64, i64>;

/// What one round has read.
#[derive(Default)]
struct Survey {
    /// They have a free slot, and some waiting job fits them.
    machines: Vec<Id>,
    /// They have a free slot, and must be asked for the lane's repository.
    to_probe: Vec<(Id, Lane)>,
    arrivals: Arrivals,
    deadline: Option<Timestamp>,
    /// Some job has been refused, and is not to wait for a machine that would take it.
    has_refused: bool,
}

impl Placement {
    /// Never returns.
    pub async fn run_queue(&self) -> Infallible {
        let mut arrivals = Arrivals::new();
        let mut scanned_at = Instant::now();
        let mut probes = JoinSet::new();
        loop {
            if scanned_at.elapsed() >= SCAN_INTERVAL {
                scanned_at = Instant::now();
                arrivals.clear();
                self.binder.probes.forget_old();
            }
            while probes.try_join_next().is_some() {}
            match self.run_round(&mut arrivals, &mut probes).await {
                Ok(Some(wait)) => drop(timeout(wait, self.changes.woken(Task::PlaceJobs)).await),
                Ok(None) => {
                    let _ = timeout(IDLE_INTERVAL, self.changes.woken(Task::PlaceJobs)).await;
                    sleep(IDLE_DEBOUNCE).await;
                }
                Err(error) => {
                    tracing::error!("cannot place the waiting jobs: {error}");
                    sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    /// Returns how long the next round can wait, or `None` if no job waits. After an error, that
    /// round searches the whole fleet.
    async fn run_round(
        &self,
        arrivals: &mut Arrivals,
        probes: &mut JoinSet<()>,
    ) -> Result<Option<Duration>> {
        let (binder, earlier, freed) =
            (self.binder.clone(), std::mem::take(arrivals), self.changes.take_freed());
        let survey = self.store.read(move |db| survey(db, &binder, &earlier, freed)).await?;
        for machines in survey.machines.chunks(MACHINES_AT_ONCE).map(<[_]>::to_vec) {
            let binder = self.binder.clone();
            // Without an fsync, since marking a request as sent has one.
            let fill = move |db: Db, after: &mut _| binder.fill(db, &machines, BIND_WAIT, after);
            self.requests.commit_unsynced(fill).await?;
        }
        for (machine, lane) in survey.to_probe {
            // One that finds no room is looked at again when one of these has ended.
            if probes.len() >= MAX_OPEN_PROBES {
                self.changes.note_freed(machine);
                continue;
            }
            self.binder.probes.begin(&machine, &lane);
            let (binder, changes) = (self.binder.clone(), self.changes.clone());
            probes.spawn(async move {
                binder.probes.ask(&machine, &lane).await;
                changes.slot_freed(machine);
            });
        }
        *arrivals = survey.arrivals;
        let Some(deadline) = survey.deadline else { return Ok(None) };
        if deadline <= now() || survey.has_refused {
            let binder = self.binder.clone();
            self.requests.commit(move |db, after| expire(db, &binder, after)).await?;
        }
        Ok(Some(Duration::from_millis((deadline - now()).max(0).unsigned_abs()).min(SCAN_INTERVAL)))
    }
}

/// Looks at the machines that may have a slot free now, and searches the fleet for each lane that
/// has new jobs.
fn survey(db: Db, binder: &Binder, earlier: &Arrivals, freed: HashSet<Id>) -> Result<Survey> {
    let lanes = db.waiting_lanes()?;
    if lanes.is_empty() {
        return Ok(Survey::default());
    }
    let mut survey = Survey { deadline: db.next_queue_deadline()?, ..Survey::default() };
    survey.has_refused = !refused_by_all(db, binder)?.is_empty();
    let is_online = |id: &Id| binder.connections.is_online(id);
    for id in freed.into_iter().filter(is_online) {
        if db.candidate(&id)?.has_free_slot() {
            survey.consider(db, binder, id, &lanes)?;
        }
    }
    for lane in &lanes {
        survey.arrivals.insert(lane.id, lane.arrivals);
        if earlier.get(&lane.id) == Some(&lane.arrivals) {
            continue;
        }
        let mut free = db.candidates(&lane.lane)?;
        free.retain(|it| it.has_free_slot() && is_online(&it.id));
        // Other lanes' jobs may take the slots that are found for this one.
        let mut wanted: u32 = lanes.iter().map(|it| it.waiting).sum();
        for id in choice::rank(free, is_online, &RandomState::new()) {
            if wanted == 0 {
                break;
            }
            wanted -= u32::from(survey.consider(db, binder, id, std::slice::from_ref(lane))?);
        }
    }
    let mut seen = HashSet::new();
    survey.machines.retain(|id| seen.insert(id.clone()));
    Ok(survey)
}

impl Survey {
    /// Returns whether a job of these lanes fits the machine.
    fn consider(&mut self, db: Db, binder: &Binder, id: Id, lanes: &[WaitingLane]) -> Result<bool> {
        let machine = binder.machine(db, &id)?;
        let mut fits = false;
        for WaitingLane { lane, .. } in lanes {
            match binder.fit(db, &machine, lane)? {
                Fit::Yes => fits = true,
                Fit::Unknown => self.to_probe.push((id.clone(), lane.clone())),
                Fit::Later | Fit::No(_) => {}
            }
        }
        self.machines.extend(fits.then_some(id));
        Ok(fits)
    }
}

/// The jobs that would have been refused at once, had the console known what their machines would say.
fn refused_by_all(db: Db, binder: &Binder) -> Result<Vec<(i64, Fault)>> {
    let mut refused = Vec::new();
    for (seq, lane, fault) in db.refused_jobs()? {
        if let Fit::No(_) = binder.best_fit(db, &lane)? {
            refused.push((seq, fault));
        }
    }
    Ok(refused)
}

fn expire(db: Db, binder: &Arc<Binder>, after: &mut AfterCommit) -> Result<()> {
    for (seq, fault) in refused_by_all(db, binder)? {
        db.end_waiting_job(seq, Status::Failed, fault, now())?;
        after.jobs.push(seq);
    }
    let mut faults: Vec<(Lane, Fault)> = Vec::new();
    for (seq, lane) in db.overdue_jobs(now(), EXPIRED_AT_ONCE)? {
        let fault = match faults.iter().find(|(other, _)| *other == lane) {
            Some((_, fault)) => fault.clone(),
            None => {
                let reason = binder.explain(db, &lane)?;
                let message = format!("it waited until its deadline, and was not run: {reason}");
                let fault = Fault::new(ErrorCode::Expired, message);
                faults.push((lane, fault.clone()));
                fault
            }
        };
        db.end_waiting_job(seq, Status::Failed, fault, now())?;
        after.jobs.push(seq);
    }
    Ok(())
}
