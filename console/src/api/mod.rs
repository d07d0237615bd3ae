//! The operator's HTTP API.

mod extract;
mod follower;
mod logs;

use std::{sync::Arc, time::Duration};

use ac_protocol::{ErrorCode, Id, limits::MAX_BODY_BYTES};
use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{HeaderMap, Method, header},
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use serde::Deserialize;

use self::extract::{Body, Path, Query};
use crate::{
    after,
    error::{Error, Result},
    hub::Hub,
    ledger::LedgerQuery,
    now,
    pages::Operator,
    secret,
    store::{Db, Decision, JobFilter, Ticket},
    types::{
        Applicant, Approval, Enrolment, GrantChange, JobView, Ledger, LoginLink, Machine,
        NewEnrolment, NewRequest, RelayAddress, RelayPort, RequestView,
    },
};

const LOGIN_LINK_LIFETIME: Duration = Duration::from_secs(600);
const DEFAULT_ENROLMENT_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_ENROLMENT_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
/// Within the time that proxies commonly allow a silent answer.
const MAX_HOLD: Duration = Duration::from_secs(25);
/// Room for the fields around a request's body.
const ENVELOPE_BYTES: usize = 4096;

type HubState = State<Arc<Hub>>;

pub fn routes(hub: Arc<Hub>) -> Router<Arc<Hub>> {
    Router::new()
        .route("/machines", get(machines))
        .route("/machines/{machine}", get(machine))
        .route("/machines/{machine}/grants", post(change_grants))
        .route("/machines/{machine}/revoke", post(revoke))
        .route("/machines/{machine}/relay", get(relay_address).post(set_relay_port))
        .route(
            "/machines/{machine}/requests",
            post(submit).layer(DefaultBodyLimit::max(MAX_BODY_BYTES + ENVELOPE_BYTES)),
        )
        .route("/machines/{machine}/requests/{id}", get(request))
        .route("/jobs", get(jobs))
        .route("/jobs/{id}", get(job))
        .route("/jobs/{id}/cancel", post(cancel))
        .route("/jobs/{id}/log", get(logs::raw))
        .route("/jobs/{id}/events", get(logs::events))
        .route("/usage", get(usage))
        .route("/usage/rebuild", post(rebuild_usage))
        .route("/pairings/{code}", get(applicant))
        .route("/pairings/{code}/approve", post(approve))
        .route("/pairings/{code}/deny", post(deny))
        .route("/enrolments", post(enrol))
        .route("/login-links", post(login_link))
        .fallback(async || Error::refused(ErrorCode::NotFound, "no such route"))
        .layer(middleware::from_fn_with_state(hub, authenticate))
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// A browser's session may only read, so that no other site can make it act.
async fn authenticate(State(hub): HubState, request: Request, next: Next) -> Result<Response> {
    let allowed = match bearer(request.headers()) {
        Some(token) => secret::hash(token) == hub.operator,
        None => {
            request.method() == Method::GET
                && Operator::of(&hub, request.headers()).await?.is_some()
        }
    };
    if !allowed {
        let message =
            "the operator token is missing or wrong; it is in the console's `operator-token` file";
        return Err(Error::refused(ErrorCode::Unauthorized, message));
    }
    Ok(next.run(request).await)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Hold {
    /// How long to hold the response for the machine's answer.
    #[serde(default)]
    hold_ms: u64,
    plugin: Option<Id>,
}

async fn machines(State(hub): HubState) -> Result<Json<Vec<Machine>>> {
    hub.machines().await.map(Json)
}

async fn machine(State(hub): HubState, Path(key): Path<String>) -> Result<Json<Machine>> {
    hub.machine(key).await.map(Json)
}

async fn change_grants(
    State(hub): HubState,
    Path(key): Path<String>,
    Body(change): Body<GrantChange>,
) -> Result<Json<Machine>> {
    hub.change_grants(key, change).await.map(Json)
}

async fn revoke(State(hub): HubState, Path(key): Path<String>) -> Result<Json<Machine>> {
    hub.revoke(key, i64::MAX).await.map(Json)
}

async fn relay_address(
    State(hub): HubState,
    Path(key): Path<String>,
    headers: HeaderMap,
) -> Result<Json<RelayAddress>> {
    Ok(Json(hub.relay_address(&hub.machine(key).await?.id, &headers).await))
}

async fn set_relay_port(
    State(hub): HubState,
    Path(key): Path<String>,
    headers: HeaderMap,
    Body(port): Body<RelayPort>,
) -> Result<Json<RelayAddress>> {
    let machine = hub.machine(key).await?.id;
    hub.set_relay_port(machine.clone(), port.listen).await?;
    Ok(Json(hub.relay_address(&machine, &headers).await))
}

async fn submit(
    State(hub): HubState,
    Path(key): Path<String>,
    Query(hold): Query<Hold>,
    Body(mut request): Body<NewRequest>,
) -> Result<Json<RequestView>> {
    request.plugin = request.plugin.or(hold.plugin);
    answer(&hub, hub.submit(key, request).await?, hold.hold_ms).await
}

async fn request(
    State(hub): HubState,
    Path((key, id)): Path<(String, Id)>,
    Query(hold): Query<Hold>,
) -> Result<Json<RequestView>> {
    let plugin = hold.plugin.unwrap_or_else(Id::console_plugin);
    let seq = hub.store.run(move |db| db.find_request(&db.machine(&key)?.id, &plugin, &id)).await?;
    answer(&hub, seq, hold.hold_ms).await
}

async fn answer(hub: &Hub, seq: i64, hold_ms: u64) -> Result<Json<RequestView>> {
    let topic = hub.answers.get(seq);
    let mut answered = topic.subscribe();
    let view = hub.store.run_unsynced(move |db| db.request(seq)).await?;
    if view.answer.is_some() || hold_ms == 0 {
        return Ok(Json(view));
    }
    let _ = tokio::time::timeout(Duration::from_millis(hold_ms).min(MAX_HOLD), answered.changed())
        .await;
    hub.store.run(move |db| db.request(seq)).await.map(Json)
}

async fn jobs(State(hub): HubState, Query(filter): Query<JobFilter>) -> Result<Json<Vec<JobView>>> {
    hub.list_jobs(filter).await.map(Json)
}

async fn job(State(hub): HubState, Path(id): Path<Id>) -> Result<Json<JobView>> {
    Ok(Json(hub.job(id).await?.view))
}

async fn cancel(State(hub): HubState, Path(id): Path<Id>) -> Result<Json<JobView>> {
    hub.cancel(id).await.map(Json)
}

async fn usage(State(hub): HubState, Query(query): Query<LedgerQuery>) -> Result<Json<Ledger>> {
    hub.ledger(query).await.map(Json)
}

async fn rebuild_usage(
    State(hub): HubState,
    Query(query): Query<LedgerQuery>,
) -> Result<Json<Ledger>> {
    hub.clear_ledger().await?;
    hub.ledger(query).await.map(Json)
}

async fn applicant(State(hub): HubState, Path(code): Path<String>) -> Result<Json<Applicant>> {
    hub.use_code(code, None).await.map(Json)
}

async fn approve(
    State(hub): HubState,
    Path(code): Path<String>,
    Body(approval): Body<Approval>,
) -> Result<Json<Applicant>> {
    hub.use_code(code, Some(Decision::Approve(approval))).await.map(Json)
}

async fn deny(State(hub): HubState, Path(code): Path<String>) -> Result<Json<Applicant>> {
    hub.use_code(code, Some(Decision::Deny)).await.map(Json)
}

async fn enrol(State(hub): HubState, Body(new): Body<NewEnrolment>) -> Result<Json<Enrolment>> {
    let lifetime = new.lifetime_ms.map_or(DEFAULT_ENROLMENT_LIFETIME, Duration::from_millis);
    if lifetime > MAX_ENROLMENT_LIFETIME {
        return Err(Error::refused(
            ErrorCode::Invalid,
            "an enrolment token may last at most 30 days",
        ));
    }
    let expires_at = after(now(), lifetime);
    let issue =
        move |db: Db| db.issue(Ticket::Enrolment, &db.checked(new.approval)?, now(), expires_at);
    Ok(Json(Enrolment { token: hub.store.run(issue).await?, expires_at }))
}

async fn login_link(State(hub): HubState, headers: HeaderMap) -> Result<Json<LoginLink>> {
    let expires_at = after(now(), LOGIN_LINK_LIFETIME);
    let code = hub.store.run(move |db| db.issue(Ticket::LoginLink, &(), now(), expires_at)).await?;
    Ok(Json(LoginLink { url: format!("{}login?code={code}", hub.site.base(&headers)), expires_at }))
}
