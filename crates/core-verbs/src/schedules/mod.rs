//! The verbs that manage schedules. They change the journal, and the scheduler follows it.

mod add;
mod run;
mod tools;

use ac_catalog::Role;
use ac_config::tools_capability;
use ac_journal::{
    Db, Durability, Principal, Scope,
    schedules::{Firing, Schedule, ScheduleView},
};
use ac_protocol::{ErrorCode, Fault, Id};
use ac_verb::{Idempotency, NoArguments, Requirement};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Context, Verb};

/// The group of the tools, whose capability the verbs need too.
const GROUP: &str = "schedule";

pub fn verbs() -> Vec<Verb> {
    let mut verbs = vec![
        add::verb(),
        run::verb(),
        Verb::new("schedules.list", need(), Idempotency::Safe, list)
            .for_role(Role::Viewer)
            .about("Lists the caller's [schedules](schedules.md), each with its last firing."),
        Verb::new("schedules.get", need(), Idempotency::Safe, get)
            .for_role(Role::Viewer)
            .about("Gives one schedule, with its last 50 firings."),
        Verb::new("schedules.remove", need(), Idempotency::Recorded, remove)
            .destructive()
            .about("Removes a schedule. A job that it has started goes on."),
        Verb::new("schedules.pause", need(), Idempotency::Recorded, pause)
            .about("Stops a schedule from firing until it is resumed."),
        Verb::new("schedules.resume", need(), Idempotency::Recorded, resume)
            .about("Lets a paused schedule fire again, from its next slot on."),
    ];
    verbs.extend(tools::verbs());
    verbs
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ScheduleRef {
    /// The schedule.
    id: Id,
    /// For the machine's owner, when several pairings have a schedule of that id.
    pairing: Option<Principal>,
}

#[derive(Serialize, JsonSchema)]
struct Answer {
    /// The schedule at the time of the answer.
    schedule: ScheduleView,
}

#[derive(Serialize, JsonSchema)]
struct Listing {
    /// Oldest first.
    schedules: Vec<ScheduleView>,
}

fn need() -> Requirement {
    Requirement::Capability(tools_capability(GROUP))
}

async fn list(context: Context, _: NoArguments) -> Result<Listing, Fault> {
    let scope = context.scope.clone();
    let mut schedules = Vec::new();
    for schedule in context.journal.read(move |db| db.schedules(&scope, None)).await? {
        schedules.push(view(&context, schedule, 1).await?);
    }
    Ok(Listing { schedules })
}

async fn get(context: Context, which: ScheduleRef) -> Result<Answer, Fault> {
    let scope = context.scope.clone();
    let schedule = context.journal.read(move |db| which.find(&db, &scope)).await??;
    Ok(Answer { schedule: view(&context, schedule, usize::MAX).await? })
}

async fn remove(context: Context, which: ScheduleRef) -> Result<Answer, Fault> {
    let scope = context.scope.clone();
    let remove = move |db: Db| match which.find(&db, &scope)? {
        Ok(schedule) => db.remove_schedule(&schedule).map(|()| Ok(schedule)),
        refused => Ok(refused),
    };
    let schedule = context.journal.write_schedules(Durability::Synced, remove).await??;
    Ok(Answer { schedule: view(&context, Schedule { next_at: None, ..schedule }, 1).await? })
}

async fn pause(context: Context, which: ScheduleRef) -> Result<Answer, Fault> {
    let paused = change(&context, which, |schedule| {
        schedule.paused = true;
        Ok(())
    });
    Ok(Answer { schedule: view(&context, paused.await?, 1).await? })
}

async fn resume(context: Context, which: ScheduleRef) -> Result<Answer, Fault> {
    let resumed = change(&context, which, |schedule| {
        schedule.resume(ac_os::now());
        Ok(())
    });
    Ok(Answer { schedule: view(&context, resumed.await?, 1).await? })
}

async fn change(
    context: &Context,
    which: ScheduleRef,
    change: impl FnOnce(&mut Schedule) -> Result<(), Fault> + Send + 'static,
) -> Result<Schedule, Fault> {
    let scope = context.scope.clone();
    let write = move |db: Db| match which
        .find(&db, &scope)?
        .and_then(|mut it| change(&mut it).map(|()| it))
    {
        Ok(schedule) => db.put_schedule(&schedule).map(|()| Ok(schedule)),
        refused => Ok(refused),
    };
    context.journal.write_schedules(Durability::Synced, write).await?
}

async fn view(
    context: &Context,
    schedule: Schedule,
    firings: usize,
) -> Result<ScheduleView, Fault> {
    let pairing = schedule.owner.pairing.clone();
    let mut view = ScheduleView::of(schedule, firings);
    for firing in &mut view.history {
        add_status(context, &pairing, firing).await?;
    }
    Ok(view)
}

async fn add_status(
    context: &Context,
    pairing: &Principal,
    firing: &mut Firing,
) -> Result<(), Fault> {
    if let Some(job) = firing.job.clone() {
        firing.status = context.jobs.find(Scope::of(pairing), job).await?.map(|it| it.job().status);
    }
    Ok(())
}

impl ScheduleRef {
    fn find(&self, db: &Db, scope: &Scope) -> rusqlite::Result<Result<Schedule, Fault>> {
        let mut found = db.schedules(scope, Some(&self.id))?;
        found.retain(|it| self.pairing.as_ref().is_none_or(|wanted| it.owner.pairing == *wanted));
        if found.len() > 1 {
            let pairings = Vec::from_iter(found.iter().map(|it| it.owner.pairing.to_string()));
            let message = format!(
                "{} each have a schedule {}; say which with --pairing",
                pairings.join(" and "),
                self.id
            );
            return Ok(Err(Fault::new(ErrorCode::Conflict, message)));
        }
        let unknown =
            || Fault::new(ErrorCode::NotFound, format!("there is no schedule {}", self.id));
        Ok(found.pop().ok_or_else(unknown))
    }
}
