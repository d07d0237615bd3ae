//! Serves each machine's legacy API and MCP by carrying requests over its link.
//!
//! The machine authenticates them, so nothing here is stored or needs the operator's token.

mod ports;

pub use ports::Ports;

use std::{convert::Infallible, sync::Arc, time::Duration};

use ac_protocol::{
    ErrorCode, Fault, Id,
    limits::MAX_BODY_BYTES,
    relay::{CONTINUE, Relay, Relayed},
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
use futures_util::{StreamExt, stream};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use crate::{
    body::{Upload, UploadError, holding},
    error::http_status,
    hub::Hub,
    link::{Allowance, Command},
    listener::Pass,
    secret,
};

/// Below the console's URL. A machine is named by its id, which a stranger cannot guess.
pub const PREFIX: &str = "relay";
/// Bodies that are longer than [`UNCHECKED_BYTES`] and held at once. Others wait.
pub const MAX_LONG_BODIES: usize = 4;

/// How much of a body is read before the machine has said that it would take the request.
const UNCHECKED_BYTES: usize = 64 << 10;
const MAX_HEAD_BYTES: usize = 16 << 10;
/// Longer than the slowest verb may take.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30 * 60);

const SESSION_HEADER: &str = "mcp-session-id";
/// A proxy's cookies and tokens are not the machine's to see.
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

/// The console's own refusal.
struct Refusal(StatusCode, ErrorCode, &'static str);

/// An exchange whose response has begun.
struct Exchange {
    first: Relayed,
    pieces: mpsc::Receiver<Relayed>,
    session: mpsc::Sender<Command>,
}

pub fn routes() -> Router<Arc<Hub>> {
    let handler = async |State(hub): State<Arc<Hub>>, request: Request| {
        let path = request.uri().path().split_at(PREFIX.len() + 2).1;
        let (machine, path) = path.split_at(path.find('/').unwrap_or(0));
        let (machine, path) = (machine.parse(), path.to_owned());
        match machine {
            Ok(machine) => forward(&hub, &machine, path, request).await,
            Err(_) => offline().into_response(),
        }
    };
    Router::new().route(&format!("/{PREFIX}/{{machine}}/{{*path}}"), any(handler))
}

async fn forward(hub: &Hub, machine: &Id, path: String, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let upload = Upload::new(body);
    let Some(allowance) = hub.fleet.allowance(machine) else { return offline().into_response() };
    if let Some(pass) = head.extensions.get::<Pass>() {
        pass.vouch_within(&allowance.visitors);
    }
    carry(hub, machine, &allowance, relay(&head, path), upload).await.into_response()
}

fn relay(head: &Parts, path: String) -> Relay {
    let header = |name: &str| {
        Some((name.into(), String::from_utf8_lossy(head.headers.get(name)?.as_bytes()).into()))
    };
    let headers = REQUEST_HEADERS.into_iter().filter_map(header).collect();
    let path = head.uri.query().map_or(path.clone(), |query| format!("{path}?{query}"));
    Relay::new(secret::new_id(), head.method.to_string(), path, headers, Default::default())
}

async fn carry(
    hub: &Hub,
    machine: &Id,
    allowance: &Allowance,
    mut relay: Relay,
    mut upload: Upload,
) -> Result<Exchange, Refusal> {
    // A frame past its limit would end the link.
    if relay.headers.values().chain([&relay.method, &relay.path]).map(String::len).sum::<usize>()
        > MAX_HEAD_BYTES
    {
        return Err(Refusal(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            ErrorCode::TooLarge,
            "request head too large",
        ));
    }
    let mut turns = None;
    if !upload.read_to(UNCHECKED_BYTES).await? {
        let mut start = relay.clone();
        (start.id, start.body, start.partial) =
            (secret::new_id(), upload.bytes[..UNCHECKED_BYTES].to_vec().into(), true);
        let checked = send(hub, machine, start).await?;
        if checked.first.status != CONTINUE {
            return Ok(checked);
        }
        let own = upload.await_turn(&allowance.long_bodies).await?;
        turns = Some((own, upload.await_turn(&hub.long_bodies).await?));
        upload.read_all(MAX_BODY_BYTES).await?;
    }
    // The turns are given up once the link has sent the last of it, however late the answer is.
    relay.body = holding(upload.into_bytes(), turns).into();
    send(hub, machine, relay).await
}

async fn send(hub: &Hub, machine: &Id, relay: Relay) -> Result<Exchange, Refusal> {
    let session = hub.fleet.session(machine).ok_or_else(offline)?;
    let (opened, pieces) = oneshot::channel();
    session.send(Command::Relay(relay.into(), opened)).await.map_err(|_| offline())?;
    let busy = Refusal(
        StatusCode::TOO_MANY_REQUESTS,
        ErrorCode::Busy,
        "too many relayed requests are open",
    );
    let mut pieces = pieces.await.map_err(|_| offline())?.ok_or(busy)?;
    let first = timeout(ANSWER_TIMEOUT, pieces.recv()).await.ok().flatten().ok_or(Refusal(
        StatusCode::BAD_GATEWAY,
        ErrorCode::OutcomeUnknown,
        "the machine did not answer, so the request may or may not have taken effect",
    ))?;
    Ok(Exchange { first, pieces, session })
}

impl IntoResponse for Exchange {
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
                session.send(Command::Pull(id)).await.ok()?;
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

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, code, message) = self;
        (
            status,
            [(header::CONTENT_TYPE, "application/json")],
            Fault::new(code, message).to_body().0,
        )
            .into_response()
    }
}

fn offline() -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Expired, "the machine is offline")
}

impl From<UploadError> for Refusal {
    fn from(error: UploadError) -> Self {
        let fault = Fault::new(error.code(), error.message());
        Self(http_status(&fault), fault.code, error.message())
    }
}
