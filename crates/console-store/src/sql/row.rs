//! One row of a result.

use rusqlite::types::{FromSql, FromSqlError, ValueRef};
use sqlx::{Decode, Postgres, Row as _, TypeInfo, ValueRef as _, postgres::PgRow};

use crate::{Error, Result};

pub enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a PgRow),
}

impl Row<'_> {
    pub fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        Ok(T::column_result(self.get_ref(column)?)?)
    }

    /// A boolean reads as an integer, as SQLite has it.
    pub fn get_ref(&self, column: usize) -> Result<ValueRef<'_>> {
        let value = match self {
            Self::Sqlite(row) => return Ok(row.get_ref(column)?),
            Self::Postgres(row) => row.try_get_raw(column)?,
        };
        if value.is_null() {
            return Ok(ValueRef::Null);
        }
        let decoded = match value.type_info().into_owned().name() {
            "BOOL" => {
                <bool as Decode<Postgres>>::decode(value).map(|it| ValueRef::Integer(it.into()))
            }
            "INT4" | "INT8" => <i64 as Decode<Postgres>>::decode(value).map(ValueRef::Integer),
            "TEXT" => value.as_bytes().map(ValueRef::Text),
            "BYTEA" => value.as_bytes().map(ValueRef::Blob),
            _ => return Err(FromSqlError::InvalidType.into()),
        };
        Ok(decoded.map_err(FromSqlError::Other)?)
    }
}

impl<A: FromSql, B: FromSql> TryFrom<&Row<'_>> for (A, B) {
    type Error = Error;

    fn try_from(row: &Row) -> Result<Self> {
        Ok((row.get(0)?, row.get(1)?))
    }
}
