//! The errors of opening the data folder, and of one operation on it.

use std::{
    io,
    path::{Path, PathBuf},
};

use ac_protocol::{ErrorCode, Fault};

/// The data folder cannot be opened or copied.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot open the console's database")]
    Database(#[from] rusqlite::Error),
    #[error("cannot use {}", path.display())]
    Open { path: PathBuf, source: ac_database::OpenError },
    #[error("{holder} is already serving {}; stop it, or set AC_CONSOLE_DIR to another folder", dir.display())]
    Held { dir: PathBuf, holder: String },
}

impl OpenError {
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        let path = path.to_owned();
        move |source| Self::Io { action, path, source }
    }
}

/// One operation failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request is refused, for a reason that the caller can act on.
    #[error(transparent)]
    Refused(#[from] Fault),
    #[error("the console's database failed: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("the console's disk failed: {0}")]
    Disk(#[from] io::Error),
    #[error("the console's data is damaged: {0}")]
    Json(#[from] serde_json::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Names the input field that a refusal is about, so that a form can point at it.
    #[must_use]
    pub fn about(self, field: &str) -> Self {
        match self {
            Self::Refused(fault) => Self::Refused(fault.with("field", field)),
            other => other,
        }
    }

    pub fn refused(code: ErrorCode, message: impl Into<String>) -> Self {
        Self::Refused(Fault::new(code, message))
    }

    /// Converts to the error that a client gets. An internal failure is logged too.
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
