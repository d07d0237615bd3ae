//! A job's processes are the descendants of its supervisor, which is a subreaper.
//!
//! The job's tag is also set as the soft `RLIMIT_LOCKS`. The kernel no longer enforces that limit
//! but children still inherit it, so it survives `env -i` and `setsid` and needs no privilege.

use std::{
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use rustix::process::{Pid, Resource, Rlimit, WaitOptions};
use tokio::signal::unix::{self, SignalKind};

use super::{Process, confine::status::StatusReader};
use crate::{process::Stop, tree::JobTag, unix::descendants};

pub const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

/// The descendants of this process, which adopts their orphans.
pub struct ProcessTree {
    leader: Pid,
    leader_status: Option<ExitStatus>,
    /// For a helper, until it has reported its command's status or has ended.
    reports: Option<StatusReader>,
    reported_status: Option<ExitStatus>,
    empty: bool,
    exits: unix::Signal,
}

impl ProcessTree {
    pub fn spawn(command: &mut Command, tag: JobTag) -> io::Result<(Self, Child)> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let exits = unix::signal(SignalKind::child())?;
        // This fails under a lowered hard limit, and then only the variable carries the tag.
        let maximum = rustix::process::getrlimit(Resource::Locks).maximum;
        let _ =
            rustix::process::setrlimit(Resource::Locks, Rlimit { current: Some(tag.0), maximum });
        // In a group of its own, a job's `kill 0` does not reach its supervisor.
        let child = command.process_group(0).spawn()?;
        Ok((
            Self {
                leader: Pid::from_child(&child),
                leader_status: None,
                reports: None,
                reported_status: None,
                empty: false,
                exits,
            },
            child,
        ))
    }

    pub fn spawn_helper(command: &mut Command, tag: JobTag) -> io::Result<(Self, Child)> {
        let (reader, _inherited) = StatusReader::for_helper(command)?;
        let (tree, child) = Self::spawn(command, tag)?;
        Ok((Self { reports: Some(reader), ..tree }, child))
    }

    pub async fn changed(&mut self) {
        match &mut self.reports {
            Some(reader) => tokio::select! {
                status = reader.read() => (self.reported_status, self.reports) = (status, None),
                _ = self.exits.recv() => {}
            },
            None => drop(self.exits.recv().await),
        }
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.leader && self.leader_status.is_none() => {
                    self.leader_status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) => {}
                Ok(None) => return,
                // Orphans come to us, so having no child means having no descendant.
                Err(errno) => {
                    self.empty = errno == rustix::io::Errno::CHILD;
                    return;
                }
            }
        }
    }

    pub fn leader_status(&self) -> Option<ExitStatus> {
        self.reported_status.or(self.leader_status).filter(|_| self.reports.is_none())
    }

    pub fn is_empty(&self) -> bool {
        self.empty && self.reports.is_none()
    }

    pub fn others(&self) -> Vec<u32> {
        descendants::ids_without(&own_descendants(), self.leader)
    }

    pub fn end(&self, how: Stop) {
        descendants::end(&own_descendants(), how);
    }
}

pub fn sweep(tag: JobTag) -> io::Result<usize> {
    descendants::kill(|process| {
        soft_lock_limit(process) == Some(tag.0)
            || descendants::has_tag(&process.file("environ"), tag)
    })
}

fn own_descendants() -> Vec<Process> {
    let this = rustix::process::getpid();
    descendants::find(|process| process.pid == this).unwrap_or_default()
}

fn soft_lock_limit(process: &Process) -> Option<u64> {
    String::from_utf8_lossy(&process.file("limits")).lines().find_map(|line| {
        line.strip_prefix("Max file locks")?.split_whitespace().next()?.parse().ok()
    })
}
