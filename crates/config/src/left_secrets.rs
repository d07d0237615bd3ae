//! The console's secrets that jobs have left in the files of a working tree.
//!
//! Any other is held only in memory. These are on the disk already, and a later job can print them,
//! so they are stored to stay masked after a restart.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    ConfigError, Format,
    masking::{self, JobSecret, MAX_JOB_SECRETS},
};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const FILE_NAME: &str = "left-secrets.json";
/// For each secret.
const MAX_PATHS: usize = 100;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct LeftSecret {
    #[serde(flatten)]
    pub secret: JobSecret,
    /// Where it was found. It is forgotten when none of these exists.
    pub paths: Vec<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    /// The latest last.
    secrets: Vec<LeftSecret>,
}

pub fn add(state: &Path, mut left: LeftSecret) -> Result<(), ConfigError> {
    update(state, |secrets| {
        for earlier in secrets.extract_if(.., |it| it.secret == left.secret) {
            let others: Vec<_> =
                earlier.paths.into_iter().filter(|it| !left.paths.contains(it)).collect();
            left.paths.extend(others);
        }
        left.paths.truncate(MAX_PATHS);
        secrets.push(left);
        secrets.drain(..secrets.len().saturating_sub(MAX_JOB_SECRETS));
    })
}

/// Masks those that are still there from the next [`masking::refresh`] on, and forgets the others.
pub fn recall(state: &Path) -> Result<(), ConfigError> {
    if !state.join(FILE_NAME).exists() {
        return Ok(());
    }
    update(state, |secrets| {
        secrets.iter().for_each(|it| masking::remember_job_secret(it.secret.clone()));
    })
}

fn update(state: &Path, change: impl FnOnce(&mut Vec<LeftSecret>)) -> Result<(), ConfigError> {
    let path = state.join(FILE_NAME);
    let lock = path.with_extension("lock");
    let _lock = ac_os::files::lock(&lock).map_err(ConfigError::io("lock", &lock))?;
    let Stored { secrets: before } = FORMAT.load(&path)?.unwrap_or_default();
    let mut secrets = before.clone();
    secrets.iter_mut().for_each(|it| it.paths.retain(|path| path.try_exists().unwrap_or(true)));
    secrets.retain(|it| !it.paths.is_empty());
    change(&mut secrets);
    if secrets == before { Ok(()) } else { FORMAT.save(&path, &Stored { secrets }) }
}
