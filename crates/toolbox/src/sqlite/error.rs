use ac_protocol::{ErrorCode, Fault};

#[derive(Debug, thiserror::Error)]
pub enum SqlError {
    #[error("sql must be exactly one statement, with no NUL character")]
    NotOne,
    #[error(
        "the statement is not allowed: ATTACH, DETACH, VACUUM INTO, extensions and most pragmas that set something are refused"
    )]
    Forbidden,
    #[error("this machine is read-only, and the statement writes")]
    ReadOnly,
    #[error("the statement was stopped, and changed nothing: {0}")]
    Limit(String),
    #[error("SQLite: {:.500}", .0.to_string())]
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{AuthorizationForStatementDenied, DiskFull, TooBig};
        match error.sqlite_error_code() {
            Some(AuthorizationForStatementDenied) => Self::Forbidden,
            Some(TooBig) => Self::Limit("it, or a value or a row in it, is too big".into()),
            Some(DiskFull) => Self::Limit("the database grew too much, or the disk is full".into()),
            // A refused function has no code of its own.
            _ if error.to_string().starts_with("not authorized") => Self::Forbidden,
            _ => Self::Sqlite(error),
        }
    }
}

impl From<SqlError> for Fault {
    fn from(error: SqlError) -> Self {
        let code = match error {
            SqlError::NotOne => ErrorCode::Invalid,
            SqlError::Forbidden | SqlError::ReadOnly => ErrorCode::Policy,
            SqlError::Limit(_) | SqlError::Sqlite(_) => ErrorCode::Failed,
        };
        Self::new(code, error.to_string())
    }
}
