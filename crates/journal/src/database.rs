//! Opening `journal.db`, and running transactions on it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use ac_database::{Database, Durability, OpenError, Schema};
use ac_protocol::Id;
use rusqlite::{
    Connection, OpenFlags, Row,
    types::{FromSqlError, Type},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;

use crate::{DaemonLock, JournalError};

/// A migration may only add, so that the release which an upgrade rolls back to can open the
/// result.
const SCHEMA: Schema =
    Schema(&[include_str!("migrations/1_first.sql"), include_str!("migrations/2_exact_place.sql")]);
const FILE_NAME: &str = "journal.db";

/// The daemon's database. Clones share its connections.
#[derive(Clone)]
pub struct Journal(Arc<Shared>);

struct Shared {
    dir: PathBuf,
    id: Id,
    database: Database,
    schedule_changes: watch::Sender<()>,
    _lock: DaemonLock,
}

/// A transaction. Each table's module adds its queries to this type.
pub struct Db<'a>(pub(super) &'a Connection);

impl Journal {
    /// Locks the state folder and opens its journal, creating it if need be.
    pub fn open(dir: &Path) -> Result<Self, JournalError> {
        let lock = DaemonLock::acquire(dir)?;
        let path = dir.join(FILE_NAME);
        let mut connection = SCHEMA.open(&path).map_err(unusable(&path))?;
        // An ended job's command and variables would otherwise stay in the file's free pages.
        connection.pragma_update(None, "secure_delete", true)?;
        let location = location(&path)?;
        let transaction = connection.transaction()?;
        let id = match Db(&transaction).id_at(&location)? {
            Some(id) => id,
            None => Db(&transaction).renew_id(&location)?,
        };
        if ac_os::files::is_exact_identity(&location) {
            transaction.execute(
                "UPDATE journal SET exact_place = ?1 WHERE exact_place IS NOT ?1",
                [&location],
            )?;
        }
        transaction.commit()?;

        let jobs = super::folder::jobs_dir(dir);
        let created =
            ac_os::files::create_private_dir(&jobs).and_then(|()| ac_os::files::sync_dir(dir));
        created.map_err(JournalError::io("create", &jobs))?;
        Ok(Self(Arc::new(Shared {
            dir: dir.to_owned(),
            id,
            database: Database::share(connection, &path)?,
            schedule_changes: watch::Sender::default(),
            _lock: lock,
        })))
    }

    /// The id of a folder's journal. A copy has none until it is served.
    pub fn peek_id(dir: &Path) -> Option<Id> {
        let location = location(&dir.join(FILE_NAME)).ok()?;
        Self::peek(dir, |db| db.id_at(&location))?
    }

    /// Reads a folder's journal without its lock, whether or not an agent serves it.
    pub fn peek<T>(dir: &Path, query: impl FnOnce(Db) -> rusqlite::Result<T>) -> Option<T> {
        let connection =
            Connection::open_with_flags(dir.join(FILE_NAME), OpenFlags::SQLITE_OPEN_READ_ONLY);
        query(Db(&connection.ok()?)).ok()
    }

    /// Runs SQLite's integrity check, which says `ok` for a sound file. `None` means no journal.
    pub fn check_integrity(dir: &Path) -> Result<Option<String>, JournalError> {
        let path = dir.join(FILE_NAME);
        if !path.exists() {
            return Ok(None);
        }
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        SCHEMA.check(&connection).map_err(unusable(&path))?;
        Ok(Some(connection.pragma_query_value(None, "quick_check", |row| row.get(0))?))
    }

    pub fn id(&self) -> &Id {
        &self.0.id
    }

    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    /// Runs queries on one snapshot of the journal, without waiting for a write.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(Db) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, JournalError> {
        Ok(self.0.database.read(|connection| query(Db(connection))).await?)
    }

    /// Makes the change in one transaction.
    pub async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        change: impl FnOnce(Db) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, JournalError> {
        Ok(self.0.database.write(durability, |connection| change(Db(connection))).await?)
    }

    /// As [`write`](Self::write), and then notifies [`schedule_changes`](Self::schedule_changes).
    pub async fn write_schedules<T: Send + 'static>(
        &self,
        durability: Durability,
        change: impl FnOnce(Db) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, JournalError> {
        let result = self.write(durability, change).await?;
        self.0.schedule_changes.send_replace(());
        Ok(result)
    }

    pub fn schedule_changes(&self) -> watch::Receiver<()> {
        self.0.schedule_changes.subscribe()
    }
}

impl Db<'_> {
    pub(super) fn execute(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
    ) -> rusqlite::Result<usize> {
        self.0.prepare_cached(sql)?.execute(params)
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Vec<T>> {
        self.0.prepare_cached(sql)?.query_map(params, read)?.collect()
    }

    fn id_at(&self, location: &str) -> rusqlite::Result<Option<Id>> {
        // This selects every column, since the journal may not be migrated yet.
        let read = |row: &Row| {
            let stored: String = row.get("exact_place").or_else(|_| row.get("place"))?;
            ac_os::files::is_same_identity(&stored, location).then(|| parsed(row, 0)).transpose()
        };
        Ok(self.rows("SELECT * FROM journal", [], read)?.pop().flatten())
    }

    fn renew_id(&self, location: &str) -> rusqlite::Result<Id> {
        let id = ac_os::new_id();
        if self.execute("DELETE FROM journal", [])? > 0 {
            tracing::warn!(
                "the state folder is a copy or on another host, so its journal has a new id"
            );
        }
        self.execute("INSERT INTO journal (id, place) VALUES (?, ?)", [id.as_str(), location])?;
        self.execute("UPDATE jobs SET inherited = 1 WHERE phase = 'open'", [])?;
        self.pause_copied_schedules()?;
        Ok(id)
    }
}

pub(super) fn to_json(value: &impl Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

/// Reads a JSON column. NULL reads as JSON's `null`.
pub(super) fn from_json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    let text = row.get_ref(column)?.as_str_or_null()?.unwrap_or("null");
    Ok(serde_json::from_str(text).map_err(FromSqlError::other)?)
}

pub(super) fn parsed<T>(row: &Row, column: usize) -> rusqlite::Result<T>
where
    T: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    let failed =
        |error: T::Err| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into());
    row.get_ref(column)?.as_str()?.parse().map_err(failed)
}

fn unusable(path: &Path) -> impl FnOnce(OpenError) -> JournalError {
    move |source| JournalError::Open { path: path.to_owned(), source }
}

/// Identifies the file and its host. A copy differs; a rename or a new host name changes nothing.
fn location(path: &Path) -> Result<String, JournalError> {
    let file = ac_os::files::identity(path).map_err(JournalError::io("inspect", path))?;
    Ok(format!("{}/{file}", ac_os::host::installation_id()))
}
