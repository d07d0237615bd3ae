use std::{
    fs::{self, File, TryLockError},
    io::Write,
    path::Path,
};

use super::JournalError;
use crate::os;

/// The right to write one state folder. The system releases it when its process ends.
pub struct DaemonLock(#[expect(dead_code, reason = "held for its lock")] File);

impl DaemonLock {
    pub fn holder(dir: &Path) -> Option<u32> {
        fs::read_to_string(dir.join("daemon.lock")).ok()?.parse().ok()
    }

    pub fn acquire(dir: &Path) -> Result<Self, JournalError> {
        let private =
            os::files::create_private_dir(dir).and_then(|()| os::files::make_private(dir));
        private.map_err(JournalError::io("create", dir))?;
        let path = dir.join("daemon.lock");
        let opened = File::options().append(true).create(true).open(&path);
        let mut file = opened.map_err(JournalError::io("open", &path))?;
        match file.try_lock() {
            Ok(()) => {
                // The pid only serves the message below, so a full disk must not stop us here.
                let _ = file.set_len(0).and_then(|()| write!(file, "{}", std::process::id()));
                Ok(Self(file))
            }
            Err(TryLockError::WouldBlock) => {
                let pid = fs::read_to_string(&path).ok().and_then(|text| text.parse::<u32>().ok());
                let holder =
                    pid.map_or("another ac-agent".into(), |pid| format!("ac-agent (pid {pid})"));
                Err(JournalError::Held { dir: dir.to_owned(), holder })
            }
            Err(TryLockError::Error(error)) => Err(JournalError::io("lock", &path)(error)),
        }
    }
}
