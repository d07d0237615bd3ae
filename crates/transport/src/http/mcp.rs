//! MCP's routes, `[/SECRET]/{mcp,sse}[/messages]`, and their authentication.

use std::sync::Arc;

use ac_dispatch::AppState;
use ac_mcp::{Client, MAX_MESSAGE_BYTES, Mcp};
use ac_protocol::{
    ErrorCode, Fault,
    relay::{Delegation, OAUTH_TOKENS_PATH},
};
use ac_verb::invalid;
use axum::{
    Router,
    extract::{FromRequestParts, RawPathParams, State},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{any, get},
};

use super::{body::UnreadBody, headers, response::Rejection};

#[derive(Clone)]
struct McpState {
    app: AppState,
    mcp: Arc<Mcp>,
}

/// Extracts the client. It rejects a wrong secret, and a request from a foreign web page.
struct Authenticated(Client);

pub fn router(app: AppState, mcp: Arc<Mcp>) -> Router {
    let mut router = Router::new();
    // The secret may be in the path, for clients that cannot set a header.
    for path in ["/mcp", "/sse", "/{secret}/mcp", "/{secret}/sse"] {
        router = router
            .route(path, any(endpoint))
            .route(&format!("{path}/"), any(endpoint))
            .route(&format!("{path}/messages"), any(messages));
    }
    router.route(OAUTH_TOKENS_PATH, get(oauth_tokens)).with_state(McpState { app, mcp })
}

async fn endpoint(
    State(state): State<McpState>,
    Authenticated(client): Authenticated,
    head: Parts,
    body: UnreadBody,
) -> Result<Response, Rejection> {
    let body = body.read(MAX_MESSAGE_BYTES).await?;
    Ok(state.mcp.respond(&client, head, body.bytes).await?)
}

/// Takes a message from a client of the 2024-11-05 transport.
async fn messages(
    State(state): State<McpState>,
    Authenticated(client): Authenticated,
    head: Parts,
    body: UnreadBody,
) -> Result<Response, Rejection> {
    let body = body.read(MAX_MESSAGE_BYTES).await?;
    if head.method != "POST" {
        return Err(Rejection::with_status(StatusCode::METHOD_NOT_ALLOWED, &invalid("use POST")));
    }
    Ok(state.mcp.post_message(&client, head.uri.query(), &body.bytes).await?)
}

/// Only the console itself can ask, since no header becomes a [`Delegation`].
async fn oauth_tokens(State(state): State<McpState>, head: Parts) -> Result<Response, Rejection> {
    if head.extensions.get::<Delegation>().is_none() {
        return Err(Fault::new(ErrorCode::Unauthorized, "this is only for the console").into());
    }
    let tokens = serde_json::json!(state.mcp.oauth_tokens().await?).to_string();
    Ok(([(header::CONTENT_TYPE, "application/json")], tokens).into_response())
}

impl FromRequestParts<McpState> for Authenticated {
    type Rejection = Rejection;

    async fn from_request_parts(head: &mut Parts, state: &McpState) -> Result<Self, Rejection> {
        if head.headers.contains_key(header::ORIGIN)
            && !headers::names_allowed_host(&head.headers, "origin", &state.app.config.current())
        {
            let message = "requests from this web page are refused";
            return Err(Fault::new(ErrorCode::Policy, message).into());
        }
        if let Some(delegation) = head.extensions.get::<Delegation>() {
            return Ok(Self(state.mcp.authenticate_delegated(delegation)?));
        }
        let params = RawPathParams::from_request_parts(head, state).await;
        let secret = match params.as_ref().map(|params| params.iter().next()) {
            Ok(Some((_, secret))) => secret,
            Ok(None) => headers::bearer(&head.headers),
            Err(_not_utf8) => "",
        };
        Ok(Self(state.mcp.authenticate(secret)?))
    }
}
