//! Sends requests through the dispatcher on a timetable.
//!
//! One task does it all, one firing at a time: it records the occurrence and the next deadline,
//! sends the request, and records the outcome. A crash in between sends the same request again, and
//! the request's id keeps that from starting a second job.

mod extensions;
mod request;

use std::{sync::Arc, time::Duration};

use ac_config::Tokens;
use ac_jobs::{JobHandle, Jobs};
use ac_journal::{Db, Durability, Journal, Principal, Scope, schedules::Schedule};
use ac_protocol::{Fault, Id};
use futures_util::{StreamExt, stream::FuturesUnordered};
use serde_json::json;

use crate::Dispatcher;

/// Timers stand still while the machine sleeps, and know nothing of a wall clock that is set. So a
/// wait for a deadline looks at the wall clock this often, which is well within the delay that a firing may have.
const MAX_SLEEP: Duration = Duration::from_secs(30);
/// How soon to try again when the journal fails, as on a full disk.
const RETRY: Duration = Duration::from_secs(5);

struct Scheduler {
    dispatcher: Arc<Dispatcher>,
    journal: Journal,
    jobs: Jobs,
}

/// What there is to wait for, besides a change to the schedules or the pairing.
#[derive(Default)]
struct Wait {
    sleep: Option<Duration>,
    /// The jobs that manual runs wait behind.
    jobs: Vec<JobHandle>,
}

/// Fires the journal's schedules, among them those that extensions declare, and never ends.
pub async fn run(dispatcher: Arc<Dispatcher>, journal: Journal, jobs: Jobs) {
    let declaring = extensions::run(dispatcher.clone(), journal.clone(), jobs.clone());
    tokio::join!(declaring, fire_when_due(dispatcher, journal, jobs));
}

async fn fire_when_due(dispatcher: Arc<Dispatcher>, journal: Journal, jobs: Jobs) {
    let mut changes = journal.schedule_changes();
    let mut pairings = jobs.live_pairing();
    let scheduler = Scheduler { dispatcher, journal, jobs };
    loop {
        changes.mark_unchanged();
        let live = pairings.borrow_and_update().clone();
        let Wait { sleep, jobs } = scheduler.pass(live.as_ref()).await.unwrap_or_else(|fault| {
            tracing::warn!("cannot run the schedules just now: {fault}");
            Wait { sleep: Some(RETRY), jobs: Vec::new() }
        });
        let end = |mut job: JobHandle| async move { while job.changed().await {} };
        let mut ends: FuturesUnordered<_> = jobs.into_iter().map(end).collect();
        tokio::select! {
            _ = changes.changed() => {}
            _ = pairings.changed() => {}
            Some(()) = ends.next() => {}
            () = tokio::time::sleep(sleep.unwrap_or_default()), if sleep.is_some() => {}
        }
    }
}

impl Scheduler {
    /// Does what is due. Any change that it makes is announced, and so brings another pass.
    async fn pass(&self, live: Option<&Principal>) -> Result<Wait, Fault> {
        let schedules = self.journal.read(|db| db.schedules(&Scope::default(), None)).await?;
        let mut wait = Wait::default();
        let mut deadlines = Vec::new();
        for schedule in self.drop_orphans(schedules, live).await? {
            let pairing = schedule.owner.pairing.clone();
            let id = schedule.id.clone();
            let unended = self.journal.read(move |db| db.unended_job_of(&pairing, &id)).await?;
            // Tried on a copy, so that a pass with nothing to do writes nothing.
            let mut advanced = schedule.clone();
            advanced.advance(ac_os::now(), unended.clone(), 0);
            if advanced != schedule || schedule.in_flight.is_some() {
                self.fire(schedule).await?;
                continue;
            }
            deadlines.extend(schedule.deadline());
            if let Some(job) = unended.filter(|_| !schedule.runs.is_empty()) {
                wait.jobs.push(self.jobs.get(Scope::of(&schedule.owner.pairing), job).await?);
            }
        }
        let left = deadlines.into_iter().min().map(|at| (at - ac_os::now()).max(0).unsigned_abs());
        wait.sleep = left.map(|left| Duration::from_millis(left).min(MAX_SLEEP));
        Ok(wait)
    }

    async fn fire(&self, Schedule { owner, id, .. }: Schedule) -> Result<(), Fault> {
        let pairing = owner.pairing.clone();
        let key = id.clone();
        let begin = move |db: Db| advance(&db, &pairing, &key);
        let begun = self.journal.write_schedules(Durability::Synced, begin).await?;
        let Some((schedule, occurrence)) =
            begun.and_then(|it| it.in_flight.clone().map(|occurrence| (it, occurrence)))
        else {
            return Ok(());
        };
        ac_os::crash_point("firing-begun");
        let refusal =
            request::send(&self.dispatcher, &self.jobs, self.journal.id(), &schedule, &occurrence)
                .await
                .err();
        ac_os::crash_point("firing-sent");
        if let Some(fault) = &refusal {
            tracing::warn!(schedule = %id, "refused: {fault}");
        }
        let conclude = move |db: Db| {
            db.change_schedule(&owner.pairing, &id, |it| it.conclude(&occurrence.job, refusal))
        };
        self.journal.write_schedules(Durability::Lazy, conclude).await?;
        Ok(())
    }

    /// Drops the schedules of a console that is no longer paired, and of a token that is gone.
    async fn drop_orphans(
        &self,
        mut schedules: Vec<Schedule>,
        live: Option<&Principal>,
    ) -> Result<Vec<Schedule>, Fault> {
        let has_tokens = schedules.iter().any(|it| it.owner.pairing.token_id().is_some());
        // A file that cannot be read is no proof that a token is gone.
        let tokens = has_tokens.then(|| Tokens::of(self.journal.dir()).all().ok()).flatten();
        let is_gone = |pairing: &Principal| match (pairing.token_id(), &tokens) {
            (Some(id), Some(tokens)) => !tokens.iter().any(|token| token.id.as_str() == id),
            _ => pairing.is_link() && Some(pairing) != live,
        };
        while let Some(pairing) =
            schedules.iter().map(|it| &it.owner.pairing).find(|it| is_gone(it)).cloned()
        {
            schedules.retain(|it| it.owner.pairing != pairing);
            let name = pairing.to_string();
            let remove = move |db: Db| db.drop_schedules(&pairing);
            let count = self.journal.write_schedules(Durability::Synced, remove).await?;
            tracing::info!("dropped {count} schedules of {name}, which has no access any more");
            self.dispatcher
                .audit()
                .record("schedules.dropped", json!({ "pairing": name, "count": count }));
        }
        Ok(schedules)
    }
}

fn advance(db: &Db, pairing: &Principal, id: &Id) -> rusqlite::Result<Option<Schedule>> {
    let now = ac_os::now();
    let unended = db.unended_job_of(pairing, id)?;
    // The pruning watermark is by the console's clock, and must not make a new request look old.
    let issued_at = db.pruned_before(pairing)?.map_or(now, |at| now.max(at.saturating_add(1)));
    db.change_schedule(pairing, id, |schedule| schedule.advance(now, unended, issued_at))
}
