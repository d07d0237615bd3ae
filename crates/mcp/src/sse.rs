//! The transport of 2024-11-05: a GET opens a stream, whose first event says where to POST, and
//! every reply comes on that stream.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ac_net::http::{Body, Response};
use ac_protocol::{ErrorCode, Fault};
use ac_verb::invalid;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::{queues, queues::Session, tools::Tools};

/// Well inside the minute after which proxies commonly drop an idle connection.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// One token's sessions. Each holds a connection, and so they are as bounded as those.
pub struct Sse {
    tools: Box<dyn Fn() -> Tools + Send + Sync>,
    sessions: Mutex<HashMap<String, Session>>,
    end: CancellationToken,
}

impl Sse {
    pub fn new(tools: impl Fn() -> Tools + Send + Sync + 'static, end: CancellationToken) -> Self {
        Self { tools: Box::new(tools), sessions: Mutex::default(), end }
    }

    pub fn has(&self, session: &str) -> bool {
        self.sessions().contains_key(session)
    }

    /// Starts a session, which lasts as long as the response's body.
    pub fn open(&self, post_back: &str) -> Response {
        let id = hex::encode(ac_os::random::<16>());
        let end = self.end.child_token();
        let (session, replies, server) = queues::open((self.tools)(), end.clone());
        self.sessions().insert(id.clone(), session);
        let ends_with_body = end.clone().drop_guard();
        let ended = end.clone().cancelled_owned();
        tokio::spawn(async move {
            let _ends_body = end.drop_guard();
            server.await
        });
        let events = stream::unfold((replies, ends_with_body), async |(mut replies, guard)| {
            let event = match timeout(KEEP_ALIVE, replies.recv()).await {
                Ok(reply) => {
                    format!("event: message\ndata: {}\n\n", serde_json::to_string(&reply?).ok()?)
                }
                Err(_) => ": keepalive\n\n".into(),
            };
            Some((event, (replies, guard)))
        });
        let endpoint = format!("event: endpoint\ndata: {post_back}?sessionId={id}\n\n");
        let events = stream::iter([endpoint]).chain(events).map(Bytes::from).take_until(ended);
        Response::new(StatusCode::OK, Response::EVENTS, Body::Stream(events.boxed()))
    }

    pub fn post(&self, session: &str, body: &[u8]) -> Result<Response, Fault> {
        let message = serde_json::from_slice(body)
            .map_err(|_| invalid("the body is not one JSON-RPC message"))?;
        let sessions = self.sessions();
        let reading = sessions.get(session).filter(|it| it.to_client.capacity() > 0);
        reading.and_then(|it| it.to_server.try_send(message).ok()).ok_or_else(|| {
            Fault::new(ErrorCode::Busy, "too many messages are waiting; read the stream first")
        })?;
        Ok(Response::new(StatusCode::ACCEPTED, "text/plain", Body::Whole(Bytes::new())))
    }

    /// Those whose clients are still there.
    fn sessions(&self) -> MutexGuard<'_, HashMap<String, Session>> {
        let mut sessions = self.sessions.lock().unwrap_or_else(PoisonError::into_inner);
        sessions.retain(|_, session| !session.to_client.is_closed());
        sessions
    }
}

pub fn session_named(query: Option<&str>) -> Option<String> {
    let mut pairs = url::form_urlencoded::parse(query?.as_bytes());
    pairs.find(|(name, _)| name == "sessionId").map(|(_, id)| id.into())
}
