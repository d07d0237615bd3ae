//! The process table, and signals that cannot hit a process that has inherited an old id.

use std::{fs, io};

use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, Signal},
};

/// A living process. Its start time tells it from a later one with the same id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process {
    pub pid: Pid,
    pub parent: Option<Pid>,
    started: u64,
}

impl Process {
    pub fn all() -> io::Result<Vec<Self>> {
        let mut all = Vec::new();
        for entry in fs::read_dir("/proc")? {
            let name = entry?.file_name();
            all.extend(
                name.to_str().and_then(|name| Self::read(Pid::from_raw(name.parse().ok()?)?)),
            );
        }
        Ok(all)
    }

    /// Signals the process if it is still the same one, and says whether that was done.
    pub fn signal(&self, signal: Signal) -> bool {
        // The descriptor pins one process; checking after it is open closes the race.
        let pinned = rustix::process::pidfd_open(self.pid, PidfdFlags::empty());
        if Self::read(self.pid).is_none_or(|now| now.started != self.started) {
            return false;
        }
        match pinned {
            Ok(pidfd) => rustix::process::pidfd_send_signal(pidfd, signal).is_ok(),
            Err(Errno::SRCH) => false,
            // Kernels before 5.3, and some container filters, have no pidfd.
            Err(_) => rustix::process::kill_process(self.pid, signal).is_ok(),
        }
    }

    /// The process or thread with this id.
    pub fn with_id(id: u32) -> Option<Self> {
        Self::read(Pid::from_raw(id.try_into().ok().filter(|id| *id > 0)?)?)
    }

    /// The id of the parent of a process or thread, even of one that has exited.
    pub fn parent_of(id: i32) -> Option<i32> {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        after_name.split_whitespace().nth(1)?.parse().ok()
    }

    pub fn identity(&self) -> (u32, u64) {
        (self.pid.as_raw_pid().cast_unsigned(), self.started)
    }

    /// One of the process's files under `/proc`, or nothing if it cannot be read.
    pub fn file(&self, name: &str) -> Vec<u8> {
        fs::read(format!("/proc/{}/{name}", self.pid)).unwrap_or_default()
    }

    fn read(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name before these fields may hold anything, brackets included.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        let state = *fields.first()?;
        let parent = fields.get(1)?;
        let threads = *fields.get(17)?;
        let started = fields.get(19)?;
        // A process whose main thread has exited shows as a zombie while its other threads run.
        if matches!(state, "Z" | "X") && threads == "1" {
            return None;
        }
        Some(Self {
            pid,
            parent: Pid::from_raw(parent.parse().ok()?),
            started: started.parse().ok()?,
        })
    }
}
