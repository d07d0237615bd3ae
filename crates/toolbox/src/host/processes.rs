//! `process_list` and `kill_process`.

use std::{cmp::Reverse, ffi::OsString, path::Path};

use ac_os::{blocking, platform::Platform};
use ac_protocol::{ErrorCode, Fault};
use ac_verb::{Context, Idempotency, NoArguments, Verb, invalid, tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, Signal, System, UpdateKind};

use super::{cannot, check_may_change, refused, text};

const MAX_PROCESSES: usize = 1000;
const MAX_COMMAND_BYTES: usize = 300;
const SIGNALS: [(&str, Signal); 10] = [
    ("SIGCONT", Signal::Continue),
    ("SIGHUP", Signal::Hangup),
    ("SIGINT", Signal::Interrupt),
    ("SIGKILL", Signal::Kill),
    ("SIGQUIT", Signal::Quit),
    ("SIGSTOP", Signal::Stop),
    ("SIGTERM", Signal::Term),
    ("SIGUSR1", Signal::User1),
    ("SIGUSR2", Signal::User2),
    ("SIGWINCH", Signal::Winch),
];

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("shell", "process_list", Idempotency::Safe, |_, _: NoArguments| blocking(list)).about(
            "Lists the machine's processes, those with the most memory first: up to 1000, each \
             with the first 300 bytes of its command line.",
        ),
        tool("shell", "kill_process", Idempotency::Recorded, |context, input| {
            blocking(move || kill(&context, input))
        })
        .destructive()
        .about(
            "Sends a signal to one process, and does not wait for it to end. It refuses PID 1, \
             the agent, its parent and the supervisors of jobs; `jobs_cancel` ends a job.",
        ),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Listing {
    processes: Vec<ProcessInfo>,
    /// How many there are, listed or not.
    total: usize,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ProcessInfo {
    pid: u32,
    parent: Option<u32>,
    name: String,
    status: String,
    memory_bytes: u64,
    /// The processor time that it has used.
    cpu_ms: u64,
    age_seconds: u64,
    command: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Kill {
    pid: i64,
    /// SIGTERM by default, or SIGKILL, SIGINT, SIGHUP, SIGQUIT, SIGSTOP, SIGCONT, SIGUSR1, SIGUSR2
    /// or SIGWINCH. Windows has the first two, and both end the process at once.
    signal: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Signalled {
    pid: u32,
    name: String,
    signal: &'static str,
}

/// Identifies the agent's own processes, which may not be signalled.
struct OwnProcesses<'a> {
    pid: u32,
    parent: Option<u32>,
    state: &'a Path,
}

/// Reads the process table. It leaves out threads, since a signal to a thread's id would reach its
/// whole process.
pub fn table() -> Result<System, Fault> {
    let mut system = System::new().map_err(cannot("list the processes"))?;
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory().with_cpu();
    let wanted = wanted.with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
    Ok(system)
}

fn list() -> Result<Listing, Fault> {
    let table = table()?;
    let mut all: Vec<_> = table.processes().values().collect();
    all.sort_by_key(|process| (Reverse(process.memory()), process.pid()));
    let processes = all.iter().copied().take(MAX_PROCESSES).map(ProcessInfo::of).collect();
    Ok(Listing { processes, total: all.len() })
}

fn kill(context: &Context, input: Kill) -> Result<Signalled, Fault> {
    check_may_change(&context.config)?;
    let (name, signal) = signal_named(input.signal.as_deref().unwrap_or("SIGTERM"))?;
    let pid = single_process(input.pid)?;
    let table = table()?;
    let process = table.process(Pid::from_u32(pid)).ok_or_else(|| {
        Fault::new(ErrorCode::NotFound, format!("no process has the id {pid}; a thread is not one"))
    })?;
    let own = std::process::id();
    let parent = table.process(Pid::from_u32(own)).and_then(Process::parent).map(Pid::as_u32);
    if let Some(what) =
        (OwnProcesses { pid: own, parent, state: &context.folders.state }).role(pid, process.cmd())
    {
        return Err(refused(format!("process {pid} is protected: it is {what}")));
    }
    match process.kill_with(signal) {
        Some(true) => {
            Ok(Signalled { pid, name: process.name().to_string_lossy().into(), signal: name })
        }
        Some(false) => {
            Err(cannot("send the signal")("the process has ended, or is another user's"))
        }
        None => Err(Fault::new(ErrorCode::Unsupported, format!("this system has no {name}"))),
    }
}

/// Checks that an id names one process. To the system, 0 and negative ids name whole groups.
fn single_process(pid: i64) -> Result<u32, Fault> {
    match u32::try_from(pid) {
        Ok(1) => Err(refused("process 1 is protected: the machine cannot run without it")),
        Ok(pid @ 2..) => Ok(pid),
        _ => Err(invalid(format!("{pid} is not the id of one process"))),
    }
}

fn signal_named(text: &str) -> Result<(&'static str, Signal), Fault> {
    let upper = text.to_ascii_uppercase();
    match SIGNALS.into_iter().find(|(name, _)| *name == upper || name[3..] == upper) {
        Some((name, Signal::Term)) if Platform::current() == Platform::Windows => {
            Ok((name, Signal::Kill))
        }
        Some(known) => Ok(known),
        None => Err(invalid(format!("a signal is one of {}", SIGNALS.map(|it| it.0).join(", ")))),
    }
}

impl OwnProcesses<'_> {
    fn role(&self, pid: u32, command: &[OsString]) -> Option<&'static str> {
        // Another profile's supervisors have another folder, but the same program.
        let is_ours = |program: &OsString, state: &OsString| {
            state == self.state || Path::new(program).file_stem().is_some_and(|it| it == "ac-agent")
        };
        match command {
            _ if pid == self.pid => Some("the agent"),
            _ if Some(pid) == self.parent => Some("the agent's parent"),
            [program, verb, state]
                if verb == ac_config::SUPERVISOR_COMMAND && is_ours(program, state) =>
            {
                Some("a job's supervisor; cancel the job instead")
            }
            _ => None,
        }
    }
}

impl ProcessInfo {
    fn of(process: &Process) -> Self {
        let command = process.cmd().join(" ".as_ref());
        Self {
            pid: process.pid().as_u32(),
            parent: process.parent().map(Pid::as_u32),
            name: process.name().to_string_lossy().into(),
            status: process.status().to_string().to_lowercase(),
            memory_bytes: process.memory(),
            cpu_ms: process.accumulated_cpu_time(),
            age_seconds: process.run_time(),
            command: text::start(&command.to_string_lossy(), MAX_COMMAND_BYTES),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn init_groups_and_ids_that_would_wrap_are_refused() {
        assert_eq!(single_process(1).unwrap_err().code, ErrorCode::Policy);
        for pid in [0, -1, -42, (1 << 32) + 2] {
            assert_eq!(single_process(pid).unwrap_err().code, ErrorCode::Invalid);
        }
        assert_eq!(single_process(2), Ok(2));
    }

    #[test]
    fn the_agent_its_parent_and_supervisors_have_a_role() {
        let agent = OwnProcesses { pid: 20, parent: Some(10), state: Path::new("/state") };
        let role = |pid, line: &str| {
            agent.role(pid, &line.split(' ').map(OsString::from).collect::<Vec<_>>())
        };
        assert_eq!(role(20, "x"), Some("the agent"));
        assert_eq!(role(10, "x"), Some("the agent's parent"));
        assert!(role(30, "renamed supervise /state").is_some());
        assert!(role(30, "ac-agent supervise /other").is_some());
        assert_eq!(role(30, "runit supervise /other"), None);
    }
}
