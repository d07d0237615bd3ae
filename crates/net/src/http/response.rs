use ac_protocol::{Blob, ErrorCode, Fault};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use hyper::StatusCode;

pub struct Response {
    pub status: StatusCode,
    pub headers: Vec<(&'static str, String)>,
    pub body: Body,
}

pub enum Body {
    Whole(Bytes),
    Stream(BoxStream<'static, Bytes>),
}

impl Response {
    pub const JSON: &str = "application/json";
    pub const EVENTS: &str = "text/event-stream";

    pub fn new(status: StatusCode, content_type: &str, body: Body) -> Self {
        // The last keeps nginx from holding a live stream back.
        let headers = [
            ("content-type", content_type),
            ("cache-control", "no-store"),
            ("x-accel-buffering", "no"),
        ];
        Self { status, headers: headers.map(|(name, value)| (name, value.into())).into(), body }
    }

    pub fn json(status: StatusCode, body: Blob) -> Self {
        Self::new(status, Self::JSON, Body::Whole(body.0))
    }

    /// For a refusal whose code alone would give another status.
    pub fn refusal(status: StatusCode, code: ErrorCode, message: &str) -> Self {
        Self::json(status, Fault::new(code, message).to_body())
    }
}

impl From<Fault> for Response {
    fn from(fault: Fault) -> Self {
        Self::json(status_of(&fault.code), fault.to_body())
    }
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
