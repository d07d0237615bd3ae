//! Syncs the marker that says that a job has started, and then tells the daemon.

use std::{
    io::{self, Write},
    thread::{self, JoinHandle},
};

use ac_journal::JobFolder;
use ac_protocol::{ErrorCode, Fault};

/// No program of the job may run until [`wait`](Self::wait) has succeeded.
pub struct StartMarker {
    syncing: Option<JoinHandle<Result<(), Fault>>>,
    synced: Result<(), Fault>,
}

impl StartMarker {
    /// `in_background` is for a job that has a sandbox to build meanwhile.
    pub fn sync(folder: &JobFolder, in_background: bool) -> Self {
        let (folder, span) = (folder.clone(), tracing::Span::current());
        let sync = move || {
            let synced = folder.sync_started().map_err(|error| start_up_fault(&error));
            report(&synced);
            ac_os::crash_point("marked");
            span.in_scope(|| tracing::debug!(pid = std::process::id(), "marked as started"));
            synced
        };
        let spawn = || thread::Builder::new().spawn(sync.clone()).ok();
        match in_background.then(spawn).flatten() {
            None => Self { syncing: None, synced: sync() },
            syncing => Self { syncing, synced: Ok(()) },
        }
    }

    pub fn wait(&mut self) -> Result<(), Fault> {
        if let Some(thread) = self.syncing.take() {
            self.synced = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
        self.synced.clone()
    }
}

/// Answers [`IdleSupervisor::start`](crate::IdleSupervisor::start).
pub fn report(started: &Result<(), Fault>) {
    // The daemon may be gone by now, which is no reason to stop.
    let _ = serde_json::to_string(started).map(|line| writeln!(io::stdout(), "{line}"));
}

pub fn start_up_fault(error: &io::Error) -> Fault {
    let code =
        if ac_os::files::is_disk_full(error) { ErrorCode::DiskFull } else { ErrorCode::Internal };
    Fault::new(
        code,
        format!("the job did not run, because its supervisor could not start: {error}"),
    )
}
