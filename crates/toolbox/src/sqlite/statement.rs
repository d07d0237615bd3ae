//! Runs one statement, and turns its rows into JSON.

use rusqlite::{Connection, Statement, hooks::AuthContext, limits::Limit, types::ValueRef};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::{authorizer, error::SqlError, file::Database, limits, limits::Watchdog};

const MAX_ROWS: usize = 1000;
/// About as much as a model can make use of at once.
const MAX_ANSWER_BYTES: usize = 60_000;
/// So that one long value does not crowd its row out. `substr` gives the rest.
const MAX_SHOWN_TEXT_BYTES: usize = 32 << 10;
const MAX_SHOWN_BLOB_BYTES: usize = 1 << 10;

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueryOutput {
    /// For a statement that gives rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    columns: Option<Vec<String>>,
    /// Each has a value for each column. A blob is `{blob, bytes}`, with its first KiB in hex.
    /// Text that is not UTF-8 is `{invalidText, bytes}`, in hex too, and text over 32 KiB is
    /// `{start, bytes}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<Vec<Vec<Value>>>,
    /// Further rows are left out.
    pub truncated: bool,
    /// The rows inserted, updated or deleted, unless the statement only gave rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<u64>,
}

pub fn run(
    mut connection: Connection,
    database: &Database,
    sql: &str,
    may_write: bool,
) -> Result<QueryOutput, SqlError> {
    let watchdog = restrict(&mut connection, database, sql)?;
    let attempt = || {
        let mut statement = prepare(&connection, sql)?;
        let writes = !statement.readonly() && statement.is_explain() == 0;
        if writes && !may_write {
            return Err(SqlError::ReadOnly);
        }
        if statement.is_explain() == 0 {
            limits::share_memory(&connection, sql)?;
        }
        let mut outcome = collect(&mut statement, writes)?;
        outcome.changes = (writes || outcome.rows.is_none()).then(|| connection.changes());
        Ok(outcome)
    };
    attempt().map_err(|error| watchdog.explain(error))
}

/// Whether a statement would write, found without running it.
pub fn writes(
    mut connection: Connection,
    database: &Database,
    sql: &str,
) -> Result<bool, SqlError> {
    let watchdog = restrict(&mut connection, database, sql)?;
    let statement = prepare(&connection, sql).map_err(|error| watchdog.explain(error))?;
    Ok(!statement.readonly() && statement.is_explain() == 0)
}

/// Applies the limits and the authorizer. This must precede compiling the caller's SQL, since some
/// pragmas act at that point.
fn restrict(
    connection: &mut Connection,
    database: &Database,
    sql: &str,
) -> Result<Watchdog, SqlError> {
    if sql.contains('\0') {
        return Err(SqlError::NotOne);
    }
    let watchdog = Watchdog::start(connection, database.folder())?;
    limits::limit_pages(connection)?;
    let is_vacuum = authorizer::is_plain_vacuum(sql);
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, is_vacuum.into())?;
    connection.authorizer(Some(move |it: AuthContext<'_>| authorizer::authorize(it, is_vacuum)))?;
    Ok(watchdog)
}

fn prepare<'a>(connection: &'a Connection, sql: &str) -> Result<Statement<'a>, SqlError> {
    // `Connection::prepare` would compile any further statements too, recursing once for each.
    let mut batch = rusqlite::Batch::new(connection, sql);
    let mut next = || rusqlite::fallible_iterator::FallibleIterator::next(&mut batch);
    match (next()?, next()) {
        (Some(statement), Ok(None)) => Ok(statement),
        _ => Err(SqlError::NotOne),
    }
}

fn collect(statement: &mut Statement, writes: bool) -> Result<QueryOutput, SqlError> {
    let columns: Vec<String> = statement.column_names().map(Into::into).collect();
    let mut kept = Vec::new();
    let mut bytes = 0;
    let mut truncated = false;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        if !truncated {
            let values = (0..columns.len()).map(|index| row.get_ref(index).map(show));
            let values = values.collect::<Result<Vec<_>, _>>()?;
            bytes += values.iter().map(|value| value.to_string().len() + 1).sum::<usize>();
            truncated = kept.len() == MAX_ROWS || bytes > MAX_ANSWER_BYTES;
            if !truncated {
                kept.push(values);
            }
        }
        // A write commits at its last step, and that can fail.
        if truncated && !writes {
            break;
        }
    }
    if columns.is_empty() {
        return Ok(QueryOutput::default());
    }
    Ok(QueryOutput { columns: Some(columns), rows: Some(kept), truncated, changes: None })
}

fn show(value: ValueRef) -> Value {
    let in_hex = |bytes: &[u8]| hex::encode(&bytes[..bytes.len().min(MAX_SHOWN_BLOB_BYTES)]);
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) if number.is_finite() => number.into(),
        // JSON has no infinity.
        ValueRef::Real(number) => number.to_string().into(),
        ValueRef::Blob(bytes) => json!({ "blob": in_hex(bytes), "bytes": bytes.len() }),
        ValueRef::Text(bytes) => match str::from_utf8(bytes) {
            Ok(text) if text.len() <= MAX_SHOWN_TEXT_BYTES => text.into(),
            Ok(text) => {
                let start = &text[..text.floor_char_boundary(MAX_SHOWN_TEXT_BYTES)];
                json!({ "start": start, "bytes": text.len() })
            }
            Err(_) => json!({ "invalidText": in_hex(bytes), "bytes": bytes.len() }),
        },
    }
}
