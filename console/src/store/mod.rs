//! The console's database. Each function that is handed a [`Db`] runs in one transaction.

mod actions;
mod agents;
mod applications;
mod backup;
mod bindings;
mod jobs;
mod machines;
mod notices;
mod requests;
mod retention;
mod tickets;
mod tokens;
mod usage;

pub use actions::{ActionFilter, Deed};
pub use agents::MAX_SYSTEM_PROMPT_BYTES;
pub use applications::{CODE_LIFETIME, Decision, POLL_INTERVAL};
pub use backup::backup;
pub use jobs::{JobFilter, JobRow, LogMark, no_such_job};
pub use machines::{
    Candidate, CredentialRow, MachineFilter, checked_labels, grants_frame, is_name,
};
pub use notices::{Notice, Parcel};
pub use requests::{Closed, Due, Submission};
pub use tickets::Ticket;
pub use usage::Unread;

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use ac_protocol::{ErrorCode, Id};
use rusqlite::{Connection, Params, Row, types::FromSqlError};
use serde::de::DeserializeOwned;

use crate::{
    ConsoleError, blocking, disk,
    error::{Error, Result},
    retention::{Retention, RetentionChange},
    secret,
};

/// The version of the database and the log files, and the oldest version that can read them.
/// SQLite's `user_version` holds the first in its low half and the second in its high half.
const FORMAT: u32 = 1;
const OLDEST_READER: u32 = 1;

#[derive(Clone)]
pub struct Store(Arc<Mutex<Connection>>);

#[derive(Clone, Copy)]
pub struct Db<'a>(&'a Connection);

impl Store {
    /// Gives the console's lasting id and its retention too.
    pub fn open(
        path: &Path,
        change: RetentionChange,
    ) -> Result<(Self, Id, Retention), ConsoleError> {
        let mut connection = Connection::open(path)?;
        let stamp: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if stamp >> 16 > FORMAT {
            return Err(ConsoleError::TooNew { path: path.to_owned(), stored: stamp & 0xffff });
        }
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        // Without this, a sync on macOS leaves the data in the drive's cache.
        connection.pragma_update(None, "fullfsync", true)?;
        connection.set_prepared_statement_cache_capacity(64);
        if stamp == 0 {
            let transaction = connection.transaction()?;
            transaction.execute_batch(include_str!("schema.sql"))?;
            transaction
                .execute("INSERT INTO console VALUES (?, '', NULL)", [secret::new_id().as_str()])?;
            transaction.pragma_update(None, "user_version", OLDEST_READER << 16 | FORMAT)?;
            transaction.commit()?;
        }
        let place = disk::identity(path).map_err(ConsoleError::io("inspect", path))?;
        doubt_a_copy(&mut connection, &place)?;
        let id = connection.query_one("SELECT id FROM console", [], |row| id(row, 0))?;
        let retention = retention::settle(&connection, change)?;
        Ok((Self(Arc::new(Mutex::new(connection))), id, retention))
    }

    /// Whatever `work` changes survives a power cut by the time that this returns.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_apart("PRAGMA synchronous = FULL", work).await
    }

    /// For a short query, or a change that a machine would tell again and that need survive only
    /// a crash. Unless the store is busy it runs in place, which beats waking a thread.
    pub async fn run_unsynced<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        const UNSYNCED: &str = "PRAGMA synchronous = NORMAL";
        // A loop of these would otherwise never let another task run.
        tokio::task::coop::consume_budget().await;
        if let Ok(mut connection) = self.0.try_lock() {
            return transact(&mut connection, UNSYNCED, work);
        }
        self.run_apart(UNSYNCED, work).await
    }

    async fn run_apart<T: Send + 'static>(
        &self,
        pragma: &'static str,
        work: impl FnOnce(Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.0.clone();
        // A panic rolls its transaction back, so a poisoned connection is sound.
        blocking(move || {
            transact(&mut store.lock().unwrap_or_else(PoisonError::into_inner), pragma, work)
        })
        .await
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

    /// Every row of a query that gives names and numbers.
    fn tally(self, sql: &str) -> Result<Vec<(String, i64)>> {
        self.all(sql, [], |row| row.try_into())
    }

    fn count(self, sql: &str, params: impl Params) -> Result<u32> {
        Ok(self.first(sql, params, |row| row.get(0))?.unwrap_or(0))
    }
}

fn transact<T>(
    connection: &mut Connection,
    pragma: &str,
    work: impl FnOnce(Db) -> Result<T>,
) -> Result<T> {
    connection.execute_batch(pragma)?;
    let transaction = connection.transaction()?;
    let value = work(Db(&transaction))?;
    transaction.commit()?;
    Ok(value)
}

/// What a backup shows as waiting may have been sent since. Addressed to a journal that no machine
/// has, such a request gets its recorded answer or `outcome_unknown`, and cannot run.
fn doubt_a_copy(connection: &mut Connection, place: &str) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    if transaction.execute("UPDATE console SET place = ?1 WHERE place != ?1", [place])? > 0 {
        let sql =
            "UPDATE requests SET sent = 1, journal = 'unknown' WHERE answered = 0 AND sent = 0";
        transaction.execute(sql, [])?;
    }
    transaction.commit()
}

fn optional_id(row: &Row, column: usize) -> rusqlite::Result<Option<Id>> {
    row.get_ref(column)?.as_str_or_null()?.map(|_| id(row, column)).transpose()
}

/// Refuses a page that is too long.
fn page_size(asked: Option<u32>) -> Result<u32> {
    const USUAL: u32 = 50;
    const MOST: u32 = 1000;
    let refusal = || Error::refused(ErrorCode::Invalid, format!("`limit` may be at most {MOST}"));
    Some(asked.unwrap_or(USUAL)).filter(|&size| size <= MOST).ok_or_else(refusal)
}

fn id(row: &Row, column: usize) -> rusqlite::Result<Id> {
    Ok(row.get_ref(column)?.as_str()?.parse().map_err(FromSqlError::other)?)
}

/// NULL reads as JSON's `null`.
fn json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    let text = row.get_ref(column)?.as_str_or_null()?.unwrap_or("null");
    Ok(serde_json::from_str(text).map_err(FromSqlError::other)?)
}
