use std::{
    fs::{self, File, TryLockError},
    io,
    path::Path,
};

use crate::JournalError;

/// Decides who serves. Only a starting daemon tries it, so a refusal always means a rival.
const LOCK_FILE: &str = "daemon.lock";
/// Locked by the daemon that has won, for others to test. It waits for them, and so cannot lose.
const BEACON_FILE: &str = "daemon.beacon";
/// Written before the beacon is locked, and believed only while it is.
const PID_FILE: &str = "daemon.pid";

/// The right to write one state folder. The system releases it when its process ends.
pub struct DaemonLock {
    _beacon: Option<File>,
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
            // The beacon only informs, so a full disk must not stop us here.
            Ok(()) => Ok(Self { _beacon: light_beacon(dir).ok(), _lock: file }),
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
        let beacon = File::open(dir.join(BEACON_FILE)).ok()?;
        if let Err(TryLockError::WouldBlock) = beacon.try_lock_shared() {
            return fs::read_to_string(dir.join(PID_FILE)).ok()?.parse().ok();
        }
        // Closing alone would leave the lock with a child that is between fork and exec.
        let _ = beacon.unlock();
        None
    }
}

fn light_beacon(dir: &Path) -> io::Result<File> {
    fs::write(dir.join(PID_FILE), std::process::id().to_string())?;
    ac_os::files::lock(&dir.join(BEACON_FILE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_holder_is_named_only_while_it_holds() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(PID_FILE), "1").unwrap();
        fs::write(dir.path().join(BEACON_FILE), "").unwrap();
        assert_eq!(DaemonLock::holder(dir.path()), None);
        let _lock = DaemonLock::acquire(dir.path()).unwrap();
        assert_eq!(DaemonLock::holder(dir.path()), Some(std::process::id()));
        let refusal = DaemonLock::acquire(dir.path()).err().unwrap().to_string();
        assert!(refusal.contains(&format!("(pid {})", std::process::id())), "{refusal}");
    }

    #[test]
    fn someone_who_is_asking_does_not_make_a_start_fail() {
        let dir = tempfile::tempdir().unwrap();
        let asker = File::create(dir.path().join(BEACON_FILE)).unwrap();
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
