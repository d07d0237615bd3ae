//! The home folders of confined jobs, which last from job to job.
//!
//! Each repository has its own, so that its jobs cannot poison another's. Jobs that run at the same
//! time cannot share one, so a repository has as many as it has had jobs at once.
//!
//! A home can hold repositories with hooks, and a job can leave a link to it in a checkout. So between
//! jobs a home has an ending that no job can know, and such a link leads nowhere.

use std::{
    collections::BTreeSet,
    fs::{self, File, TryLockError},
    io::{self, Write},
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
    /// Where it is between jobs.
    idle: PathBuf,
    /// It holds the ending of `idle`, and its time is that of the last job.
    lock: File,
}

impl Lease {
    /// Returns `None` if a job has the home.
    fn take(folder: PathBuf) -> io::Result<Option<Self>> {
        let mut lock = files::open_lock(&folder.with_extension(LOCK))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        if lock.metadata()?.len() == 0 {
            lock.write_all(hex::encode(ac_os::random::<16>()).as_bytes())?;
            lock.sync_all()?;
        }
        Ok(Some(Self { idle: idle_path(&folder)?, folder, lock }))
    }

    /// Puts the home at its usual path, unless it is new or a crash has left it there.
    fn open(self) -> Self {
        let _ = fs::rename(&self.idle, &self.folder);
        self
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = fs::rename(&self.folder, &self.idle);
    }
}

fn idle_path(home: &Path) -> io::Result<PathBuf> {
    Ok(home.with_extension(format!("idle-{}", fs::read_to_string(home.with_extension(LOCK))?)))
}

/// Takes a repository's first free home.
pub(crate) fn lease(state: &Path, repository: &Path) -> io::Result<Lease> {
    let homes = state.join(FOLDER);
    files::create_private_dir(&homes)?;
    let name = crate::short_name(repository);
    for number in 0..MAX_PER_REPOSITORY {
        if let Some(lease) = Lease::take(homes.join(format!("{name}-{number}")))? {
            lease.lock.set_modified(SystemTime::now())?;
            return Ok(lease.open());
        }
    }
    Err(io::Error::other("the repository has too many jobs at once"))
}

/// Deletes the homes that were used longest ago, until the rest fit in `limit` bytes or are in use.
pub fn trim(state: &Path, limit: u64) -> io::Result<()> {
    let mut folders = BTreeSet::new();
    let mut result = Ok(());
    for folder in
        fs::read_dir(state.join(FOLDER)).into_iter().flatten().flatten().map(|it| it.path())
    {
        match folder.extension() {
            Some(ending) if ending == DISCARDED => result = result.and(files::remove_tree(&folder)),
            Some(ending) if ending == LOCK => {}
            _ => drop(folders.insert(folder.with_extension(""))),
        }
    }
    let mut homes = Vec::new();
    for folder in folders {
        if folder.exists() {
            // If a crash has ended its job, this gives it its ending.
            result = result.and(Lease::take(folder.clone()).map(drop));
        }
        let used = folder.with_extension(LOCK).metadata().and_then(|it| it.modified());
        let size = size(&folder).max(idle_path(&folder).map_or(0, |it| size(&it)));
        homes.push((used.ok(), size, folder));
    }
    let mut total = homes.iter().fold(0, |total: u64, home| total.saturating_add(home.1));
    // One that is too large by itself goes first, so that it does not take the others with it.
    homes.sort_by_key(|(used, size, _)| (*size <= limit, *used));
    for (_, size, folder) in homes {
        if total <= limit {
            break;
        }
        // Its job is not stopped, and the home goes when the job has ended.
        let Some(lease) = Lease::take(folder.clone())?.map(Lease::open) else {
            total = total.saturating_sub(if size > limit { size } else { 0 });
            continue;
        };
        let discarded = folder.with_extension(DISCARDED);
        let moved = fs::rename(&folder, &discarded);
        drop(lease);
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
