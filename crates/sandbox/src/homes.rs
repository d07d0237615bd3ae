//! The home folders of confined jobs, which last from job to job.
//!
//! Each repository has its own, so that its jobs cannot poison another's. Jobs that run at the same
//! time cannot share one, so a repository has as many as it has had jobs at once.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use ac_os::files;

const FOLDER: &str = "homes";
const LOCK: &str = "lock";
/// A home gets this ending before it is deleted, which can take a while.
const DISCARDED: &str = "discarded";
const MAX_PER_REPOSITORY: usize = 4096;

/// A home that no other job can have while this lasts.
pub(crate) struct Lease {
    pub folder: PathBuf,
    _lock: File,
}

/// Takes a repository's first free home.
pub(crate) fn lease(state: &Path, repository: &Path) -> io::Result<Lease> {
    let homes = state.join(FOLDER);
    files::create_private_dir(&homes)?;
    let name = crate::short_name(repository);
    for number in 0..MAX_PER_REPOSITORY {
        let folder = homes.join(format!("{name}-{number}"));
        if let Some(lock) = try_lock(&folder)? {
            lock.set_modified(SystemTime::now())?;
            return Ok(Lease { folder, _lock: lock });
        }
    }
    Err(io::Error::other("the repository has too many jobs at once"))
}

/// Deletes the homes that were used longest ago, until the rest fit in `limit` bytes or are in use.
pub fn trim(state: &Path, limit: u64) -> io::Result<()> {
    let mut homes = Vec::new();
    let mut result = Ok(());
    for folder in
        fs::read_dir(state.join(FOLDER)).into_iter().flatten().flatten().map(|it| it.path())
    {
        match folder.extension() {
            Some(ending) if ending == DISCARDED => result = result.and(files::remove_tree(&folder)),
            Some(_) => {}
            None => {
                let used = folder.with_extension(LOCK).metadata().and_then(|it| it.modified());
                homes.push((used.ok(), size(&folder), folder));
            }
        }
    }
    let mut total = homes.iter().fold(0, |total: u64, home| total.saturating_add(home.1));
    // One that is too large by itself goes first, so that it does not take the others with it.
    homes.sort_by_key(|(used, size, _)| (*size <= limit, *used));
    for (_, size, folder) in homes {
        if total <= limit {
            break;
        }
        // Its job is not stopped, and the home goes when the job has ended.
        let Some(lock) = try_lock(&folder)? else {
            total = total.saturating_sub(if size > limit { size } else { 0 });
            continue;
        };
        let discarded = folder.with_extension(DISCARDED);
        let moved = fs::rename(&folder, &discarded);
        drop(lock);
        result = result.and(moved.and_then(|()| files::remove_tree(&discarded)));
        total = total.saturating_sub(size);
    }
    result
}

/// A folder that a job has made unreadable can hold any amount, so it counts as very large.
fn size(home: &Path) -> u64 {
    const UNKNOWN: u64 = 1 << 50;
    match files::measure_tree(home) {
        Ok(it)
            if it.result.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied) =>
        {
            UNKNOWN
        }
        measured => measured.map_or(0, |it| it.bytes),
    }
}

fn try_lock(home: &Path) -> io::Result<Option<File>> {
    let lock = files::open_lock(&home.with_extension(LOCK))?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
