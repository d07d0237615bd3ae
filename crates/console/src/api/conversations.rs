//! Handlers for conversations.

use std::time::Duration;

use ac_console_api::{
    ConversationDetails, ConversationFilter, ConversationView, JobView, NewConversationJob,
    NewPullRequest, RequestView,
};
use ac_protocol::Id;
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    App, AuthedCaller,
    extract::{Body, Path, Query},
    jobs::MAX_JOB_BYTES,
};
use crate::http::error::ApiResult;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HoldQuery {
    /// How long to hold the response for the machine's answer, up to 25 seconds.
    #[serde(default)]
    hold_ms: u64,
}

pub async fn list(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Query(filter): Query<ConversationFilter>,
) -> ApiResult<Json<Vec<ConversationView>>> {
    Ok(Json(app.conversations.list(&caller, filter).await?))
}

pub async fn show(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(id): Path<Id>,
) -> ApiResult<Json<ConversationDetails>> {
    Ok(Json(app.conversations.get(&caller, id).await?))
}

pub async fn add_job(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(id): Path<Id>,
    Body(new): Body<NewConversationJob, MAX_JOB_BYTES>,
) -> ApiResult<Json<JobView>> {
    let job = app.conversations.add_job(&caller, id, new).await?;
    Ok(Json(app.jobs.get_as(&caller, job).await?.view))
}

pub async fn publish(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(id): Path<Id>,
    Query(HoldQuery { hold_ms }): Query<HoldQuery>,
    Body(new): Body<NewPullRequest, MAX_JOB_BYTES>,
) -> ApiResult<Json<RequestView>> {
    let seq = app.conversations.publish(&caller, id, new).await?;
    Ok(Json(app.requests.await_answer(seq, Duration::from_millis(hold_ms)).await?))
}
