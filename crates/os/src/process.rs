//! Starting and ending single processes and process groups.

use std::{
    fs::File,
    io,
    process::{ChildStdout, Command, ExitStatus},
};

use super::sys::process as sys;

/// Records and cleans up what this process inherited. It must run before any thread is started.
pub fn initialize() {
    sys::initialize();
}

/// Makes every later child start with default signal handling, and without our inherited
/// descriptors.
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

/// If this is process 1, as in a container, forks. The child continues, and the parent acts as
/// init.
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

/// Prepares the command of a process that will call [`detach`]. On Unix that is faster than
/// detaching it at spawn.
pub fn will_detach(command: &mut Command) {
    sys::will_detach(command);
}

/// Detaches this process from its parent's terminal and signals.
pub fn detach() -> io::Result<()> {
    sys::detach()
}

/// Sends this process's standard error to a file from now on.
pub fn redirect_stderr(file: File) -> io::Result<()> {
    sys::redirect_stderr(file)
}

/// Makes the command outlive this process and its service, with no window or terminal.
///
/// The caller chooses its stdio and its folder. A systemd unit needs `KillMode=process` too.
pub(crate) fn outlive_parent(command: &mut Command) {
    sys::outlive_parent(command);
}

/// Like `outlive_parent`, and on Unix it forks twice, so that nothing here has to reap the process.
///
/// `spawn` then returns an intermediate process that exits at once.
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

/// Makes a command of [`this_program`] get a request to stop when this process ends, however it
/// ends.
pub fn stop_with_parent(command: &mut Command) {
    sys::stop_with_parent(command);
}

/// Asks a child that was started [`in_new_session`] to stop, unless it has been waited for.
pub fn ask_to_stop(child: &tokio::process::Child) {
    sys::ask_to_stop(child);
}

/// Waits for a child that was started [`in_new_session`], and passes it the signals that a terminal
/// or a shell sends to this process.
pub async fn wait_passing_signals(child: &mut tokio::process::Child) -> io::Result<ExitStatus> {
    cfg_select! {
        unix => sys::wait_passing_signals(child).await,
        _ => child.wait().await,
    }
}

/// Sends a command's stdout and stderr to one pipe, and returns the reading end.
///
/// The pipe reaches EOF only after the command itself has been dropped.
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
    guard: sys::GroupGuard,
}

impl Group {
    pub fn spawn(command: Command) -> io::Result<Self> {
        let (leader, guard) = sys::spawn_group(command)?;
        Ok(Self { leader, guard })
    }

    /// Stops the group. On Windows it shares no console with us, so it is always killed at once.
    pub fn end(&self, how: Stop) {
        sys::end_group(&self.leader, &self.guard, how);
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
