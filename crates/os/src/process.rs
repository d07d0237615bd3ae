//! Starting and ending single processes and process groups.

use std::{
    io,
    process::{ChildStdout, Command, ExitStatus},
};

use super::sys::process as sys;

/// Notes and tidies what this process inherited. It must run before any thread is started.
pub fn initialize() {
    sys::initialize();
}

/// Has every later child start with default signals, and with no descriptor that this process inherited.
///
/// A signal that was ignored or blocked, as under `nohup`, still does not end this process. This must
/// run before any thread is started. On Windows, [`initialize`] has done all that is needed.
pub fn isolate_children() {
    #[cfg(unix)]
    {
        super::unix::inherited::reset_signals();
        super::unix::inherited::close_descriptors_on_exec();
    }
}

/// If this is process 1, as in a container, goes on in a child and leaves an init in its place.
///
/// The init reaps orphans, passes signals on, and exits with the child's code. This must run before
/// any thread is started.
pub fn fork_init_if_first() -> io::Result<()> {
    cfg_select! {
        target_os = "linux" => super::linux::init::fork_if_first(),
        _ => Ok(()),
    }
}

/// A command that runs this very build, even after an upgrade has switched to another.
pub fn this_program() -> Command {
    sys::this_program()
}

/// Restores the name that `ps` shows, which on Linux is `exe` after [`this_program`].
pub fn restore_name() {
    sys::restore_name();
}

/// Readies the command of a process that will call [`detach`], which on Unix is the quicker way.
pub fn will_detach(command: &mut Command) {
    sys::will_detach(command);
}

/// Cuts this process off from the terminal and the signals of the one that started it.
pub fn detach() -> io::Result<()> {
    sys::detach()
}

/// Makes the command outlive this process and its service, with no window or terminal.
///
/// The caller chooses its stdio and its folder. A systemd unit needs `KillMode=process` too.
pub fn outliving(command: &mut Command) {
    sys::outliving(command);
}

/// As [`outliving`], and on Unix its process is not this one's child, so nothing here need reap it.
///
/// What `spawn` gives is then a go-between that exits at once.
pub fn orphaned(command: &mut Command) {
    sys::orphaned(command);
}

/// Runs the command in this process's place, and returns only if it cannot.
///
/// Windows cannot replace a process, so there this one waits, and exits with the command's code.
pub fn exec(mut command: Command) -> io::Error {
    cfg_select! {
        unix => std::os::unix::process::CommandExt::exec(&mut command),
        _ => match command.status() {
            Ok(status) => std::process::exit(status.code().unwrap_or(1)),
            Err(error) => error,
        },
    }
}

/// Raises the limit on open files as far as it goes, since each machine takes a connection.
pub fn allow_many_files() {
    sys::allow_many_files();
}

/// Makes the command lead a group of its own, which the terminal's Ctrl-C does not reach.
pub fn in_new_session(command: &mut Command) {
    sys::in_new_session(command);
}

/// Has a command of [`this_program`] asked to stop when this process ends, however it ends.
pub fn stop_with_parent(command: &mut Command) {
    sys::stop_with_parent(command);
}

/// Asks a child that was started [`in_new_session`] to stop, unless it has been waited for.
pub fn ask_to_stop(child: &tokio::process::Child) {
    sys::ask_to_stop(child);
}

/// Gives a command one pipe for both of its outputs, and gives that pipe's reading end.
///
/// The pipe ends only once the command itself has been dropped.
pub fn merge_outputs(command: &mut Command) -> io::Result<ChildStdout> {
    let (reader, writer) = io::pipe()?;
    command.stdout(writer.try_clone()?).stderr(writer);
    #[cfg(unix)]
    let reader = std::os::fd::OwnedFd::from(reader);
    #[cfg(windows)]
    let reader = std::os::windows::io::OwnedHandle::from(reader);
    Ok(reader.into())
}

/// A child and its helpers, with no terminal. They end when this is dropped or this process dies.
pub struct Group {
    pub leader: tokio::process::Child,
    /// When this closes, however that happens, the group ends.
    lifeline: sys::Lifeline,
}

impl Group {
    pub fn spawn(command: Command) -> io::Result<Self> {
        let (leader, lifeline) = sys::spawn_group(command)?;
        Ok(Self { leader, lifeline })
    }

    /// On Windows the group shares no console with us, so it cannot be asked, and ends at once.
    pub fn end(&self, force: Stop) {
        sys::end_group(&self.leader, &self.lifeline, force);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.end(Stop::Kill);
    }
}

/// How a process is told to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// It may clean up first, or ignore the request.
    Terminate,
    /// It ends at once.
    Kill,
}

/// The signal that ended a process, if one did.
pub fn fatal_signal(status: ExitStatus) -> Option<ac_protocol::job::Signal> {
    sys::fatal_signal(status)
}
