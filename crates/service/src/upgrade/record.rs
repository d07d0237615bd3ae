//! The newest upgrade, on disk. Two releases read and write it, so its format only grows.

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
pub struct Record {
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
        (record.upgrade.phase, record.starts) = (Phase::Connecting, record.starts + 1)
    })
}

pub fn report_arrived(folders: &Folders) -> Result<(), ServiceError> {
    advance(folders, |record| record.upgrade.phase = Phase::Completed)
}

/// The new release was stopped on purpose, which says nothing against it.
pub fn forgive(folders: &Folders) -> Result<(), ServiceError> {
    let reset = |record: &mut Record| {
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
    let end = |Record { upgrade, .. }: &mut Record| {
        if applies(&upgrade.phase) {
            (upgrade.phase, upgrade.error) =
                (Phase::Failed, Some(Fault::new(ErrorCode::Interrupted, why)));
        }
        Ok(())
    };
    change(folders, end).map(drop)
}

/// A damaged record is as good as none: it only reports, and the next upgrade replaces it.
pub fn load(folders: &Folders) -> Option<Record> {
    FORMAT.load(&file(folders)).ok()?
}

pub fn save(folders: &Folders, record: &Record) -> Result<(), ServiceError> {
    let is_news = newest(folders).as_ref() != Some(&record.upgrade);
    FORMAT.save(&file(folders), record)?;
    if is_news {
        Audit::of(&folders.state).record(
            &format!("upgrade.{}", record.upgrade.phase.as_str()),
            serde_json::json!(record.upgrade),
        );
    }
    Ok(())
}

/// Edits an unfinished record, while no other process can, and says whether there was one.
pub fn change(
    folders: &Folders,
    edit: impl FnOnce(&mut Record) -> Result<(), ServiceError>,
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

/// The right to change the record, and the pointers that follow it.
pub fn lock(folders: &Folders) -> Result<File, ServiceError> {
    let path = dir(folders).join("record.lock");
    ac_os::files::lock(&path).map_err(ServiceError::io("lock", &path))
}

/// The right to be the upgrader, or `None` while another process has it.
pub fn try_claim(folders: &Folders) -> Result<Option<File>, ServiceError> {
    let path = dir(folders).join("upgrader.lock");
    let claim = || {
        ac_os::files::create_private_dir(&dir(folders))?;
        let file = ac_os::files::open_lock(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    };
    claim().map_err(ServiceError::io("lock", &path))
}

/// Only the release that is being moved to can say how it is getting on.
fn advance(folders: &Folders, edit: impl FnOnce(&mut Record)) -> Result<(), ServiceError> {
    let edit = |record: &mut Record| {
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
