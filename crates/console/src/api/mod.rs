//! The console's HTTP API, which its pages and the `console` commands both act through.

mod admin;
mod agents;
mod channels;
mod conversations;
mod extract;
mod files;
mod jobs;
mod logs;
mod machines;
mod metrics;
mod people;
mod route_table;
mod secrets;
mod sessions;

use std::{net::SocketAddr, sync::Arc};

use ac_console_api::Role;
use ac_console_store::Error;
use ac_protocol::ErrorCode;
use axum::{
    Extension, Json, Router,
    extract::{Request, State},
    http::Method,
    middleware::{self, Next},
    response::Response,
};
use serde_json::Value;

use self::route_table::{Access, Reach, RouteTable};
use crate::{
    http::error::{ApiError, ApiResult},
    services::auth::Caller,
    state::{AppState, ServerState},
};

/// Holds a session's form token, without which a browser's cookie may only read.
pub const FORM_TOKEN_HEADER: &str = "x-form-token";

const VIEWER: Access = Access { role: Role::Viewer, reach: Reach::Machines, is_for_plugins: false };
const OPERATOR: Access = Access { role: Role::Operator, ..VIEWER };
const OWNER: Access = Access { role: Role::Owner, ..VIEWER };
const CONSOLE_VIEWER: Access = Access { reach: Reach::Console, ..VIEWER };
const CONSOLE_OPERATOR: Access = Access { reach: Reach::Console, ..OPERATOR };
const CONSOLE_OWNER: Access = Access { reach: Reach::Console, ..OWNER };
const OWNER_OR_PERSON: Access = Access { reach: Reach::ConsoleOrPerson(Role::Viewer), ..OWNER };
const OWNER_OR_OPERATING_PERSON: Access =
    Access { reach: Reach::ConsoleOrPerson(Role::Operator), ..OWNER };
const ANY_VIEWER: Access = Access { is_for_plugins: true, ..VIEWER };
const ANY_OPERATOR: Access = Access { is_for_plugins: true, ..OPERATOR };

type App = Extension<Arc<AppState>>;
type AuthedCaller = Extension<Caller>;

/// The API's routes, which must be [`authenticated`].
pub fn routes(server: &Arc<ServerState>) -> Router {
    let unknown = async || ApiError(Error::refused(ErrorCode::NotFound, "no such route"));
    table(Some(server.clone())).finish().0.fallback(unknown)
}

/// Refuses a request with no valid token or session, and gives each other its [`Caller`].
pub fn authenticated<S>(routes: Router, server: &Arc<ServerState>) -> Router<S> {
    routes.layer(middleware::from_fn_with_state(server.clone(), authenticate)).with_state(())
}

/// The API's OpenAPI document.
pub fn openapi() -> Value {
    table(None).finish().1
}

