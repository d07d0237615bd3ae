//! macOS has no subreaper, so a job's processes are found by scanning the process table after each
//! fork.
//!
//! A process is a member if it is in the supervisor's session, carries the tag, was a member
//! before, or descends from a member. To escape, it must lose all four between two scans.

use std::{
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use rustix::process::{Pid, WaitOptions};
use tokio::{
    io::{Interest, unix::AsyncFd},
    signal::unix::{self, SignalKind},
    time::{Instant, sleep_until},
};

use super::{Process, kqueue::Queue, process::GroupGuard};
use crate::{process::Stop, tree::JobTag, unix::descendants};

pub const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
/// The least time between two scans, since a build forks all the time.
const SCAN_INTERVAL: Duration = Duration::from_millis(100);

pub struct ProcessTree {
    tag: JobTag,
    leader: Pid,
    leader_status: Option<ExitStatus>,
    members: Vec<Process>,
    empty: bool,
    next_scan: Instant,
    /// The last scan found a new member, which may have forked before it was watched.
    has_new_members: bool,
    exits: unix::Signal,
    forks: AsyncFd<Queue>,
    /// Kills the leader's group if the supervisor is killed. `None` if the group ended first.
    guard: Option<GroupGuard>,
}

impl ProcessTree {
    pub fn spawn(command: &mut Command, tag: JobTag) -> io::Result<(Self, Child)> {
        let exits = unix::signal(SignalKind::child())?;
        // SAFETY: the queue owns its descriptor, and never changes it.
        let forks = unsafe { AsyncFd::register_with_interest(Queue::new()?, Interest::READABLE) }?;
        // In a group of its own, a job's `kill 0` does not reach its supervisor.
        let child = command.process_group(0).spawn()?;
        let leader = Pid::from_child(&child);
        let tree = Self {
            tag,
            leader,
            leader_status: None,
            members: Vec::new(),
            empty: false,
            next_scan: Instant::now(),
            has_new_members: true,
            exits,
            forks,
            guard: GroupGuard::within(leader).ok(),
        };
        Ok((tree, child))
    }

    pub async fn changed(&mut self) {
        let due = async {
            sleep_until(self.next_scan).await;
            // Poll once the leader has exited. That is brief, since the rest is about to be
            // stopped.
            if !self.has_new_members
                && self.leader_status.is_none()
                && let Ok(mut ready) = self.forks.readable().await
            {
                ready.clear_ready();
            }
        };
        tokio::select! {
            _ = self.exits.recv() => {}
            () = due => {}
        }
        self.forks.get_ref().clear();
        if self.leader_status.is_none()
            && let Ok(Some((_, status))) =
                rustix::process::waitpid(Some(self.leader), WaitOptions::NOHANG)
        {
            self.leader_status = Some(ExitStatus::from_raw(status.as_raw()));
        }
        self.scan();
    }

    pub fn leader_status(&self) -> Option<ExitStatus> {
        self.leader_status
    }

    pub fn is_empty(&self) -> bool {
        self.empty
    }

    pub fn others(&self) -> Vec<u32> {
        descendants::ids_without(self.find(true).as_ref().unwrap_or(&self.members), self.leader)
    }

    pub fn end(&self, how: Stop) {
        descendants::end(self.find(true).as_ref().unwrap_or(&self.members), how);
    }

    fn scan(&mut self) {
        self.next_scan = Instant::now() + SCAN_INTERVAL;
        let Ok(mut found) = self.find(false) else { return };
        if found.is_empty() && self.leader_status.is_some() {
            // Looking again also finds the child of a process that ended during the first look.
            let Ok(tagged) = self.find(true) else { return };
            self.empty = tagged.is_empty();
            found = tagged;
        }
        let new_members: Vec<_> = found.iter().filter(|process| !self.knows(process)).collect();
        for process in &new_members {
            let _ = self.forks.get_ref().watch(process.pid, libc::NOTE_FORK);
        }
        self.has_new_members = !new_members.is_empty();
        self.members = found;
    }

    /// Scans for members. Reading every environment is slow, so tags are checked only at the job's
    /// end.
    fn find(&self, by_tag_too: bool) -> io::Result<Vec<Process>> {
        let supervisor = rustix::process::getpid();
        let mut found = descendants::find(|process| {
            process.is_in_session_of(supervisor)
                || self.knows(process)
                || (by_tag_too && descendants::has_tag(&process.environment(), self.tag))
        })?;
        let guard = self.guard.as_ref().and_then(GroupGuard::pid);
        found.retain(|process| Some(process.pid) != guard);
        Ok(found)
    }

    fn knows(&self, process: &Process) -> bool {
        self.members.iter().any(|member| member.is(process))
    }
}

pub fn sweep(tag: JobTag) -> io::Result<usize> {
    descendants::kill(|process| descendants::has_tag(&process.environment(), tag))
}
