//! The database that replicas share.
//!
//! One advisory lock gives its writers the isolation that SQLite's have, so that each rule of the console
//! is written once. Most transactions take it alone. Those that touch only one machine's rows share it,
//! and lock that machine's lease.

mod membership;
mod schema;
mod transaction;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering},
    },
    time::Duration,
};

use sqlx::{
    ConnectOptions, Connection as _, PgPool, Row,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::{
    runtime::Handle,
    sync::{RwLock, Semaphore},
    time::timeout,
};

pub use self::{
    membership::{Heartbeat, Membership, Publisher, Subscription},
    schema::TABLES,
    transaction::Transaction,
};
use crate::{Db, Error, Result, error::DATABASE, sql::Connection};

/// Each replica opens three more, for its heartbeat and its hints.
const MAX_CONNECTIONS: u32 = 12;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);
/// A replica that is paused in a transaction holds the others up for this long.
const IDLE_IN_TRANSACTION: &str = "5s";
const CACHED_STATEMENTS: usize = 400;
/// The key of the writers' advisory lock.
const WRITE_LOCK: i64 = 0x6163_0001;
/// Far more than any numbers that were given out after the time to which a database was restored.
const RESTORE_SKIP: i64 = 1_000_000_000;

pub struct Postgres {
    pool: PgPool,
    options: PgConnectOptions,
    /// `None` for work that takes as long as its data is large.
    statement_timeout: Option<Duration>,
    /// The advisory lock's twin, so that a paused replica has at most one turn at it waiting.
    turns: Arc<RwLock<()>>,
    connections: Arc<Semaphore>,
    /// The highest generation that the database is known to have had. Each exclusive transaction adds
    /// one, so a database with a lower one has lost some.
    generation: AtomicI64,
    /// The last heartbeat has failed, so transactions fail at once and do not pile up.
    is_down: AtomicBool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    /// It only reads, from one snapshot.
    None,
    Shared,
    Exclusive,
}

impl Postgres {
    /// Connects, and brings the schema up to date. `is_patient` lifts the limits on time.
    pub async fn open(options: PgConnectOptions, is_patient: bool) -> Result<Self> {
        let options = options
            .disable_statement_logging()
            .statement_cache_capacity(CACHED_STATEMENTS)
            .options([
                ("synchronous_commit", "on"),
                (
                    "idle_in_transaction_session_timeout",
                    if is_patient { "0" } else { IDLE_IN_TRANSACTION },
                ),
                ("client_min_messages", "warning"),
                // Each query has an index, and a plan that was made while a table was empty is kept.
                ("enable_seqscan", "off"),
                ("jit", "off"),
            ]);
        let mut connection = within(CONNECT_TIMEOUT, options.connect()).await?;
        schema::migrate(&mut connection).await?;
        connection.close().await?;
        let pool = PgPoolOptions::new()
            .max_connections(MAX_CONNECTIONS)
            .acquire_timeout(CONNECT_TIMEOUT)
            .test_before_acquire(false);
        Ok(Self {
            pool: pool.connect_lazy_with(options.clone()),
            options,
            statement_timeout: (!is_patient).then_some(STATEMENT_TIMEOUT),
            turns: Arc::default(),
            connections: Semaphore::new(MAX_CONNECTIONS as usize).into(),
            generation: AtomicI64::new(0),
            is_down: AtomicBool::new(false),
        })
    }

    /// Runs a transaction on a blocking thread. Once it has begun, dropping the future does not stop it.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        lock: Lock,
        work: impl FnOnce(Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_is_up()?;
        let turn = match lock {
            Lock::None => (None, None),
            Lock::Shared => (Some(self.turns.clone().read_owned().await), None),
            Lock::Exclusive => (None, Some(self.turns.clone().write_owned().await)),
        };
        let slot = self.connections.clone().acquire_owned().await;
        self.check_is_up()?;
        let own = self.clone();
        ac_os::thread::blocking(move || {
            let _held = (turn, slot);
            let (transaction, generation) = own.begin(lock)?;
            match work(Connection::Postgres(&transaction)) {
                Ok(value) => {
                    transaction.commit().map(|()| own.note_generation(generation)).map(|()| value)
                }
                Err(error) => {
                    transaction.roll_back();
                    Err(error)
                }
            }
        })
        .await
    }

    pub fn generation(&self) -> i64 {
        self.generation.load(Ordering::Acquire)
    }

    pub fn note_generation(&self, generation: i64) {
        self.generation.fetch_max(generation, Ordering::AcqRel);
    }

    /// For a statement that needs no lock and no transaction.
    pub(crate) async fn execute(
        &self,
        query: sqlx::query::Query<'_, sqlx::Postgres, sqlx::postgres::PgArguments>,
    ) -> Result<u64> {
        self.check_is_up()?;
        let _slot = self.connections.acquire().await;
        Ok(within(STATEMENT_TIMEOUT, query.execute(&self.pool)).await?.rows_affected())
    }

    /// Also gives the generation that the database has once the transaction commits.
    fn begin(&self, lock: Lock) -> Result<(Transaction, i64)> {
        const WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
        let known = self.generation();
        let sql = match lock {
            Lock::None => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY".into(),
            Lock::Shared => format!(
                "{WRITE}; SELECT pg_advisory_xact_lock_shared({WRITE_LOCK}); SELECT generation, generation < {known} FROM storage"
            ),
            Lock::Exclusive => format!(
                "{WRITE}; SELECT pg_advisory_xact_lock({WRITE_LOCK}); SELECT * FROM next_generation({known})"
            ),
        };
        // After the database's restart, each connection in the pool fails once.
        for _ in 0..=MAX_CONNECTIONS {
            let connection = Handle::current().block_on(self.pool.acquire())?;
            let transaction = Transaction::new(connection, self.statement_timeout);
            let row = match transaction.run_script(sql.clone()) {
                Ok(mut rows) => rows.pop(),
                Err(Error::Unavailable { .. }) if self.check_is_up().is_ok() => continue,
                Err(error) => return Err(error),
            };
            let Some(row) = row else { return Ok((transaction, 0)) };
            let generation = row.try_get(0)?;
            if !row.try_get::<bool, _>(1)? {
                return Ok((transaction, generation));
            } else if lock == Lock::Shared {
                return Err(Error::unavailable(
                    DATABASE,
                    "it has been restored, and is being checked",
                ));
            }
            after_restore(Db::of(Connection::Postgres(&transaction)))?;
            transaction.commit()?;
        }
        Err(Error::unavailable(DATABASE, "no transaction can begin"))
    }

    fn check_is_up(&self) -> Result<()> {
        if self.is_down.load(Ordering::Relaxed) {
            return Err(Error::unavailable(DATABASE, "it does not answer"));
        }
        Ok(())
    }
}

fn after_restore(db: Db) -> Result<()> {
    tracing::warn!(
        "the database is a copy, or is from an earlier time; what waited in it will not be run again"
    );
    // Each replica then drops its connections, whose state is ahead of the database's.
    db.execute("DELETE FROM replicas", [])?;
    let sql = "SELECT setval(CAST(format('%I.%I', schemaname, sequencename) AS regclass), coalesce(last_value, 0) + ?)
        FROM pg_sequences WHERE schemaname = current_schema() AND sequencename IN ('epochs', 'jobs_seq_seq', 'requests_seq_seq', 'lanes_id_seq')";
    db.all(sql, [RESTORE_SKIP], |_| Ok(()))?;
    db.fence_restored_work()
}

async fn within<T>(limit: Duration, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    Ok(timeout(limit, work)
        .await
        .map_err(|_| Error::unavailable(DATABASE, "it does not answer"))??)
}
