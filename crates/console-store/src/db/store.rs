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

use super::{
    Db, Lease, SCHEMA, id, unusable,
    visibility::{self, VisibleCache},
};
use crate::{
    Error, OpenError, Requester, Result, Retention, RetentionChange, crash_point,
    postgres::{Lock, Postgres},
    sql::Connection,
};

#[derive(Clone)]
pub struct Store {
    backend: Backend,
    cache: Arc<VisibleCache>,
    /// The caller, and the role that they need on each machine.
    restriction: Option<(Arc<Requester>, Role)>,
    precondition: Option<Precondition>,
    /// Every write fails once this no longer holds.
    lease: Option<Arc<Lease>>,
}

#[derive(Clone)]
enum Backend {
    Sqlite(Database),
    Postgres(Arc<Postgres>),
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
    /// Opens and migrates an SQLite database. Returns the console's permanent id and its retention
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
        let place = ac_os::files::identity(path).map_err(OpenError::io("inspect", path))?;
        let transaction = connection.transaction()?;
        let db = Db::of(Connection::Sqlite(&transaction));
        if db.is_copy(&place)? {
            db.fence_restored_work()?;
        }
        db.execute("UPDATE console SET place = ?1 WHERE place != ?1", [&place])?;
        let id = db.console_id()?.ok_or(rusqlite::Error::QueryReturnedNoRows)?;
        let retention = db.change_retention(change)?;
        transaction.commit()?;
        let database = Database::share_with(connection, path, visibility::add_function)?;
        Ok((Self::new(Backend::Sqlite(database)), id, retention))
    }

    pub(crate) fn on_postgres(postgres: Arc<Postgres>) -> Self {
        Self::new(Backend::Postgres(postgres))
    }

    fn new(backend: Backend) -> Self {
        Self { backend, cache: Arc::default(), restriction: None, precondition: None, lease: None }
    }

    pub(crate) fn postgres(&self) -> Option<&Arc<Postgres>> {
        match &self.backend {
            Backend::Sqlite(_) => None,
            Backend::Postgres(postgres) => Some(postgres),
        }
    }

    /// A store that can write only while a lease holds.
    pub fn leased(&self, lease: Lease) -> Self {
        Self { lease: Some(lease.into()), ..self.clone() }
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
        match &self.backend {
            Backend::Sqlite(database) => {
                database.read(move |it| work(store.db(Connection::Sqlite(it)))).await
            }
            Backend::Postgres(postgres) => {
                postgres.run(Lock::None, move |it| work(store.db(it))).await
            }
        }
    }

    /// Runs a transaction, and fsyncs it before it returns. No other transaction writes meanwhile, on
    /// any replica.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.change(Durability::Synced, Lock::Exclusive, work).await
    }

    /// Runs a transaction without fsync. It survives a crash but not a power cut, which is enough
    /// for what a machine would report again. PostgreSQL syncs it all the same, since a replica outlives
    /// its database's crash.
    pub async fn write_unsynced<T: Send + 'static>(
        &self,
        work: impl FnOnce(Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.change(Durability::Lazy, Lock::Exclusive, work).await
    }

    /// Runs a transaction that touches only the rows of one machine, or of one upload. Replicas run
    /// many of these at once.
    pub async fn write_own_rows<T: Send + 'static>(
        &self,
        durability: Durability,
        work: impl FnOnce(Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.change(durability, Lock::Shared, work).await
    }

    async fn change<T: Send + 'static>(
        &self,
        durability: Durability,
        lock: Lock,
        work: impl FnOnce(Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        let change = move |connection: Connection| {
            let db = store.db(connection);
            store.lease.iter().try_for_each(|lease| db.check_lease(lease))?;
            let pending = store.precondition.as_ref();
            let Some(pending) = pending.filter(|it| !it.has_changed.load(Ordering::Relaxed)) else {
                return work(db);
            };
            (pending.check)(db)?;
            let before = connection.changes();
            let value = work(db)?;
            pending.has_changed.store(connection.changes() != before, Ordering::Relaxed);
            Ok::<_, Error>(value)
        };
        match &self.backend {
            Backend::Sqlite(database) => {
                database.write(durability, move |it| change(Connection::Sqlite(it))).await
            }
            Backend::Postgres(postgres) => postgres.run(lock, change).await,
        }
    }

    fn db<'a>(&'a self, connection: Connection<'a>) -> Db<'a> {
        let (requester, needs) = self.restriction.as_ref().map(|it| (&*it.0, it.1)).unzip();
        Db { connection, requester, needs, cache: Some(&self.cache) }
    }
}

impl Db<'_> {
    pub(crate) fn console_id(self) -> Result<Option<Id>> {
        self.first("SELECT id FROM console", [], |row| id(row, 0))
    }

    /// Whether an SQLite file with this identity is a copy, such as a restored backup.
    pub(crate) fn is_copy(self, identity: &str) -> Result<bool> {
        let stored: Option<String> =
            self.first("SELECT place FROM console", [], |row| row.get(0))?;
        Ok(!ac_os::files::is_same_identity(&stored.unwrap_or_default(), identity))
    }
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
