//! A new release's time on trial, from its first start until it has completed its upgrade.
//!
//! The service manager always starts the current release, which is known to run here, and that
//! hands over to the one on trial. So a new release that cannot start has an upgrader to roll it
//! back, even after a power cut.

use std::{env, process::Command};

use ac_config::{Folders, VERSION};
use ac_os::describe;
use ac_protocol::upgrade::Phase;

use super::{record, record::Record};
use crate::{Releases, ServiceError};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Pending,
    Passed,
    Failed,
}

/// Runs the release on trial in this process's place. It returns only if this one is to serve.
pub async fn hand_over(folders: &Folders) -> Result<(), ServiceError> {
    let other = || settle(folders).filter(|name| Releases::version_of(name) != VERSION);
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

/// Ends the trial of an upgrade that has ended, and gives its release unless that has failed.
///
/// The record decides and the pointers follow, so whoever comes next repairs a crash in between.
pub fn settle(folders: &Folders) -> Option<String> {
    let releases = Releases::of(folders);
    releases.trial()?;
    let _lock = record::lock(folders).inspect_err(complain).ok()?;
    let trial = releases.trial()?;
    let verdict = match (record::load(folders), releases.current()) {
        (Some(record), Some(current)) => judge(&record, &current, &trial),
        _ => Verdict::Failed,
    };
    let moved = match verdict {
        Verdict::Pending => Ok(()),
        Verdict::Passed => releases.switch_to(&trial),
        Verdict::Failed => releases.end_trial(),
    };
    moved.unwrap_or_else(|error| complain(&error));
    (verdict != Verdict::Failed).then_some(trial)
}

fn judge(record: &Record, current: &str, trial: &str) -> Verdict {
    if record.previous != current || record.upgrade.to != Releases::version_of(trial) {
        return Verdict::Failed;
    }
    match record.upgrade.phase {
        Phase::Completed => Verdict::Passed,
        Phase::Downloading | Phase::Failed | Phase::RolledBack => Verdict::Failed,
        _ => Verdict::Pending,
    }
}

fn complain(error: &ServiceError) {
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
            record::save(&folders, &Record { upgrade, previous: old, starts: 0 }).unwrap();
            assert_eq!(settle(&folders).is_some(), serving == "2.0.0", "{phase:?}");
            let found = [releases.current().unwrap(), releases.serving().unwrap()];
            assert_eq!(
                found.each_ref().map(|it| Releases::version_of(it)),
                [current, serving],
                "{phase:?}"
            );
        }
    }
}
