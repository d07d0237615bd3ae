//! Uninstalling: ending every job, and removing the daemon's files.

use std::{fs, path::Path, time::Duration};

use ac_config::{Editor, Folders};
use ac_journal::{Db, DiskState, Durability, JobFolder, Journal, JournalError};
use ac_os::{ipc, tree::JobTag};
use ac_supervisor::{
    control,
    control::{DesiredState, ReportedState},
};
use futures_util::future::join_all;
use tokio::{sync::watch, time::timeout};

use crate::{Releases, ServiceError, previous, remove};

/// One of these shows that a daemon has used a folder. Without one, nothing in it is ours.
const MARKER_FILES: [&str; 4] =
    ["journal.db", "credential.json", super::RECORD_FILE, previous::FILE];
/// The state folder may be one that the owner uses for more, so only these are removed.
const FILES: &[&str] = &[
    "cert.lock",
    "control.sock",
    "credential.json",
    "daemon.beacon",
    "daemon.lock",
    "daemon.pid",
    "drained-by-console",
    "drained-by-owner",
    "journal.db",
    "journal.db-shm",
    "journal.db-wal",
    "left-secrets.json",
    "left-secrets.lock",
    "once.json",
    "publish.lock",
    "rest-pairing.json",
    "rest-pairing.lock",
    "runtimes.json",
    super::RECORD_FILE,
    "tokens.json",
    "tokens.lock",
];
/// Subfolders of the state folder, each with a test of which names in it are ours.
const FOLDERS: &[(&str, IsOurs)] = &[
    ("audit", |name| name.starts_with("audit")),
    ("blobs", |name| name.starts_with("new.") || name.get(..64).is_some_and(is_hex)),
    ("clones", is_hex),
    ("conversations", is_tag),
    ("desks", |name| name.len() == CALLER_DIR_NAME_LEN && is_hex(name)),
    ("exposed", |name| name.starts_with("exposed.") || name.ends_with(".git")),
    ("extension-data", |_| true),
    ("extension-tags", is_tag),
    ("jobs", is_tag),
    ("job-caches", |_| true),
    ("homes", |_| true),
    ("sessions", |_| true),
    ("tmp", is_tag),
    ("logs", |name| name.starts_with("agent.") && name.ends_with(".log")),
    ("mail", is_tag),
    ("mirrors", |name| name.get(..24).is_some_and(is_hex)),
    ("proposals", |name| name == "lock" || name.ends_with(".json")),
    ("releases", Releases::is_ours),
    ("runtime-data", |_| true),
    ("scans", |name| name.ends_with(".json")),
    ("scratch", is_tag),
    ("trusted-extensions", |_| true),
    ("upgrade", |name| ["record.json", "record.lock", "upgrader.lock"].contains(&name)),
    ("worktrees", |name| name.ends_with(".json")),
];
const CALLER_DIR_NAME_LEN: usize = 24;
type IsOurs = fn(&str) -> bool;
/// Files that version 2 would use again if it were restored.
const SHARED: &[&str] = &["cert.pem", "key.pem", "published-ledger.json", previous::FILE];

/// Cancels the jobs while no daemon is running, and kills those that are still there after `grace`.
pub async fn end_jobs(folders: &Folders, grace: Duration) -> Result<(), JournalError> {
    let end = async |folder: JobFolder| {
        if let Ok(stream) = ipc::connect(&folder.path()).await {
            let (_sender, cancel) =
                watch::channel(DesiredState { cancel: true, ..DesiredState::default() });
            let _ = timeout(grace, control::exchange(stream, cancel, |_: ReportedState| {})).await;
        }
        if matches!(folder.inspect(), Ok(DiskState::Supervised | DiskState::Abandoned)) {
            let _ = folder.tag().sweep();
        }
    };
    join_all(JobFolder::all(&folders.state).into_iter().map(end)).await;
    // Cancel the queued jobs too, or the next daemon would start them.
    if Journal::peek(&folders.state, |db| db.open_jobs()).is_none_or(|open| open.is_empty()) {
        return Ok(());
    }
    let cancel_all = |db: Db| db.open_jobs()?.iter().try_for_each(|job| db.request_cancel(job.tag));
    Journal::open(&folders.state)?.write(Durability::Synced, cancel_all).await
}

/// Removes the daemon's files from the state folder. `keep_shared` keeps those that a replaced
/// service needs.
pub fn remove_state(folders: &Folders, keep_shared: bool) -> Result<(), ServiceError> {
    if !MARKER_FILES.iter().any(|name| folders.state.join(name).exists()) {
        return Ok(());
    }
    let files = FILES.iter().chain(if keep_shared { &[] } else { SHARED });
    let mut paths: Vec<_> = files.map(|name| folders.state.join(name)).collect();
    for (folder, is_ours) in FOLDERS {
        let entries = fs::read_dir(folders.state.join(folder)).into_iter().flatten().flatten();
        paths.extend(
            entries.filter(|it| it.file_name().to_str().is_some_and(is_ours)).map(|it| it.path()),
        );
    }
    // Every one is tried, since Windows cannot remove the release that is running this.
    let results: Vec<_> = paths.iter().map(|path| remove(path)).collect();
    FOLDERS.iter().for_each(|(folder, _)| drop(fs::remove_dir(folders.state.join(folder))));
    remove_if_empty(&folders.state, folders);
    results.into_iter().collect()
}

pub fn remove_config(folders: &Folders) -> Result<(), ServiceError> {
    remove(&folders.config_file())?;
    remove(&Editor::lock_file(&folders.config_file()))?;
    remove_if_empty(&folders.config, folders);
    Ok(())
}

/// Removes a folder if it is empty, and for the last named profile also the parents that were made
/// for it.
fn remove_if_empty(dir: &Path, folders: &Folders) {
    let is_nested =
        folders.profile.name().is_some_and(|it| dir.ends_with(Path::new("profiles").join(it)));
    let _ = dir.ancestors().take(if is_nested { 3 } else { 1 }).try_for_each(fs::remove_dir);
}

fn is_hex(name: &str) -> bool {
    hex::decode(name).is_ok()
}

fn is_tag(name: &str) -> bool {
    name.parse().is_ok_and(|tag: JobTag| tag.to_string() == name)
}
