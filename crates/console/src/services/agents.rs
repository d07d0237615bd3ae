//! Saves named agents, and binds skills to them on each machine.

use std::sync::Arc;

use ac_console_api::{Agent, AgentView, BindingChange, MachineBindings, NewAgent};
use ac_console_store::{Db, Error, NewAuditEntry, Result, Store, now};
use ac_protocol::{Id, agents::SkillRef};
use derive_new::new;

use super::requests::Requests;

#[derive(new)]
pub struct NamedAgents {
    store: Store,
    requests: Arc<Requests>,
}

impl NamedAgents {
    pub async fn list(&self) -> Result<Vec<Agent>> {
        self.store.read(|db| db.agents()).await
    }

    pub async fn get(&self, name: Id) -> Result<AgentView> {
        let read = move |db: Db| {
            let agent = db.agent(&name)?;
            let today = db.usage_today(&agent.name, now())?;
            Ok(AgentView { today, machines: db.skills_by_machine(&agent.name)?, agent })
        };
        self.store.read(read).await
    }

    pub async fn bindings(&self, machine: String) -> Result<MachineBindings> {
        self.store.read(move |db| db.bindings(&db.machine(&machine)?)).await
    }

    pub async fn skills_on(&self, machine: Id, agent: Id) -> Result<Vec<SkillRef>> {
        self.store.read(move |db| db.skills_of(&machine, &agent)).await
    }

    pub async fn save(&self, who: String, new: NewAgent) -> Result<Agent> {
        ac_config::check_agent_variables(&new.variables)
            .map_err(|fault| Error::from(fault).about("variables"))?;
        let save = move |db: Db| {
            let (agent, has_replaced) = db.save_agent(new)?;
            let what = if has_replaced { "agent.replaced" } else { "agent.added" };
            let permission = agent.permission.map(|it| format!(", {it}")).unwrap_or_default();
            let detail = format!("{}: {}{permission}", agent.name, agent.runtime);
            db.add_audit_entry(NewAuditEntry::new(&who, what, &detail)).map(|()| agent)
        };
        self.store.write(save).await
    }

    pub async fn remove(&self, who: String, name: Id) -> Result<Agent> {
        self.requests
            .commit(move |db, after| {
                let (agent, machines) = db.remove_agent(&name)?;
                let detail = agent.name.as_str();
                db.add_audit_entry(NewAuditEntry::new(&who, "agent.removed", detail))?;
                after.wake = machines;
                Ok(agent)
            })
            .await
    }

    pub async fn change_bindings(
        &self,
        who: String,
        key: String,
        change: BindingChange,
    ) -> Result<MachineBindings> {
        self.requests
            .commit(move |db, after| {
                let machine = db.machine(&key)?;
                if db.change_bindings(&machine.id, &change)? {
                    let added = change.add.iter().map(|it| format!(" +{it}"));
                    let changes = change.remove.iter().map(|it| format!(" -{it}")).chain(added);
                    db.add_audit_entry(
                        NewAuditEntry::new(
                            &who,
                            "skills.changed",
                            &format!("{}:{}", change.agent, changes.collect::<String>()),
                        )
                        .machine(&machine.id),
                    )?;
                }
                after.wake.push(machine.id.clone());
                db.bindings(&machine)
            })
            .await
    }
}
