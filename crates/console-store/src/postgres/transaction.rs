//! One transaction, whose statements block their thread.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    time::Duration,
};

use sqlx::{
    AssertSqlSafe, PgConnection, Postgres,
    pool::PoolConnection,
    postgres::{PgArguments, PgRow},
    query::Query,
};
use tokio::runtime::Handle;

use super::within;
use crate::{Error, Result, error::DATABASE, sql::Value};

pub struct Transaction {
    connection: RefCell<PoolConnection<Postgres>>,
    timeout: Duration,
    changes: Cell<u64>,
    /// PostgreSQL answers the `COMMIT` of such a transaction by rolling it back, with no error.
    has_failed: Cell<bool>,
    has_ended: bool,
}

impl Transaction {
    pub(super) fn new(connection: PoolConnection<Postgres>, timeout: Option<Duration>) -> Self {
        let timeout = timeout.unwrap_or(Duration::MAX);
        Self {
            connection: connection.into(),
            timeout,
            changes: Cell::new(0),
            has_failed: Cell::new(false),
            has_ended: false,
        }
    }

    pub fn execute(&self, sql: Arc<str>, values: Vec<Value>) -> Result<usize> {
        let count = self.wait(async |it| bind(sql, &values).execute(it).await)?.rows_affected();
        self.changes.update(|changes| changes + count);
        Ok(count as usize)
    }

    pub fn query(&self, sql: Arc<str>, values: Vec<Value>) -> Result<Vec<PgRow>> {
        let is_change = sql.contains("RETURNING");
        let rows = self.wait(async |it| bind(sql, &values).fetch_all(it).await)?;
        self.changes.update(|changes| changes + u64::from(is_change && !rows.is_empty()));
        Ok(rows)
    }

    pub fn changes(&self) -> u64 {
        self.changes.get()
    }

    /// Runs several statements in one round trip.
    pub(super) fn run_script(&self, sql: String) -> Result<Vec<PgRow>> {
        self.wait(async |it| sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(it).await)
    }

    pub(super) fn commit(mut self) -> Result<()> {
        self.run_script("COMMIT".into())?;
        self.has_ended = true;
        Ok(())
    }

    pub(super) fn roll_back(mut self) {
        self.has_ended = self.run_script("ROLLBACK".into()).is_ok();
    }

    fn wait<T>(
        &self,
        statement: impl AsyncFnOnce(&mut PgConnection) -> sqlx::Result<T>,
    ) -> Result<T> {
        if self.has_failed.get() {
            return Err(Error::unavailable(
                DATABASE,
                "an earlier statement of the transaction has failed",
            ));
        }
        let mut connection = self.connection.borrow_mut();
        let outcome = Handle::current().block_on(within(self.timeout, statement(&mut connection)));
        self.has_failed.set(outcome.is_err());
        outcome
    }
}

impl Drop for Transaction {
    /// No other transaction may get a connection whose state is unknown.
    fn drop(&mut self) {
        if !self.has_ended {
            self.connection.get_mut().close_on_drop();
        }
    }
}

/// The statement's text is the console's own. What comes from outside is in its values.
fn bind<'a>(sql: Arc<str>, values: &'a [Value]) -> Query<'a, Postgres, PgArguments> {
    values.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| match value {
        Value::Bool(it) => query.bind(*it),
        Value::Integer(it) => query.bind(*it),
        // PostgreSQL's text has no NUL. Output, bodies and JSON are not stored as raw text, and keep theirs.
        Value::Text(it) => query.bind(it.as_deref().map(|it| it.replace('\0', "\u{fffd}"))),
        Value::Blob(it) => query.bind(it.as_deref()),
    })
}
