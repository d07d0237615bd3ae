//! Streamable HTTP. A client gets a session if it sends `initialize`, and none otherwise.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use rmcp::transport::streamable_http_server::{
    SessionManager, StreamableHttpServerConfig, StreamableHttpService,
    session::{local::LocalSessionManager, never::NeverSessionManager},
};
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{message::MAX_MESSAGE_BYTES, tools::Tools};

const SESSION_HEADER: &str = "mcp-session-id";
/// For each token. Some clients open a session for each call and never close one, so the least
/// recently used session is closed to make room.
const MAX_SESSIONS: usize = 200;
const SESSION_IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// How long a reply stays in memory, for a client that lost its connection just as it was sent.
const REPLY_RETENTION: Duration = Duration::from_secs(5);
/// A response that is complete this soon is sent whole, which saves the relay two round trips.
const BUFFER_TIMEOUT: Duration = Duration::from_secs(1);
/// The first version of the protocol that has neither sessions nor streams opened by GET.
const FIRST_SESSIONLESS_VERSION: &str = "2026-07-28";

pub struct Streamable {
    stateful: StreamableHttpService<Tools, LocalSessionManager>,
    stateless: StreamableHttpService<Tools, NeverSessionManager>,
    sessions: Arc<LocalSessionManager>,
    /// Session ids, with the least recently used first.
    by_use: Mutex<VecDeque<String>>,
}

impl Streamable {
    pub fn new(tools: Arc<Tools>, closed: CancellationToken) -> Self {
        let mut sessions = LocalSessionManager::default();
        sessions.session_config.keep_alive = Some(SESSION_IDLE_TIMEOUT);
        sessions.session_config.completed_cache_ttl = REPLY_RETENTION;
        // The retry interval is sent in an empty event, which older clients treat as a broken message.
        sessions.session_config.sse_retry = None;
        let sessions = Arc::new(sessions);
        let tools = move || Ok(tools.for_session());
        // The agent's HTTP server has already checked `Host` and `Origin`.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_sse_retry(None)
            .with_max_request_body_bytes(MAX_MESSAGE_BYTES)
            .with_cancellation_token(closed);
        let without_sessions = config.clone().with_legacy_session_mode(false);
        Self {
            stateless: StreamableHttpService::new(tools.clone(), Arc::default(), without_sessions),
            stateful: StreamableHttpService::new(tools, sessions.clone(), config),
            sessions,
            by_use: Mutex::default(),
        }
    }

    pub async fn has(&self, session: &str) -> bool {
        self.sessions.has_session(&session.into()).await.unwrap_or(false)
    }

    pub async fn respond(&self, mut head: Parts, body: Bytes) -> Response {
        let method = head.method.clone();
        let session = session_id(&head.headers).map(String::from);
        // Real clients send all kinds of `Accept`, and all of them can read events.
        let accept = HeaderValue::from_static("application/json, text/event-stream");
        head.headers.insert(header::ACCEPT, accept);
        head.headers.insert(header::HOST, HeaderValue::from_static("localhost"));
        let is_stateful = session.is_some() || method != Method::POST || is_initialize(&body);
        let request = Request::from_parts(head, Body::from(body));
        let response = if is_stateful {
            self.stateful.handle(request).await
        } else {
            self.stateless.handle(request).await
        };
        let (head, body) = response.map(Body::new).into_parts();
        if let Some(session) = session_id(&head.headers).or(session.as_deref()) {
            self.mark_used(session).await;
        }
        let (status, body) = match (method, head.status) {
            (Method::DELETE, StatusCode::ACCEPTED) => (StatusCode::NO_CONTENT, Body::empty()),
            (Method::GET, StatusCode::OK) => (StatusCode::OK, body),
            (_, status) => (status, buffer_if_quick(body).await),
        };
        (status, response_headers(&head.headers), body).into_response()
    }

    /// Records a session's use, and closes the least recently used one if there are too many.
    async fn mark_used(&self, session: &str) {
        let evicted = {
            let mut by_use = self.by_use.lock().unwrap_or_else(PoisonError::into_inner);
            by_use.retain(|other| other != session);
            by_use.push_back(session.into());
            if by_use.len() > MAX_SESSIONS { by_use.pop_front() } else { None }
        };
        if let Some(evicted) = evicted {
            // It may have ended by itself.
            let _ = self.sessions.close_session(&evicted.into()).await;
        }
    }
}

pub fn session_id(headers: &HeaderMap) -> Option<&str> {
    text(headers, SESSION_HEADER)
}

/// Whether the client speaks a version of the protocol that has no sessions.
pub fn is_sessionless(headers: &HeaderMap) -> bool {
    text(headers, "mcp-protocol-version").is_some_and(|it| it >= FIRST_SESSIONLESS_VERSION)
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok().filter(|value| !value.is_empty())
}

/// Picks the headers to pass on. The content type loses its parameters, because the console's relay
/// matches it exactly.
fn response_headers(original: &HeaderMap) -> HeaderMap {
    let content_type = text(original, "content-type").unwrap_or_default();
    let content_type = ["text/event-stream", "application/json"]
        .into_iter()
        .find(|known| content_type.starts_with(known))
        .unwrap_or("text/plain");
    let mut headers = HeaderMap::new();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    for name in [SESSION_HEADER, "allow"] {
        if let Some(value) = original.get(name) {
            headers.insert(name, value.clone());
        }
    }
    headers
}

fn is_initialize(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Message {
        method: String,
    }
    serde_json::from_slice(body).is_ok_and(|Message { method }| method == "initialize")
}

/// Returns a body of known length if it ends within [`BUFFER_TIMEOUT`], and a stream otherwise.
async fn buffer_if_quick(body: Body) -> Body {
    let deadline = Instant::now() + BUFFER_TIMEOUT;
    let mut chunks = body.into_data_stream();
    let mut buffered = BytesMut::new();
    loop {
        match timeout_at(deadline, chunks.next()).await {
            Ok(Some(chunk)) => buffered.extend_from_slice(&chunk.unwrap_or_default()),
            Ok(None) => return buffered.freeze().into(),
            Err(_) => {
                return Body::from_stream(stream::iter([Ok(buffered.freeze())]).chain(chunks));
            }
        }
    }
}
