use ac_protocol::{Blob, ErrorCode, Fault};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use hyper::StatusCode;

pub struct Response {
    pub status: StatusCode,
    pub body: Body,
}

pub enum Body {
    Json(Bytes),
    Metrics(Bytes),
    /// Server-sent events.
    Events(BoxStream<'static, Bytes>),
}

impl Response {
    pub fn json(status: StatusCode, body: Blob) -> Self {
        Self { status, body: Body::Json(body.0) }
    }

    pub fn headers(&self) -> [(&'static str, &'static str); 3] {
        let content_type = match self.body {
            Body::Json(_) => "application/json",
            Body::Metrics(_) => crate::doors::metrics::CONTENT_TYPE,
            Body::Events(_) => "text/event-stream",
        };
        // The last keeps nginx from holding a live stream back.
        [("content-type", content_type), ("cache-control", "no-store"), ("x-accel-buffering", "no")]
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
