//! Holding a job to its limits, and recording what it used and which limits it met.

use std::{io, process::Command};

use ac_journal::Outcome;
use ac_os::{
    limits::{self, Cgroup, LimitEvents},
    tree::JobTag,
};
use ac_protocol::{ErrorCode, Fault, job::Status, resources::ResourceLimits};

use crate::{Launch, output::Output};

/// The sandbox's own processes and threads, which do not count against a job's limit.
const SANDBOX_PROCESSES: u64 = 4;
const SIGKILL: i32 = 9;

/// A job's cgroup, if it has limits, from before its first process until after its last.
#[derive(Default)]
pub struct Resources {
    cgroup: Option<Cgroup>,
    /// The limit on processes as the job's caller knows it, without the sandbox's.
    processes: Option<u64>,
    machine_oom_kills: Option<u64>,
}

impl Resources {
    /// Sets the job's limits up. An error means that the job must not run.
    pub fn reserve(launch: &Launch) -> Result<Self, Fault> {
        let mut wanted = launch.plan.limits;
        let processes = wanted.processes;
        if launch.sandbox.is_some() {
            wanted.processes = processes.map(|count| count.saturating_add(SANDBOX_PROCESSES));
        }
        let cgroup = (!wanted.is_empty()).then(|| Cgroup::create(launch.tag, wanted)).transpose();
        Ok(Self {
            cgroup: cgroup.map_err(|cause| cause.refusal(ResourceLimits::default()))?,
            processes,
            machine_oom_kills: None,
        })
    }

    /// Puts a command under the job's limits. It must be the outermost command that is spawned.
    pub fn apply(&self, command: &mut Command) -> io::Result<()> {
        let Some(cgroup) = &self.cgroup else { return Ok(()) };
        limits::join_on_exec(command, cgroup.path())
            .map_err(|error| io::Error::other(format!("its limits cannot be applied: {error}")))
    }

    /// Call this once a program has been started. It is slow enough not to come first.
    pub fn note_start(&mut self) {
        self.machine_oom_kills = self.machine_oom_kills.or_else(limits::machine_oom_kills);
    }

    /// Adds what the job used to its outcome, reports the limits that it met, and frees them.
    pub fn release(&self, tag: JobTag, outcome: &mut Outcome, output: &mut Output) {
        let cgroup = self.cgroup.as_ref();
        outcome.usage = cgroup.and_then(Cgroup::usage).or_else(limits::children_usage);
        let events = cgroup.map(Cgroup::events).unwrap_or_default();
        let in_force = cgroup.map(Cgroup::limits).unwrap_or_default();
        if events.refused_processes > 0
            && let Some(limit) = self.processes.into_iter().chain(in_force.processes).min()
        {
            output.notify(&format!(
                "the job reached its limit of {limit} processes and threads, and could not start more"
            ));
        }
        // Only a cgroup with the memory controller counts its own kills.
        let may_be_uncounted = in_force.memory_bytes.is_none()
            && was_killed(outcome)
            && limits::machine_oom_kills() > self.machine_oom_kills;
        if let Some(mut fault) = out_of_memory(events, in_force, may_be_uncounted) {
            if outcome.status == Status::Failed {
                fault.message.extend(outcome.error.take().map(|it| format!(" ({})", it.message)));
                outcome.error = Some(fault);
            } else {
                output.notify(&fault.message);
            }
        }
        if cgroup.is_some()
            && let Err(error) = Cgroup::remove(tag)
        {
            output.notify(&format!("the job's cgroup could not be removed: {error}"));
        }
    }
}

/// Whether the job failed by `SIGKILL`, or with the code that a shell gives for that.
fn was_killed(outcome: &Outcome) -> bool {
    let signal = outcome.signal.as_ref().map(|signal| signal.number);
    outcome.status == Status::Failed
        && (signal == Some(SIGKILL) || outcome.exit_code == Some(128 + SIGKILL))
}

/// Says that a job ran out of memory, if it did.
fn out_of_memory(events: LimitEvents, limits: ResourceLimits, is_likely: bool) -> Option<Fault> {
    const FREE_MEMORY: &str = "free some memory on the machine, or run fewer jobs there at once";
    let limit = ResourceLimits::new(limits.memory_bytes, None, None);
    let (message, hint) = if events.oom_kills > 0 && events.memory_exhausted > 0 {
        (
            format!("the job ran out of memory: a process was killed at its limit, {limit}"),
            "give it more with --memory, up to the machine's policy.max_memory",
        )
    } else if events.oom_kills > 0 {
        ("the machine ran out of memory, and killed a process of the job".into(), FREE_MEMORY)
    } else if is_likely {
        let message = "the job probably ran out of memory: it was killed, and the system killed \
                       a process for lack of memory while it ran";
        (message.into(), FREE_MEMORY)
    } else {
        return None;
    };
    Some(Fault::new(ErrorCode::OutOfMemory, message).with("hint", hint))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_is_blamed_on_the_limit_only_if_the_job_reached_it() {
        let limits = ResourceLimits::new(Some(64 << 20), Some(500), None);
        let said = |oom_kills, memory_exhausted| {
            let events = LimitEvents { oom_kills, memory_exhausted, refused_processes: 0 };
            out_of_memory(events, limits, false).map(|fault| fault.message)
        };
        assert!(said(1, 1).unwrap().ends_with("at its limit, 64.0 MiB of memory"));
        assert!(said(1, 0).unwrap().starts_with("the machine ran out of memory"));
        assert_eq!(said(0, 1), None);
    }
}
