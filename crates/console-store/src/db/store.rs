//! Runs transactions, for the console itself or on behalf of one caller.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use ac_console_api::Role;
use ac_database::{Database, Durability};
use ac_protocol::Id;
use rusqlite::Connection;

use super::{
    Db, SCHEMA, id, retention, unusable,
    visibility::{self, VisibleCache},
};
use crate::{Error, OpenError, Requester, Result, Retention, RetentionChange, crash_point};

#[derive(Clone)]
pub struct Store {
    database: Database,
    cache: Arc<VisibleCache>,
    /// The caller, and the role that they need on each machine.
    restriction: Option<(Arc<Requester>, Role)>,
    precondition: Option<Precondition>,
}

/// Something that must hold when a request makes its first change. It is checked in the same
/// transaction, so no other change can come between.
#[derive(Clone)]
pub struct Precondition {
    check: Arc<dyn Fn(Db) -> Result<()> + Send + Sync>,
    has_changed: Arc<AtomicBool>,
}

impl Precondition {
    pub fn new(check: impl Fn(Db) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { check: Arc::new(check), has_changed: Arc::default() }
    }
}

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
        let database = Database::share_with(connection, path, visibility::add_function)?;
        let store = Self { database, cache: Arc::default(), restriction: None, precondition: None };
        Ok((store, id, retention))
    }

    /// A store that finds only what a caller may see, and refuses a machine or a job on which their
    /// role is below `needs`.
    pub fn restricted(&self, requester: Arc<Requester>, needs: Role) -> Self {
        Self { restriction: Some((requester, needs)), ..self.clone() }
    }

    /// Checks a precondition now, and gives a store that checks it again when it writes.
    pub async fn provided_that(self, precondition: Precondition) -> Result<Self> {
        let check = precondition.check.clone();
        self.read(move |db| check(db)).await?;
        Ok(Self { precondition: Some(precondition), ..self })
    }

    /// Runs queries on one snapshot of the database. They wait for no write.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        self.database.read(move |connection| work(store.db(connection))).await
    }

    /// Runs a transaction, and fsyncs it before it returns.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.change(Durability::Synced, work).await
    }

    /// Runs a transaction without fsync. It survives a crash but not a power cut, which is enough
    /// for what a machine would report again.
    pub async fn write_unsynced<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.change(Durability::Lazy, work).await
    }

    async fn change<T: Send + 'static>(
        &self,
        durability: Durability,
        work: impl FnOnce(Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        let change = move |connection: &Connection| {
            let db = store.db(connection);
            let pending = store.precondition.as_ref();
            let Some(pending) = pending.filter(|it| !it.has_changed.load(Ordering::Relaxed)) else {
                return work(db);
            };
            (pending.check)(db)?;
            let before = connection.total_changes();
            let value = work(db)?;
            pending.has_changed.store(connection.total_changes() != before, Ordering::Relaxed);
            Ok::<_, Error>(value)
        };
        self.database.write(durability, change).await
    }

    fn db<'a>(&'a self, connection: &'a Connection) -> Db<'a> {
        let (requester, needs) = self.restriction.as_ref().map(|it| (&*it.0, it.1)).unzip();
        Db { connection, requester, needs, cache: Some(&self.cache) }
    }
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
        Db::of(&transaction).fence_restored_queue(crate::now())?;
    }
    Ok(transaction.commit()?)
}

#[cfg(test)]
mod tests {
    use ac_console_api::MachineChange;
    use ac_protocol::ErrorCode;

    use super::*;

    #[tokio::test]
    async fn a_change_that_comes_after_a_preconditions_first_check_still_stops_the_request() {
        let dir = tempfile::tempdir().unwrap();
        let (store, ..) = Store::open(&dir.path().join("db"), Default::default()).unwrap();
        let id = store.write(|db| db.add_machine("box", 0)).await.unwrap().id.to_string();
        let rename = async |store: &Store, name: &str| {
            let change = MachineChange { name: Some(name.into()), ..MachineChange::default() };
            let id = id.clone();
            store.write(move |db| db.change_machine(&id, &change)).await
        };
        let if_named = |name: &'static str| {
            let stale = |_| Error::refused(ErrorCode::Conflict, "stale");
            let check = Precondition::new(move |db| db.machine(name).map(drop).map_err(stale));
            store.clone().provided_that(check)
        };
        let request = if_named("box").await.unwrap();
        request.write(|_| Ok(())).await.unwrap();
        rename(&store, "other").await.unwrap();
        assert_eq!(rename(&request, "late").await.unwrap_err().to_string(), "stale");

        // A request's own change does not make its next one stale.
        let request = if_named("other").await.unwrap();
        rename(&request, "first").await.unwrap();
        assert_eq!(rename(&request, "second").await.unwrap().name, "second");
    }
}
