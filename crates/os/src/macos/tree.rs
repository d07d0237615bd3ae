//! There is no subreaper here, so a job's processes are found by a census, taken after each fork.
//!
//! A process counts if it is in the supervisor's session, carries the tag, was counted before, or
//! descends from one that counts. To escape, it must lose all four between two censuses.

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

use super::{Process, kqueue::Queue, process::Lifeline};
use crate::{process::Stop, tree::JobTag, unix::family};

pub const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
/// The least time between two censuses, since a build forks all the time.
const CENSUS_INTERVAL: Duration = Duration::from_millis(100);

pub struct Tree {
    tag: JobTag,
    leader: Pid,
    leader_status: Option<ExitStatus>,
    members: Vec<Process>,
    empty: bool,
    next_census: Instant,
    /// A member found in the last census may have forked before it was watched.
    has_newcomers: bool,
    exits: unix::Signal,
    forks: AsyncFd<Queue>,
    /// Kills the leader's group if the supervisor is killed. `None` if the group ended first.
    lifeline: Option<Lifeline>,
}

impl Tree {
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
            next_census: Instant::now(),
            has_newcomers: true,
            exits,
            forks,
            lifeline: Lifeline::within(leader).ok(),
        };
        Ok((tree, child))
    }

    pub async fn changed(&mut self) {
        let due = async {
            sleep_until(self.next_census).await;
            // What outlasts the leader is about to be ended, so that polling is brief.
            if !self.has_newcomers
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
        self.take_census();
    }

    pub fn leader_status(&self) -> Option<ExitStatus> {
        self.leader_status
    }

    pub fn is_empty(&self) -> bool {
        self.empty
    }

    pub fn others(&self) -> Vec<u32> {
        family::ids_without(self.find(true).as_ref().unwrap_or(&self.members), self.leader)
    }

    pub fn end(&self, force: Stop) {
        family::end(self.find(true).as_ref().unwrap_or(&self.members), force);
    }

    fn take_census(&mut self) {
        self.next_census = Instant::now() + CENSUS_INTERVAL;
        let Ok(mut found) = self.find(false) else { return };
        if found.is_empty() && self.leader_status.is_some() {
            // Looking again also finds the child of a process that ended during the first look.
            let Ok(tagged) = self.find(true) else { return };
            (self.empty, found) = (tagged.is_empty(), tagged);
        }
        let newcomers: Vec<_> = found.iter().filter(|process| !self.knows(process)).collect();
        for process in &newcomers {
            let _ = self.forks.get_ref().watch(process.pid, libc::NOTE_FORK);
        }
        (self.has_newcomers, self.members) = (!newcomers.is_empty(), found);
    }

    /// Reading every environment is slow, and a tag can wait, so that is left until the end.
    fn find(&self, by_tag_too: bool) -> io::Result<Vec<Process>> {
        let supervisor = rustix::process::getpid();
        let mut found = family::find(|process| {
            process.is_in_session_of(supervisor)
                || self.knows(process)
                || (by_tag_too && family::has_tag(&process.environment(), self.tag))
        })?;
        let lifeline = self.lifeline.as_ref().and_then(Lifeline::pid);
        found.retain(|process| Some(process.pid) != lifeline);
        Ok(found)
    }

    fn knows(&self, process: &Process) -> bool {
        self.members.iter().any(|member| member.is(process))
    }
}

pub fn sweep(tag: JobTag) -> io::Result<usize> {
    family::kill(|process| family::has_tag(&process.environment(), tag))
}
