//! A job's processes are in a Job Object, nested in an outer one that is named for the job's tag
//! and also holds the supervisor.
//!
//! The inner one can be counted and killed. The outer one contains each process from its creation,
//! so even a supervisor that is killed while spawning leaves nothing behind.

use std::{
    io,
    os::windows::{
        io::{AsHandle, AsRawHandle, OwnedHandle},
        process::{CommandExt, ExitStatusExt},
    },
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use tokio::{
    task::JoinHandle,
    time::{Instant, sleep_until},
};
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, CREATE_SUSPENDED, GetExitCodeProcess,
};

use super::{
    job::{Job, KILLED},
    process::{send_break, wait_for_exit},
};
use crate::{process::Stop, tree::JobTag};

/// Each read goes through another thread, which a busy machine may keep waiting.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// Windows does not promise to tell when a job empties. This runs only after the leader has ended.
const COUNT_INTERVAL: Duration = Duration::from_millis(10);

pub struct ProcessTree {
    job: Job,
    group: u32,
    /// Keeps the leader's id, which is the group's, from being reused.
    _pin: OwnedHandle,
    exit: JoinHandle<u32>,
    leader_status: Option<ExitStatus>,
    next_count: Instant,
    empty: bool,
}

impl ProcessTree {
    pub fn spawn(command: &mut Command, tag: JobTag) -> io::Result<(Self, Child)> {
        Job::create(Some(&job_name(tag)))?.enter()?;
        let job = Job::create(None)?;
        // It shares our hidden console, through which its group can be asked to stop.
        let child = command.creation_flags(CREATE_SUSPENDED | CREATE_NEW_PROCESS_GROUP).spawn()?;
        let pin = child.as_handle().try_clone_to_owned()?;
        let leader = child.as_handle().try_clone_to_owned()?;
        // SAFETY: the child keeps its handle open.
        unsafe { job.start(child.as_raw_handle()) }?;
        let exit = tokio::task::spawn_blocking(move || {
            wait_for_exit(&leader);
            let mut code = KILLED;
            // SAFETY: the handle is open.
            unsafe { GetExitCodeProcess(leader.as_raw_handle(), &mut code) };
            code
        });
        let group = child.id();
        let next_count = Instant::now();
        Ok((
            Self { job, group, _pin: pin, exit, leader_status: None, next_count, empty: false },
            child,
        ))
    }

    pub async fn changed(&mut self) {
        if self.leader_status.is_none() {
            let code = (&mut self.exit).await.unwrap_or(KILLED);
            self.leader_status = Some(ExitStatus::from_raw(code));
        } else {
            sleep_until(self.next_count).await;
        }
        self.next_count = Instant::now() + COUNT_INTERVAL;
        self.empty = self.job.process_count().is_ok_and(|count| count == 0);
    }

    pub fn leader_status(&self) -> Option<ExitStatus> {
        self.leader_status
    }

    pub fn is_empty(&self) -> bool {
        self.empty
    }

    pub fn others(&self) -> Vec<u32> {
        self.job.members().into_iter().filter(|&id| id != self.group).collect()
    }

    pub fn end(&self, how: Stop) {
        // If Ctrl-Break cannot be delivered, there is no point in waiting.
        if how == Stop::Kill || send_break(self.group).is_err() {
            self.job.kill();
        }
    }
}

/// Kills a tag's processes. The supervisor's death has done so already, unless one holds the job
/// open.
pub fn sweep(tag: JobTag) -> io::Result<usize> {
    let Some(job) = Job::open(&job_name(tag))? else { return Ok(0) };
    let count = job.process_count();
    job.kill();
    count
}

/// Global, since the next daemon may run in another logon session.
fn job_name(tag: JobTag) -> String {
    format!(r"Global\ac-agent-job-{tag}")
}
