//! The locks around a refresh: the runtime's own, and those that keep a job's end from cutting one
//! short.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant, SystemTime},
};

use ac_os::files;
use serde::{Deserialize, Serialize};

/// A file in a job's sandbox folder. A refresh holds a shared lock on it.
pub const REFRESHING: &str = "refreshing";
/// Longer than any runtime's lock takes to go stale.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(90);
/// Longer than a refresh's request and its saving may take.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const TOUCH_INTERVAL: Duration = Duration::from_secs(1);

static IN_THIS_PROCESS: Mutex<()> = Mutex::new(());

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Lock {
    /// A lock of the system's on a file.
    File(PathBuf),
    /// A folder that exists while the lock is held. Its holder keeps touching it, and one that has
    /// not been touched for `stale` was left by a process that died.
    Folder { path: PathBuf, stale: Duration },
}

/// Releases its lock when it is dropped.
pub enum Held {
    File { _file: File },
    Folder { stop: Option<mpsc::Sender<()>>, toucher: Option<JoinHandle<()>> },
}

impl Lock {
    /// Waits for the lock. This blocks.
    pub(crate) fn take(&self, timeout: Duration) -> io::Result<Held> {
        let (Self::File(path) | Self::Folder { path, .. }) = self;
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let held = match self {
            Self::File(_) => {
                let file = files::open_lock(path)?;
                let is_locked = || match file.try_lock() {
                    Ok(()) => Ok(true),
                    Err(TryLockError::WouldBlock) => Ok(false),
                    Err(TryLockError::Error(error)) => Err(error),
                };
                poll(timeout, is_locked)?.then_some(Held::File { _file: file })
            }
            Self::Folder { stale, .. } => poll(timeout, || try_folder(path, *stale))?
                .then(|| hold_folder(path.clone()))
                .transpose()?,
        };
        held.ok_or_else(|| io::Error::other(format!("another program holds {}", path.display())))
    }
}

/// Returns whether the attempt has succeeded in time.
pub fn poll(timeout: Duration, mut attempt: impl FnMut() -> io::Result<bool>) -> io::Result<bool> {
    let began = Instant::now();
    while began.elapsed() < timeout {
        if attempt()? {
            return Ok(true);
        }
        thread::sleep(POLL_INTERVAL);
    }
    Ok(false)
}

/// Makes the folder, or removes a stale one for the next attempt.
pub fn try_folder(path: &Path, stale: Duration) -> io::Result<bool> {
    match fs::create_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            let touched = path.metadata().and_then(|it| it.modified());
            // A time in the future was written before the clock was set back.
            let age = touched.map(|it| it.elapsed().unwrap_or_else(|it| it.duration()));
            if age.is_ok_and(|age| age > stale) {
                let _ = fs::remove_dir(path);
            }
            Ok(false)
        }
        made => made.map(|()| true),
    }
}

fn hold_folder(path: PathBuf) -> io::Result<Held> {
    let (stop, stopped) = mpsc::channel();
    let toucher = thread::Builder::new().spawn(move || {
        while stopped.recv_timeout(TOUCH_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
            let _ = File::open(&path).and_then(|it| it.set_modified(SystemTime::now()));
        }
        let _ = fs::remove_dir(&path);
    })?;
    Ok(Held::Folder { stop: Some(stop), toucher: Some(toucher) })
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Self::Folder { stop, toucher } = self {
            stop.take();
            let _ = toucher.take().map(JoinHandle::join);
        }
    }
}

/// Marks a refresh as running, unless its job is being ended.
pub fn begin_refresh(folder: &Path) -> io::Result<(MutexGuard<'static, ()>, File)> {
    let here = IN_THIS_PROCESS.lock().unwrap_or_else(PoisonError::into_inner);
    let file = files::open_lock(&folder.join(REFRESHING))?;
    file.try_lock_shared().map_err(|_| io::Error::other("the job is ending"))?;
    Ok((here, file))
}

/// Waits for a job's refresh, and lets no other begin while the returned file is open.
///
/// Call this before ending the job's processes. A refresh token works once, so the owner would be
/// signed out if the provider's answer were never saved. `folder` is the job's sandbox folder.
pub async fn pause_refreshes(folder: &Path) -> Option<File> {
    let file = File::options().write(true).open(folder.join(REFRESHING)).ok()?;
    let began = Instant::now();
    while file.try_lock().is_err() && began.elapsed() < PAUSE_TIMEOUT {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Some(file)
}

/// The same for this process, which must then exit.
pub fn finish_refreshes() {
    std::mem::forget(IN_THIS_PROCESS.lock());
}
