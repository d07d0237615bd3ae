use std::{
    io,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    thread,
};

use rustix::process::{Pid, Signal};
use tokio::process::Child;

use super::kqueue::Queue;
pub use crate::parent::stop_with_parent;
use crate::{
    parent,
    unix::process::{outlive_parent, pid_of},
};

/// A shell that signals a process group once its input closes, as it does when we die.
pub struct GroupGuard(Child);

impl GroupGuard {
    /// Guards a group in our own session. The shell joins it, which keeps the group's id from being
    /// reused.
    pub fn within(group: Pid) -> io::Result<Self> {
        Self::spawn("KILL", group, group.as_raw_pid())
    }

    pub fn pid(&self) -> Option<Pid> {
        pid_of(&self.0)
    }

    fn spawn(signal: &str, group: Pid, own_group: i32) -> io::Result<Self> {
        const SCRIPT: &str = r#"trap '' HUP INT TERM; read -r line; kill -s "$1" -- "-$2""#;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT, "lifeline", signal, &group.to_string()]);
        command.env_clear().current_dir("/").process_group(own_group);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        tokio::process::Command::from(command).spawn().map(Self)
    }
}

pub fn initialize() {
    let Some(parent_id) = parent::initialize().and_then(|pid| Pid::from_raw(pid.try_into().ok()?))
    else {
        return;
    };
    thread::spawn(move || {
        let Ok(queue) = Queue::new() else { return };
        if queue.watch(parent_id, libc::NOTE_EXIT).is_ok() {
            queue.wait();
        }
        let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::TERM);
    });
}

pub fn this_program() -> Command {
    let mut command = Command::new(&*parent::PROGRAM);
    command.arg0("ac-agent");
    command
}

pub fn restore_name() {}

pub fn spawn_group(mut command: Command) -> io::Result<(Child, GroupGuard)> {
    outlive_parent(&mut command);
    let leader = tokio::process::Command::from(command).spawn()?;
    let group = pid_of(&leader).ok_or(io::ErrorKind::NotFound)?;
    let guard = GroupGuard::spawn("TERM", group, 0).inspect_err(|_| {
        let _ = rustix::process::kill_process_group(group, Signal::KILL);
    })?;
    Ok((leader, guard))
}
