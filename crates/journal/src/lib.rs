//! What the agent keeps on disk, and the formats of it.
//!
//! - [`Journal`] is `journal.db`: jobs, idempotency records, grants and schedules. Only the daemon
//!   writes it.
//! - Each job has a [`JobFolder`] that its supervisor writes, and a coding job has an
//!   [`InputQueue`].
//! - [`audit`] is the hash-chained audit log.
//! - A [`Plan`] says what a job runs, and [`grant`] applies the machine's policy to one.
//!
//! This crate has no background tasks.

pub mod audit;
pub mod caller_dirs;
mod database;
mod folder;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod idempotency;
mod input_queue;
mod jobs;
mod lock;
mod permission;
mod plan;
mod principals;
pub mod schedules;
mod spending;

use std::{
    io,
    path::{Path, PathBuf},
};

use ac_config::FormatError;
pub use ac_database::Durability;
pub use ac_log::segments;
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault};
pub use database::{Db, Journal};
pub use folder::{DiskState, FolderLock, JobFolder, Outcome, input_store};
pub use idempotency::{IdempotencyKey, IdempotencyRecord, RequestIdentity};
pub use input_queue::{InputMessage, InputQueue};
pub use jobs::{Backlog, EndedJob, JobRecord, Phase, Scope};
pub use lock::DaemonLock;
pub use permission::{check_policy_still_allows, grant};
pub use plan::{
    AfterLimit, AgentSpec, CodingSpec, JobKind, JobOptions, Origin, Parameters, Plan, SandboxRule,
    Source, Workspace, WorktreeSpec,
};
pub use principals::{Principal, StoredGrants};
pub use spending::{AgentKey, day_of};

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("the journal's database failed")]
    Database(#[from] rusqlite::Error),
    #[error("cannot use {}", path.display())]
    Format { path: PathBuf, source: FormatError },
    #[error("cannot use {}", path.display())]
    Open { path: PathBuf, source: ac_database::OpenError },
    #[error(transparent)]
    Log(#[from] ac_log::LogError),
    #[error("{holder} is already serving {}; stop it, or give this one another --state-dir", dir.display())]
    Held { dir: PathBuf, holder: String },
}

impl JournalError {
    fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        let path = path.to_owned();
        move |source| Self::Io { action, path, source }
    }
}

impl From<JournalError> for Fault {
    fn from(error: JournalError) -> Self {
        let full = match &error {
            JournalError::Io { source, .. } => ac_os::files::is_disk_full(source),
            JournalError::Database(error) => {
                error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull)
            }
            JournalError::Format { .. }
            | JournalError::Open { .. }
            | JournalError::Log(_)
            | JournalError::Held { .. } => false,
        };
        Fault::new(if full { ErrorCode::DiskFull } else { ErrorCode::Internal }, describe(&error))
    }
}
