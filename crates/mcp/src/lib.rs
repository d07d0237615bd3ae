//! Serves the verbs as MCP tools, to the holders of tokens and to the owner's own clients.
//!
//! Every transport runs the same server, `Tools`. Over HTTP, a request's method and headers choose
//! between Streamable HTTP and the older SSE transport; `docs/mcp.md` has the rules.
//!
//! Background tasks: one for each session, and one that reads stdin for [`stdio`].

mod backend;
mod keep_alive;
mod message;
mod queues;
mod schema;
mod sse;
pub mod stdio;
mod streamable;
mod tools;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use ac_config::{Token, Tokens};
use ac_dispatch::{AppState, Origin};
use ac_journal::Principal;
use ac_os::{describe, token::TokenHash};
use ac_protocol::{ErrorCode, Fault, Id};
use ac_verb::invalid;
use axum::{
    http::{Method, header, request::Parts},
    response::Response,
};
pub use backend::{McpBackend, McpOp};
use bytes::Bytes;
pub use message::MAX_MESSAGE_BYTES;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::{backend::LocalBackend, sse::SseSessions, streamable::Streamable, tools::Tools};

/// The daemon's MCP server.
pub struct Mcp {
    app: AppState,
    tokens: Tokens,
    has_tokens: watch::Sender<bool>,
    sessions_by_token: Mutex<HashMap<Id, Arc<TokenSessions>>>,
}

/// The sessions that were opened with one secret. No other secret can use them.
struct TokenSessions {
    secret: TokenHash,
    streamable: Streamable,
    sse: SseSessions,
    _close_streams: DropGuard,
}

impl Mcp {
    pub fn new(app: AppState) -> Self {
        let mcp = Self {
            tokens: Tokens::of(app.journal.dir()),
            app,
            has_tokens: watch::Sender::default(),
            sessions_by_token: Mutex::default(),
        };
        mcp.reload();
        mcp
    }

    pub fn has_tokens(&self) -> watch::Receiver<bool> {
        self.has_tokens.subscribe()
    }

    /// Reads the tokens again, and ends the sessions of secrets that are no longer valid.
    /// Requests do not depend on this, because each one reads the file.
    pub fn reload(&self) {
        let tokens = self.tokens.all().unwrap_or_else(|error| {
            tracing::warn!("{}", describe(&error));
            Vec::new()
        });
        self.sessions_by_token()
            .retain(|_, sessions| tokens.iter().any(|token| token.hash == sessions.secret));
        self.has_tokens.send_replace(!tokens.is_empty());
    }

    /// Runs an operation for a client that the owner has started, within a token's scope if one is named.
    pub async fn run_local(&self, token: Option<Id>, op: McpOp) -> Result<Bytes, Fault> {
        let principal = token.as_ref().map_or_else(Principal::local, Principal::token);
        LocalBackend::new(self.app.clone(), principal, Origin::Local).run(op).await
    }

    pub fn authenticate(&self, secret: &str) -> Result<Token, Fault> {
        self.tokens.authenticate(secret)
    }

    /// Answers an authenticated request to `/mcp` or `/sse`.
    pub async fn respond(
        &self,
        token: &Token,
        mut head: Parts,
        body: Bytes,
    ) -> Result<Response, Fault> {
        message::check(&body)?;
        let sessions = self.sessions_of(token);
        if let Some(session) = streamable::session_id(&head.headers) {
            if !sessions.streamable.has(session).await {
                return Err(self.unknown_session(session).await);
            }
        } else if head.method == Method::GET && !streamable::is_sessionless(&head.headers) {
            return Ok(sessions.sse.open(head.uri.path()));
        }
        // Any of these can hold the secret, which the MCP library must not be able to log.
        head.uri = Default::default();
        head.headers.remove(header::AUTHORIZATION);
        head.extensions.clear();
        let cancels_by_disconnect = streamable::is_sessionless(&head.headers);
        let response = async move { sessions.streamable.respond(head, body).await };
        Ok(if cancels_by_disconnect { keep_alive::respond(response).await } else { response.await })
    }

    /// Passes a POST to a `messages` path on to the SSE session that its query names.
    pub async fn post_message(
        &self,
        token: &Token,
        query: Option<&str>,
        body: &[u8],
    ) -> Result<Response, Fault> {
        message::check(body)?;
        let sessions = self.sessions_of(token);
        let id = sse::session_id(query).ok_or_else(|| invalid("the URL lacks its sessionId"))?;
        if !sessions.sse.has(&id) {
            return Err(self.unknown_session(&id).await);
        }
        sessions.sse.post(&id, body)
    }

    fn sessions_of(&self, token: &Token) -> Arc<TokenSessions> {
        let mut by_token = self.sessions_by_token();
        if let Some(sessions) = by_token.get(&token.id)
            && sessions.secret == token.hash
        {
            return sessions.clone();
        }
        let backend =
            LocalBackend::new(self.app.clone(), Principal::token(&token.id), Origin::Http);
        let tools = Arc::new(Tools::new(backend));
        let closed = CancellationToken::new();
        let sessions = Arc::new(TokenSessions {
            secret: token.hash,
            streamable: Streamable::new(tools.clone(), closed.clone()),
            sse: SseSessions::new(tools, closed.clone()),
            _close_streams: closed.drop_guard(),
        });
        by_token.insert(token.id.clone(), sessions.clone());
        sessions
    }

    /// Explains why the caller's token has no such session.
    async fn unknown_session(&self, id: &str) -> Fault {
        let all: Vec<_> = self.sessions_by_token().values().cloned().collect();
        for sessions in all {
            if sessions.sse.has(id) || sessions.streamable.has(id).await {
                return Fault::new(ErrorCode::NotGranted, "this session is another token's");
            }
        }
        Fault::new(ErrorCode::NotFound, "Session not found")
    }

    fn sessions_by_token(&self) -> MutexGuard<'_, HashMap<Id, Arc<TokenSessions>>> {
        self.sessions_by_token.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
