use ac_protocol::Id;
use axum::{Extension, Json, extract::State};

use super::{
    HubState, Who,
    extract::{Body, Path},
};
use crate::{
    error::Result,
    store::{Db, MAX_SYSTEM_PROMPT_BYTES},
    types::{Agent, AgentView, BindingChange, MachineBindings, NewAgent},
};

/// JSON can take six bytes to write one.
const MAX_AGENT_BYTES: usize = 6 * MAX_SYSTEM_PROMPT_BYTES + 4096;

pub async fn list(State(hub): HubState) -> Result<Json<Vec<Agent>>> {
    hub.store.read(|db| db.agents()).await.map(Json)
}

pub async fn show(State(hub): HubState, Path(name): Path<Id>) -> Result<Json<AgentView>> {
    let read = move |db: Db| {
        let agent = db.agent(&name)?;
        Ok(AgentView { machines: db.skills_by_machine(&agent.name)?, agent })
    };
    hub.store.read(read).await.map(Json)
}

pub async fn save(
    State(hub): HubState,
    Extension(who): Who,
    Body(new): Body<NewAgent, MAX_AGENT_BYTES>,
) -> Result<Json<Agent>> {
    hub.save_agent(who.name, new).await.map(Json)
}

pub async fn remove(
    State(hub): HubState,
    Extension(who): Who,
    Path(name): Path<Id>,
) -> Result<Json<Agent>> {
    hub.remove_agent(who.name, name).await.map(Json)
}

pub async fn bindings(
    State(hub): HubState,
    Path(key): Path<String>,
) -> Result<Json<MachineBindings>> {
    hub.store.read(move |db| db.bindings(&db.machine(&key)?)).await.map(Json)
}

pub async fn change_bindings(
    State(hub): HubState,
    Extension(who): Who,
    Path(key): Path<String>,
    Body(change): Body<BindingChange>,
) -> Result<Json<MachineBindings>> {
    hub.change_bindings(who.name, key, change).await.map(Json)
}
