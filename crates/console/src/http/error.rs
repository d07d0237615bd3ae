//! Turns errors into HTTP responses.

use ac_console_store::Error;
use ac_protocol::{ErrorCode, Fault};
use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

/// An error that is answered with a status and a JSON body.
pub struct ApiError(pub Error);

pub type ApiResult<T> = Result<T, ApiError>;

impl<E: Into<Error>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let fault = self.0.into_fault();
        fault_response(http_status(&fault), &fault)
    }
}

pub fn fault_response(status: StatusCode, fault: &Fault) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], fault.to_body().0).into_response()
}

pub fn http_status(fault: &Fault) -> StatusCode {
    match fault.code {
        ErrorCode::Invalid | ErrorCode::UnknownVerb => StatusCode::BAD_REQUEST,
        ErrorCode::Unauthorized => StatusCode::UNAUTHORIZED,
        ErrorCode::NotGranted => StatusCode::FORBIDDEN,
        ErrorCode::Failed => StatusCode::BAD_GATEWAY,
        ErrorCode::NotFound => StatusCode::NOT_FOUND,
        ErrorCode::Conflict | ErrorCode::Revoked => StatusCode::CONFLICT,
        ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorCode::TimedOut => StatusCode::REQUEST_TIMEOUT,
        ErrorCode::Busy => StatusCode::TOO_MANY_REQUESTS,
        ErrorCode::Internal if fault.asks_for_retry() => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