fn table(server: Option<Arc<ServerState>>) -> RouteTable {
    RouteTable::new(server)
        .add("GET /machines", ANY_VIEWER, "List the machines, by name", machines::list)
        .add("GET /machines/{machine}", ANY_VIEWER, "Show a machine", machines::show)
        .add(
            "POST /machines/{machine}",
            CONSOLE_OWNER,
            "Rename a machine, or set its labels",
            machines::change,
        )
        .add(
            "POST /machines/{machine}/grants",
            OWNER,
            "Change a plugin's grants",
            machines::change_grants,
        )
        .add(
            "POST /machines/{machine}/revoke",
            OWNER,
            "Void a machine's credential",
            machines::revoke,
        )
        .add("POST /machines/{machine}/forget", OWNER, "Remove a revoked machine", machines::forget)
        .add("POST /machines/{machine}/share", OWNER, "Share a person's machine", machines::share)
        .add("POST /machines/{machine}/unshare", OWNER, "Stop sharing it", machines::unshare)
        .add(
            "GET /machines/{machine}/relay",
            VIEWER,
            "Show where its legacy API is relayed",
            machines::relay_address,
        )
        .add(
            "POST /machines/{machine}/relay",
            CONSOLE_OWNER,
            "Open or close its own port",
            machines::set_relay_port,
        )
        .add(
            "GET /pairings/{code}",
            OWNER_OR_OPERATING_PERSON,
            "Show a machine that asks to be paired",
            machines::pairing_request,
        )
        .add("POST /pairings/{code}/approve", OWNER_OR_OPERATING_PERSON, "Approve it", machines::approve)
        .add("POST /pairings/{code}/deny", OWNER_OR_OPERATING_PERSON, "Deny it", machines::deny)
        .add(
            "POST /machines/{machine}/requests",
            ANY_VIEWER,
            "Call a verb. It takes the role that the verb declares, and an unknown one the owner's.",
            jobs::submit,
        )
        .add(
            "GET /machines/{machine}/requests/{id}",
            ANY_VIEWER,
            "Show a request and its answer",
            jobs::request,
        )
        .add("GET /machines/{machine}/channel", ANY_OPERATOR, "Open a channel, as a WebSocket", channels::open)
        .add(
            "POST /dispatches",
            ANY_OPERATOR,
            "Start or queue a job for one or all of the machines with some labels",
            jobs::dispatch,
        )
        .add("GET /jobs", ANY_VIEWER, "List jobs, newest first", jobs::list)
        .add("GET /jobs/{id}", ANY_VIEWER, "Show a job, or wait for its end", jobs::show)
        .add("POST /jobs/{id}/cancel", ANY_OPERATOR, "Cancel a job", jobs::cancel)
        .add("POST /cancellations", ANY_OPERATOR, "Cancel many jobs", jobs::cancel_many)
        .add("POST /jobs/{id}/rerun", ANY_OPERATOR, "Start the same job again", jobs::rerun)
        .add("GET /jobs/{id}/log", ANY_VIEWER, "Read a job's output", logs::raw)
        .add("GET /jobs/{id}/events", ANY_VIEWER, "Follow a job's events", logs::events)
        .add(
            "GET /jobs/{id}/search",
            ANY_VIEWER,
            "Find the lines of its output that hold some text",
            logs::search,
        )
        .add("GET /jobs/{id}/diff", ANY_VIEWER, "Read the stored copy of its patch", jobs::diff)
        .add("GET /jobs/{id}/artifacts", ANY_VIEWER, "List its artifacts", files::artifacts)
        .add("GET /jobs/{id}/artifacts/{blob}", ANY_VIEWER, "Download one", files::download)
        .add("POST /files", ANY_OPERATOR, "Offer the manifest of a job's files, and learn which to upload", files::offer)
        .add("POST /blobs/{blob}", ANY_OPERATOR, "Upload a piece of one", files::upload)
        .add("GET /secrets", OPERATOR, "List the secrets, without their values", secrets::list)
        .add("POST /secrets", CONSOLE_OWNER, "Set one", secrets::set)
        .add("POST /secrets/{name}/remove", CONSOLE_OWNER, "Remove one", secrets::remove)
        .add("GET /conversations", ANY_VIEWER, "List conversations, latest first", conversations::list)
        .add("GET /conversations/{id}", ANY_VIEWER, "Show one, with its jobs", conversations::show)
        .add("POST /conversations/{id}/jobs", ANY_OPERATOR, "Start its next turn, or a command in its folder", conversations::add_job)
        .add("POST /conversations/{id}/pull-request", ANY_OPERATOR, "Open or update its pull request", conversations::publish)
        .add("GET /agents", VIEWER, "List the named agents", agents::list)
        .add("POST /agents", CONSOLE_OPERATOR, "Save one", agents::save)
        .add("GET /agents/{name}", VIEWER, "Show one, with its skills", agents::show)
        .add("POST /agents/{name}/remove", CONSOLE_OPERATOR, "Remove one and its bindings", agents::remove)
        .add(
            "GET /machines/{machine}/skills",
            VIEWER,
            "Show the skills that are bound on a machine",
            agents::bindings,
        )
        .add(
            "POST /machines/{machine}/skills",
            OPERATOR,
            "Bind or unbind an agent's skills there",
            agents::change_bindings,
        )
        .add("GET /usage", VIEWER, "Add up what models have taken", admin::usage)
        .add("POST /usage/rebuild", CONSOLE_OPERATOR, "Add it up again from the logs", admin::rebuild_usage)
        .add("GET /activity", VIEWER, "List who did what, newest first", admin::activity)
        .add(
            "POST /login-links",
            VIEWER,
            "Make a link that signs a browser in once",
            admin::login_link,
        )
        .add(
            "POST /enrolments",
            CONSOLE_OWNER,
            "Make a token that pairs machines with no approval",
            admin::enrol,
        )
        .add("POST /enrolments/revoke", CONSOLE_OWNER, "Void every such token", admin::revoke_enrolments)
        .add("GET /tokens", OWNER_OR_PERSON, "List the named tokens", admin::tokens)
        .add("POST /tokens", OWNER_OR_PERSON, "Make one", admin::add_token)
        .add("POST /tokens/{name}/revoke", OWNER_OR_PERSON, "Void one", admin::revoke_token)
        .add("GET /identity", ANY_VIEWER, "Show who the caller is", people::identity)
        .add("GET /people", CONSOLE_OWNER, "List the people who have signed in", people::list)
        .add("POST /people/remove", CONSOLE_OWNER, "Remove one, and end all their access", people::remove)
        .add("GET /admissions", CONSOLE_OWNER, "List the rules that admit people", people::admissions)
        .add("POST /admissions", CONSOLE_OWNER, "Add or replace one", people::admit)
        .add("POST /admissions/withdraw", CONSOLE_OWNER, "Delete one", people::withdraw)
        .add("GET /sessions", VIEWER, "List the caller's sessions, or for an owner everyone's", sessions::list)
        .add("POST /sessions/{id}/end", VIEWER, "End one, or with `current` the caller's own", sessions::end)
        .add("POST /sign-ins/{code}/approve", VIEWER, "Give a command line the rights of the caller's session", sessions::approve)
        .add("POST /sign-ins/{code}/deny", VIEWER, "Refuse to", sessions::deny)
        .add("POST /mcp-consents", OPERATOR, "Authorize an MCP client", sessions::authorize)
        .add("GET /notifiers", OWNER_OR_PERSON, "List the notifiers", admin::notifiers)
        .add("POST /notifiers", OWNER_OR_PERSON, "Add one", admin::add_notifier)
        .add("POST /notifiers/{name}/test", OWNER_OR_PERSON, "Send one a test", admin::test_notifier)
        .add("POST /notifiers/{name}/remove", OWNER_OR_PERSON, "Remove one", admin::remove_notifier)
        .add("GET /metrics", CONSOLE_VIEWER, "Read Prometheus metrics", metrics::read)
        .add("GET /openapi.json", ANY_VIEWER, "Read this document", document)
}

async fn document(_: App) -> ApiResult<Json<Value>> {
    Ok(Json(openapi()))
}

async fn authenticate(
    State(app): State<Arc<ServerState>>,
    Extension(peer): Extension<SocketAddr>,
    mut request: Request,
    next: Next,
) -> ApiResult<Response> {
    let headers = request.headers();
    let only_reads = request.method() == Method::GET;
    let form_token =
        headers.get(FORM_TOKEN_HEADER).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let mut caller = app.auth.caller_of(headers, (!only_reads).then_some(form_token)).await?;
    caller.address = Some(app.endpoint.proxies.client(peer, headers));
    app.auth.admit(&caller, request.extensions())?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}
