//! Saving named agents, binding their skills, and starting their jobs.

use std::sync::Arc;

use ac_protocol::{
    ErrorCode, Id,
    job::{self, JobSpec},
};

use serde_json::json;

use super::Hub;
use crate::{
    error::{Error, Result},
    now, secret,
    store::{Db, Deed, Submission},
    types::{Agent, BindingChange, Dispatched, MachineBindings, NewAgent},
};

impl Hub {
    pub async fn save_agent(&self, who: String, new: NewAgent) -> Result<Agent> {
        let save = move |db: Db| {
            let (agent, has_replaced) = db.save_agent(new)?;
            let what = if has_replaced { "agent.replaced" } else { "agent.added" };
            let permission = agent.permission.map(|it| format!(", {it}")).unwrap_or_default();
            let detail = format!("{}: {}{permission}", agent.name, agent.runtime);
            db.record(Deed { who: &who, what, detail: &detail, ..Deed::default() }).map(|()| agent)
        };
        self.store.run(save).await
    }

    pub async fn remove_agent(self: &Arc<Self>, who: String, name: Id) -> Result<Agent> {
        self.send(move |db| {
            let (agent, machines) = db.remove_agent(&name)?;
            let detail = agent.name.as_str();
            db.record(Deed { who: &who, what: "agent.removed", detail, ..Deed::default() })?;
            Ok((agent, machines, None))
        })
        .await
    }

    pub async fn change_bindings(
        self: &Arc<Self>,
        who: String,
        key: String,
        change: BindingChange,
    ) -> Result<MachineBindings> {
        self.send(move |db| {
            let machine = db.machine(&key)?;
            if db.change_bindings(&machine.id, &change)? {
                let added = change.add.iter().map(|it| format!(" +{it}"));
                let signed = change.remove.iter().map(|it| format!(" -{it}")).chain(added);
                db.record(Deed {
                    who: &who,
                    what: "skills.changed",
                    machine: Some(&machine.id),
                    job: None,
                    detail: &format!("{}:{}", change.agent, signed.collect::<String>()),
                })?;
            }
            Ok((db.bindings(&machine)?, vec![machine.id], None))
        })
        .await
    }

    /// Stores a job with an agent's settings added. A repeat is known by what was asked for, so it
    /// finds the first job whatever has become of the agent.
    pub(super) fn store_agents_job(&self, db: Db, name: &Id, asked: Submission) -> Result<i64> {
        let invalid = |message: String| Error::refused(ErrorCode::Invalid, message);
        if asked.verb != job::START || asked.signature.is_some() {
            return Err(invalid("`agent` goes only with a `jobs.start` that is not signed".into()));
        }
        let digest = json!([asked.machine, name.as_str().to_lowercase(), &*asked.body]);
        let digest = secret::hash(&digest.to_string());
        if db.dispatched(&asked.id, &digest)?.is_some() {
            return Ok(db.find_request(&asked.machine, &asked.plugin, &asked.id)?.0);
        }
        let spec = serde_json::from_str(&asked.body)
            .map_err(|error| invalid(format!("invalid job: {error}")))?;
        let agent = db.agent(name)?;
        let body = job_body(db, Some(&agent), &asked.machine, &spec)?;
        db.add_dispatch(&asked.id, &digest, &Dispatched::default(), now())?;
        db.submit(&Submission { body: body.into(), ..asked }, now())
    }
}

/// A job's input for one machine.
pub(super) fn job_body(
    db: Db,
    agent: Option<&Agent>,
    machine: &Id,
    spec: &JobSpec,
) -> Result<String> {
    let Some(agent) = agent else { return Ok(serde_json::to_string(spec)?) };
    if !spec.command.is_empty() {
        return Err(Error::refused(ErrorCode::Invalid, "an agent takes a prompt, not a command"));
    }
    Ok(serde_json::to_string(&agent.apply(spec.clone(), db.skills_of(machine, &agent.name)?))?)
}
