//! SQLite as the daemon and the console use it: migrated when it is opened, with one writer and a
//! few readers.
//!
//! Every statement runs on tokio's blocking pool, and there are no background tasks. No read waits
//! for a write, so a slow fsync delays only the writes queued behind it.

mod schema;

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use ac_os::thread::blocking;
use rusqlite::{Connection, OpenFlags, config::DbConfig};
pub use schema::{OpenError, Schema};
use tokio::sync::{Mutex as AsyncMutex, Semaphore};

const READERS: usize = 3;
/// SQLite's page cache for each connection, in KiB. The system caches the file anyway.
const CACHE_KIB: i32 = 512;
const CACHED_STATEMENTS: usize = 128;

/// An open database. Clones share its connections.
#[derive(Clone)]
pub struct Database {
    /// An async lock, so that writers wait in their order and hold no thread meanwhile.
    writer: Arc<AsyncMutex<Connection>>,
    readers: Arc<Readers>,
}

/// What a write must survive before it returns.
#[derive(Debug, Clone, Copy)]
pub enum Durability {
    /// A power cut.
    Synced,
    /// A crash of this process, but not a power cut. Use it for data that can be learned again.
    Lazy,
}

struct Readers {
    idle: Mutex<Vec<Connection>>,
    permits: Arc<Semaphore>,
}

impl Database {
    /// Wraps a connection that [`Schema::open`] returned for this path, and opens the readers.
    pub fn share(writer: Connection, path: &Path) -> rusqlite::Result<Self> {
        Self::share_with(writer, path, |_| Ok(()))
    }

    /// The same, with a step that prepares each connection, such as by adding SQL functions.
    pub fn share_with(
        writer: Connection,
        path: &Path,
        prepare: fn(&Connection) -> rusqlite::Result<()>,
    ) -> rusqlite::Result<Self> {
        prepare(&writer)?;
        let open = |_| {
            let reader = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            tune(&reader).and_then(|()| prepare(&reader)).map(|()| reader)
        };
        let idle = Mutex::new((0..READERS).map(open).collect::<Result<_, _>>()?);
        let readers = Readers { idle, permits: Semaphore::new(READERS).into() };
        Ok(Self { writer: AsyncMutex::new(writer).into(), readers: readers.into() })
    }

    /// Runs queries in one read transaction, so that they see a consistent snapshot.
    pub async fn read<T, E>(
        &self,
        query: impl FnOnce(&Connection) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<rusqlite::Error> + Send + 'static,
    {
        let readers = self.readers.clone();
        let permit = readers.permits.clone().acquire_owned().await;
        blocking(move || {
            let _permit = permit;
            let reader = PooledReader::take(&readers);
            let transaction = reader.connection().unchecked_transaction()?;
            query(&transaction)
        })
        .await
    }

    /// Makes a change in one transaction. Once it has begun, dropping the future does not stop it.
    pub async fn write<T, E>(
        &self,
        durability: Durability,
        change: impl FnOnce(&Connection) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<rusqlite::Error> + Send + 'static,
    {
        let mut connection = self.writer.clone().lock_owned().await;
        blocking(move || {
            connection.execute_batch(match durability {
                Durability::Synced => "PRAGMA synchronous = FULL",
                Durability::Lazy => "PRAGMA synchronous = NORMAL",
            })?;
            let transaction = connection.transaction()?;
            let value = change(&transaction)?;
            transaction.commit()?;
            Ok(value)
        })
        .await
    }
}

/// A reader that returns to the pool when it is dropped, even after a panic.
struct PooledReader<'a> {
    readers: &'a Readers,
    connection: Option<Connection>,
}

impl<'a> PooledReader<'a> {
    fn take(readers: &'a Readers) -> Self {
        let connection = readers.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        Self { readers, connection }
    }

    fn connection(&self) -> &Connection {
        self.connection.as_ref().expect("there is a reader for each permit")
    }
}

impl Drop for PooledReader<'_> {
    fn drop(&mut self) {
        let mut idle = self.readers.idle.lock().unwrap_or_else(PoisonError::into_inner);
        idle.extend(self.connection.take());
    }
}

fn tune(connection: &Connection) -> rusqlite::Result<()> {
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    // Otherwise SQLite compiles a statement anew for each call if a parameter could change its plan.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.pragma_update(None, "cache_size", -CACHE_KIB)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_read_does_not_wait_for_a_write_or_see_half_of_it() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("test.db");
        let schema = Schema(&["CREATE TABLE notes (text TEXT)"]);
        let database = Database::share(schema.open(&path).unwrap(), &path).unwrap();
        let count = |db: &Connection| -> rusqlite::Result<u32> {
            db.query_one("SELECT count(*) FROM notes", [], |row| row.get(0))
        };
        let (began, has_begun) = tokio::sync::oneshot::channel();
        let (release, is_released) = std::sync::mpsc::channel();
        let write = database.write(Durability::Synced, move |db| -> rusqlite::Result<()> {
            db.execute("INSERT INTO notes VALUES ('a')", [])?;
            began.send(()).unwrap();
            is_released.recv().unwrap();
            Ok(())
        });
        let read = async {
            has_begun.await.unwrap();
            assert_eq!(database.read(count).await.unwrap(), 0);
            release.send(()).unwrap();
        };
        tokio::join!(write, read).0.unwrap();
        assert_eq!(database.read(count).await.unwrap(), 1);
    }
}
