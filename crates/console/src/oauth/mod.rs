//! The OAuth endpoints, which need no credential: for machines, command lines and MCP clients.

mod command_line;
mod mcp;
mod pairing;

use std::sync::Arc;

use ac_console_store::{CODE_LIFETIME, Error, POLL_INTERVAL};
use ac_protocol::{
    ErrorCode,
    pairing::{DEVICE_GRANT, DeviceCode, OAuthError, OAuthErrorCode, TokenRequest},
};
use axum::{
    Json, Router,
    extract::rejection::FormRejection,
    http::StatusCode,
    response::{IntoResponse, Response},
};
pub use mcp::RESOURCE_METADATA_PATH;

use crate::{services::pairing::PairingCodes, state::ServerState};

/// A refusal in OAuth's form.
struct OAuthRefusal(StatusCode, OAuthError);

pub fn routes(server: &ServerState) -> Router<Arc<ServerState>> {
    pairing::routes().merge(command_line::routes()).merge(mcp::routes(server.endpoint.prefix()))
}

/// The first answer of a device flow. `page` is where a user decides.
fn device_code(PairingCodes { device_code, user_code }: PairingCodes, page: String) -> DeviceCode {
    let complete = format!("{page}?user_code={user_code}");
    let mut code = DeviceCode::new(device_code, user_code, page, CODE_LIFETIME.as_secs());
    code.verification_uri_complete = Some(complete);
    code.interval = Some(POLL_INTERVAL.as_secs());
    code
}

fn check_device_grant(request: &TokenRequest) -> Result<(), OAuthRefusal> {
    if request.grant_type == DEVICE_GRANT {
        return Ok(());
    }
    Err(OAuthRefusal::new(OAuthErrorCode::UnsupportedGrantType, "only the device flow is served"))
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
