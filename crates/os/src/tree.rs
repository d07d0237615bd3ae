//! A job's processes, however they fork, detach or clear their environment.

use std::{
    fmt, io,
    process::{Child, Command, ExitStatus},
    str::FromStr,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{process::Stop, sys::tree as sys};

/// How long to keep reading a job's output after its last process has exited. The pipe stays open
/// if it was passed to another process, as `ssh` multiplexing does.
pub const DRAIN_TIMEOUT: Duration = sys::DRAIN_TIMEOUT;

pub(super) const TAG_VARIABLE: &str = "AC_AGENT_JOB_TAG";

/// A random mark on every process of one job, by which they are found if its supervisor dies.
///
/// Being random, a tag cannot match an unrelated process after a reboot or a reuse of ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobTag(pub(super) u64);

/// A program and every process that it starts.
pub struct ProcessTree(sys::ProcessTree);

impl ProcessTree {
    /// Starts the tree's first process. This process must have no other children while it lasts.
    pub fn spawn(command: &mut Command, tag: JobTag) -> io::Result<(Self, Child)> {
        let (tree, child) = sys::ProcessTree::spawn(tag.mark(command), tag)?;
        Ok((Self(tree), child))
    }

    /// The same for a supervised [helper](crate::confine::Helper), which can outlast its command.
    /// The command's status then counts as the first process's.
    pub fn spawn_helper(command: &mut Command, tag: JobTag) -> io::Result<(Self, Child)> {
        cfg_select! {
            target_os = "linux" => {
                let (tree, child) = sys::ProcessTree::spawn_helper(tag.mark(command), tag)?;
                Ok((Self(tree), child))
            }
            _ => Self::spawn(command, tag),
        }
    }

    /// Waits until some process may have exited, and updates the state. It is cancel safe.
    pub async fn changed(&mut self) {
        self.0.changed().await;
    }

    /// How the first process ended, once it has.
    pub fn leader_status(&self) -> Option<ExitStatus> {
        self.0.leader_status()
    }

    /// Whether every process has ended.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The ids and command lines of the living processes other than the first.
    pub fn others(&self) -> Vec<(u32, String)> {
        use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
        let ids: Vec<_> = self.0.others().into_iter().map(Pid::from_u32).collect();
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_cmd(UpdateKind::Always);
        let system = System::new().map(|mut system| {
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&ids), false, wanted);
            system
        });
        let describe = |id: Pid| {
            let process = system.as_ref().ok()?.process(id)?;
            let argv = process.cmd().join(" ".as_ref());
            let line = if argv.is_empty() { process.name() } else { &argv };
            Some((id.as_u32(), line.to_string_lossy().into_owned()))
        };
        ids.into_iter().filter_map(describe).collect()
    }

    /// Tells every process to end.
    pub fn end(&self, how: Stop) {
        self.0.end(how);
    }
}

impl JobTag {
    /// A new tag. It doubles as a resource limit, so it is far from both small values and
    /// "unlimited".
    pub fn random() -> Self {
        Self(u64::from_ne_bytes(super::random()) >> 2 | 1 << 62)
    }

    /// The tag of the job that this process belongs to, if any.
    pub fn inherited() -> Option<Self> {
        std::env::var(TAG_VARIABLE).ok()?.parse().ok()
    }

    /// Sets the tag in a command's environment.
    pub fn mark(self, command: &mut Command) -> &mut Command {
        command.env(TAG_VARIABLE, self.to_string())
    }

    /// Kills the processes that carry the tag, with their descendants, and counts them.
    ///
    /// They can fork meanwhile, so repeat this until it returns 0.
    pub fn sweep(self) -> io::Result<usize> {
        sys::sweep(self)
    }
}

impl fmt::Display for JobTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for JobTag {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}
