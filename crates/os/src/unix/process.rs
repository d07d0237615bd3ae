use std::{
    fs::File,
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Command, ExitStatus},
};

use rustix::process::{Pid, Signal};

pub use self::outlive_parent as in_new_session;
pub use super::native::process::*;
use crate::process::Stop;

/// Does nothing, because a `pre_exec` hook would make std fork this whole process.
pub fn will_detach(_: &mut Command) {}

pub fn detach() -> io::Result<()> {
    rustix::process::setsid()?;
    std::env::set_current_dir("/")
}

pub fn redirect_stderr(file: File) -> io::Result<()> {
    Ok(rustix::stdio::dup2_stderr(file)?)
}

#[expect(unsafe_code, reason = "std has no stable setsid")]
pub fn outlive_parent(command: &mut Command) {
    // SAFETY: the closure makes one async-signal-safe system call and does not allocate.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
}

#[expect(unsafe_code, reason = "std cannot fork twice")]
pub fn orphaned(command: &mut Command) {
    outlive_parent(command);
    // SAFETY: the closure runs in a child with one thread, and makes only async-signal-safe calls.
    unsafe {
        command.pre_exec(|| match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(()),
            _ => libc::_exit(0),
        })
    };
}

pub fn allow_many_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    /// macOS reports no maximum, and is sure to accept only its `OPEN_MAX`.
    const UNREPORTED_MAXIMUM: u64 = 10_240;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = maximum.or(current.map(|current| current.max(UNREPORTED_MAXIMUM)));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

pub async fn wait_passing_signals(child: &mut tokio::process::Child) -> io::Result<ExitStatus> {
    use tokio::signal::unix::{SignalKind, signal};
    let passed = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::WINCH];
    let listen = |it: Signal| Ok((it, signal(SignalKind::from_raw(it.as_raw()))?));
    let mut listeners = passed.map(listen).into_iter().collect::<io::Result<Vec<_>>>()?;
    let pid = pid_of(child);
    loop {
        let next = std::future::poll_fn(|context| {
            let mut ready = listeners
                .iter_mut()
                .filter_map(|it| it.1.poll_recv(context).is_ready().then_some(it.0));
            ready.next().map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        });
        tokio::select! {
            status = child.wait() => return status,
            signal = next => if let Some(pid) = pid {
                let _ = rustix::process::kill_process(pid, signal);
            },
        }
    }
}

pub fn ask_to_stop(child: &tokio::process::Child) {
    if let Some(pid) = pid_of(child) {
        let _ = rustix::process::kill_process(pid, Signal::TERM);
    }
}

pub fn end_group(leader: &tokio::process::Child, _: &GroupGuard, how: Stop) {
    if let Some(pid) = pid_of(leader) {
        let _ = rustix::process::kill_process_group(pid, signal_for(how));
    }
}

pub fn kill_self() {
    let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::KILL);
}

pub fn signal_for(how: Stop) -> Signal {
    match how {
        Stop::Terminate => Signal::TERM,
        Stop::Kill => Signal::KILL,
    }
}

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

/// `None` once the child has been waited for, since its id could be another's by then.
pub fn pid_of(child: &tokio::process::Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}
