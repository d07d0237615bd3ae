//! MCP: the verbs as tools, for the holders of tokens and for the owner's own clients.
//!
//! `Tools` is the server that every transport runs. Over HTTP, the shape of a request and not its
//! path says which dialect the client speaks; `docs/mcp.md` has the rules.

mod address;
mod backend;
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

use ac_config::{Hashed, Token, Tokens};
use ac_dispatch::{AppState, Origin};
use ac_journal::Principal;
use ac_net::{http, http::Response};
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault, Id};
use ac_verb::invalid;
pub use address::Address;
pub use backend::{McpBackend, McpOp};
use bytes::Bytes;
use hyper::{Method, StatusCode, http::request::Parts};
pub use message::MAX_MESSAGE_BYTES;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::{backend::LocalBackend, sse::Sse, streamable::Streamable, tools::Tools};

const SESSION_HEADER: &str = "mcp-session-id";

pub struct Mcp {
    app: AppState,
    tokens: Tokens,
    has_tokens: watch::Sender<bool>,
    /// By token.
    tenants: Mutex<HashMap<Id, Arc<Tenant>>>,
}

/// The sessions of one token's secret, which no other can find.
struct Tenant {
    secret: Hashed,
    streamable: Streamable,
    sse: Sse,
    _streams: DropGuard,
}

/// A request with a valid token.
pub struct Admitted {
    head: Box<Parts>,
    token: Box<Token>,
    /// For a request to a `messages` path, the session that it names.
    post_back: Option<Option<String>>,
}

impl Mcp {
    pub fn new(app: AppState) -> Self {
        let tokens = Tokens::of(app.journal.dir());
        let mcp = Self { app, tokens, has_tokens: Default::default(), tenants: Mutex::default() };
        mcp.reload();
        mcp
    }

    pub fn has_tokens(&self) -> watch::Receiver<bool> {
        self.has_tokens.subscribe()
    }

    /// Ends the sessions of secrets that are void. Calls need no reload, since each reads the file.
    pub fn reload(&self) {
        let tokens = self.tokens.all().inspect_err(|it| tracing::warn!("{}", describe(it)));
        let tokens = tokens.unwrap_or_default();
        self.tenants().retain(|_, tenant| tokens.iter().any(|token| token.hash == tenant.secret));
        self.has_tokens.send_replace(!tokens.is_empty());
    }

    /// Runs an errand for a client that the owner has started, under a token's terms if one is named.
    pub async fn run_local(&self, token: Option<Id>, errand: McpOp) -> Result<Bytes, Fault> {
        let pairing = token.as_ref().map_or_else(Principal::local, Principal::token);
        LocalBackend::new(self.app.clone(), pairing, Origin::Local).run(errand).await
    }

    pub fn admit(&self, head: &Parts, address: &Address) -> Result<Admitted, Fault> {
        let config = self.app.config.current();
        if head.headers.contains_key("origin")
            && !http::text(head, "origin").is_some_and(|it| http::is_own_host(it, &config))
        {
            return Err(Fault::new(ErrorCode::Policy, "requests from this web page are refused"));
        }
        let secret = address.secret.unwrap_or_else(|| http::bearer(head));
        let token = self.tokens.authenticate(secret)?.into();
        let post_back = address.is_post_back.then(|| sse::session_named(head.uri.query()));
        let mut head = Box::new(head.clone());
        // Nothing further in has any use for the secret, so nothing can log it.
        head.uri = Default::default();
        head.headers.remove("authorization");
        head.extensions.insert(address.post_back());
        Ok(Admitted { head, token, post_back })
    }

    pub async fn answer(&self, admitted: Admitted, body: Bytes) -> Result<Response, Fault> {
        let Admitted { head, token, post_back } = admitted;
        message::check(&body)?;
        let (tenant, session) = (self.tenant(&token), http::text(&head, SESSION_HEADER));
        match (post_back, session) {
            (Some(_), _) if head.method != Method::POST => Ok(Response::refusal(
                StatusCode::METHOD_NOT_ALLOWED,
                ErrorCode::Invalid,
                "use POST",
            )),
            (Some(None), _) => Err(invalid("the URL lacks its sessionId")),
            (Some(Some(session)), _) if tenant.sse.has(&session) => {
                tenant.sse.post(&session, &body)
            }
            (Some(Some(session)), _) => Err(self.no_session(&session).await),
            (None, Some(session)) if !tenant.streamable.has(session).await => {
                Err(self.no_session(session).await)
            }
            (None, None) if head.method == Method::GET && !streamable::is_modern(&head) => {
                Ok(tenant.sse.open(head.extensions.get().copied().unwrap_or_default()))
            }
            (None, _) => Ok(tenant.streamable.answer(*head, body).await),
        }
    }

    fn tenant(&self, token: &Token) -> Arc<Tenant> {
        let mut tenants = self.tenants();
        if let Some(tenant) = tenants.get(&token.id).filter(|it| it.secret == token.hash) {
            return tenant.clone();
        }
        let attendant =
            LocalBackend::new(self.app.clone(), Principal::token(&token.id), Origin::Http);
        let first = Arc::new(Tools::alone(attendant));
        let tools = move || first.sibling();
        let streams = CancellationToken::new();
        let tenant = Arc::new(Tenant {
            secret: token.hash.clone(),
            streamable: Streamable::new(tools.clone(), streams.clone()),
            sse: Sse::new(tools, streams.clone()),
            _streams: streams.drop_guard(),
        });
        tenants.insert(token.id.clone(), tenant.clone());
        tenant
    }

    async fn no_session(&self, session: &str) -> Fault {
        let tenants: Vec<_> = self.tenants().values().cloned().collect();
        for tenant in tenants {
            if tenant.sse.has(session) || tenant.streamable.has(session).await {
                return Fault::new(ErrorCode::NotGranted, "this session is another token's");
            }
        }
        Fault::new(ErrorCode::NotFound, "Session not found")
    }

    fn tenants(&self) -> MutexGuard<'_, HashMap<Id, Arc<Tenant>>> {
        self.tenants.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
