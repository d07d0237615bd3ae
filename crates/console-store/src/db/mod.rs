//! The console's database. Each function that is handed a [`Db`] runs in one transaction.

mod agents;
mod audit;
mod bindings;
mod budgets;
mod conversations;
mod diffs;
mod ephemeral_tokens;
mod files;
mod job_lists;
mod jobs;
mod leases;
mod log_index;
mod logs;
mod machines;
mod notifications;
mod notifiers;
mod pairing;
mod parts;
mod people;
mod queue;
mod requests;
mod restore;
mod retention;
mod secrets;
mod sessions;
mod sharing;
mod sign_ins;
mod store;
mod tokens;
mod typed_ids;
mod usage;
mod uses;
mod visibility;

use std::path::Path;

use ac_console_api::Role;

use ac_database::Schema;
use ac_protocol::{ErrorCode, Id};
pub use agents::MAX_SYSTEM_PROMPT_BYTES;
pub use audit::{NewAuditEntry, PAIRED_PRIVATELY};
pub use budgets::over_budget;
pub use conversations::Members;
pub use diffs::diff_not_stored;
pub use ephemeral_tokens::EphemeralToken;
pub use files::UPLOAD_AGE;
pub use jobs::{JobRow, no_such_job};
pub use leases::{Holder, Lease, Peer};
pub use log_index::{IndexPart, SeekPoint};
pub use logs::{ConvertedLog, LogPosition, LogUnit, OldLog};
pub use machines::{Candidate, CredentialRow, grants_frame, is_name, validate_labels};
pub use notifications::{Delivery, Notification};
pub use notifiers::NotifierRow;
pub use pairing::{CODE_LIFETIME, POLL_INTERVAL, PairingDecision};
pub use parts::Part;
pub use people::{PersonRow, ProviderAccount};
pub use queue::{LabelInput, LabelJob, Lane, WaitingLane};
pub use requests::{OpenRequest, RequestChange, Submission, UnsentRequest};
use serde::de::DeserializeOwned;
pub use sessions::{McpGrant, NewSession, SessionRow};
pub use store::{Precondition, Store};
pub use usage::UncountedRange;
pub use uses::{ADD_SCHEDULE, job_in};
pub use visibility::Visible;

use self::visibility::VisibleCache;
use rusqlite::types::FromSqlError;

use crate::{
    Error, OpenError, Requester, Result,
    sql::{Connection, Params, Row},
};

/// The migrations. The schema's version covers the format of the log files too.
pub(crate) const SCHEMA: Schema = Schema(&[
    include_str!("migrations/1_first.sql"),
    include_str!("migrations/2_checksummed_logs.sql"),
]);

#[derive(Clone, Copy)]
pub struct Db<'a> {
    connection: Connection<'a>,
    /// `None` for the console's own work.
    requester: Option<&'a Requester>,
    /// The role that the requester needs on each machine that is looked up. With `None`, every
    /// machine is found.
    needs: Option<Role>,
    cache: Option<&'a VisibleCache>,
}

impl<'a> Db<'a> {
    pub(crate) fn of(connection: Connection<'a>) -> Self {
        Self { connection, requester: None, needs: None, cache: None }
    }

    /// Chooses between two things, for what SQLite and PostgreSQL have no common way to do.
    fn by_backend<T>(self, sqlite: T, postgres: T) -> T {
        match self.connection {
            Connection::Sqlite(_) => sqlite,
            Connection::Postgres(_) => postgres,
        }
    }

    pub(crate) fn execute(self, sql: &str, params: impl Params) -> Result<usize> {
        self.connection.execute(sql, params)
    }

    pub(crate) fn all<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.connection.query(sql, params, usize::MAX, read)
    }

    pub(crate) fn first<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.connection.query(sql, params, 1, read)?.pop())
    }

    /// Runs a query whose one row is a size.
    fn total(self, sql: &str) -> Result<u64> {
        Ok(self.first(sql, [], |row| logs::unsigned(row, 0))?.unwrap_or(0))
    }

    /// Runs a query whose rows are a name and a count.
    fn named_counts(self, sql: &str) -> Result<Vec<(String, i64)>> {
        self.all(sql, [], |row| row.try_into())
    }

    pub(crate) fn count(self, sql: &str, params: impl Params) -> Result<u32> {
        Ok(self.first(sql, params, |row| row.get(0))?.unwrap_or(0))
    }
}

pub(crate) fn unusable(path: &Path) -> impl FnOnce(ac_database::OpenError) -> OpenError {
    move |source| OpenError::Open { path: path.to_owned(), source }
}

fn optional_id(row: &Row, column: usize) -> Result<Option<Id>> {
    row.get_ref(column)?.as_str_or_null()?.map(|_| id(row, column)).transpose()
}

/// Applies the default page size, and refuses one that is too large.
fn page_size(asked: Option<u32>) -> Result<u32> {
    const DEFAULT: u32 = 50;
    const MAX: u32 = 1000;
    match asked.unwrap_or(DEFAULT) {
        size @ ..=MAX => Ok(size),
        _ => Err(Error::refused(ErrorCode::Invalid, format!("`limit` may be at most {MAX}"))),
    }
}

pub(crate) fn id(row: &Row, column: usize) -> Result<Id> {
    Ok(row.get_ref(column)?.as_str()?.parse().map_err(FromSqlError::other)?)
}

/// NULL reads as JSON's `null`.
fn json<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    let text = row.get_ref(column)?.as_str_or_null()?.unwrap_or("null");
    Ok(serde_json::from_str(text).map_err(FromSqlError::other)?)
}
