//! The device flow by which a machine is paired, and the revocation of its credential.

use std::{net::SocketAddr, sync::Arc};

use ac_console_store::is_name;
use ac_protocol::pairing::{
    self, DeviceCode, DeviceRequest, OAuthErrorCode, RevokeRequest, Token, TokenRequest,
};
use axum::{
    Extension, Form, Json, Router,
    extract::{State, rejection::FormRejection},
    http::HeaderMap,
    routing::post,
};

use super::{OAuthRefusal, check_device_grant, device_code};
use crate::state::ServerState;

const MAX_CAPABILITIES: usize = 256;

pub fn routes() -> Router<Arc<ServerState>> {
    Router::new()
        .route(&format!("/{}", pairing::DEVICE_PATH), post(device))
        .route(&format!("/{}", pairing::TOKEN_PATH), post(token))
        .route(&format!("/{}", pairing::REVOKE_PATH), post(revoke))
}

async fn device(
    State(app): State<Arc<ServerState>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    form: Result<Form<DeviceRequest>, FormRejection>,
) -> Result<Json<DeviceCode>, OAuthRefusal> {
    let Form(request) = form?;
    let capabilities = request.scope.split_whitespace().count();
    if !is_name(&request.name) || !is_name(&request.os) || capabilities > MAX_CAPABILITIES {
        let message = "a machine's name and system have 1 to 64 printable characters";
        return Err(OAuthRefusal::new(OAuthErrorCode::InvalidRequest, message));
    }
    let client = app.endpoint.proxies.client(peer, &headers);
    let codes = app.pairing.start(client, request).await?.ok_or_else(|| {
        let message = "the enrolment token is wrong, used or expired; get a new one with `ac-agent console enrol`";
        OAuthRefusal::new(OAuthErrorCode::InvalidGrant, message)
    })?;
    Ok(Json(device_code(codes, format!("{}device", app.endpoint.base(&headers)))))
}

async fn token(
    State(app): State<Arc<ServerState>>,
    form: Result<Form<TokenRequest>, FormRejection>,
) -> Result<Json<Token>, OAuthRefusal> {
    let Form(request) = form?;
    check_device_grant(&request)?;
    let redeemed = app.pairing.poll(request.device_code).await?;
    let (machine, token) = redeemed.map_err(|code| OAuthRefusal::new(code, ""))?;
    tracing::info!("{:?} is paired", machine.name);
    Ok(Json(Token::new(token, app.id.clone(), machine.id, machine.name)))
}

/// As RFC 7009 says, a token that is unknown or already revoked is no error.
async fn revoke(
    State(app): State<Arc<ServerState>>,
    form: Result<Form<RevokeRequest>, FormRejection>,
) -> Result<(), OAuthRefusal> {
    let Form(request) = form?;
    app.pairing.unpair(request).await?;
    Ok(())
}
