//! Syncs the marker that says that a job has started, and then tells the daemon.

use std::io::{self, Write};

use ac_journal::JobFolder;
use ac_protocol::{ErrorCode, Fault};

/// No program of the job may run until [`sync`](Self::sync) has succeeded.
pub struct StartMarker {
    folder: JobFolder,
    synced: Option<Result<(), Fault>>,
}

impl StartMarker {
    pub fn new(folder: JobFolder) -> Self {
        Self { folder, synced: None }
    }

    /// Only the first call does anything. It blocks.
    pub fn sync(&mut self) -> Result<(), Fault> {
        let sync = || {
            let synced = self.folder.sync_started().map_err(|error| start_up_fault(&error));
            report(&synced);
            ac_os::crash_point("marked");
            tracing::debug!(pid = std::process::id(), "marked as started");
            synced
        };
        self.synced.get_or_insert_with(sync).clone()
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
