//! An action's target, and the version of it that the user saw.
//!
//! A version is a hash of only those facts that the action depends on. So a new label does not make a
//! rename stale, and a job's output does not make its cancel stale.

use std::collections::BTreeSet;

use ac_console::services::notifiers;
use ac_console_api::{
    Admission, Agent, AuditFilter, ConversationView, JobView, Machine, Notifier, Secret, Token,
};
use ac_console_store::{Db, Error, Precondition, Result};
use ac_os::token::TokenHash;
use ac_protocol::{ErrorCode, Fault, Id};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{activity::pending, job};

/// The detail that marks the refusal of a stale action.
pub(super) const STALE: &str = "stale";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    target: Target,
    version: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Target {
    Machine(Id),
    Drain(Id),
    MachinesWith(BTreeSet<String>),
    Job(Id),
    Approval {
        job: Id,
        approval: Id,
    },
    Conversation(Id),
    Agent(Id),
    /// With its person.
    Token(Id, Option<String>),
    Notifier(Id),
    Secret(String),
    Admission(String),
}

impl Seen {
    pub fn machine(machine: &Machine) -> Self {
        Self::new(
            Target::Machine(machine.id.clone()),
            json!([machine.name, machine.revoked, machine.sharing.private]),
        )
    }

    /// `is_drained` counts a drain, or its undoing, that still waits for the machine.
    pub fn drain(machine: &Machine, is_drained: bool) -> Self {
        Self::new(Target::Drain(machine.id.clone()), json!([machine.revoked, is_drained]))
    }

    pub fn machines_with(labels: BTreeSet<String>, count: u32) -> Self {
        Self::new(Target::MachinesWith(labels), json!(count))
    }

    pub fn job(view: &JobView) -> Self {
        Self::new(Target::Job(view.job.id.clone()), json!(view.job.status.is_final()))
    }

    /// An approval that nobody has answered.
    pub fn approval(job: &Id, approval: &Id) -> Self {
        Self::new(Target::Approval { job: job.clone(), approval: approval.clone() }, json!(true))
    }

    pub fn conversation(view: &ConversationView) -> Self {
        let facts = json!([view.latest_turn, view.status.is_final()]);
        Self::new(Target::Conversation(view.id.clone()), facts)
    }

    pub fn agent(agent: &Agent) -> Self {
        Self::new(Target::Agent(agent.name.clone()), json!(agent))
    }

    pub fn token(token: &Token) -> Self {
        Self::new(Target::Token(token.name.clone(), token.person.clone()), json!(token.created_at))
    }

    pub fn notifier(it: &Notifier) -> Self {
        Self::new(Target::Notifier(it.name.clone()), json!([it.kind, it.host, it.events]))
    }

    pub fn secret(it: &Secret) -> Self {
        Self::new(Target::Secret(it.name.clone()), json!(it.set_at))
    }

    pub fn admission(it: &Admission) -> Self {
        let roles = Vec::from_iter(
            it.roles.iter().map(|role| (role.role, &role.labels, role.machines.len())),
        );
        Self::new(Target::Admission(it.who.clone()), json!([roles, it.daily_micro_usd]))
    }

    fn new(target: Target, facts: Value) -> Self {
        Self { target, version: hex::encode(&TokenHash::of(&facts.to_string()).0[..8]) }
    }

    /// The form in which it travels in a header.
    pub(super) fn encode(&self) -> String {
        hex::encode(json!(self).to_string())
    }

    pub(super) fn decode(text: &str) -> Result<Self> {
        let seen = hex::decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
        seen.ok_or_else(|| {
            Error::refused(ErrorCode::Invalid, "this page is out of date; load it again")
        })
    }

    /// The store checks this in the action's own transaction, so no other change can come between.
    pub(super) fn into_precondition(self) -> Precondition {
        Precondition::new(move |db| {
            if self.target.read(db.looking_only())?.as_ref() == Some(&self) {
                return Ok(());
            }
            Err(Fault::new(ErrorCode::Conflict, self.what_changed()).with(STALE, true).into())
        })
    }

    fn what_changed(&self) -> &'static str {
        match self.target {
            Target::Machine(_) => {
                "Nothing was done, because the machine was renamed, revoked or shared meanwhile. Check it, and try again."
            }
            Target::Drain(_) => {
                "Nothing was done, because someone drained the machine or undid that meanwhile."
            }
            Target::MachinesWith(_) => {
                "Nothing was started, because the number of machines has changed. Check it, and try again."
            }
            Target::Job(_) => "Nothing was done, because the job has ended meanwhile.",
            Target::Approval { .. } => {
                "Your answer was not sent, because this was answered already or is no longer asked."
            }
            Target::Conversation(_) => {
                "Nothing was sent, because the conversation has gone on meanwhile. Read it, and try again."
            }
            Target::Agent(_) => {
                "Nothing was done, because someone changed this agent meanwhile. Check it, and try again."
            }
            Target::Token(..) => {
                "Nothing was done, because that token was revoked or replaced meanwhile."
            }
            Target::Secret(_) => {
                "Nothing was done, because that secret was removed or set again meanwhile."
            }
            Target::Admission(_) => {
                "Nothing was done, because that rule was withdrawn or changed meanwhile."
            }
            Target::Notifier(_) => {
                "Nothing was done, because that notifier was removed or replaced meanwhile."
            }
        }
    }
}

impl Target {
    /// The target as it is now, or `None` if it is gone.
    fn read(&self, db: Db) -> Result<Option<Seen>> {
        Ok(match self {
            Self::Machine(id) => Some(Seen::machine(&db.machine_or_summary(id.as_str())?)),
            Self::Drain(id) => {
                let machine = db.machine(id.as_str())?;
                Some(Seen::drain(&machine, pending::is_drained(&machine, &db.machine_actions(id)?)))
            }
            Self::MachinesWith(labels) => {
                Some(Seen::machines_with(labels.clone(), db.count_machines_with(labels)?))
            }
            Self::Job(id) => Some(Seen::job(&db.existing_job(id)?.view)),
            Self::Approval { job, approval } => {
                let view = db.existing_job(job)?.view;
                let actions = db.audit_entries(&AuditFilter {
                    job: Some(job.clone()),
                    ..AuditFilter::default()
                })?;
                let is_asked = job::approvals::waiting(&view).any(|it| it.id == *approval);
                let is_open = is_asked && pending::answer_to(approval, &actions).is_none();
                is_open.then(|| Seen::approval(job, approval))
            }
            Self::Conversation(id) => Some(Seen::conversation(&db.conversation(id, None)?)),
            Self::Agent(name) => Some(Seen::agent(&db.agent(name)?)),
            Self::Token(name, person) => db
                .tokens()?
                .iter()
                .find(|it| it.name == *name && it.person == *person)
                .map(Seen::token),
            Self::Secret(name) => {
                db.secrets()?.iter().find(|it| it.name == *name).map(Seen::secret)
            }
            Self::Notifier(name) => db
                .notifiers()?
                .iter()
                .map(notifiers::view)
                .find(|it| it.name == *name)
                .as_ref()
                .map(Seen::notifier),
            Self::Admission(who) => {
                db.admissions()?.iter().find(|it| it.who == *who).map(Seen::admission)
            }
        })
    }
}
