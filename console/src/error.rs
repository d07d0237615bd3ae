use std::{
    io,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use ac_protocol::{ErrorCode, Fault};
use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

/// The console cannot start.
#[derive(Debug, thiserror::Error)]
pub enum ConsoleError {
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot open the console's database")]
    Database(#[from] rusqlite::Error),
    #[error("cannot use {}", path.display())]
    Open { path: PathBuf, source: ac_database::OpenError },
    #[error("{holder} is already serving {}; stop it, or set AC_CONSOLE_DIR to another folder", dir.display())]
    Held { dir: PathBuf, holder: String },
    #[error("cannot listen on {address}; choose another address with --listen")]
    Listen { address: SocketAddr, source: io::Error },
    #[error(
        "plain HTTP is served on loopback only; to listen on {0}, add --self-signed, or --tls-cert and --tls-key"
    )]
    PlainOffLoopback(SocketAddr),
    #[error("cannot use {}: {cause}", path.display())]
    Certificate { path: PathBuf, cause: String },
}

impl ConsoleError {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        let path = path.to_owned();
        move |source| Self::Io { action, path, source }
    }
}

/// One operation failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// For a reason that the caller can act on.
    #[error(transparent)]
    Refused(#[from] Fault),
    #[error("the console's database failed: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("the console's disk failed: {0}")]
    Disk(#[from] io::Error),
    #[error("the console's data is damaged: {0}")]
    Json(#[from] serde_json::Error),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn refused(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::Refused(Fault::new(code, message))
    }

    /// Logs what is the console's own failure.
    pub fn into_fault(self) -> Fault {
        match self {
            Self::Refused(fault) => fault,
            failure => {
                tracing::error!("{failure}");
                Fault::new(ErrorCode::Internal, failure.to_string())
            }
        }
    }
}

pub(crate) fn http_status(fault: &Fault) -> StatusCode {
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
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let fault = self.into_fault();
        (http_status(&fault), [(header::CONTENT_TYPE, "application/json")], fault.to_body().0)
            .into_response()
    }
}
