//! Handlers for requests, dispatches and jobs.

use std::time::Duration;

use ac_console_api::{
    Cancellation, DiffQuery, Dispatched, JobFilter, JobView, NewDispatch, NewRequest, RequestView,
    Rerun, record,
};
use ac_console_store::{diff_not_stored, no_such_job};
use ac_protocol::{Id, coding::Content, job};
use axum::{
    Extension, Json,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    App, AuthedCaller,
    extract::{Body, Path, Query, VerbBody},
    logs,
    route_table::{Described, describe_answer},
};
use crate::http::error::ApiResult;

/// A job's input is at most 1 MiB.
pub const MAX_JOB_BYTES: usize = (1 << 20) + 4096;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AnswerQuery {
    /// How long to hold the response for the machine's answer, up to 25 seconds.
    #[serde(default)]
    hold_ms: u64,
    plugin: Option<Id>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EndQuery {
    /// How long to hold the response for the job's end, up to 25 seconds.
    #[serde(default)]
    hold_ms: u64,
}

pub async fn submit(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(key): Path<String>,
    Query(query): Query<AnswerQuery>,
    headers: HeaderMap,
    VerbBody(mut request, slot): VerbBody<NewRequest>,
) -> ApiResult<Submitted> {
    request.plugin = request.plugin.or(query.plugin);
    let follow = headers.get(record::FOLLOW_HEADER).filter(|_| request.verb == job::START);
    let (seq, id) = app.requests.submit(&caller, key, request).await?;
    drop(slot);
    let hold = Duration::from_millis(query.hold_ms);
    if let Some(wanted) = follow {
        if !hold.is_zero() {
            app.requests.await_answer(seq, hold).await?;
        }
        let log = logs::of_new_job(&app, caller, id, wanted == record::EVENTS_WITH_TIMES).await;
        // The job has been stored, so a log that cannot be opened must not pass for a refusal.
        if let Ok(log) = log {
            return Ok(Submitted(log));
        }
    }
    let hold = if follow.is_some() { Duration::ZERO } else { hold };
    Ok(Submitted(Json(app.requests.await_answer(seq, hold).await?).into_response()))
}

/// A request's state, or else the log of the job that it has started.
pub struct Submitted(Response);

impl IntoResponse for Submitted {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Described for Submitted {
    fn describe(operation: &mut Value, schemas: &mut SchemaGenerator) {
        let state = json!({ "schema": schemas.subschema_for::<RequestView>() });
        describe_answer(operation, json!({ "application/json": state, record::MEDIA_TYPE: {} }));
    }
}

pub async fn request(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path((key, id)): Path<(String, Id)>,
    Query(query): Query<AnswerQuery>,
) -> ApiResult<Json<RequestView>> {
    let seq = app.requests.find(&caller, key, query.plugin, id).await?;
    Ok(Json(app.requests.await_answer(seq, Duration::from_millis(query.hold_ms)).await?))
}

pub async fn dispatch(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Body(new): Body<NewDispatch, MAX_JOB_BYTES>,
) -> ApiResult<Json<Dispatched>> {
    Ok(Json(app.placement.place(&caller, new).await?))
}

pub async fn list(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Query(filter): Query<JobFilter>,
) -> ApiResult<Json<Vec<JobView>>> {
    Ok(Json(app.jobs.list(&caller, filter).await?))
}

pub async fn show(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(id): Path<Id>,
    Query(EndQuery { hold_ms }): Query<EndQuery>,
) -> ApiResult<Json<JobView>> {
    Ok(Json(app.jobs.await_end(&caller, id, Duration::from_millis(hold_ms)).await?))
}

pub async fn diff(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(id): Path<Id>,
    Query(DiffQuery { scope }): Query<DiffQuery>,
) -> ApiResult<Json<Content>> {
    let stored = app.jobs.stored_diff(&caller, id.clone(), scope).await?;
    Ok(Json(stored.ok_or_else(|| diff_not_stored(&id))?))
}

pub async fn cancel(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(id): Path<Id>,
) -> ApiResult<Json<JobView>> {
    let cancelled = app.jobs.cancel(&caller, vec![id.clone()]).await?.pop();
    Ok(Json(cancelled.ok_or_else(|| no_such_job(&id))?))
}

pub async fn cancel_many(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Body(Cancellation { jobs }): Body<Cancellation, MAX_JOB_BYTES>,
) -> ApiResult<Json<Vec<JobView>>> {
    Ok(Json(app.jobs.cancel(&caller, jobs).await?))
}

pub async fn rerun(
    Extension(app): App,
    Extension(caller): AuthedCaller,
    Path(id): Path<Id>,
    Body(new): Body<Rerun>,
) -> ApiResult<Json<JobView>> {
    Ok(Json(app.jobs.rerun(&caller, id, new.id).await?))
}
