//! The console's data folder: its SQLite database and migrations, the jobs' log files, and backups.
//!
//! [`Storage::open`] locks the folder and brings it up to date. [`Store`] then runs transactions,
//! and each query is a method of [`Db`]. All SQL runs on blocking threads. The crate has no
//! background tasks: the console's services decide when to expire or delete anything.
//!
//! Access to machines is enforced here. A store that is [restricted](Store::restricted) to a caller
//! finds nothing of the machines on which the caller's [`Rights`] give no role.

mod backup;
mod db;
mod error;
mod folder;
pub mod json_bounds;
mod log_conversion;
mod log_file;
mod log_removal;
mod log_space;
mod outcome;
mod retention;
mod rights;

use std::{
    io,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use ac_protocol::{Id, Timestamp};
pub use backup::backup;
pub use db::*;
pub use error::{Error, OpenError, Result};
pub use folder::Folder;
pub use log_file::{Checkpoint, EXPIRED, JobLog};
pub use log_removal::remove_unneeded_files;
pub use log_space::LogSpace;
pub use outcome::{outcome_of, subject_of};
pub use retention::{Retention, RetentionChange};
pub use rights::{Requester, Rights, person_of};

/// An open data folder.
pub struct Storage {
    pub folder: Folder,
    pub store: Store,
    /// The console's permanent id.
    pub id: Id,
    pub retention: Retention,
    pub log_space: LogSpace,
}

impl Storage {
    /// Locks the folder, migrates its data, and applies a change to its retention settings.
    pub async fn open(dir: PathBuf, change: RetentionChange) -> Result<Self, OpenError> {
        let folder = ac_os::thread::blocking(move || Folder::lock(&dir)).await?;
        let path = folder.path(folder::DATABASE);
        let database = path.clone();
        let (store, id, retention) =
            ac_os::thread::blocking(move || Store::open(&database, change)).await?;
        log_conversion::convert_old_logs(&store, &folder.logs()).await?;
        let measure = move |db: Db| {
            let total = retention.max_total_bytes;
            Ok(LogSpace::new(total, db.ended_log_bytes()?, db.unfinished_logs()?))
        };
        let log_space = store.read(measure).await.map_err(io::Error::other);
        let log_space = log_space.map_err(OpenError::io("read", &path))?;
        Ok(Self { folder, store, id, retention, log_space })
    }
}

/// The wall-clock time.
pub fn now() -> Timestamp {
    ac_protocol::timestamp(SystemTime::now())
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
