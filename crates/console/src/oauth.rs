//! The OAuth endpoints for pairing, which need no credential.

use std::{net::SocketAddr, sync::Arc};

use ac_console_store::{CODE_LIFETIME, Error, POLL_INTERVAL, is_name};
use ac_protocol::{
    ErrorCode,
    pairing::{
        self, DeviceCode, DeviceRequest, OAuthError, OAuthErrorCode, RevokeRequest, Token,
        TokenRequest,
    },
};
use axum::{
    Extension, Form, Json, Router,
    extract::{State, rejection::FormRejection},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};

use crate::{services::pairing::PairingCodes, state::AppState};

const MAX_CAPABILITIES: usize = 256;

pub fn routes() -> Router<Arc<AppState>> {
    Router::new()
        .route(&format!("/{}", pairing::DEVICE_PATH), post(device))
        .route(&format!("/{}", pairing::TOKEN_PATH), post(token))
        .route(&format!("/{}", pairing::REVOKE_PATH), post(revoke))
}

/// A refusal in OAuth's form.
struct OAuthRefusal(StatusCode, OAuthError);

async fn device(
    State(app): State<Arc<AppState>>,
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
    let PairingCodes { device_code, user_code } = app.pairing.start(client, request).await?.ok_or_else(|| {
        let message = "the enrolment token is wrong, used or expired; get a new one with `ac-agent console enrol`";
        OAuthRefusal::new(OAuthErrorCode::InvalidGrant, message)
    })?;
    let page = format!("{}device", app.endpoint.base(&headers));
    let complete = format!("{page}?user_code={user_code}");
    let mut code = DeviceCode::new(device_code, user_code, page, CODE_LIFETIME.as_secs());
    code.verification_uri_complete = Some(complete);
    code.interval = Some(POLL_INTERVAL.as_secs());
    Ok(Json(code))
}

async fn token(
    State(app): State<Arc<AppState>>,
    form: Result<Form<TokenRequest>, FormRejection>,
) -> Result<Json<Token>, OAuthRefusal> {
    let Form(request) = form?;
    if request.grant_type != pairing::DEVICE_GRANT {
        return Err(OAuthRefusal::new(
            OAuthErrorCode::UnsupportedGrantType,
            "only the device flow is served",
        ));
    }
    let redeemed = app.pairing.poll(request.device_code).await?;
    let (machine, token) = redeemed.map_err(|code| OAuthRefusal::new(code, ""))?;
    tracing::info!("{:?} is paired", machine.name);
    Ok(Json(Token::new(token, app.id.clone(), machine.id, machine.name)))
}

/// As RFC 7009 says, a token that is unknown or already revoked is no error.
async fn revoke(
    State(app): State<Arc<AppState>>,
    form: Result<Form<RevokeRequest>, FormRejection>,
) -> Result<(), OAuthRefusal> {
    let Form(request) = form?;
    app.pairing.unpair(request).await?;
    Ok(())
}

impl OAuthRefusal {
    fn new(code: OAuthErrorCode, description: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, OAuthError::new(code, description))
    }
}

impl From<Error> for OAuthRefusal {
    fn from(error: Error) -> Self {
        let fault = error.into_fault();
        match fault.code {
            ErrorCode::Busy => Self(
                StatusCode::TOO_MANY_REQUESTS,
                OAuthError::new(OAuthErrorCode::SlowDown, fault.message),
            ),
            _ => Self(
                StatusCode::INTERNAL_SERVER_ERROR,
                OAuthError::new(OAuthErrorCode::ServerError, fault.message),
            ),
        }
    }
}

impl From<FormRejection> for OAuthRefusal {
    fn from(rejection: FormRejection) -> Self {
        Self::new(OAuthErrorCode::InvalidRequest, rejection.body_text())
    }
}

impl IntoResponse for OAuthRefusal {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}
