//! Serves each machine's legacy API and MCP by carrying requests over its link.
//!
//! Nothing here is stored. The machine authenticates each request, except one with an access token
//! of the console's own, which `oauth` checks.

mod oauth;
mod ports;

use std::{convert::Infallible, sync::Arc, time::Duration};

use ac_protocol::{
    ErrorCode, Fault, Id,
    limits::MAX_BODY_BYTES,
    relay::{CONTINUE, Delegation, Relay, Relayed},
};
use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::any,
};
use bytes::Bytes;
use derive_new::new;
use futures_util::{StreamExt, stream};
pub use ports::RelayPorts;
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::timeout,
};

use crate::{
    http::with_any_origin,
    http::{
        body::{Upload, UploadError},
        error::{fault_response, http_status},
        listener::ConnPermit,
    },
    services::{
        connections::{Connections, SessionCommand},
        mcp,
        quota::MachineQuota,
    },
    state::ServerState,
};

/// The relay's path below the console's URL. A machine's id follows it, which an outsider cannot
/// guess.
pub const PREFIX: &str = "relay";
/// How many bodies of over [`UNCHECKED_BYTES`] are in memory at once. Others wait.
const MAX_LARGE_BODIES: usize = 4;

/// How much of a body is read before the machine has said that it would take the request.
const UNCHECKED_BYTES: usize = 64 << 10;
const MAX_HEAD_BYTES: usize = 16 << 10;
/// Longer than the slowest verb may take.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30 * 60);

const SESSION_HEADER: &str = "mcp-session-id";
/// The only headers that are forwarded, so that a machine never sees a proxy's cookies or tokens.
const REQUEST_HEADERS: [&str; 11] = [
    "authorization",
    "content-length",
    "content-type",
    "last-event-id",
    "mcp-method",
    "mcp-name",
    "mcp-protocol-version",
    SESSION_HEADER,
    "origin",
    "x-ac-grants-revision",
    "x-ac-plugin",
];

/// Forwards HTTP requests over machines' links.
#[derive(new)]
pub struct Forwarder {
    connections: Arc<Connections>,
    #[new(value = "Arc::new(Semaphore::new(MAX_LARGE_BODIES))")]
    large_bodies: Arc<Semaphore>,
}

