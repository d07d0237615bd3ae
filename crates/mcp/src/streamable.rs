//! Streamable HTTP, with a session for the client that asks for one and with none for the rest.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use ac_net::{
    http,
    http::{Body, Response},
};
use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Full};
use hyper::{
    Method, Request, StatusCode,
    header::{self, HeaderValue},
    http::request::Parts,
};
use rmcp::transport::streamable_http_server::{
    SessionManager, StreamableHttpServerConfig, StreamableHttpService,
    session::{local::LocalSessionManager, never::NeverSessionManager},
};
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{SESSION_HEADER, message::MAX_MESSAGE_BYTES, tools::Tools};

/// Of one token. Some clients open one for each call and end none, so the idlest gives way.
const MAX_SESSIONS: usize = 200;
const MAX_IDLE: Duration = Duration::from_secs(30 * 60);
/// For a client that lost its connection just as an answer came. Each takes memory meanwhile.
const ANSWER_KEPT: Duration = Duration::from_secs(5);
/// An answer that is ready this soon goes whole, which spares the relay two round trips.
const GATHER: Duration = Duration::from_secs(1);
/// The first version of the protocol that has neither sessions nor streams opened by GET.
const MODERN: &str = "2026-07-28";

pub struct Streamable {
    stateful: StreamableHttpService<Tools, LocalSessionManager>,
    stateless: StreamableHttpService<Tools, NeverSessionManager>,
    sessions: Arc<LocalSessionManager>,
    /// The idlest first.
    by_use: Mutex<VecDeque<String>>,
}

impl Streamable {
    pub fn new(
        tools: impl Fn() -> Tools + Clone + Send + Sync + 'static,
        end: CancellationToken,
    ) -> Self {
        let mut sessions = LocalSessionManager::default();
        sessions.session_config.keep_alive = Some(MAX_IDLE);
        sessions.session_config.completed_cache_ttl = ANSWER_KEPT;
        // Older clients take the empty event that would announce a retry for a broken message.
        sessions.session_config.sse_retry = None;
        let (sessions, tools) = (Arc::new(sessions), move || Ok(tools()));
        // `Host` and `Origin` have been checked, by the same rules as at the other door.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_sse_retry(None)
            .with_max_request_body_bytes(MAX_MESSAGE_BYTES)
            .with_cancellation_token(end);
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

    pub async fn answer(&self, mut head: Parts, body: Bytes) -> Response {
        let (method, session) =
            (head.method.clone(), http::text(&head, SESSION_HEADER).map(String::from));
        // Real clients send any `Accept`, and all of them can read events.
        let both = HeaderValue::from_static("application/json, text/event-stream");
        head.headers.insert(header::ACCEPT, both);
        head.headers.insert(header::HOST, HeaderValue::from_static("localhost"));
        let has_state = session.is_some() || method != Method::POST || is_initialize(&body);
        let request = Request::from_parts(head, Full::new(body));
        let (head, body) = match has_state {
            true => self.stateful.handle(request).await.into_parts(),
            false => self.stateless.handle(request).await.into_parts(),
        };
        let text = |name| head.headers.get(name).and_then(|it: &HeaderValue| it.to_str().ok());
        if let Some(session) = text(SESSION_HEADER).or(session.as_deref()) {
            self.note_use(session).await;
        }
        let content_type = [Response::EVENTS, Response::JSON]
            .into_iter()
            .find(|known| text("content-type").is_some_and(|it| it.starts_with(known)));
        let chunks = body.into_data_stream().filter_map(async |chunk| chunk.ok()).boxed();
        let (status, body) = match (method, head.status) {
            (Method::DELETE, StatusCode::ACCEPTED) => {
                (StatusCode::NO_CONTENT, Body::Whole(Bytes::new()))
            }
            (Method::GET, StatusCode::OK) => (StatusCode::OK, Body::Stream(chunks)),
            (_, status) => (status, gather(chunks).await),
        };
        let mut response = Response::new(status, content_type.unwrap_or("text/plain"), body);
        for name in [SESSION_HEADER, "allow"] {
            response.headers.extend(text(name).map(|value| (name, value.to_owned())));
        }
        response
    }

    async fn note_use(&self, session: &str) {
        let idlest = {
            let mut by_use = self.by_use.lock().unwrap_or_else(PoisonError::into_inner);
            by_use.retain(|it| it != session);
            by_use.push_back(session.into());
            (by_use.len() > MAX_SESSIONS).then(|| by_use.pop_front()).flatten()
        };
        if let Some(idlest) = idlest {
            // It may have ended by itself.
            let _ = self.sessions.close_session(&idlest.into()).await;
        }
    }
}

pub fn is_modern(head: &Parts) -> bool {
    http::text(head, "mcp-protocol-version").is_some_and(|version| version >= MODERN)
}

fn is_initialize(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Message {
        method: String,
    }
    serde_json::from_slice(body).is_ok_and(|Message { method }| method == "initialize")
}

async fn gather(mut chunks: stream::BoxStream<'static, Bytes>) -> Body {
    let (deadline, mut gathered) = (Instant::now() + GATHER, BytesMut::new());
    loop {
        match timeout_at(deadline, chunks.next()).await {
            Ok(Some(chunk)) => gathered.extend_from_slice(&chunk),
            Ok(None) => return Body::Whole(gathered.freeze()),
            Err(_) => return Body::Stream(stream::iter([gathered.freeze()]).chain(chunks).boxed()),
        }
    }
}
