//! Handlers for named agents and their skills.

use ac_console_api::{Agent, AgentView, BindingChange, MachineBindings, NewAgent};
use ac_console_store::MAX_SYSTEM_PROMPT_BYTES;
use ac_protocol::Id;
use axum::{Extension, Json};

use super::{
    App, AuthedCaller,
    extract::{Body, Path},
};
use crate::http::error::ApiResult;

const MAX_VARIABLES_BYTES: usize = 136 << 10;
/// JSON can take six bytes to write one.
const MAX_AGENT_BYTES: usize = 6 * (MAX_SYSTEM_PROMPT_BYTES + MAX_VARIABLES_BYTES) + 4096;

pub async fn list(Extension(app): App) -> ApiResult<Json<Vec<Agent>>> {
    Ok(Json(app.agents.list().await?))
}

pub async fn show(Extension(app): App, Path(name): Path<Id>) -> ApiResult<Json<AgentView>> {
    Ok(Json(app.agents.get(name).await?))
}

pub async fn save(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Body(new): Body<NewAgent, MAX_AGENT_BYTES>,
) -> ApiResult<Json<Agent>> {
    Ok(Json(app.agents.save(caller.name, new).await?))
}

pub async fn remove(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(name): Path<Id>,
) -> ApiResult<Json<Agent>> {
    Ok(Json(app.agents.remove(caller.name, name).await?))
}

pub async fn bindings(
    Extension(app): App,
    Path(key): Path<String>,
) -> ApiResult<Json<MachineBindings>> {
    Ok(Json(app.agents.bindings(key).await?))
}

pub async fn change_bindings(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(key): Path<String>,
    Body(change): Body<BindingChange>,
) -> ApiResult<Json<MachineBindings>> {
    Ok(Json(app.agents.change_bindings(caller.name, key, change).await?))
}
