//! Leaving nothing behind: no process, and no file of the agent's.

use std::{fs, io, path::Path, time::Duration};

use futures_util::future::join_all;
use tokio::{sync::watch, time::timeout};

use super::{ServiceError, displaced};
use crate::{
    config::Folders,
    journal::{Condition, Db, Durability, JobFolder, Journal},
    os::{self, ipc},
    supervisor::control::{self, Orders, Progress},
};

/// The state folder may be one that the owner uses for more, so only these are removed.
const OURS: &[&str] = &[
    "cert.lock",
    "control.sock",
    "credential.json",
    "daemon.beacon",
    "daemon.lock",
    "daemon.pid",
    "drained-by-console",
    "drained-by-owner",
    "jobs",
    "journal.db",
    "journal.db-shm",
    "journal.db-wal",
    "logs",
    "publish.lock",
    "releases",
    "rest-pairing.json",
    "rest-pairing.lock",
    "scans",
    "scratch",
    "upgrade",
    super::RECORD_FILE,
];
/// What a displaced version 2 would go on using.
const SHARED: &[&str] = &["cert.pem", "key.pem", "published-ledger.json", displaced::FILE];

/// Cancels the jobs that no daemon is looking after, and kills those that outlast `patience`.
pub async fn end_jobs(folders: &Folders, patience: Duration) {
    let end = async |folder: JobFolder| {
        if let Ok(stream) = ipc::connect(&folder.path()).await {
            let (_orders, cancel) = watch::channel(Orders { cancel: true, ..Orders::default() });
            let _ = timeout(patience, control::exchange(stream, cancel, |_: Progress| {})).await;
        }
        if matches!(folder.inspect(), Ok(Condition::Supervised | Condition::Abandoned)) {
            let _ = folder.tag().sweep();
        }
    };
    join_all(JobFolder::all(&folders.state).into_iter().map(end)).await;
    // With no daemon to hold the journal, this keeps the next one from starting what was queued.
    if Journal::peek(&folders.state, |db| db.open_jobs()).is_some_and(|open| !open.is_empty())
        && let Ok(journal) = Journal::open(&folders.state)
    {
        let cancel_all =
            |db: Db| db.open_jobs()?.iter().try_for_each(|job| db.request_cancel(job.tag));
        let _ = journal.write(Durability::Synced, cancel_all).await;
    }
}

/// `keep_shared` spares what a displaced service needs.
pub fn remove_state(folders: &Folders, keep_shared: bool) -> Result<(), ServiceError> {
    let names = OURS.iter().chain(if keep_shared { &[] } else { SHARED });
    // Every one is tried, since Windows cannot remove the release that is running this.
    let results: Vec<_> = names.map(|name| remove(&folders.state.join(name))).collect();
    remove_if_empty(&folders.state, folders);
    results.into_iter().collect()
}

pub fn remove_config(folders: &Folders) -> Result<(), ServiceError> {
    remove(&folders.config_file())?;
    remove_if_empty(&folders.config, folders);
    Ok(())
}

pub(super) fn remove(path: &Path) -> Result<(), ServiceError> {
    let removed = match fs::symlink_metadata(path) {
        Ok(entry) if entry.is_dir() => os::files::remove_tree(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    };
    removed.map_err(ServiceError::io("remove", path))
}

/// The last named profile takes the folders that were made to hold it along.
fn remove_if_empty(dir: &Path, folders: &Folders) {
    let is_nested =
        folders.profile.name().is_some_and(|it| dir.ends_with(Path::new("profiles").join(it)));
    let _ = dir.ancestors().take(if is_nested { 3 } else { 1 }).try_for_each(fs::remove_dir);
}
