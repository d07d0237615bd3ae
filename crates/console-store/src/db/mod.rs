//! The console's database. Each function that is handed a [`Db`] runs in one transaction.

mod agents;
mod audit;
mod bindings;
mod conversations;
mod diffs;
mod ephemeral_tokens;
mod files;
mod jobs;
mod log_index;
mod logs;
mod machines;
mod notifications;
mod pairing;
mod queue;
mod requests;
mod retention;
mod secrets;
mod tokens;
mod usage;
mod uses;

use std::path::Path;

use ac_database::{Database, Durability, Schema};
use ac_protocol::{ErrorCode, Id};
pub use agents::MAX_SYSTEM_PROMPT_BYTES;
pub use audit::NewAuditEntry;
pub use conversations::Members;
pub use diffs::diff_not_stored;
pub use ephemeral_tokens::EphemeralToken;
pub use files::UPLOAD_AGE;
pub use jobs::{JobRow, no_such_job};
pub use log_index::{IndexPart, SeekPoint};
pub use logs::{ConvertedLog, LogPosition, LogUnit, OldLog};
pub use machines::{Candidate, CredentialRow, grants_frame, is_name, validate_labels};
pub use notifications::{Delivery, Notification};
pub use pairing::{CODE_LIFETIME, POLL_INTERVAL, PairingDecision};
pub use queue::{LabelInput, LabelJob, Lane, WaitingLane};
pub use requests::{OpenRequest, RequestChange, Submission};
use rusqlite::{Connection, Params, Row, types::FromSqlError};
use serde::de::DeserializeOwned;
pub use usage::UncountedRange;
pub use uses::{ADD_SCHEDULE, job_in};

use crate::{Error, OpenError, Result, Retention, RetentionChange, crash_point};

/// The migrations. The schema's version covers the format of the log files too.
pub(crate) const SCHEMA: Schema = Schema(&[
    include_str!("migrations/1_first.sql"),
    include_str!("migrations/2_checksummed_logs.sql"),
]);

#[derive(Clone)]
pub struct Store(Database);

#[derive(Clone, Copy)]
pub struct Db<'a>(&'a Connection);

impl Store {
    /// Opens and migrates the database. Returns the console's permanent id and its retention
    /// settings too.
    pub(crate) fn open(
        path: &Path,
        change: RetentionChange,
    ) -> Result<(Self, Id, Retention), OpenError> {
        let mut connection = SCHEMA.open(path).map_err(unusable(path))?;
        crash_point("migrated");
        let sql =
            "INSERT INTO console (id, place) SELECT ?, '' WHERE NOT EXISTS (SELECT 1 FROM console)";
        connection.execute(sql, [ac_os::new_id().as_str()])?;
        let file_identity = ac_os::files::identity(path).map_err(OpenError::io("inspect", path))?;
        fence_restored_requests(&mut connection, &file_identity)
            .map_err(|error| OpenError::io("update", path)(std::io::Error::other(error)))?;
        let id = connection.query_one("SELECT id FROM console", [], |row| id(row, 0))?;
        let retention = retention::update_settings(&connection, change)?;
        Ok((Self(Database::share(connection, path)?), id, retention))
    }

    /// Runs queries on one snapshot of the database. They wait for no write.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.read(|connection| work(Db(connection))).await
    }

    /// Runs a transaction, and fsyncs it before it returns.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.write(Durability::Synced, |connection| work(Db(connection))).await
    }

    /// Runs a transaction without fsync. It survives a crash but not a power cut, which is enough
    /// for what a machine would report again.
    pub async fn write_unsynced<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.write(Durability::Lazy, |connection| work(Db(connection))).await
    }
}

impl Db<'_> {
    fn execute(self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(params)?)
    }

    fn all<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.0.prepare_cached(sql)?.query_map(params, read)?.collect::<Result<_, _>>()?)
    }

    fn first<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.0.prepare_cached(sql)?.query_map(params, read)?.next().transpose()?)
    }

    /// Runs a query whose rows are a name and a count.
    fn named_counts(self, sql: &str) -> Result<Vec<(String, i64)>> {
        self.all(sql, [], |row| row.try_into())
    }

    fn count(self, sql: &str, params: impl Params) -> Result<u32> {
        Ok(self.first(sql, params, |row| row.get(0))?.unwrap_or(0))
    }
}

pub(crate) fn unusable(path: &Path) -> impl FnOnce(ac_database::OpenError) -> OpenError {
    move |source| OpenError::Open { path: path.to_owned(), source }
}

/// Keeps a restored backup from running a request twice. The copy is recognised by its file's
/// identity. A request that it shows as unsent may have been sent since, so each is addressed to a
/// journal that no machine has. The machine then gives its recorded answer or `outcome_unknown`,
/// and does not run it.
fn fence_restored_requests(connection: &mut Connection, file_identity: &str) -> Result<()> {
    let transaction = connection.transaction()?;
    let stored: String =
        transaction.query_one("SELECT place FROM console", [], |row| row.get(0))?;
    transaction.execute("UPDATE console SET place = ?1 WHERE place != ?1", [file_identity])?;
    if !ac_os::files::is_same_identity(&stored, file_identity) {
        let sql =
            "UPDATE requests SET sent = 1, journal = 'unknown' WHERE answered = 0 AND sent = 0";
        transaction.execute(sql, [])?;
        Db(&transaction).fence_restored_queue(crate::now())?;
    }
    Ok(transaction.commit()?)
}

fn optional_id(row: &Row, column: usize) -> rusqlite::Result<Option<Id>> {
    row.get_ref(column)?.as_str_or_null()?.map(|_| id(row, column)).transpose()
}

/// Applies the default page size, and refuses one that is too large.
fn page_size(asked: Option<u32>) -> Result<u32> {
    const DEFAULT: u32 = 50;
    const MAX: u32 = 1000;
    match asked.unwrap_or(DEFAULT) {
        size @ ..=MAX => Ok(size),
        _ => Err(Error::refused(ErrorCode::Invalid, format!("`limit` may be at most {MAX}"))),
    }
}

fn id(row: &Row, column: usize) -> rusqlite::Result<Id> {
    Ok(row.get_ref(column)?.as_str()?.parse().map_err(FromSqlError::other)?)
}

/// NULL reads as JSON's `null`.
fn json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    let text = row.get_ref(column)?.as_str_or_null()?.unwrap_or("null");
    Ok(serde_json::from_str(text).map_err(FromSqlError::other)?)
}
