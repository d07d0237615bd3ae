//! The console's storage. An embedded console has SQLite and files in its folder. Replicas share
//! PostgreSQL and an object store. [`Store`], [`LogStore`] and [`Blobs`] are the same for both.
//!
//! [`Storage::open`] locks the folder and brings the data up to date. [`Store`] then runs transactions,
//! and each query is a method of [`Db`]. All SQL runs on blocking threads. The crate has no
//! background tasks: the console's services decide when to expire or delete anything.
//!
//! Access to machines is enforced here. A store that is [restricted](Store::restricted) to a caller
//! finds nothing of the machines on which the caller's [`Rights`] give no role.

mod backup;
mod blobs;
mod db;
mod error;
mod folder;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod job_log;
pub mod json_bounds;
mod limiter;
mod log_conversion;
mod log_removal;
mod log_space;
mod outcome;
mod own_names;
mod postgres;
mod retention;
mod rights;
pub mod sealing;
mod shared;
mod sql;

use std::{path::PathBuf, time::Duration};

pub use ac_database::Durability;
pub use ac_os::now;
use ac_protocol::{Id, Timestamp};
pub use backup::backup;
pub use blobs::{BlobUpload, Blobs};
pub use db::*;
pub use error::{Error, OpenError, Result};
pub use folder::{Folder, SECRETS_KEY};
pub use job_log::{Checkpoint, EXPIRED, JobLog, LogStore, SavedOutput, reading_logs};
pub use limiter::AttemptLimiter;
pub use log_removal::remove_unneeded_files;
pub use log_space::LogSpace;
pub use outcome::{outcome_of, subject_of};
pub use postgres::{Heartbeat, Membership, Publisher, Subscription};
pub use retention::{Retention, RetentionChange};
pub use rights::{Requester, Rights, person_of};
pub use shared::{Migrated, Shared, SharedSettings, migrate};

pub struct Storage {
    pub folder: Folder,
    pub store: Store,
    pub logs: LogStore,
    pub blobs: Blobs,
    /// Present on a replica.
    pub shared: Option<Shared>,
    /// The console's permanent id.
    pub id: Id,
    pub retention: Retention,
    pub log_space: LogSpace,
}

impl Storage {
    /// Locks the folder, migrates the data, and applies a change to the retention settings.
    pub async fn open(
        dir: PathBuf,
        shared: Option<SharedSettings>,
        change: RetentionChange,
    ) -> Result<Self, OpenError> {
        let folder = ac_os::thread::blocking(move || Folder::lock(&dir)).await?;
        let (shared, store, id, retention) = match shared {
            Some(settings) => {
                let (shared, store, id, retention) =
                    Shared::open(settings, &folder, change).await?;
                (Some(shared), store, id, retention)
            }
            None => {
                let mark = folder.path(folder::REPLICA);
                // Among the replicas, a console of its own would turn their machines away.
                if mark.exists() {
                    return Err(OpenError::Unusable(format!(
                        "this folder is a replica's; give --database and --object-store, or delete {} to keep a console's data here",
                        mark.display()
                    )));
                }
                let path = folder.path(folder::DATABASE);
                let (store, id, retention) =
                    ac_os::thread::blocking(move || Store::open(&path, change)).await?;
                log_conversion::convert_old_logs(&store, &folder.logs()).await?;
                (None, store, id, retention)
            }
        };
        let (logs, blobs) = match shared.as_ref().map(|it| it.parts.clone()) {
            Some(parts) => (
                LogStore::Shared(parts.clone()),
                Blobs::Shared(shared::SharedBlobs { parts, scratch: folder.scratch()? }),
            ),
            None => (LogStore::Folder(folder.logs()), Blobs::Folder(folder.blobs())),
        };
        let measure = move |db: Db| {
            Ok(LogSpace::new(
                retention.max_total_bytes,
                db.ended_log_bytes()?,
                db.unfinished_logs()?,
            ))
        };
        let log_space = store.read(measure).await?;
        Ok(Self { folder, store, logs, blobs, shared, id, retention, log_space })
    }
}

/// The time that is `wait` later than `start`.
pub fn after(start: Timestamp, wait: Duration) -> Timestamp {
    start.saturating_add(wait.as_millis().try_into().unwrap_or(i64::MAX))
}

/// In a debug build, ends the process at once when `AC_CONSOLE_CRASH_AT` names this step.
pub fn crash_point(step: &str) {
    if cfg!(debug_assertions) && std::env::var("AC_CONSOLE_CRASH_AT").is_ok_and(|at| at == step) {
        std::process::exit(1);
    }
}
