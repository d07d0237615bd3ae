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
    time::Instant,
};

use ac_config::{Token, Tokens};
use ac_dispatch::{AppState, Origin};
use ac_journal::Principal;
use ac_os::{describe, token::TokenHash};
use ac_protocol::{
    ErrorCode, Fault, Id,
    relay::{Delegation, OAuthToken},
};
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

/// How many of the console's users have sessions at once. Past that, the earliest one's are closed.
const MAX_USERS: usize = 256;

/// The daemon's MCP server.
pub struct Mcp {
    app: AppState,
    tokens: Tokens,
    has_tokens: watch::Sender<bool>,
    sessions_by_token: Mutex<HashMap<SessionsKey, Arc<TokenSessions>>>,
}

/// An authenticated client.
pub struct Client {
    token: Token,
    /// The console's user who has authorized it, if it has no secret.
    by: Option<String>,
}

/// A token's id, and [`Client::by`].
type SessionsKey = (Id, Option<String>);

/// The sessions that were opened with one secret, or for one user. No other can use them.
struct TokenSessions {
    secret: TokenHash,
    created_at: Instant,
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
        self.sessions_by_token().retain(|(_, by), sessions| {
            tokens.iter().any(|it| it.hash == sessions.secret && (by.is_none() || it.scope.oauth))
        });
        self.has_tokens.send_replace(!tokens.is_empty());
    }

    /// Runs an operation for a client that the owner has started, within a token's scope if one is named.
    pub async fn run_local(&self, token: Option<Id>, op: McpOp) -> Result<Bytes, Fault> {
        let principal = token.as_ref().map_or_else(Principal::local, Principal::token);
        LocalBackend::new(self.app.clone(), principal, Origin::Local, None).run(op).await
    }

    pub fn authenticate(&self, secret: &str) -> Result<Client, Fault> {
        Ok(Client { token: self.tokens.authenticate(secret)?, by: None })
    }

    /// Takes the console's word for who a client is, if the token's owner has agreed to that.
    pub fn authenticate_delegated(&self, delegation: &Delegation) -> Result<Client, Fault> {
        let token = self.tokens.require_oauth(delegation.token.as_ref())?;
        Ok(Client { token, by: Some(delegation.by.clone()) })
    }

    /// Describes the tokens that the console's users may use, for its consent page.
    pub async fn oauth_tokens(&self) -> Result<Vec<OAuthToken>, Fault> {
        let unreadable = |_| Fault::new(ErrorCode::Internal, "the agent cannot read its tokens");
        let tokens = self.tokens.all().map_err(unreadable)?;
        let mut described = Vec::new();
        for token in tokens.into_iter().filter(|it| it.scope.oauth && !it.has_expired()) {
            let verbs = self.app.dispatcher.verbs_for(&Principal::token(&token.id)).await?;
            let tools = verbs.iter().map(|verb| verb.tool.clone()).collect();
            let Token { id, name, scope, .. } = token;
            let paths = scope.allowed_paths.iter().map(|it| it.display().to_string()).collect();
            described.push(OAuthToken::new(id, name, tools, paths, scope.shell, scope.read_only));
        }
        Ok(described)
    }

    /// Answers an authenticated request to `/mcp` or `/sse`.
    pub async fn respond(
        &self,
        client: &Client,
        mut head: Parts,
        body: Bytes,
    ) -> Result<Response, Fault> {
        message::check(&body)?;
        let sessions = self.sessions_of(client);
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
        client: &Client,
        query: Option<&str>,
        body: &[u8],
    ) -> Result<Response, Fault> {
        message::check(body)?;
        let sessions = self.sessions_of(client);
        let id = sse::session_id(query).ok_or_else(|| invalid("the URL lacks its sessionId"))?;
        if !sessions.sse.has(&id) {
            return Err(self.unknown_session(&id).await);
        }
        sessions.sse.post(&id, body)
    }

    fn sessions_of(&self, Client { token, by }: &Client) -> Arc<TokenSessions> {
        let key = (token.id.clone(), by.clone());
        let mut by_token = self.sessions_by_token();
        if let Some(sessions) = by_token.get(&key)
            && sessions.secret == token.hash
        {
            return sessions.clone();
        }
        let users = Vec::from_iter(by_token.iter().filter(|((_, by), _)| by.is_some()));
        if users.len() >= MAX_USERS
            && let Some(earliest) =
                users.iter().min_by_key(|it| it.1.created_at).map(|it| it.0.clone())
        {
            by_token.remove(&earliest);
        }
        let principal = Principal::token(&token.id);
        let backend = LocalBackend::new(self.app.clone(), principal, Origin::Http, by.clone());
        let tools = Arc::new(Tools::new(backend));
        let closed = CancellationToken::new();
        let sessions = Arc::new(TokenSessions {
            secret: token.hash,
            created_at: Instant::now(),
            streamable: Streamable::new(tools.clone(), closed.clone()),
            sse: SseSessions::new(tools, closed.clone()),
            _close_streams: closed.drop_guard(),
        });
        by_token.insert(key, sessions.clone());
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

    fn sessions_by_token(&self) -> MutexGuard<'_, HashMap<SessionsKey, Arc<TokenSessions>>> {
        self.sessions_by_token.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
