//! Runs one statement, on SQLite or on PostgreSQL.
//!
//! Each statement is written once, in the SQL that both have. It may also have SQLite's hints for its
//! planner, which [`dialect`] takes out for PostgreSQL.

mod dialect;
mod row;
mod value;

use rusqlite::params_from_iter;

pub use self::{
    row::Row,
    value::{Param, Params, Value},
};
use crate::{Result, postgres};

/// A connection with an open transaction. Its calls block.
#[derive(Clone, Copy)]
pub enum Connection<'a> {
    Sqlite(&'a rusqlite::Connection),
    Postgres(&'a postgres::Transaction),
}

impl Connection<'_> {
    /// Returns how many rows it has changed.
    pub fn execute(self, sql: &str, params: impl Params) -> Result<usize> {
        match self {
            Self::Sqlite(connection) => {
                Ok(connection.prepare_cached(sql)?.execute(params_from_iter(params.values()))?)
            }
            Self::Postgres(transaction) => {
                transaction.execute(dialect::for_postgres(sql), params.values())
            }
        }
    }

    /// Reads at most `limit` rows.
    pub fn query<T>(
        self,
        sql: &str,
        params: impl Params,
        limit: usize,
        mut read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        match self {
            Self::Sqlite(connection) => {
                let mut statement = connection.prepare_cached(sql)?;
                let rows = statement.query_and_then(params_from_iter(params.values()), |row| {
                    read(&Row::Sqlite(row))
                })?;
                rows.take(limit).collect()
            }
            Self::Postgres(transaction) => {
                let rows = transaction.query(dialect::for_postgres(sql), params.values())?;
                rows.iter().take(limit).map(|row| read(&Row::Postgres(row))).collect()
            }
        }
    }

    /// A count that grows with each change.
    pub fn changes(self) -> u64 {
        match self {
            Self::Sqlite(connection) => connection.total_changes(),
            Self::Postgres(transaction) => transaction.changes(),
        }
    }
}
