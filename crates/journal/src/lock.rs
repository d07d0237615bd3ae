//! The lock that lets only one daemon serve a state folder.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::Path,
};

use crate::JournalError;

/// Decides which daemon serves. Only starting daemons try it, so a refusal means that one is
/// running.
const LOCK_FILE: &str = "daemon.lock";
/// Locked by the serving daemon, for other commands to probe. The daemon waits out a probe.
const PROBE_FILE: &str = "daemon.beacon";
/// Written before the probe file is locked, and valid only while that is locked.
const PID_FILE: &str = "daemon.pid";

/// The right to write one state folder. The system releases it when its process ends.
pub struct DaemonLock {
    _probe: Option<File>,
    _lock: File,
}

impl DaemonLock {
    pub fn acquire(dir: &Path) -> Result<Self, JournalError> {
        let private =
            ac_os::files::create_private_dir(dir).and_then(|()| ac_os::files::make_private(dir));
        private.map_err(JournalError::io("create", dir))?;
        let path = dir.join(LOCK_FILE);
        let file = ac_os::files::open_lock(&path).map_err(JournalError::io("open", &path))?;
        match file.try_lock() {
            // The probe file only informs others, so a full disk must not stop the start.
            Ok(()) => Ok(Self { _probe: lock_probe_file(dir).ok(), _lock: file }),
            Err(TryLockError::WouldBlock) => {
                let holder = Self::holder(dir)
                    .map_or("another ac-agent".into(), |pid| format!("ac-agent (pid {pid})"));
                Err(JournalError::Held { dir: dir.to_owned(), holder })
            }
            Err(TryLockError::Error(error)) => Err(JournalError::io("lock", &path)(error)),
        }
    }

    /// The pid of the daemon that serves a folder right now. Asking changes nothing.
    pub fn holder(dir: &Path) -> Option<u32> {
        let probe = File::open(dir.join(PROBE_FILE)).ok()?;
        if let Err(TryLockError::WouldBlock) = probe.try_lock_shared() {
            return fs::read_to_string(dir.join(PID_FILE)).ok()?.parse().ok();
        }
        // Closing alone would leave the lock with a child that is between fork and exec.
        let _ = probe.unlock();
        None
    }
}

fn lock_probe_file(dir: &Path) -> io::Result<File> {
    fs::write(dir.join(PID_FILE), std::process::id().to_string())?;
    ac_os::files::lock(&dir.join(PROBE_FILE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_holder_is_named_only_while_it_holds() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(PID_FILE), "1").unwrap();
        fs::write(dir.path().join(PROBE_FILE), "").unwrap();
        assert_eq!(DaemonLock::holder(dir.path()), None);
        let _lock = DaemonLock::acquire(dir.path()).unwrap();
        assert_eq!(DaemonLock::holder(dir.path()), Some(std::process::id()));
        let refusal = DaemonLock::acquire(dir.path()).err().unwrap().to_string();
        assert!(refusal.contains(&format!("(pid {})", std::process::id())), "{refusal}");
    }

    #[test]
    fn someone_who_is_asking_does_not_make_a_start_fail() {
        let dir = tempfile::tempdir().unwrap();
        let asker = File::create(dir.path().join(PROBE_FILE)).unwrap();
        asker.lock_shared().unwrap();
        std::thread::scope(|scope| {
            let start = scope.spawn(|| DaemonLock::acquire(dir.path()));
            while !dir.path().join(PID_FILE).exists() && !start.is_finished() {
                std::thread::yield_now();
            }
            drop(asker);
            let _lock = start.join().unwrap().unwrap();
            assert_eq!(DaemonLock::holder(dir.path()), Some(std::process::id()));
        });
    }
}
