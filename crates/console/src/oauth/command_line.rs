//! The device flow by which a command line is signed in.

use std::{net::SocketAddr, sync::Arc};

use ac_console_api::{SIGN_IN_DEVICE_PATH, SIGN_IN_TOKEN_PATH, SignInStart, SignInToken};
use ac_console_store::{Error, is_name};
use ac_protocol::{
    ErrorCode,
    pairing::{DeviceCode, OAuthErrorCode, TokenRequest},
};
use axum::{
    Extension, Form, Json, Router,
    extract::{State, rejection::FormRejection},
    http::HeaderMap,
    routing::post,
};

use super::{OAuthRefusal, check_device_grant, device_code};
use crate::state::ServerState;

pub fn routes() -> Router<Arc<ServerState>> {
    Router::new()
        .route(&format!("/{SIGN_IN_DEVICE_PATH}"), post(start))
        .route(&format!("/{SIGN_IN_TOKEN_PATH}"), post(poll))
}

async fn start(
    State(server): State<Arc<ServerState>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    form: Result<Form<SignInStart>, FormRejection>,
) -> Result<Json<DeviceCode>, OAuthRefusal> {
    let Form(SignInStart { host }) = form?;
    let client = server.endpoint.proxies.client(peer, &headers);
    if !is_name(&host) {
        let message = "a computer's name has 1 to 64 printable characters";
        return Err(OAuthRefusal::new(OAuthErrorCode::InvalidRequest, message));
    } else if !server.auth.admit_sign_in(client).await? {
        let message = "too many sign-ins from this address; wait a minute";
        return Err(Error::refused(ErrorCode::Busy, message).into());
    }
    let codes = server.sign_in.start_command_line(client, host).await?;
    Ok(Json(device_code(codes, format!("{}cli", server.endpoint.base(&headers)))))
}

async fn poll(
    State(server): State<Arc<ServerState>>,
    form: Result<Form<TokenRequest>, FormRejection>,
) -> Result<Json<SignInToken>, OAuthRefusal> {
    let Form(request) = form?;
    check_device_grant(&request)?;
    let polled = server.sign_in.poll_command_line(request.device_code).await?;
    polled.map(Json).map_err(|code| match code {
        OAuthErrorCode::AccessDenied => OAuthRefusal::new(code, "it was denied in the browser"),
        _ => OAuthRefusal::new(code, ""),
    })
}
