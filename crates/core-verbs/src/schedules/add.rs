//! `schedules.add`: a new schedule, or new settings for one that is there.

use std::collections::VecDeque;

use ac_config::masking;
use ac_journal::{
    Db, Durability, Principal, Scope,
    schedules::{JobVerb, Owner, Schedule, ScheduleExpr, ScheduleView},
};
use ac_protocol::{ErrorCode, Fault, Id, inputs::is_repo_url, job};
use ac_verb::{Deferred, Idempotency, invalid, parse, repos};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{need, view};
use crate::{Context, Verb, start::REPO_HINT};

/// For each pairing. All of them are read whenever one is due.
const MAX_SCHEDULES: usize = 100;
const MAX_BODY_BYTES: usize = 64 << 10;
/// A listing wraps the body further, and must stay within what a JSON parser takes.
const MAX_BODY_DEPTH: usize = 16;
const MAX_NAME_CHARS: usize = 100;
/// Firings are not counted against a token's rate, so this stands in for that.
pub const MIN_TOKEN_INTERVAL_MS: u64 = 60_000;

pub fn verb() -> Verb {
    Verb::new("schedules.add", need(), Idempotency::Recorded, add)
        .deferring(|body| Ok(parse::<Input>(body)?.deferred()))
        .destructive()
        .about(
            "Adds a [schedule](schedules.md), or replaces the caller's own of the same id. The \
             caller must be able to start the job now, and again at each firing.",
        )
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// A random one by default. Replacing a schedule keeps its history, and its deadline too
    /// unless `when` changes.
    pub id: Option<Id>,
    /// Up to 100 characters. By default it is the id.
    pub name: Option<String>,
    /// One of `everyMs`, `daily`, `cron` and `at`.
    pub when: ScheduleExpr,
    /// A verb that starts a job: `jobs.start` by default, or such as `shell.run_command`.
    pub verb: Option<String>,
    /// That verb's input, of up to 64 KiB.
    pub body: Map<String, Value>,
    /// By default a new schedule is not paused, and a replaced one stays as it is.
    pub paused: Option<bool>,
    /// For the machine's owner: keep its jobs on the machine, and report to no console.
    #[serde(default)]
    pub local: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Added {
    /// The schedule as it is now.
    schedule: ScheduleView,
    /// For the machine's owner: why its firings would be refused as things stand.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

impl Input {
    pub fn deferred(&self) -> Deferred {
        let verb = self.verb.as_deref().unwrap_or(job::START).into();
        Deferred { verb, body: Value::Object(self.body.clone()).to_string().into() }
    }

    fn check(&self, context: &Context) -> Result<(), Fault> {
        let is_plain = |name: &String| {
            (1..=MAX_NAME_CHARS).contains(&name.chars().count()) && !name.contains(char::is_control)
        };
        if !self.name.as_ref().is_none_or(is_plain) {
            Err(invalid(format!("a name is one line of 1 to {MAX_NAME_CHARS} characters")))
        } else if self.body.values().any(|value| depth(value) >= MAX_BODY_DEPTH) {
            Err(invalid(format!("`body` can be nested at most {MAX_BODY_DEPTH} deep")))
        } else if self.local && context.identity.is_some() {
            Err(invalid("only the machine's owner can make a schedule `local`"))
        } else if context.token.is_some()
            && self.when.every_ms.is_some_and(|every| every < MIN_TOKEN_INTERVAL_MS)
        {
            Err(invalid("a token's interval must be at least 60 seconds"))
        } else {
            Ok(())
        }
    }
}

pub async fn add(context: Context, input: Input) -> Result<Added, Fault> {
    input.check(&context)?;
    let Deferred { verb, body } = input.deferred();
    let verb = context.verbs.get(&verb).ok().filter(|verb| verb.idempotency == Idempotency::Job);
    let verb = verb.ok_or_else(|| invalid("`verb` must start a job, as `jobs.start` does"))?;
    if body.len() > MAX_BODY_BYTES {
        let message = format!("a schedule's job can have at most {MAX_BODY_BYTES} bytes");
        return Err(Fault::new(ErrorCode::TooLarge, message));
    }
    if verb.name == job::START {
        ac_verb::new_job::check_job_spec(&body)?;
    }
    let given = verb.input.check(&body)?;
    let needed = verb.features.iter().filter(|(field, _)| given.contains(*field));
    let requires = needed.map(|&(_, feature)| feature.into()).collect();
    let owner = owner(&context, input.local);
    let repo = input.body.get("repo").and_then(Value::as_str);
    // The dispatcher has checked this for every caller but the owner.
    let warning = if owner.is_machine_owner {
        check_ahead(&context, &owner, &verb, body.clone(), repo).await?.map(|fault| fault.message)
    } else {
        None
    };
    let id = input.id.unwrap_or_else(ac_os::new_id);
    let schedule = Schedule {
        // The name goes into each job's record, which is not masked as an answer is.
        name: masking::current().mask_text(input.name.as_deref().unwrap_or(id.as_str())),
        id,
        owner,
        signer: context.signer.clone(),
        verb: JobVerb { name: verb.name.clone(), requires },
        body: input.body,
        expr: input.when,
        paused: false,
        next_at: None,
        created_at: ac_os::now(),
        salt: ac_os::new_id(),
        runs: VecDeque::new(),
        in_flight: None,
        history: VecDeque::new(),
    };
    let write = move |db: Db| store(&db, schedule, input.paused);
    let schedule = context.journal.write_schedules(Durability::Synced, write).await??;
    Ok(Added { schedule: view(&context, schedule, 1).await?, warning })
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn owner(context: &Context, is_local: bool) -> Owner {
    if let Some(identity) = &context.identity {
        let pairing = identity.key.pairing.clone();
        let plugin = identity.key.plugin.clone();
        return Owner { pairing, plugin, is_machine_owner: false };
    }
    let console = context.jobs.live_pairing().borrow().clone().filter(|_| !is_local);
    let pairing = console.unwrap_or_else(Principal::local);
    Owner { pairing, plugin: Id::console_plugin(), is_machine_owner: true }
}

/// Checks an owner's schedule. An invalid job is an error. For a valid one, this gives the refusal
/// that a firing would meet now, if any.
async fn check_ahead(
    context: &Context,
    Owner { pairing, plugin, .. }: &Owner,
    verb: &std::sync::Arc<Verb>,
    body: ac_protocol::Blob,
    repo: Option<&str>,
) -> Result<Option<Fault>, Fault> {
    let mut context = context.clone();
    context.request.scope = Scope::of(pairing);
    let mut input = ac_verb::Input::new(verb.clone(), body);
    let capability = input.capability(&context).await?;
    drop(input.bind(context.clone())?);
    let Some(capability) = capability else { return Ok(None) };
    if let Err(fault) = context.config.policy.check(&capability) {
        return Ok(Some(fault));
    }
    if let Some(url) = repo.filter(|repo| is_repo_url(repo))
        && let Err(fault) = context.config.policy.check_repo_url(url)
    {
        return Ok(Some(fault));
    } else if let Some(name) = repo.filter(|repo| !is_repo_url(repo))
        && let Err(fault) = repos::resolve(&context, name).await
    {
        let message = format!("{}: {name:?}; {REPO_HINT}", fault.message);
        return Ok(Some(Fault::new(fault.code, message)));
    }
    let key = pairing.clone();
    let held = context.journal.read(move |db| db.grants(&key)).await?;
    if !pairing.has_grants() || held.is_some_and(|held| held.grants.allows(plugin, &capability)) {
        return Ok(None);
    }
    let message = format!(
        "the console has not granted {capability}; run `ac-agent console grant MACHINE \
         {capability}` there, or keep the schedule on this machine with --local"
    );
    Ok(Some(Fault::new(ErrorCode::NotGranted, message)))
}

fn store(
    db: &Db,
    new: Schedule,
    paused: Option<bool>,
) -> rusqlite::Result<Result<Schedule, Fault>> {
    let all = db.schedules(&Scope::of(&new.owner.pairing), None)?;
    let earlier = all.iter().find(|it| it.id == new.id).cloned();
    let is_full = earlier.is_none() && all.len() >= MAX_SCHEDULES;
    let schedule = match replace(earlier, new, paused) {
        Ok(schedule) => schedule,
        refused => return Ok(refused),
    };
    if is_full {
        // A one-off that has run is kept only to be looked at.
        let is_expendable = |it: &&Schedule| it.is_finished() && it.owner == schedule.owner;
        let Some(spent) = all.iter().find(is_expendable) else {
            let message = format!("there are {MAX_SCHEDULES} schedules already; remove one");
            return Ok(Err(Fault::new(ErrorCode::Busy, message)));
        };
        db.remove_schedule(spent)?;
    }
    db.put_schedule(&schedule).map(|()| Ok(schedule))
}

/// Gives the new settings, with the history and the deadline of the schedule that they replace.
fn replace(
    earlier: Option<Schedule>,
    new: Schedule,
    paused: Option<bool>,
) -> Result<Schedule, Fault> {
    let now = new.created_at;
    let next_at = match &earlier {
        Some(earlier) if earlier.owner != new.owner => {
            let message = "somebody else's schedule has this id; choose another";
            return Err(Fault::new(ErrorCode::Conflict, message));
        }
        Some(earlier) if earlier.expr == new.expr => earlier.next_at,
        _ => Some(Schedule::first_slot(&new.expr, now)?),
    };
    let Schedule { name, signer, verb, body, expr, .. } = new.clone();
    let mut schedule =
        Schedule { name, signer, verb, body, expr, next_at, ..earlier.unwrap_or(new) };
    match paused {
        Some(true) => schedule.paused = true,
        Some(false) => schedule.resume(now),
        None => {}
    }
    Ok(schedule)
}
