//! Moving a service to another release, and back if that one does not come up.
//!
//! The work is the [`upgrader`]'s: a detached process of the release that is being left, which is
//! the one known to run here. It and the daemons share one durable [`record`]. The new release
//! becomes the current one only after its [`trial`].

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
pub use record::{forgive, interrupt, newest, report_started};
use semver::Version;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
pub use trial::hand_over;

use crate::{Releases, ServiceError};

const REPORT_TIMEOUT: Duration = Duration::from_secs(30);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(15);
const LEAVE_POLL: Duration = Duration::from_millis(50);
const MAX_REPORT_BYTES: u64 = 16 << 10;

/// Starts an upgrade of an installed service, and returns once that is recorded.
pub async fn start(folders: &Folders, version: &Version) -> Result<Upgrade, Fault> {
    trial::settle(folders);
    let current = Releases::of(folders).current().unwrap_or_default();
    launch(folders, &current, Some(version)).await
}

/// Completes an upgrade to this release.
pub fn report_arrived(folders: &Folders) -> Result<(), ServiceError> {
    record::report_arrived(folders)?;
    trial::settle(folders);
    Ok(())
}

/// Gives an unfinished upgrade an upgrader again, if a crash or a reboot has taken it.
pub async fn resume(folders: &Folders) {
    let Some(record) = record::load(folders).filter(|it| !it.upgrade.phase.is_final()) else {
        return;
    };
    if matches!(record::try_claim(folders), Ok(None)) {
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

/// Ends any unfinished upgrade, and gives its upgrader a while to leave.
pub async fn call_off(folders: &Folders) -> Result<(), ServiceError> {
    trial::settle(folders);
    record::supersede(folders)?;
    let left = async {
        while record::load(folders).is_some() && matches!(record::try_claim(folders), Ok(None)) {
            tokio::time::sleep(LEAVE_POLL).await;
        }
    };
    let _ = tokio::time::timeout(LEAVE_TIMEOUT, left).await;
    Ok(())
}

/// Reads an exact version as people write it.
pub fn parse_version(text: &str) -> Result<Version, Fault> {
    Version::parse(text.trim().trim_start_matches(['v', 'V'])).map_err(|_| {
        Fault::new(
            ErrorCode::Invalid,
            format!("{text:.64?} is not an exact version, such as 3.1.0"),
        )
    })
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
    // A child would be left as a zombie by a process that goes on to hand over to another release.
    ac_os::process::orphaned(&mut command);
    let hear = async {
        let mut child = tokio::process::Command::from(command).spawn()?;
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut report = String::new();
        BufReader::new(stdout.take(MAX_REPORT_BYTES)).read_line(&mut report).await?;
        child.try_wait()?;
        serde_json::from_str(&report).map_err(|_| io::Error::other("it ended without a word"))
    };
    let report = tokio::time::timeout(REPORT_TIMEOUT, hear).await.map_err(io::Error::from);
    report.flatten().map_err(|error| {
        let (program, install) = (program.display(), folders.command("install"));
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
