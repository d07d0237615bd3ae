//! JSON responses, and the HTTP status of each error code.

use ac_protocol::{Blob, ErrorCode, Fault};
use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};

/// A response that ends a request before its handler has finished.
pub struct Rejection {
    status: StatusCode,
    body: Blob,
}

impl Rejection {
    /// Rejects with another status than the fault's code would give.
    pub fn with_status(status: StatusCode, fault: &Fault) -> Self {
        Self { status, body: fault.to_body() }
    }

    /// Tells the relay that a request's head is acceptable, so the whole request may be sent.
    pub fn send_whole_request() -> Self {
        Self { status: StatusCode::CONTINUE, body: Blob::default() }
    }
}

impl<E: Into<Fault>> From<E> for Rejection {
    fn from(error: E) -> Self {
        let fault = error.into();
        Self::with_status(status_of(&fault.code), &fault)
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        json(self.status, self.body)
    }
}

pub fn json(status: StatusCode, body: Blob) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body.0).into_response()
}

/// Makes the response for an error outside the router, with the headers that the router would add.
pub fn standalone_error(status: StatusCode, fault: &Fault) -> Response {
    disable_caching(json(status, fault.to_body()))
}

/// Keeps proxies from storing a response, and nginx from buffering a live stream.
pub fn disable_caching(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

pub fn status_of(code: &ErrorCode) -> StatusCode {
    match code {
        ErrorCode::Invalid => StatusCode::BAD_REQUEST,
        ErrorCode::Unauthorized => StatusCode::UNAUTHORIZED,
        ErrorCode::BadSignature
        | ErrorCode::NotGranted
        | ErrorCode::Policy
        | ErrorCode::Unenforceable => StatusCode::FORBIDDEN,
        ErrorCode::NotFound | ErrorCode::UnknownVerb => StatusCode::NOT_FOUND,
        ErrorCode::Conflict | ErrorCode::StaleGrants => StatusCode::CONFLICT,
        ErrorCode::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorCode::Busy => StatusCode::TOO_MANY_REQUESTS,
        ErrorCode::Failed | ErrorCode::SpawnFailed => StatusCode::BAD_GATEWAY,
        ErrorCode::TimedOut => StatusCode::GATEWAY_TIMEOUT,
        ErrorCode::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
