use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use ac_protocol::Id;
use rusqlite::{
    Connection, OpenFlags, Row,
    types::{FromSqlError, Type},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;

use super::{DaemonLock, JournalError, blocking};
use crate::{config::Format, os};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const FILE_NAME: &str = "journal.db";
/// SQLite's page cache, in KiB. The system caches the file anyway.
const CACHE_KIB: i32 = 512;

/// The daemon's database. Clones share one connection.
#[derive(Clone)]
pub struct Journal(Arc<Shared>);

struct Shared {
    dir: PathBuf,
    id: Id,
    connection: Mutex<Connection>,
    schedule_changes: watch::Sender<()>,
    _lock: DaemonLock,
}

/// The queries, which are spread over this module's siblings.
pub struct Db<'a>(pub(super) &'a Connection);

/// What a write must survive before it returns.
#[derive(Debug, Clone, Copy)]
pub enum Durability {
    /// A power cut.
    Synced,
    /// A crash of this process. For what can be worked out again from a job's folder.
    Lazy,
}

impl Journal {
    /// Locks the state folder and opens its journal, creating it if need be.
    pub fn open(dir: &Path) -> Result<Self, JournalError> {
        let lock = DaemonLock::acquire(dir)?;
        let path = dir.join(FILE_NAME);
        let mut connection = Connection::open(&path)?;
        let is_new = check_format(&connection, &path)?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        // Without this, a sync on macOS leaves the data in the drive's cache.
        connection.pragma_update(None, "fullfsync", true)?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        connection.pragma_update(None, "cache_size", -CACHE_KIB)?;
        let place = place(&path)?;
        let transaction = connection.transaction()?;
        if is_new {
            transaction.execute_batch(include_str!("schema.sql"))?;
            let stamp = i32::from(FORMAT.oldest_reader) << 16 | i32::from(FORMAT.version);
            transaction.pragma_update(None, "user_version", stamp)?;
        }
        let id = match Db(&transaction).id_at(&place)? {
            Some(id) => id,
            None => Db(&transaction).renew_id(&place)?,
        };
        transaction.commit()?;
        let jobs = super::folder::jobs_dir(dir);
        let created = os::files::create_private_dir(&jobs).and_then(|()| os::files::sync_dir(dir));
        created.map_err(JournalError::io("create", &jobs))?;
        Ok(Self(Arc::new(Shared {
            dir: dir.to_owned(),
            id,
            connection: Mutex::new(connection),
            schedule_changes: watch::Sender::default(),
            _lock: lock,
        })))
    }

    /// The id of a folder's journal. A copy has none until it is served.
    pub fn peek_id(dir: &Path) -> Option<Id> {
        let place = place(&dir.join(FILE_NAME)).ok()?;
        Self::peek(dir, |db| db.id_at(&place))?
    }

    /// Reads a folder's journal without its lock, whether or not an agent serves it.
    pub fn peek<T>(dir: &Path, query: impl FnOnce(Db) -> rusqlite::Result<T>) -> Option<T> {
        let connection =
            Connection::open_with_flags(dir.join(FILE_NAME), OpenFlags::SQLITE_OPEN_READ_ONLY);
        query(Db(&connection.ok()?)).ok()
    }

    /// What SQLite finds wrong with a folder's journal, which is `ok` for nothing, if there is one.
    pub fn examine(dir: &Path) -> Result<Option<String>, JournalError> {
        let path = dir.join(FILE_NAME);
        if !path.exists() {
            return Ok(None);
        }
        let connection = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        check_format(&connection, &path)?;
        Ok(Some(connection.pragma_query_value(None, "quick_check", |row| row.get(0))?))
    }

    pub fn id(&self) -> &Id {
        &self.0.id
    }

    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    /// Unless a write is under way, this runs in place: that is quicker than waking a thread.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(Db) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, JournalError> {
        if let Ok(connection) = self.0.connection.try_lock() {
            return Ok(query(Db(&connection))?);
        }
        self.with_connection(|connection| query(Db(connection))).await
    }

    /// Makes the change in one transaction.
    pub async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        change: impl FnOnce(Db) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, JournalError> {
        self.with_connection(move |connection| {
            connection.execute_batch(match durability {
                Durability::Synced => "PRAGMA synchronous = FULL",
                Durability::Lazy => "PRAGMA synchronous = NORMAL",
            })?;
            let transaction = connection.transaction()?;
            let value = change(Db(&transaction))?;
            transaction.commit()?;
            Ok(value)
        })
        .await
    }

    /// As [`write`](Self::write), and then tells whoever follows the schedules.
    pub async fn write_schedules<T: Send + 'static>(
        &self,
        durability: Durability,
        change: impl FnOnce(Db) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, JournalError> {
        self.write(durability, change).await.inspect(|_| self.0.schedule_changes.send_replace(()))
    }

    pub fn schedule_changes(&self) -> watch::Receiver<()> {
        self.0.schedule_changes.subscribe()
    }

    async fn with_connection<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, JournalError> {
        let shared = self.0.clone();
        // A panic rolls its transaction back, so a poisoned connection is sound.
        Ok(blocking(move || {
            work(&mut shared.connection.lock().unwrap_or_else(PoisonError::into_inner))
        })
        .await?)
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

    fn id_at(&self, place: &str) -> rusqlite::Result<Option<Id>> {
        Ok(self
            .rows("SELECT id FROM journal WHERE place = ?", [place], |row| parsed(row, 0))?
            .pop())
    }

    fn renew_id(&self, place: &str) -> rusqlite::Result<Id> {
        let id = Id::from_random(os::random());
        if self.execute("DELETE FROM journal", [])? > 0 {
            tracing::warn!(
                "the state folder is a copy or on another host, so its journal has a new id"
            );
        }
        self.execute("INSERT INTO journal (id, place) VALUES (?, ?)", [id.as_str(), place])?;
        self.execute("UPDATE jobs SET inherited = 1 WHERE phase = 'open'", [])?;
        self.disown_schedules()?;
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

/// Refuses a format that is too new before anything is written, and says if the file is empty.
fn check_format(connection: &Connection, path: &Path) -> Result<bool, JournalError> {
    let stamp: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let stored = Format { version: stamp as u16, oldest_reader: (stamp >> 16) as u16 };
    FORMAT
        .admit(stored)
        .map_err(|source| JournalError::Format { path: path.to_owned(), source })?;
    Ok(stamp == 0)
}

/// Changes when the file is copied or the host is another; a rename or a new host name keeps it.
fn place(path: &Path) -> Result<String, JournalError> {
    let file = os::files::identity(path).map_err(JournalError::io("inspect", path))?;
    Ok(format!("{}/{file}", os::host::installation_id()))
}
