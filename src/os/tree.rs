//! A job's processes, however they fork, detach or clear their environment.

use std::{
    fmt, io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitStatus},
    str::FromStr,
};

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{self, SignalKind};

use super::{
    process::Force,
    procfs::{self, Process},
};

const TAG_VARIABLE: &str = "AC_AGENT_JOB_TAG";

/// A random mark on every process of one job, by which they are found if its supervisor dies.
///
/// It is set twice: in the environment, and as the soft `RLIMIT_LOCKS`. The kernel no longer
/// enforces that limit but still hands it down, so it survives `env -i` and `setsid` and needs no
/// privilege. Being random, a tag cannot match a stranger after a reboot or a reuse of ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tag(u64);

/// The descendants of this process, which adopts their orphans.
pub struct Tree {
    leader: Pid,
    leader_status: Option<ExitStatus>,
    empty: bool,
    exits: unix::Signal,
}

impl Tree {
    /// Starts the tree's first process. This process must have no other children.
    pub fn spawn(command: &mut Command, tag: Tag) -> io::Result<(Self, Child)> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let exits = unix::signal(SignalKind::child())?;
        // This fails under a lowered hard limit, and the variable then has to do alone.
        let maximum = rustix::process::getrlimit(Resource::Locks).maximum;
        let _ =
            rustix::process::setrlimit(Resource::Locks, Rlimit { current: Some(tag.0), maximum });
        // In a group of its own, a job's `kill 0` does not reach its supervisor.
        let child = command.env(TAG_VARIABLE, tag.to_string()).process_group(0).spawn()?;
        Ok((
            Self { leader: Pid::from_child(&child), leader_status: None, empty: false, exits },
            child,
        ))
    }

    /// Waits until some process may have ended, and reaps those that have.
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

    /// How the first process ended, once it has.
    pub fn leader_status(&self) -> Option<ExitStatus> {
        self.leader_status
    }

    /// Whether every process has ended.
    pub fn is_empty(&self) -> bool {
        self.empty
    }

    /// Tells every process to end.
    pub fn end(&self, force: Force) {
        let this = rustix::process::getpid();
        for process in procfs::family(|process| process.pid == this).unwrap_or_default() {
            process.signal(force.signal());
            // A stopped process would sit on a polite signal until the firm one.
            process.signal(Signal::CONT);
        }
    }
}

impl Tag {
    /// A fresh tag. It stays clear of both small limits and "unlimited".
    pub fn random() -> Self {
        Self(u64::from_ne_bytes(super::random()) >> 2 | 1 << 62)
    }

    /// Kills the processes that carry the tag, with their descendants, and counts them.
    ///
    /// They can fork meanwhile, so repeat this until it gives 0.
    pub fn sweep(self) -> io::Result<usize> {
        let tagged = procfs::family(|process| self.is_on(process))?;
        Ok(tagged.iter().filter(|process| process.signal(Signal::KILL)).count())
    }

    fn is_on(self, process: &Process) -> bool {
        let variable = format!("{TAG_VARIABLE}={self}");
        let limits = process.file("limits");
        let soft_limit = String::from_utf8_lossy(&limits).lines().find_map(|line| {
            line.strip_prefix("Max file locks")?.split_whitespace().next()?.parse().ok()
        });
        soft_limit == Some(self.0)
            || process.file("environ").split(|&byte| byte == 0).any(|it| it == variable.as_bytes())
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for Tag {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}
