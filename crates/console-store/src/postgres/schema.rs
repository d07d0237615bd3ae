//! Brings the database's tables up to date, once for all replicas.

use ac_protocol::ErrorCode;
use sqlx::{Connection, PgConnection};

use super::WRITE_LOCK;
use crate::{Error, Result};

/// Each ends by setting `version`, and `oldest_reader` to the oldest version whose code can still use
/// the database. Replicas of that version go on serving during an upgrade.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1_first.sql")];
const OLDEST_SERVER: u32 = 160_000;

/// The tables that SQLite has too, each after those that it refers to.
pub const TABLES: [&str; 40] = [
    "console",
    "machines",
    "credentials",
    "applications",
    "tickets",
    "requests",
    "jobs",
    "job_words",
    "usage",
    "daily_usage",
    "limits",
    "tokens",
    "actions",
    "agents",
    "bindings",
    "binding_sets",
    "dispatches",
    "notifiers",
    "notices",
    "log_checkpoints",
    "log_seek_points",
    "log_markers",
    "conversations",
    "command_pull_requests",
    "diffs",
    "label_jobs",
    "lanes",
    "refusals",
    "secrets",
    "manifests",
    "blobs",
    "manifest_blobs",
    "job_uses",
    "schedule_uses",
    "blob_senders",
    "admissions",
    "people",
    "sessions",
    "sign_ins",
    "shares",
];

pub async fn migrate(connection: &mut PgConnection) -> Result<()> {
    let unusable = |message: String| Error::refused(ErrorCode::Unsupported, message);
    let encoding: String = sqlx::query_scalar("SELECT current_setting('server_encoding')")
        .fetch_one(&mut *connection)
        .await?;
    if connection.server_version_num() < Some(OLDEST_SERVER) || encoding != "UTF8" {
        return Err(unusable(
            "the console needs PostgreSQL 16 or later, and a database whose encoding is UTF8"
                .into(),
        ));
    }
    let mut transaction = connection.begin().await?;
    sqlx::query("SELECT pg_advisory_xact_lock($1)")
        .bind(WRITE_LOCK)
        .execute(&mut *transaction)
        .await?;
    let exists = sqlx::query_scalar("SELECT to_regclass('storage') NOTNULL")
        .fetch_one(&mut *transaction)
        .await?;
    let (version, oldest_reader): (i16, i16) = match exists {
        true => {
            sqlx::query_as("SELECT version, oldest_reader FROM storage")
                .fetch_one(&mut *transaction)
                .await?
        }
        false => (0, 0),
    };
    let [version, oldest_reader] = [version, oldest_reader].map(i16::cast_unsigned);
    ac_os::format::check(MIGRATIONS.len() as u16, version, oldest_reader)
        .map_err(|error| unusable(format!("cannot use the database: {error}")))?;
    for migration in MIGRATIONS.into_iter().skip(version.into()) {
        sqlx::raw_sql(migration).execute(&mut *transaction).await?;
    }
    Ok(transaction.commit().await?)
}
