//! Limits on a job's memory, CPU time and processes, and a measure of what it used.
//!
//! Linux enforces them with cgroup v2. Other systems refuse every limit.

use std::{
    fmt, io,
    path::{Path, PathBuf},
    process::Command,
};

use ac_protocol::{
    ErrorCode, Fault,
    resources::{ResourceLimits, ResourceUsage},
};
use serde::{Deserialize, Serialize};

#[cfg(not(target_os = "linux"))]
use self::unsupported as sys;
#[cfg(target_os = "linux")]
use crate::linux::cgroup as sys;
use crate::tree::JobTag;

/// Something that a job can be limited in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Memory,
    Cpu,
    Processes,
}

/// The limits that this process cannot enforce, why, and what the machine's owner can do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unenforceable {
    pub resources: Vec<Resource>,
    pub reason: String,
    pub fix: String,
}

/// The control group of one job. It lasts until [`Cgroup::remove`].
#[derive(Debug)]
pub struct Cgroup {
    pub(crate) path: PathBuf,
    pub(crate) limits: ResourceLimits,
}

/// How often a cgroup's processes have met its limits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LimitEvents {
    /// Processes that were killed for lack of memory, in the cgroup or in the whole machine.
    pub oom_kills: u64,
    /// Times that the cgroup itself had no memory left.
    pub memory_exhausted: u64,
    /// Processes and threads that could not be started.
    pub refused_processes: u64,
}

/// Checks that this process can limit a job in all of `resources` at once. It changes nothing.
pub fn check(resources: &[Resource]) -> Result<(), Unenforceable> {
    if resources.is_empty() { Ok(()) } else { sys::check(resources) }
}

/// Has a command join a cgroup before its program starts, so that no child is ever outside it.
pub fn join_on_exec(command: &mut Command, cgroup: &Path) -> io::Result<()> {
    sys::join_on_exec(command, cgroup)
}

/// What the children that this process has waited for used, with those that they waited for. The
/// memory is that of the largest one. Windows cannot tell.
pub fn children_usage() -> Option<ResourceUsage> {
    cfg_select! {
        unix => crate::unix::usage::of_children(),
        _ => None,
    }
}

/// How many processes the system has killed for lack of memory since it started, if it can tell.
pub fn machine_oom_kills() -> Option<u64> {
    sys::machine_oom_kills()
}

impl Cgroup {
    /// Creates a job's cgroup, or says why not all of `limits` can be enforced.
    pub fn create(tag: JobTag, limits: ResourceLimits) -> Result<Self, Unenforceable> {
        sys::create(tag, limits)
    }

    /// Kills what is in a job's cgroup and removes it, if the job has one. This fails while a
    /// process is still dying.
    pub fn remove(tag: JobTag) -> io::Result<()> {
        sys::remove(tag)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The limits in force: those asked for, lowered to any that the agent itself runs under.
    pub fn limits(&self) -> ResourceLimits {
        self.limits
    }

    pub fn events(&self) -> LimitEvents {
        sys::events(&self.path)
    }

    /// What all of its processes used together. Linux records the peak from 5.19 on.
    pub fn usage(&self) -> Option<ResourceUsage> {
        sys::usage(&self.path)
    }
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Cpu, Self::Processes];

    /// The resources that `limits` has a limit for.
    pub fn limited_by(limits: ResourceLimits) -> Vec<Self> {
        let limit = |resource: &Self| match resource {
            Self::Memory => limits.memory_bytes,
            Self::Cpu => limits.millicpus,
            Self::Processes => limits.processes,
        };
        Self::ALL.into_iter().filter(|resource| limit(resource).is_some()).collect()
    }

    /// The key of its ceiling under `[policy]`.
    pub fn policy_key(self) -> &'static str {
        match self {
            Self::Memory => "max_memory",
            Self::Cpu => "max_cpus",
            Self::Processes => "max_processes",
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "memory",
            Self::Cpu => "CPU time",
            Self::Processes => "processes",
        })
    }
}

impl Unenforceable {
    /// The refusal of a job. `ceilings` are the policy's, which a caller cannot leave out.
    pub fn refusal(&self, ceilings: ResourceLimits) -> Fault {
        let otherwise = match self.policy_keys(ceilings).first() {
            Some(key) => format!("run `ac-agent policy unset {key}`"),
            None => "you can run the job without that limit".into(),
        };
        let hint = format!("its owner can {}; or {otherwise}", self.fix);
        Fault::new(ErrorCode::Unenforceable, format!("{self}, so the job was not run"))
            .with("limits", self.resources.iter().map(ToString::to_string).collect::<Vec<_>>())
            .with("hint", hint)
    }

    /// The keys of those `ceilings` that cannot be enforced.
    pub fn policy_keys(&self, ceilings: ResourceLimits) -> Vec<&'static str> {
        let limited = Resource::limited_by(ceilings).into_iter();
        limited.filter(|it| self.resources.contains(it)).map(Resource::policy_key).collect()
    }
}

impl fmt::Display for Unenforceable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.resources.iter().map(ToString::to_string).collect();
        write!(f, "this machine cannot limit a job's {} ({})", names.join(" or "), self.reason)
    }
}

#[cfg(not(target_os = "linux"))]
mod unsupported {
    use super::*;

    pub fn check(resources: &[Resource]) -> Result<(), Unenforceable> {
        Err(refuse(resources.into()))
    }

    pub fn create(_: JobTag, limits: ResourceLimits) -> Result<Cgroup, Unenforceable> {
        Err(refuse(Resource::limited_by(limits)))
    }

    pub fn remove(_: JobTag) -> io::Result<()> {
        Ok(())
    }

    pub fn join_on_exec(_: &mut Command, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn events(_: &Path) -> LimitEvents {
        LimitEvents::default()
    }

    pub fn usage(_: &Path) -> Option<ResourceUsage> {
        None
    }

    pub fn machine_oom_kills() -> Option<u64> {
        None
    }

    fn refuse(resources: Vec<Resource>) -> Unenforceable {
        let reason = "limits need Linux".into();
        Unenforceable { resources, reason, fix: "run the agent in a Linux virtual machine".into() }
    }
}
