//! Starting and ending single processes and process groups.

use std::{
    io,
    os::{
        fd::AsRawFd,
        unix::process::{CommandExt, ExitStatusExt},
    },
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

/// A child and its helpers, with no terminal. They end when this is dropped or this process dies.
pub struct Group {
    pub leader: tokio::process::Child,
    /// When this closes, however that happens, the kernel sends the group `SIGTERM`.
    _lifeline: io::PipeWriter,
}

impl Group {
    #[expect(unsafe_code, reason = "neither std nor rustix can have a pipe raise a signal")]
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        /// Linux's `F_SETSIG`, which libc lacks.
        const SET_SIGNAL: libc::c_int = 10;
        let (reader, _lifeline) = io::pipe()?;
        let arm = move || {
            let group = rustix::process::setsid()?.as_raw_pid();
            let settings = [
                (libc::F_SETOWN, -group),
                (SET_SIGNAL, libc::SIGTERM),
                (libc::F_SETFL, libc::O_ASYNC),
                (libc::F_SETFD, 0),
            ];
            settings.into_iter().try_for_each(|(what, value)| {
                // SAFETY: the descriptor is open, and each of these takes one integer.
                let failed = unsafe { libc::fcntl(reader.as_raw_fd(), what, value) } == -1;
                if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
            })
        };
        // SAFETY: the closure makes only async-signal-safe system calls and does not allocate.
        unsafe { command.pre_exec(arm) };
        Ok(Self { leader: tokio::process::Command::from(command).spawn()?, _lifeline })
    }

    /// Does nothing once the leader has been waited for, since its id could be another's by then.
    pub fn end(&self, force: Force) {
        if let Some(pid) = pid_of(&self.leader) {
            let _ = rustix::process::kill_process_group(pid, force.signal());
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.end(Force::Firm);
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

pub fn outliving(command: &mut Command) {
    in_new_session(command);
}
