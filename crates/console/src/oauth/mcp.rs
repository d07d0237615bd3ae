//! What an MCP client finds out and calls before and after its user's consent.

use std::sync::Arc;

use ac_protocol::{
    Id,
    pairing::{OAuthErrorCode, RevokeRequest},
};
use axum::{
    Form, Json, Router,
    body::Bytes,
    extract::{Path, State, rejection::FormRejection},
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
    routing::{get, post},
};
use serde_json::{Value, json};

use super::OAuthRefusal;
use crate::{
    http::with_any_origin,
    relay::PREFIX,
    services::mcp::{TokenForm, client::ClientMetadata, endpoint_of, issuer},
    state::ServerState,
};

/// RFC 9728. The resource's own path follows it.
pub const RESOURCE_METADATA_PATH: &str = ".well-known/oauth-protected-resource";
/// RFC 8414. The console's path prefix follows it.
const SERVER_METADATA_PATH: &str = ".well-known/oauth-authorization-server";
const TOKEN_PATH: &str = "oauth/mcp/token";
const REGISTER_PATH: &str = "oauth/mcp/register";
const REVOKE_PATH: &str = "oauth/mcp/revoke";
const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];

type Server = State<Arc<ServerState>>;

pub fn routes(prefix: &str) -> Router<Arc<ServerState>> {
    let routes = Router::new()
        // A prefix is a URL's path, in which no `{` is left. A `:` or a `*` is plain text.
        .without_v07_checks()
        .route(
            &format!("/{RESOURCE_METADATA_PATH}/{PREFIX}/{{machine}}/{{endpoint}}"),
            get(resource_metadata),
        )
        .route(&format!("/{SERVER_METADATA_PATH}{prefix}"), get(server_metadata))
        .route(&format!("/{TOKEN_PATH}"), post(token))
        .route(&format!("/{REGISTER_PATH}"), post(register))
        .route(&format!("/{REVOKE_PATH}"), post(revoke));
    with_any_origin(routes)
}

/// It is the same for any id, so it tells nobody which machines there are.
async fn resource_metadata(
    State(server): Server,
    Path((machine, endpoint)): Path<(Id, String)>,
    headers: HeaderMap,
) -> Result<Json<Value>, StatusCode> {
    let endpoint = endpoint_of(&format!("/{endpoint}")).ok_or(StatusCode::NOT_FOUND)?;
    let base = server.endpoint.base(&headers);
    Ok(Json(json!({
        "resource": format!("{base}{PREFIX}/{machine}/{endpoint}"),
        "authorization_servers": [issuer(&base)],
        "bearer_methods_supported": ["header"],
    })))
}

async fn server_metadata(State(server): Server, headers: HeaderMap) -> Json<Value> {
    let base = server.endpoint.base(&headers);
    Json(json!({
        "issuer": issuer(&base),
        "authorization_endpoint": format!("{base}authorize"),
        "token_endpoint": format!("{base}{TOKEN_PATH}"),
        "registration_endpoint": format!("{base}{REGISTER_PATH}"),
        "revocation_endpoint": format!("{base}{REVOKE_PATH}"),
        "response_types_supported": ["code"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "client_id_metadata_document_supported": true,
        "authorization_response_iss_parameter_supported": true,
    }))
}

async fn register(body: Bytes) -> Result<impl IntoResponse, OAuthRefusal> {
    let refusal =
        |code: &str, cause: String| OAuthRefusal::new(OAuthErrorCode::Other(code.into()), cause);
    let client: ClientMetadata = serde_json::from_slice(&body)
        .map_err(|error| refusal("invalid_client_metadata", error.to_string()))?;
    let (id, client) =
        client.register().map_err(|error| refusal("invalid_redirect_uri", error.to_string()))?;
    let registered = json!({
        "client_id": id,
        "client_name": client.client_name,
        "redirect_uris": client.redirect_uris,
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    });
    Ok((StatusCode::CREATED, Json(registered)))
}

async fn token(
    State(server): Server,
    headers: HeaderMap,
    form: Result<Form<TokenForm>, FormRejection>,
) -> Result<impl IntoResponse, OAuthRefusal> {
    let issued = server.mcp_tokens.issue(form?.0, server.endpoint.base(&headers)).await?;
    issued.map(Json).map_err(|code| OAuthRefusal::new(code, "sign in from the client again"))
}

async fn revoke(
    State(server): Server,
    form: Result<Form<RevokeRequest>, FormRejection>,
) -> Result<(), OAuthRefusal> {
    Ok(server.mcp_tokens.revoke(form?.0.token).await?)
}
