//! The record of the newest upgrade. Two releases read and write it, so fields may only be added.

use std::{
    fs::{File, TryLockError},
    path::PathBuf,
};

use ac_config::{Folders, Format, VERSION};
use ac_journal::audit::Audit;
use ac_protocol::{
    ErrorCode, Fault,
    upgrade::{Phase, Upgrade},
};
use serde::{Deserialize, Serialize};

use crate::ServiceError;

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UpgradeRecord {
    pub upgrade: Upgrade,
    /// The name of the release to go back to.
    pub previous: String,
    /// How often the new release has started since it was last stopped on purpose.
    pub starts: u32,
}

pub fn newest(folders: &Folders) -> Option<Upgrade> {
    load(folders).map(|record| record.upgrade)
}

pub fn report_started(folders: &Folders) -> Result<(), ServiceError> {
    advance(folders, |record| {
        record.upgrade.phase = Phase::Connecting;
        record.starts += 1;
    })
}

pub fn report_connected(folders: &Folders) -> Result<(), ServiceError> {
    advance(folders, |record| record.upgrade.phase = Phase::Completed)
}

/// Resets the count of starts, after the new release was stopped on purpose.
pub fn reset_starts(folders: &Folders) -> Result<(), ServiceError> {
    let reset = |record: &mut UpgradeRecord| {
        record.starts = 0;
        Ok(())
    };
    change(folders, reset).map(drop)
}

/// Ends an upgrade that has not changed anything yet.
pub fn interrupt(folders: &Folders) -> Result<(), ServiceError> {
    end(folders, "the upgrade was cut off, and changed nothing; try again", |phase| {
        *phase == Phase::Downloading
    })
}

/// Ends any unfinished upgrade, so that its upgrader neither switches nor rolls back.
pub fn supersede(folders: &Folders) -> Result<(), ServiceError> {
    end(folders, "`install` or `uninstall` took the upgrade's place", |_| true)
}

fn end(folders: &Folders, why: &str, applies: fn(&Phase) -> bool) -> Result<(), ServiceError> {
    let end = |UpgradeRecord { upgrade, .. }: &mut UpgradeRecord| {
        if applies(&upgrade.phase) {
            upgrade.phase = Phase::Failed;
            upgrade.error = Some(Fault::new(ErrorCode::Interrupted, why));
        }
        Ok(())
    };
    change(folders, end).map(drop)
}

/// Reads the record. A damaged one counts as none, and the next upgrade replaces it.
pub fn load(folders: &Folders) -> Option<UpgradeRecord> {
    FORMAT.load(&file(folders)).ok()?
}

pub fn save(folders: &Folders, record: &UpgradeRecord) -> Result<(), ServiceError> {
    let has_changed = newest(folders).as_ref() != Some(&record.upgrade);
    FORMAT.save(&file(folders), record)?;
    if has_changed {
        Audit::of(&folders.state).record(
            &format!("upgrade.{}", record.upgrade.phase.as_str()),
            serde_json::json!(record.upgrade),
        );
    }
    Ok(())
}

/// Edits the record of an unfinished upgrade under its lock, and returns whether there was one.
pub fn change(
    folders: &Folders,
    edit: impl FnOnce(&mut UpgradeRecord) -> Result<(), ServiceError>,
) -> Result<bool, ServiceError> {
    let unfinished = || load(folders).filter(|record| !record.upgrade.phase.is_final());
    if unfinished().is_none() {
        return Ok(false);
    }
    let _lock = lock(folders)?;
    let Some(mut record) = unfinished() else { return Ok(false) };
    edit(&mut record)?;
    save(folders, &record).map(|()| true)
}

/// Locks the record, and the release pointers that follow it.
pub fn lock(folders: &Folders) -> Result<File, ServiceError> {
    let path = dir(folders).join("record.lock");
    ac_os::files::lock(&path).map_err(ServiceError::io("lock", &path))
}

/// Takes the lock that an upgrader holds, or returns `None` if another process has it.
pub fn try_lock_upgrader(folders: &Folders) -> Result<Option<File>, ServiceError> {
    let path = dir(folders).join("upgrader.lock");
    let lock = || {
        ac_os::files::create_private_dir(&dir(folders))?;
        let file = ac_os::files::open_lock(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    };
    lock().map_err(ServiceError::io("lock", &path))
}

/// Edits the record if this is the new release, since only that one can report its progress.
fn advance(folders: &Folders, edit: impl FnOnce(&mut UpgradeRecord)) -> Result<(), ServiceError> {
    let edit = |record: &mut UpgradeRecord| {
        if record.upgrade.to == VERSION && record.upgrade.phase != Phase::Downloading {
            edit(record);
        }
        Ok(())
    };
    change(folders, edit).map(drop)
}

fn file(folders: &Folders) -> PathBuf {
    dir(folders).join("record.json")
}

fn dir(folders: &Folders) -> PathBuf {
    folders.state.join("upgrade")
}