/// The console's own refusal.
struct RelayRefusal(StatusCode, ErrorCode, &'static str);

/// A relayed response whose first piece has come.
struct RelayedResponse {
    first: Relayed,
    pieces: mpsc::Receiver<Relayed>,
    session: mpsc::Sender<SessionCommand>,
}

pub fn routes() -> Router<Arc<ServerState>> {
    let handler = async |State(server): State<Arc<ServerState>>, request: Request| {
        let path = request.uri().path().split_at(PREFIX.len() + 2).1;
        let (machine, path) = path.split_at(path.find('/').unwrap_or(0));
        let path = path.to_owned();
        match (machine.parse(), mcp::endpoint_of(&path)) {
            (Ok(machine), Some(endpoint)) => {
                oauth::forward(&server, machine, endpoint, path, request).await
            }
            (Ok(machine), None) => forward(&server.relay, &machine, path, request).await,
            (Err(_), _) => offline().into_response(),
        }
    };
    let route = |router: Router<_>, path: &str| {
        router.route(&format!("/{PREFIX}/{{machine}}/{path}"), any(handler))
    };
    route(with_any_origin(mcp::ENDPOINTS.into_iter().fold(Router::new(), route)), "{*path}")
}

/// A [`Delegation`] among the request's extensions goes with it.
async fn forward(forwarder: &Forwarder, machine: &Id, path: String, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let upload = Upload::new(body);
    let Some(quota) = forwarder.connections.quota(machine) else {
        return offline().into_response();
    };
    if let Some(permit) = head.extensions.get::<ConnPermit>() {
        permit.authenticate(&quota.relay_connections);
    }
    send_with_body(forwarder, machine, &quota, relay_frame(&head, path), upload)
        .await
        .into_response()
}

fn relay_frame(head: &Parts, path: String) -> Relay {
    let header = |name: &str| {
        Some((name.into(), String::from_utf8_lossy(head.headers.get(name)?.as_bytes()).into()))
    };
    let headers = REQUEST_HEADERS.into_iter().filter_map(header).collect();
    let path = head.uri.query().map_or(path.clone(), |query| format!("{path}?{query}"));
    let mut relay =
        Relay::new(ac_os::new_id(), head.method.to_string(), path, headers, Default::default());
    relay.delegation = head.extensions.get::<Delegation>().cloned();
    relay
}

async fn send_with_body(
    forwarder: &Forwarder,
    machine: &Id,
    quota: &MachineQuota,
    mut relay: Relay,
    mut upload: Upload,
) -> Result<RelayedResponse, RelayRefusal> {
    // A frame past its limit would end the link.
    if relay.headers.values().chain([&relay.method, &relay.path]).map(String::len).sum::<usize>()
        > MAX_HEAD_BYTES
    {
        return Err(RelayRefusal(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            ErrorCode::TooLarge,
            "request head too large",
        ));
    }
    let mut slots = None;
    if !upload.read_to(UNCHECKED_BYTES).await? {
        let mut start = relay.clone();
        start.id = ac_os::new_id();
        start.body = upload.bytes[..UNCHECKED_BYTES].to_vec().into();
        start.partial = true;
        let checked = send(forwarder, machine, start).await?;
        if checked.first.status != CONTINUE {
            return Ok(checked);
        }
        let own = upload.acquire_slot(&quota.large_bodies).await?;
        slots = Some((own, upload.acquire_slot(&forwarder.large_bodies).await?));
        upload.read_all(MAX_BODY_BYTES).await?;
    }
    // The slots are released once the link has sent the whole body, however late the answer is.
    relay.body = ac_net::with_permit(upload.into_bytes(), slots).into();
    send(forwarder, machine, relay).await
}

async fn send(
    forwarder: &Forwarder,
    machine: &Id,
    relay: Relay,
) -> Result<RelayedResponse, RelayRefusal> {
    let session = forwarder.connections.commands(machine).ok_or_else(offline)?;
    let (opened, pieces) = oneshot::channel();
    session.send(SessionCommand::Relay(relay.into(), opened)).await.map_err(|_| offline())?;
    let busy = RelayRefusal(
        StatusCode::TOO_MANY_REQUESTS,
        ErrorCode::Busy,
        "too many relayed requests are open",
    );
    let mut pieces = pieces.await.map_err(|_| offline())?.ok_or(busy)?;
    let first = timeout(ANSWER_TIMEOUT, pieces.recv()).await.ok().flatten().ok_or(RelayRefusal(
        StatusCode::BAD_GATEWAY,
        ErrorCode::OutcomeUnknown,
        "the machine did not answer, so the request may or may not have taken effect",
    ))?;
    Ok(RelayedResponse { first, pieces, session })
}

impl IntoResponse for RelayedResponse {
    fn into_response(self) -> Response {
        let Self { first, pieces, session } = self;
        let status = StatusCode::from_u16(first.status).ok().filter(|it| !it.is_informational());
        // A machine must not be able to serve a page, or set a cookie, from the console's origin.
        let content_type = match first.headers.get("content-type").map(String::as_str) {
            Some("text/event-stream") => "text/event-stream",
            _ => "application/json",
        };
        let headers = [(header::CONTENT_TYPE.as_str(), content_type), ("x-accel-buffering", "no")];
        let session_id = first.headers.get(SESSION_HEADER).map(|id| [(SESSION_HEADER, id.clone())]);
        let body = if first.more {
            let rest = stream::unfold(Some((first.id, pieces, session)), async |open| {
                let (id, mut pieces, session) = open?;
                session.send(SessionCommand::Pull(id)).await.ok()?;
                let Relayed { id, body, more, .. } = pieces.recv().await?;
                Some((body.0, more.then_some((id, pieces, session))))
            });
            Body::from_stream(stream::iter([first.body.0]).chain(rest).map(Ok::<Bytes, Infallible>))
        } else {
            first.body.0.into()
        };
        (status.unwrap_or(StatusCode::BAD_GATEWAY), headers, session_id, body).into_response()
    }
}

impl IntoResponse for RelayRefusal {
    fn into_response(self) -> Response {
        let Self(status, code, message) = self;
        fault_response(status, &Fault::new(code, message))
    }
}

fn offline() -> RelayRefusal {
    RelayRefusal(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Expired, "the machine is offline")
}

impl From<UploadError> for RelayRefusal {
    fn from(error: UploadError) -> Self {
        let fault = Fault::new(error.code(), error.message());
        Self(http_status(&fault), fault.code, error.message())
    }
}
