//! `sqlite_query` and `sqlite_schema`: one statement on one database file, within limits.

mod authorizer;
mod error;
mod file;
mod limits;
mod statement;

use std::thread;

use ac_protocol::{ErrorCode, Fault, job::Permission};
use ac_verb::{Context, Idempotency, Verb, paths::PathScope, tool};
use rusqlite::Connection;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, oneshot};

use self::{
    error::SqlError,
    file::{Access, Database},
    statement::QueryOutput,
};

/// Each statement has a memory limit, so this bounds the total.
const MAX_CONCURRENT: usize = 2;
/// SQLite's parser and planner recurse.
const STACK_BYTES: usize = 8 << 20;
const SCHEMA: &str = "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL AND name NOT GLOB 'sqlite_*' \
    ORDER BY tbl_name, type NOT IN ('table', 'view'), name";

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("sqlite", "sqlite_query", Idempotency::Recorded, query).destructive().about(
            "Runs one SQL statement on a SQLite file, for up to 10 s. It gives at most 1000 rows \
             and 60 KB, or else the number of rows changed. A statement that writes creates a \
             missing file. ATTACH, VACUUM INTO, extensions and most pragmas that set something are \
             refused. Each call is its own connection and transaction.",
        ),
        tool("sqlite", "sqlite_schema", Idempotency::Safe, schema).about(
            "Gives the CREATE statements of a SQLite file's tables, indexes, views and triggers, \
             up to 60 KB.",
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct QueryInput {
    /// The database's absolute path, which is not a URI.
    db_path: String,
    /// One statement.
    sql: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SchemaInput {
    /// The database's absolute path.
    db_path: String,
}

#[derive(Serialize, JsonSchema)]
struct Schema {
    /// The statements, by table.
    text: String,
    /// Some are left out. Query `sqlite_schema` for them.
    truncated: bool,
}

async fn query(context: Context, input: QueryInput) -> Result<QueryOutput, Fault> {
    let may_write = context.config.policy.max_permission() > Permission::ReadOnly;
    on_database(&context, input.db_path, move |database| {
        let sql = &input.sql;
        if database.exists() {
            let access = if may_write { Access::Write } else { Access::Read };
            return Ok(statement::run(database.open(access)?, database, sql, may_write)?);
        }
        // A missing database counts as empty, so the statement is checked against an empty one.
        let empty = Connection::open_in_memory().map_err(SqlError::from)?;
        match statement::writes(empty, database, sql) {
            Ok(true) if may_write => {}
            Ok(true) => return Err(SqlError::ReadOnly.into()),
            Err(SqlError::Sqlite(error)) if !error.to_string().contains("no such table") => {
                return Err(SqlError::Sqlite(error).into());
            }
            Ok(false) | Err(SqlError::Sqlite(_)) => return Err(database.missing()),
            Err(error) => return Err(error.into()),
        }
        let outcome = statement::run(database.open(Access::Create)?, database, sql, true);
        Ok(outcome.inspect_err(|_| database.remove_if_empty())?)
    })
    .await
}

async fn schema(context: Context, input: SchemaInput) -> Result<Schema, Fault> {
    on_database(&context, input.db_path, |database| {
        if !database.exists() {
            return Err(database.missing());
        }
        let found = statement::run(database.open(Access::Read)?, database, SCHEMA, false)?;
        let statements = found.rows.iter().flatten().flatten().filter_map(|it| it.as_str());
        let text = statements.flat_map(|it| [it, ";\n"]).collect();
        Ok(Schema { text, truncated: found.truncated })
    })
    .await
}

/// Runs `work` on a new, sandboxed thread. A pooled thread would stay sandboxed afterwards.
async fn on_database<T: Send + 'static>(
    context: &Context,
    path: String,
    work: impl FnOnce(&Database) -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    static SLOTS: Semaphore = Semaphore::const_new(MAX_CONCURRENT);
    let internal = |error: &dyn std::fmt::Display| {
        Fault::new(ErrorCode::Internal, format!("cannot run the statement: {error}"))
    };
    let slot = SLOTS.acquire().await;
    let database =
        PathScope::with(context, move |path_scope| Database::find(path_scope, &path)).await?;
    let (answer, answered) = oneshot::channel();
    let confined = move || {
        let entered = database.restrict_thread().map_err(|it| internal(&it));
        let _ = answer.send(entered.and_then(|()| work(&database)));
        drop(slot);
    };
    let thread = thread::Builder::new().name("sqlite".into()).stack_size(STACK_BYTES);
    thread.spawn(confined).map_err(|error| internal(&error))?;
    answered.await.map_err(|error| internal(&error))?
}
