//! Copies the tables from SQLite to PostgreSQL, and reads each back.

use ring::digest::{Context, SHA256};
use rusqlite::types::ValueRef;

use crate::{
    Db, Result,
    postgres::TABLES,
    shared::unusable,
    sql::{Row, Value},
};

const ROWS_PER_INSERT: usize = 200;
const BYTES_PER_INSERT: usize = 8 << 20;
const ROWS_PER_FETCH: usize = 200;

struct Column {
    name: String,
    kind: String,
    is_counter: bool,
}

/// What rows hold, in whatever order they are read.
#[derive(Debug, Default, PartialEq)]
struct Summary {
    rows: u64,
    sum_of_hashes: u128,
}

/// Returns the number of rows.
pub fn copy(from: Db, to: Db) -> Result<u64> {
    let mut rows = 0;
    for table in TABLES {
        let sql = "SELECT CAST(column_name AS TEXT), CAST(data_type AS TEXT), is_identity = 'YES' FROM information_schema.columns
            WHERE table_schema = current_schema() AND table_name = ? AND is_generated = 'NEVER' ORDER BY ordinal_position";
        let columns = to.all(sql, [table], |row| {
            Ok(Column { name: row.get(0)?, kind: row.get(1)?, is_counter: row.get(2)? })
        })?;
        // What the triggers would work out is copied too.
        to.execute(&format!("ALTER TABLE {table} DISABLE TRIGGER USER"), [])?;
        let written = write(from, to, table, &columns)?;
        to.execute(&format!("ALTER TABLE {table} ENABLE TRIGGER USER"), [])?;
        if read_back(to, table, &columns)? != written {
            return Err(unusable(format!(
                "the copy of the table {table} differs from the original"
            )));
        }
        for Column { name, .. } in columns.iter().filter(|it| it.is_counter) {
            to.all(
                &format!("SELECT setval(pg_get_serial_sequence(?, ?), max({name})) FROM {table}"),
                [table, name],
                |_| Ok(()),
            )?;
        }
        to.execute(&format!("ANALYZE {table}"), [])?;
        rows += written.rows;
    }
    to.execute("UPDATE storage SET ended_log_bytes = ?", [from.ended_log_bytes()?.cast_signed()])?;
    Ok(rows)
}

fn write(from: Db, to: Db, table: &str, columns: &[Column]) -> Result<Summary> {
    let insert = |values: Vec<Value>| {
        let rows =
            vec![format!("({})", vec!["?"; columns.len()].join(",")); values.len() / columns.len()];
        to.execute(
            &format!("INSERT INTO {table} ({}) VALUES {}", names(columns), rows.join(",")),
            values,
        )
        .map(drop)
    };
    let (mut summary, mut batch, mut bytes) = (Summary::default(), Vec::new(), 0);
    from.all(&format!("SELECT {} FROM {table}", names(columns)), [], |row| {
        bytes += summary.add(row, columns)?;
        for (index, column) in columns.iter().enumerate() {
            batch.push(match &*column.kind {
                "boolean" => Value::Bool(row.get(index)?),
                "bigint" => Value::Integer(row.get(index)?),
                "bytea" => Value::Blob(row.get::<Option<Vec<u8>>>(index)?.map(Into::into)),
                _ => Value::Text(row.get::<Option<String>>(index)?.map(Into::into)),
            });
        }
        if batch.len() >= ROWS_PER_INSERT * columns.len() || bytes >= BYTES_PER_INSERT {
            bytes = 0;
            insert(std::mem::take(&mut batch))?;
        }
        Ok(())
    })?;
    if batch.is_empty() { Ok(summary) } else { insert(batch).map(|()| summary) }
}

fn read_back(db: Db, table: &str, columns: &[Column]) -> Result<Summary> {
    let mut summary = Summary::default();
    db.execute(
        &format!("DECLARE all_{table} CURSOR FOR SELECT {} FROM {table}", names(columns)),
        [],
    )?;
    while !db
        .all(&format!("FETCH {ROWS_PER_FETCH} FROM all_{table}"), [], |row| {
            summary.add(row, columns)
        })?
        .is_empty()
    {}
    db.execute(&format!("CLOSE all_{table}"), []).map(|_| summary)
}

impl Summary {
    /// Returns the row's size.
    fn add(&mut self, row: &Row, columns: &[Column]) -> Result<usize> {
        let (mut hasher, mut size) = (Context::new(&SHA256), 0);
        for index in 0..columns.len() {
            let (tag, bytes) = match row.get_ref(index)? {
                ValueRef::Null => (0, Vec::new()),
                ValueRef::Integer(it) => (1, it.to_le_bytes().into()),
                ValueRef::Real(it) => (2, it.to_le_bytes().into()),
                // As PostgreSQL is given it.
                ValueRef::Text(it) => {
                    (3, String::from_utf8_lossy(it).replace('\0', "\u{fffd}").into())
                }
                ValueRef::Blob(it) => (4, it.into()),
            };
            size += bytes.len();
            for part in [&[tag][..], &bytes.len().to_le_bytes(), &bytes] {
                hasher.update(part);
            }
        }
        let hash = hasher.finish().as_ref().first_chunk().copied().map_or(0, u128::from_le_bytes);
        *self = Self { rows: self.rows + 1, sum_of_hashes: self.sum_of_hashes.wrapping_add(hash) };
        Ok(size)
    }
}

fn names(columns: &[Column]) -> String {
    Vec::from_iter(columns.iter().map(|it| &*it.name)).join(", ")
}
