use std::time::Duration;

use ac_protocol::Id;
use axum::{Extension, Json, extract::State};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    HubState, Who,
    extract::{Body, Path, Query, VerbBody},
};
use crate::{
    error::Result,
    store::JobFilter,
    types::{Dispatched, JobView, NewDispatch, NewRequest, RequestView, Rerun},
};

/// A job's input is at most 1 MiB.
const MAX_DISPATCH_BYTES: usize = (1 << 20) + 4096;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Hold {
    /// How long to hold the response for the machine's answer, up to 25 seconds.
    #[serde(default)]
    hold_ms: u64,
    plugin: Option<Id>,
}

pub async fn submit(
    State(hub): HubState,
    Extension(who): Who,
    Path(key): Path<String>,
    Query(hold): Query<Hold>,
    VerbBody(mut request, turn): VerbBody<NewRequest>,
) -> Result<Json<RequestView>> {
    request.plugin = request.plugin.or(hold.plugin);
    let seq = hub.submit(&who, key, request).await?;
    drop(turn);
    hub.await_answer(seq, Duration::from_millis(hold.hold_ms)).await.map(Json)
}

pub async fn request(
    State(hub): HubState,
    Extension(who): Who,
    Path((key, id)): Path<(String, Id)>,
    Query(hold): Query<Hold>,
) -> Result<Json<RequestView>> {
    let plugin = who.acting_as(hold.plugin)?;
    let (seq, verb) =
        hub.store.read(move |db| db.find_request(&db.machine(&key)?.id, &plugin, &id)).await?;
    // An answer can hold what only those who may ask are to see, such as a file.
    hub.check_role(&who, &verb)?;
    hub.await_answer(seq, Duration::from_millis(hold.hold_ms)).await.map(Json)
}

pub async fn dispatch(
    State(hub): HubState,
    Extension(who): Who,
    Body(new): Body<NewDispatch, MAX_DISPATCH_BYTES>,
) -> Result<Json<Dispatched>> {
    hub.dispatch(&who, new).await.map(Json)
}

pub async fn jobs(
    State(hub): HubState,
    Extension(who): Who,
    Query(filter): Query<JobFilter>,
) -> Result<Json<Vec<JobView>>> {
    hub.list_jobs(&who, filter).await.map(Json)
}

pub async fn job(
    State(hub): HubState,
    Extension(who): Who,
    Path(id): Path<Id>,
) -> Result<Json<JobView>> {
    Ok(Json(hub.job_for(&who, id).await?.view))
}

pub async fn cancel(
    State(hub): HubState,
    Extension(who): Who,
    Path(id): Path<Id>,
) -> Result<Json<JobView>> {
    hub.cancel(&who, id).await.map(Json)
}

pub async fn rerun(
    State(hub): HubState,
    Extension(who): Who,
    Path(id): Path<Id>,
    Body(new): Body<Rerun>,
) -> Result<Json<JobView>> {
    hub.rerun(&who, id, new.id).await.map(Json)
}
