//! A new release's trial: the time from its first start until the upgrade completes or is rolled
//! back.
//!
//! The service manager always starts the current release, which is known to run here, and that
//! hands over to the one on trial. So a new release that cannot start has an upgrader to roll it
//! back, even after a power cut.

use std::{env, process::Command};

use ac_config::{Folders, VERSION};
use ac_os::describe;
use ac_protocol::upgrade::Phase;

use super::{record, record::UpgradeRecord};
use crate::{Releases, ServiceError};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum TrialStatus {
    Pending,
    Passed,
    Failed,
}

/// Replaces this process with the release on trial. It returns only if this release should serve.
pub async fn hand_over(folders: &Folders) -> Result<(), ServiceError> {
    let other = || sync_pointers(folders).filter(|name| Releases::version_of(name) != VERSION);
    if other().is_none() {
        return Ok(());
    }
    super::resume(folders).await;
    // The upgrade may have ended meanwhile.
    let Some(name) = other() else { return Ok(()) };
    let program = Releases::of(folders).program(&name);
    let mut command = Command::new(&program);
    command.args(env::args_os().skip(1));
    Err(ServiceError::io("run", &program)(ac_os::process::exec(command)))
}

/// Makes the release pointers agree with the upgrade's record. Returns the release that was on
/// trial, unless it has failed.
///
/// The record is written first and the pointers after it, so the next caller repairs a crash
/// between the two.
pub fn sync_pointers(folders: &Folders) -> Option<String> {
    let releases = Releases::of(folders);
    releases.trial()?;
    let _lock = record::lock(folders).inspect_err(warn).ok()?;
    let trial = releases.trial()?;
    let status = match (record::load(folders), releases.current()) {
        (Some(record), Some(current)) => trial_status(&record, &current, &trial),
        _ => TrialStatus::Failed,
    };
    let moved = match status {
        TrialStatus::Pending => Ok(()),
        TrialStatus::Passed => releases.switch_to(&trial),
        TrialStatus::Failed => releases.end_trial(),
    };
    if let Err(error) = moved {
        warn(&error);
    }
    (status != TrialStatus::Failed).then_some(trial)
}

fn trial_status(record: &UpgradeRecord, current: &str, trial: &str) -> TrialStatus {
    if record.previous != current || record.upgrade.to != Releases::version_of(trial) {
        return TrialStatus::Failed;
    }
    match record.upgrade.phase {
        Phase::Completed => TrialStatus::Passed,
        Phase::Downloading | Phase::Failed | Phase::RolledBack => TrialStatus::Failed,
        _ => TrialStatus::Pending,
    }
}

fn warn(error: &ServiceError) {
    tracing::warn!("cannot settle which release is current: {}", describe(error));
}

#[cfg(test)]
mod tests {
    use ac_config::Profile;
    use ac_protocol::upgrade::Upgrade;

    use super::*;

    /// What a crash leaves just after the record was written, or a release that keeps no trial.
    #[test]
    fn the_pointers_follow_the_record() {
        for (phase, to, current, serving) in [
            (Phase::Restarting, "2.0.0", "1.0.0", "2.0.0"),
            (Phase::Connecting, "2.0.0", "1.0.0", "2.0.0"),
            (Phase::Completed, "2.0.0", "2.0.0", "2.0.0"),
            (Phase::RolledBack, "2.0.0", "1.0.0", "1.0.0"),
            (Phase::Failed, "2.0.0", "1.0.0", "1.0.0"),
            (Phase::Downloading, "2.0.0", "1.0.0", "1.0.0"),
            (Phase::Completed, "3.0.0", "1.0.0", "1.0.0"),
        ] {
            let dir = tempfile::tempdir().unwrap();
            let folders = Folders {
                config: dir.path().into(),
                state: dir.path().into(),
                profile: Profile::default(),
            };
            let releases = Releases::of(&folders);
            let [old, new] =
                ["1.0.0", "2.0.0"].map(|it| releases.add(it, &b"program"[..]).unwrap());
            releases.switch_to(&old).unwrap();
            releases.begin_trial(&new).unwrap();
            let upgrade = Upgrade::new("1.0.0".into(), to.into(), phase.clone(), 0);
            record::save(&folders, &UpgradeRecord { upgrade, previous: old, starts: 0 }).unwrap();
            assert_eq!(sync_pointers(&folders).is_some(), serving == "2.0.0", "{phase:?}");
            let found = [releases.current().unwrap(), releases.serving().unwrap()];
            assert_eq!(
                found.each_ref().map(|it| Releases::version_of(it)),
                [current, serving],
                "{phase:?}"
            );
        }
    }
}
