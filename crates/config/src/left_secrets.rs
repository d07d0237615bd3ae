//! The console's secrets that jobs have left in the files of a working tree.
//!
//! Any other is held only in memory. These have been on the disk already, and a later job can print
//! them, so they are stored to stay masked after a restart. A file can be moved or committed, so one
//! is kept for as long as its tree exists.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{
    ConfigError, Format,
    masking::{self, JobSecret, MAX_JOB_SECRETS},
};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const FILE_NAME: &str = "left-secrets.json";

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    /// The latest last.
    secrets: Vec<JobSecret>,
}

pub fn add(state: &Path, secret: JobSecret) -> Result<(), ConfigError> {
    update(state, |secrets| {
        secrets.retain(|other| *other != secret);
        secrets.push(secret);
        secrets.drain(..secrets.len().saturating_sub(MAX_JOB_SECRETS));
    })
}

/// Masks them from the next [`masking::refresh`] on, and forgets those whose tree is gone.
pub fn recall(state: &Path) -> Result<(), ConfigError> {
    if !state.join(FILE_NAME).exists() {
        return Ok(());
    }
    update(state, |secrets| masking::remember_left_secrets(secrets.clone()))
}

fn update(state: &Path, change: impl FnOnce(&mut Vec<JobSecret>)) -> Result<(), ConfigError> {
    let path = state.join(FILE_NAME);
    let lock = path.with_extension("lock");
    let _lock = ac_os::files::lock(&lock).map_err(ConfigError::io("lock", &lock))?;
    let Stored { secrets: before } = FORMAT.load(&path)?.unwrap_or_default();
    let mut secrets = before.clone();
    secrets.retain(|it| it.tree.as_ref().is_some_and(|tree| tree.try_exists().unwrap_or(true)));
    change(&mut secrets);
    if secrets == before { Ok(()) } else { FORMAT.save(&path, &Stored { secrets }) }
}
