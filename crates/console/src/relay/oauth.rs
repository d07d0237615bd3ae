//! Relays MCP for the clients that the console's users have authorized.

use std::time::Duration;

use ac_console_store::{Error, Result, json_bounds};
use ac_protocol::{
    ErrorCode, Fault, Id,
    relay::{Delegation, OAUTH_TOKENS_PATH, OAuthToken, Relay},
};
use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use tokio::time::timeout;

use super::{Forwarder, PREFIX, send};
use crate::{
    http::error::{ApiError, fault_response},
    oauth::RESOURCE_METADATA_PATH,
    services::{auth::bearer, mcp::McpTokens},
    state::ServerState,
};

const LIST_TIMEOUT: Duration = Duration::from_secs(10);

/// Forwards a request to one of a machine's MCP endpoints. A refusal for want of a token tells the
/// client where to get one.
pub async fn forward(
    server: &ServerState,
    machine: Id,
    endpoint: &str,
    path: String,
    request: Request,
) -> Response {
    let base = server.endpoint.base(request.headers());
    let metadata = format!("{base}{RESOURCE_METADATA_PATH}/{PREFIX}/{machine}/{endpoint}");
    let secret = bearer(request.headers()).map(String::from);
    let error = if secret.is_some() { r#"error="invalid_token", "# } else { "" };
    let mut response = match secret {
        None => unauthorized(),
        Some(secret) if McpTokens::is_access_token(&secret) => {
            let delegated = delegate(server, secret, machine, path, request).await;
            delegated.unwrap_or_else(|error| ApiError(error).into_response())
        }
        Some(_) => super::forward(&server.relay, &machine, path, request).await,
    };
    if response.status() == StatusCode::UNAUTHORIZED
        && let Ok(challenge) =
            HeaderValue::try_from(format!(r#"Bearer {error}resource_metadata="{metadata}""#))
    {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}

async fn delegate(
    server: &ServerState,
    secret: String,
    machine: Id,
    path: String,
    mut request: Request,
) -> Result<Response> {
    let found = server.mcp_tokens.authenticate(secret, machine.clone()).await?;
    let Some((session, (caller, delegation))) =
        found.as_ref().and_then(|it| it.0.session.clone()).zip(found)
    else {
        return Ok(unauthorized());
    };
    server.auth.admit(&caller, request.extensions())?;
    request.headers_mut().remove(header::AUTHORIZATION);
    request.extensions_mut().insert(delegation);
    let response = super::forward(&server.relay, &machine, path, request).await;
    if response.body().size_hint().exact().is_some() {
        return Ok(response);
    }
    let revoked = server.mcp_tokens.revocation(session);
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().take_until(revoked))))
}

impl Forwarder {
    /// Asks a machine for the tokens that the console's users may use. An older agent has none.
    pub async fn oauth_tokens(&self, machine: &Id, by: String) -> Result<Vec<OAuthToken>> {
        let mut relay = Relay::new(
            ac_os::new_id(),
            "GET".into(),
            OAUTH_TOKENS_PATH.into(),
            Default::default(),
            Default::default(),
        );
        relay.delegation = Some(Delegation::new(by, None));
        let Ok(Ok(response)) = timeout(LIST_TIMEOUT, send(self, machine, relay)).await else {
            let message =
                "the machine is offline or does not answer; try again when it is connected";
            return Err(Error::refused(ErrorCode::Conflict, message));
        };
        if response.first.status != StatusCode::OK {
            return Ok(Vec::new());
        }
        Ok(json_bounds::PANEL.parse(&response.first.body)?)
    }
}

fn unauthorized() -> Response {
    let fault =
        Fault::new(ErrorCode::Unauthorized, "the token is missing, wrong, expired or revoked");
    fault_response(StatusCode::UNAUTHORIZED, &fault)
}
