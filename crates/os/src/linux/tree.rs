//! A job is the descendants of a subreaper.
//!
//! Its tag is also set as the soft `RLIMIT_LOCKS`. The kernel no longer enforces that limit but
//! still hands it down, so it survives `env -i` and `setsid` and needs no privilege.

use std::{
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use rustix::process::{Pid, Resource, Rlimit, WaitOptions};
use tokio::signal::unix::{self, SignalKind};

use super::Process;
use crate::{process::Stop, tree::JobTag, unix::family};

pub const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

/// The descendants of this process, which adopts their orphans.
pub struct Tree {
    leader: Pid,
    leader_status: Option<ExitStatus>,
    empty: bool,
    exits: unix::Signal,
}

impl Tree {
    pub fn spawn(command: &mut Command, tag: JobTag) -> io::Result<(Self, Child)> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let exits = unix::signal(SignalKind::child())?;
        // This fails under a lowered hard limit, and the variable then has to do alone.
        let maximum = rustix::process::getrlimit(Resource::Locks).maximum;
        let _ =
            rustix::process::setrlimit(Resource::Locks, Rlimit { current: Some(tag.0), maximum });
        // In a group of its own, a job's `kill 0` does not reach its supervisor.
        let child = command.process_group(0).spawn()?;
        Ok((
            Self { leader: Pid::from_child(&child), leader_status: None, empty: false, exits },
            child,
        ))
    }

    pub async fn changed(&mut self) {
        self.exits.recv().await;
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.leader && self.leader_status.is_none() => {
                    self.leader_status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) => {}
                Ok(None) => return,
                // Orphans come to us, so having no child means having no descendant.
                Err(errno) => return self.empty = errno == rustix::io::Errno::CHILD,
            }
        }
    }

    pub fn leader_status(&self) -> Option<ExitStatus> {
        self.leader_status
    }

    pub fn is_empty(&self) -> bool {
        self.empty
    }

    pub fn others(&self) -> Vec<u32> {
        family::ids_without(&descendants(), self.leader)
    }

    pub fn end(&self, force: Stop) {
        family::end(&descendants(), force);
    }
}

pub fn sweep(tag: JobTag) -> io::Result<usize> {
    family::kill(|process| {
        soft_lock_limit(process) == Some(tag.0) || family::has_tag(&process.file("environ"), tag)
    })
}

fn descendants() -> Vec<Process> {
    let this = rustix::process::getpid();
    family::find(|process| process.pid == this).unwrap_or_default()
}

fn soft_lock_limit(process: &Process) -> Option<u64> {
    String::from_utf8_lossy(&process.file("limits")).lines().find_map(|line| {
        line.strip_prefix("Max file locks")?.split_whitespace().next()?.parse().ok()
    })
}
