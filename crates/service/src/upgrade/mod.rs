//! Upgrading a service to another release, and rolling back if that one does not come up.
//!
//! The [`upgrader`] does the work. It is a detached process of the old release, which is known to
//! run here. It and the daemons share one durable `record`. The new release becomes the current
//! one only after its `trial`.

pub mod fetch;
mod record;
mod trial;
pub mod upgrader;

use std::{
    io,
    process::{Command, Stdio},
    time::Duration,
};

use ac_config::Folders;
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault, upgrade::Upgrade};
pub use record::newest;
pub(crate) use record::{interrupt, report_started, reset_starts};
use semver::Version;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
pub use trial::hand_over;

use crate::{Releases, ServiceError};

const REPORT_TIMEOUT: Duration = Duration::from_secs(30);
const EXIT_TIMEOUT: Duration = Duration::from_secs(15);
const EXIT_POLL: Duration = Duration::from_millis(50);
const MAX_REPORT_BYTES: u64 = 16 << 10;

/// Starts an upgrade of an installed service, and returns once that is recorded.
pub async fn start(folders: &Folders, version: &Version) -> Result<Upgrade, Fault> {
    trial::sync_pointers(folders);
    let current = Releases::of(folders).current().unwrap_or_default();
    launch(folders, &current, Some(version)).await
}

/// Completes an upgrade to this release.
pub(crate) fn report_connected(folders: &Folders) -> Result<(), ServiceError> {
    record::report_connected(folders)?;
    trial::sync_pointers(folders);
    Ok(())
}

/// Starts an upgrader for an unfinished upgrade that lost its own to a crash or a reboot.
pub async fn resume(folders: &Folders) {
    let Some(record) = record::load(folders).filter(|it| !it.upgrade.phase.is_final()) else {
        return;
    };
    if matches!(record::try_lock_upgrader(folders), Ok(None)) {
        return;
    }
    match launch(folders, &record.previous, None).await {
        Err(fault) if fault.code != ErrorCode::Conflict => {
            tracing::warn!("cannot go on with the upgrade: {fault}");
            let _ = interrupt(folders);
        }
        _ => {}
    }
}

/// Cancels any unfinished upgrade, and waits a while for its upgrader to exit.
pub async fn cancel(folders: &Folders) -> Result<(), ServiceError> {
    trial::sync_pointers(folders);
    record::supersede(folders)?;
    let exited = async {
        while record::load(folders).is_some()
            && matches!(record::try_lock_upgrader(folders), Ok(None))
        {
            tokio::time::sleep(EXIT_POLL).await;
        }
    };
    let _ = tokio::time::timeout(EXIT_TIMEOUT, exited).await;
    Ok(())
}

async fn launch(folders: &Folders, release: &str, to: Option<&Version>) -> Result<Upgrade, Fault> {
    let program = Releases::of(folders).program(release);
    let mut command = Command::new(&program);
    command.arg(upgrader::COMMAND).args(folders.flags()).args(to.map(Version::to_string));
    command
        .current_dir(std::env::temp_dir())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    // A direct child would become a zombie if this process then execs another release.
    ac_os::process::orphaned(&mut command);
    let read_report = async {
        let mut child = tokio::process::Command::from(command).spawn()?;
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut report = String::new();
        BufReader::new(stdout.take(MAX_REPORT_BYTES)).read_line(&mut report).await?;
        child.try_wait()?;
        serde_json::from_str(&report).map_err(|_| io::Error::other("it ended without a word"))
    };
    let report = tokio::time::timeout(REPORT_TIMEOUT, read_report).await.map_err(io::Error::from);
    report.flatten().map_err(|error| {
        let program = program.display();
        let install = folders.command("install");
        Fault::new(
            ErrorCode::SpawnFailed,
            format!("cannot run {program}: {error}; repair it with {install}"),
        )
    })?
}

impl From<ServiceError> for Fault {
    fn from(error: ServiceError) -> Self {
        let code = match &error {
            ServiceError::Io { source, .. } if ac_os::files::is_disk_full(source) => {
                ErrorCode::DiskFull
            }
            ServiceError::NotInstalled(_) => ErrorCode::Unsupported,
            _ => ErrorCode::Internal,
        };
        Fault::new(code, describe(&error))
    }
}
