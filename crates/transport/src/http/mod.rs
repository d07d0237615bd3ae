//! Everything that the agent serves over HTTP: one axum router, behind two loopback listeners and
//! the console's relay.
//!
//! A handler checks all that it can from a request's head before it reads the body, so the body of
//! an unauthorized request is never buffered.

pub(crate) mod body;
mod connections;
pub(crate) mod headers;
pub mod listener;
mod mcp;
pub(crate) mod response;

use std::{sync::Arc, time::Duration};

use ac_config::Folders;
use ac_dispatch::AppState;
use ac_mcp::Mcp;
use ac_protocol::{ErrorCode, Fault};
use ac_v2_verbs::ClaudeDesktop;
use axum::{
    Extension, Router,
    extract::{Request, State},
    http::StatusCode,
    middleware::{Next, from_fn_with_state, map_response},
    response::Response,
};
use tokio::sync::watch;
use tower::ServiceExt;

use self::response::Rejection;
use crate::{limits::RateLimiter, link_status::LinkStatus, rest};

/// The rate of requests with no valid token, each of which costs a read of the disk.
const ANONYMOUS_BURST: u32 = 500;
const ANONYMOUS_PERIOD: Duration = Duration::from_secs(5);

pub struct HttpServer {
    app: AppState,
    router: Router,
    pub(crate) mcp: Arc<Mcp>,
}

/// Where a request arrived. Every request carries this as an extension.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ListenerKind {
    /// The TLS port, which serves the REST API, MCP and the metrics.
    Legacy,
    /// The plain port, for MCP clients, which would not accept a self-signed certificate.
    Mcp,
    /// The console's relay, which anyone who can reach the console can use.
    Relay,
}

/// Counted separately, so that callers on the internet cannot use up loopback's allowance.
struct AnonymousLimits {
    loopback: RateLimiter,
    relay: RateLimiter,
}

impl HttpServer {
    pub fn new(
        app: AppState,
        folders: &Folders,
        link: watch::Receiver<LinkStatus>,
        desktop: ClaudeDesktop,
    ) -> Self {
        let mcp = Arc::new(Mcp::new(app.clone()));
        let limits = Arc::new(AnonymousLimits {
            loopback: RateLimiter::new(ANONYMOUS_BURST, ANONYMOUS_PERIOD),
            relay: RateLimiter::new(ANONYMOUS_BURST, ANONYMOUS_PERIOD),
        });
        // A request passes the last layer first.
        let router = rest::router(app.clone(), folders, link, desktop)
            .merge(mcp::router(app.clone(), mcp.clone()))
            .layer(from_fn_with_state(limits, limit_anonymous_requests))
            .layer(from_fn_with_state(app.clone(), check_host))
            .layer(map_response(async |response| response::disable_caching(response)));
        Self { app, router, mcp }
    }

    pub(crate) async fn respond(&self, listener: ListenerKind, mut request: Request) -> Response {
        request.extensions_mut().insert(listener);
        let Ok(response) = self.router.clone().oneshot(request).await;
        response
    }
}

/// Refuses DNS rebinding: a web page can point its own name at loopback, but cannot hide that name.
async fn check_host(
    State(app): State<AppState>,
    Extension(listener): Extension<ListenerKind>,
    request: Request,
    next: Next,
) -> Result<Response, Rejection> {
    if listener != ListenerKind::Relay
        && !headers::names_allowed_host(request.headers(), "host", &app.config.current())
    {
        let message = "this Host is not allowed; \
            the machine's owner can list it under allowed_hosts in agent.toml";
        return Err(Fault::new(ErrorCode::Policy, message).into());
    }
    Ok(next.run(request).await)
}

/// Counts a request that needs no token before it runs, and any other once its token is refused.
async fn limit_anonymous_requests(
    State(limits): State<Arc<AnonymousLimits>>,
    Extension(listener): Extension<ListenerKind>,
    request: Request,
    next: Next,
) -> Result<Response, Rejection> {
    if rest::is_public(listener, &request) {
        limits.count(listener)?;
        return Ok(next.run(request).await);
    }
    let response = next.run(request).await;
    if response.status() == StatusCode::UNAUTHORIZED {
        limits.count(listener)?;
    }
    Ok(response)
}

impl AnonymousLimits {
    fn count(&self, listener: ListenerKind) -> Result<(), Fault> {
        let limiter = if listener == ListenerKind::Relay { &self.relay } else { &self.loopback };
        if limiter.try_acquire() {
            return Ok(());
        }
        let message = "too many requests have come with no valid token; try again later";
        Err(Fault::new(ErrorCode::Busy, message))
    }
}
