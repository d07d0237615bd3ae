//! Starting and ending single processes and process groups.

use std::{
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus},
};

use rustix::process::{Pid, Signal};

/// A command that runs this very build, even after its file has been replaced.
pub fn this_program() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("ac-agent");
    command
}

/// Restores the name that `ps` shows, which is `exe` in a process made by [`this_program`].
pub fn restore_name() {
    let _ = rustix::thread::set_name(c"ac-agent");
}

/// Cuts this process off from the terminal and the signals of the one that started it.
pub fn detach() -> io::Result<()> {
    rustix::process::setsid()?;
    std::env::set_current_dir("/")
}

/// Raises the limit on open files as far as it goes, since each machine takes a connection.
#[cfg(feature = "console")]
pub fn allow_many_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Makes the command lead a group of its own, with no terminal to prompt on.
#[expect(unsafe_code, reason = "std has no stable setsid")]
pub fn in_new_session(command: &mut Command) {
    // SAFETY: the closure makes one async-signal-safe system call and does not allocate.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
}

/// Has the command asked to stop when this process ends, however it ends.
#[cfg(feature = "console")]
#[expect(unsafe_code, reason = "std cannot set a parent-death signal")]
pub fn stop_with_parent(command: &mut Command) {
    let ask = || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?);
    // SAFETY: the closure makes one async-signal-safe system call and does not allocate.
    unsafe { command.pre_exec(ask) };
}

/// Asks a child to stop. It must not have been waited for, or its id could be another's by now.
#[cfg(feature = "console")]
pub fn ask_to_stop(child: &tokio::process::Child) {
    if let Some(pid) = pid_of(child) {
        let _ = rustix::process::kill_process(pid, Signal::TERM);
    }
}

/// Signals the group of a child that was started [`in_new_session`], unless it was waited for.
pub fn end_group(child: &tokio::process::Child, force: Force) {
    if let Some(pid) = pid_of(child) {
        let _ = rustix::process::kill_process_group(pid, force.signal());
    }
}

/// How a process is told to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Force {
    /// It may clean up first, or ignore the request.
    Polite,
    /// It ends at once.
    Firm,
}

impl Force {
    pub(super) fn signal(self) -> Signal {
        match self {
            Self::Polite => Signal::TERM,
            Self::Firm => Signal::KILL,
        }
    }
}

/// The signal that ended a process, if one did.
pub fn fatal_signal(status: ExitStatus) -> Option<ac_protocol::job::Signal> {
    const NAMES: [(Signal, &str); 17] = [
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::QUIT, "QUIT"),
        (Signal::ILL, "ILL"),
        (Signal::TRAP, "TRAP"),
        (Signal::ABORT, "ABRT"),
        (Signal::BUS, "BUS"),
        (Signal::FPE, "FPE"),
        (Signal::KILL, "KILL"),
        (Signal::USR1, "USR1"),
        (Signal::SEGV, "SEGV"),
        (Signal::USR2, "USR2"),
        (Signal::PIPE, "PIPE"),
        (Signal::ALARM, "ALRM"),
        (Signal::TERM, "TERM"),
        (Signal::XCPU, "XCPU"),
        (Signal::XFSZ, "XFSZ"),
    ];
    let number = status.signal()?;
    let known = NAMES.iter().find(|(signal, _)| signal.as_raw() == number);
    let name = known.map_or_else(|| format!("SIG{number}"), |(_, name)| format!("SIG{name}"));
    Some(ac_protocol::job::Signal::new(number, name))
}

fn pid_of(child: &tokio::process::Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}
