//! The console's secrets that jobs have left in a working tree, or may yet leave there.
//!
//! Any other is held only in memory. A later job can print these, so they are stored to stay masked
//! after a restart. One is stored before its job starts, since a crash would lose the value, and is
//! removed when a search finds that the job has not left it. A file can be moved or committed, so one
//! that was left is kept for as long as its tree exists.

use std::path::Path;

use ac_os::tree::JobTag;
use serde::{Deserialize, Serialize};

use crate::{
    ConfigError, Format,
    masking::{self, JobSecret, MAX_JOB_SECRETS},
};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const FILE_NAME: &str = "left-secrets.json";

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
struct Stored {
    /// The latest last.
    secrets: Vec<JobSecret>,
    /// Those of the jobs whose trees have yet to be searched.
    #[serde(default)]
    unsearched: Vec<(JobTag, JobSecret)>,
}

/// Stores what a job could leave, until [`settle`].
pub fn hold(state: &Path, job: JobTag, secrets: Vec<JobSecret>) -> Result<(), ConfigError> {
    update(state, |stored| {
        stored.unsearched.retain(|(other, _)| *other != job);
        stored.unsearched.extend(secrets.into_iter().map(|secret| (job, secret)));
    })
}

pub fn held_for(state: &Path, job: JobTag) -> Result<Vec<JobSecret>, ConfigError> {
    let stored: Stored = FORMAT.load(&state.join(FILE_NAME))?.unwrap_or_default();
    Ok(stored.unsearched.into_iter().filter(|it| it.0 == job).map(|it| it.1).collect())
}

/// Keeps those that a job has left, and removes its others.
pub fn settle(state: &Path, job: JobTag, left: Vec<JobSecret>) -> Result<(), ConfigError> {
    update(state, |Stored { secrets, unsearched }| {
        unsearched.retain(|(other, _)| *other != job);
        secrets.retain(|other| !left.contains(other));
        secrets.extend(left);
        secrets.drain(..secrets.len().saturating_sub(MAX_JOB_SECRETS));
    })
}

/// Masks them from the next [`masking::refresh`] on, and forgets those whose tree is gone.
pub fn recall(state: &Path) -> Result<(), ConfigError> {
    if !state.join(FILE_NAME).exists() {
        return Ok(());
    }
    update(state, |Stored { secrets, unsearched }| {
        let all = secrets.iter().chain(unsearched.iter().map(|(_, secret)| secret));
        masking::remember_left_secrets(all.cloned().collect());
    })
}

fn update(state: &Path, change: impl FnOnce(&mut Stored)) -> Result<(), ConfigError> {
    let path = state.join(FILE_NAME);
    let lock = path.with_extension("lock");
    let _lock = ac_os::files::lock(&lock).map_err(ConfigError::io("lock", &lock))?;
    let before: Stored = FORMAT.load(&path)?.unwrap_or_default();
    let mut stored = before.clone();
    let has_tree =
        |it: &JobSecret| it.tree.as_ref().is_some_and(|tree| tree.try_exists().unwrap_or(true));
    stored.secrets.retain(has_tree);
    stored.unsearched.retain(|(_, secret)| has_tree(secret));
    change(&mut stored);
    if stored == before { Ok(()) } else { FORMAT.save(&path, &stored) }
}
