//! The HTTP transport of MCP 2024-11-05. A GET opens an event stream, whose first event says where
//! to POST messages. Every reply comes on that stream.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ac_protocol::{ErrorCode, Fault};
use ac_verb::invalid;
use axum::{
    body::Body,
    http::{StatusCode, header},
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use crate::{
    queues::{self, Session},
    tools::Tools,
};

/// Well under the minute after which proxies commonly drop an idle connection.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// One token's sessions. Each holds a connection, so the limit on connections bounds them.
pub struct SseSessions {
    tools: Arc<Tools>,
    sessions: Mutex<HashMap<String, Session>>,
    closed: CancellationToken,
}

impl SseSessions {
    pub fn new(tools: Arc<Tools>, closed: CancellationToken) -> Self {
        Self { tools, sessions: Mutex::default(), closed }
    }

    pub fn has(&self, id: &str) -> bool {
        self.live_sessions().contains_key(id)
    }

    /// Starts a session for a GET of `path`. Its server and the response's body end together.
    pub fn open(&self, path: &str) -> Response {
        let id = hex::encode(ac_os::random::<16>());
        let closed = self.closed.child_token();
        let (session, mut replies, server) = queues::open(self.tools.for_session(), closed.clone());
        self.live_sessions().insert(id.clone(), session);
        let close_with_server = closed.clone().drop_guard();
        tokio::spawn(async move {
            let _guard = close_with_server;
            server.await
        });

        let close_with_body = closed.clone().drop_guard();
        let messages = stream::poll_fn(move |context| {
            let _guard = &close_with_body;
            replies.poll_recv(context).map(|reply| {
                let json = serde_json::to_string(&reply?).ok()?;
                Some(Event::default().event("message").data(json))
            })
        });
        let url = format!("{}?sessionId={id}", relative_messages_path(path));
        let events = stream::iter([Event::default().event("endpoint").data(url)])
            .chain(messages)
            .take_until(closed.cancelled_owned())
            .map(Ok::<_, Infallible>);
        let keep_alive = KeepAlive::new().interval(KEEP_ALIVE_INTERVAL).text("keepalive");
        Sse::new(events).keep_alive(keep_alive).into_response()
    }

    pub fn post(&self, id: &str, body: &[u8]) -> Result<Response, Fault> {
        let message = serde_json::from_slice(body)
            .map_err(|_| invalid("the body is not one JSON-RPC message"))?;
        if let Some(session) = self.live_sessions().get(id)
            && session.to_client.capacity() > 0
            && session.to_server.try_send(message).is_ok()
        {
            let headers = [(header::CONTENT_TYPE, "text/plain")];
            return Ok((StatusCode::ACCEPTED, headers, Body::empty()).into_response());
        }
        Err(Fault::new(ErrorCode::Busy, "too many messages are waiting; read the stream first"))
    }

    /// Locks the sessions, and first forgets those whose clients have gone.
    fn live_sessions(&self) -> MutexGuard<'_, HashMap<String, Session>> {
        let mut sessions = self.sessions.lock().unwrap_or_else(PoisonError::into_inner);
        sessions.retain(|_, session| !session.to_client.is_closed());
        sessions
    }
}

pub fn session_id(query: Option<&str>) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(query?.as_bytes());
    pairs.find(|(name, _)| name == "sessionId").map(|(_, id)| id.into())
}

/// Returns the `messages` path relative to an endpoint's, so that it works behind any relay or proxy.
fn relative_messages_path(endpoint: &str) -> &'static str {
    match endpoint.rsplit('/').next() {
        Some("mcp") => "mcp/messages",
        Some("sse") => "sse/messages",
        _ => "messages",
    }
}
