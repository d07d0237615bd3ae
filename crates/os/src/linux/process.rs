use std::{
    io,
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::Command,
};

/// When this closes, the kernel sends the group `SIGTERM`.
pub type GroupGuard = io::PipeWriter;

pub fn initialize() {}

pub fn this_program() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("ac-agent");
    command
}

pub fn restore_name() {
    let _ = rustix::thread::set_name(c"ac-agent");
}

#[expect(unsafe_code, reason = "std cannot set a parent-death signal")]
pub fn stop_with_parent(command: &mut Command) {
    use rustix::process::{Signal, set_parent_process_death_signal};
    let set_signal = || Ok(set_parent_process_death_signal(Some(Signal::TERM))?);
    // SAFETY: the closure makes one async-signal-safe system call and does not allocate.
    unsafe { command.pre_exec(set_signal) };
}

#[expect(unsafe_code, reason = "neither std nor rustix can have a pipe raise a signal")]
pub fn spawn_group(mut command: Command) -> io::Result<(tokio::process::Child, GroupGuard)> {
    let (reader, guard) = io::pipe()?;
    let arm = move || {
        let group = rustix::process::setsid()?.as_raw_pid();
        let settings = [
            (libc::F_SETOWN, -group),
            (super::F_SETSIG, libc::SIGTERM),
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
    Ok((tokio::process::Command::from(command).spawn()?, guard))
}
