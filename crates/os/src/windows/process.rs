use std::{
    env,
    fs::File,
    io,
    os::windows::{
        io::{AsRawHandle, IntoRawHandle, OwnedHandle},
        process::CommandExt,
    },
    process::{Command, ExitStatus},
    ptr,
    sync::Once,
    thread,
};

use tokio::{process::Child, sync::Notify};
use windows_sys::Win32::{
    Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation},
    System::{
        Console::{CTRL_BREAK_EVENT, GenerateConsoleCtrlEvent, STD_ERROR_HANDLE, SetStdHandle},
        JobObjects::{
            JOB_OBJECT_LIMIT_BREAKAWAY_OK, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
            JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK,
        },
        Threading::{
            CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW,
            CREATE_SUSPENDED, GetCurrentProcess, INFINITE, OpenProcess, PROCESS_SYNCHRONIZE,
            TerminateProcess, WaitForSingleObject,
        },
    },
};

pub use self::{outlive_parent as orphaned, outlive_parent as will_detach};
use super::{
    check,
    job::{self, Job},
    owned_handle, system_root,
};
pub use crate::parent::stop_with_parent;
use crate::{parent, process::Stop};

/// Handles cannot be listed, but they are small multiples of 4. This covers the first 1024.
const LAST_HANDLE: usize = 4096;

/// Notified when the parent that this process must stop with has exited.
pub(super) static PARENT_ENDED: Notify = Notify::const_new();

pub type GroupGuard = Job;

pub fn initialize() {
    keep_inherited_handles_from_children();
    if let Some(parent_id) = parent::initialize() {
        // SAFETY: the handle is new.
        let process = unsafe { owned_handle(OpenProcess(PROCESS_SYNCHRONIZE, 0, parent_id)) };
        thread::spawn(move || {
            if let Ok(process) = &process {
                wait_for_exit(process);
            }
            PARENT_ENDED.notify_one();
        });
    }
}

pub fn this_program() -> Command {
    Command::new(&*parent::PROGRAM)
}

pub fn restore_name() {}

/// Leaves the current folder, which could otherwise not be deleted. The creation flags did the
/// rest.
pub fn detach() -> io::Result<()> {
    env::set_current_dir(system_root())
}

pub fn redirect_stderr(file: File) -> io::Result<()> {
    // SAFETY: the handle stays open for good, and std looks it up for each write.
    check(unsafe { SetStdHandle(STD_ERROR_HANDLE, file.into_raw_handle()) })
}

/// The child gets a console with no window, so that its own children do not open one either.
pub fn outlive_parent(command: &mut Command) {
    static WARNING: Once = Once::new();
    let limits = job::own_limits();
    // Asking to leave a job that forbids it would fail the spawn.
    let may_leave = limits & JOB_OBJECT_LIMIT_BREAKAWAY_OK != 0;
    let is_held = !may_leave && limits & JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK == 0;
    if is_held && limits & JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE != 0 {
        WARNING.call_once(|| {
            tracing::warn!(
                "the program that started this agent will end its jobs when it exits; \
                 run `ac-agent install` to have them go on"
            );
        });
    }
    let leave = if may_leave { CREATE_BREAKAWAY_FROM_JOB } else { 0 };
    command.creation_flags(CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP | leave);
}

pub fn allow_many_files() {}

pub fn in_new_session(command: &mut Command) {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP);
}

pub fn ask_to_stop(child: &Child) {
    if let Some(group) = child.id() {
        let _ = send_break(group);
    }
}

pub fn spawn_group(mut command: Command) -> io::Result<(Child, GroupGuard)> {
    let job = Job::create(None)?;
    command.creation_flags(CREATE_SUSPENDED | CREATE_NO_WINDOW);
    let leader = tokio::process::Command::from(command).spawn()?;
    // SAFETY: the child keeps its handle open.
    unsafe { job.start(leader.raw_handle().ok_or(io::ErrorKind::NotFound)?) }?;
    Ok((leader, job))
}

pub fn end_group(_: &Child, job: &GroupGuard, _: Stop) {
    job.kill();
}

pub fn fatal_signal(_: ExitStatus) -> Option<ac_protocol::job::Signal> {
    None
}

pub fn kill_self() {
    // SAFETY: this handle is always valid.
    unsafe { TerminateProcess(GetCurrentProcess(), job::KILLED) };
}

/// Sends Ctrl-Break to a process group on our console. Ctrl-C cannot be aimed at a group.
pub(super) fn send_break(group: u32) -> io::Result<()> {
    // SAFETY: this takes any numbers.
    check(unsafe { GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, group) })
}

pub(super) fn wait_for_exit(process: &OwnedHandle) {
    // SAFETY: the handle is open.
    unsafe { WaitForSingleObject(process.as_raw_handle(), INFINITE) };
}

/// std passes on every inheritable handle, so a supervisor would hold our starter's pipes open.
fn keep_inherited_handles_from_children() {
    let standard =
        [io::stdin().as_raw_handle(), io::stdout().as_raw_handle(), io::stderr().as_raw_handle()];
    for handle in (4..=LAST_HANDLE).step_by(4).map(ptr::without_provenance_mut).chain(standard) {
        // SAFETY: this only clears a flag, and fails for a number that is no handle.
        unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, 0) };
    }
}
