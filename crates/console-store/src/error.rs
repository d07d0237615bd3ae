//! The errors of opening the data folder, and of one operation on it.

use std::{
    io,
    path::{Path, PathBuf},
};

use ac_protocol::{ErrorCode, Fault};

pub(crate) const DATABASE: &str = "the console's database";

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
    /// The settings, or what they lead to, are not this console's.
    #[error("{0}")]
    Unusable(String),
    #[error(transparent)]
    Store(#[from] Error),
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
    #[error("the console's data is damaged: {0}")]
    Value(#[from] rusqlite::types::FromSqlError),
    #[error("the console's database failed: {0}")]
    Postgres(sqlx::Error),
    /// It is expected to pass. Only the console's log gets the cause, which can name hosts and users.
    #[error("{service} is unavailable: {cause}")]
    Unavailable { service: &'static str, cause: String },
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

    pub fn unavailable(service: &'static str, cause: impl ToString) -> Self {
        Self::Unavailable { service, cause: cause.to_string() }
    }

    /// Converts to the error that a client gets. An internal failure is logged too.
    pub fn into_fault(self) -> Fault {
        match self {
            Self::Refused(fault) => fault,
            Self::Unavailable { service, .. } => {
                tracing::warn!("{self}");
                let message = format!("{service} is unavailable; jobs go on, so try again soon");
                Fault::new(ErrorCode::Internal, message).with(Fault::RETRY, true)
            }
            failure => {
                tracing::error!("{failure}");
                Fault::new(ErrorCode::Internal, failure.to_string())
            }
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        /// The classes of SQLSTATE for a connection, a transaction's state or rollback, a sign-in, a missing
        /// database, a lack of resources, a lock and an operator's act.
        const PASSING: [&str; 8] = ["08", "25", "28", "3D", "40", "53", "55", "57"];
        let will_pass = match &error {
            sqlx::Error::Database(refusal) => {
                refusal.code().is_some_and(|code| PASSING.iter().any(|it| code.starts_with(it)))
            }
            sqlx::Error::Io(_)
            | sqlx::Error::Tls(_)
            | sqlx::Error::PoolTimedOut
            | sqlx::Error::Protocol(_) => true,
            _ => false,
        };
        if will_pass { Self::unavailable(DATABASE, error) } else { Self::Postgres(error) }
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        Self::unavailable("the console's object store", ac_os::describe(&error))
    }
}
