//! The releases that a service can run, each in an immutable folder, and a pointer to the current
//! one.
//!
//! During an upgrade a second pointer names the release that is on trial.

use std::{
    cmp::Reverse,
    env::{self, consts::EXE_SUFFIX},
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use ac_blobs::Hashing;
use ac_config::Folders;

use crate::ServiceError;

/// How many old releases to keep, besides the current one, one on trial, and any that are running.
const KEPT: usize = 3;
const POINTER: &str = "current";
const TRIAL_POINTER: &str = "trial";
const DRAFT: &str = ".ac-agent-draft";
/// Far larger than any build of ours.
pub const MAX_PROGRAM_BYTES: u64 = 1 << 30;

pub struct Releases(PathBuf);

impl Releases {
    pub fn of(folders: &Folders) -> Self {
        Self::at(folders.state.join("releases"))
    }

    pub fn at(dir: PathBuf) -> Self {
        Self(dir)
    }

    /// Keeps this process's release from being pruned for as long as the file is open.
    pub fn hold_own() -> Option<File> {
        File::open(env::current_exe().ok()?).ok().filter(|file| file.try_lock_shared().is_ok())
    }

    pub(crate) fn program_name() -> String {
        format!("ac-agent{EXE_SUFFIX}")
    }

    /// The version in a release's name, which is the version and the start of the checksum.
    pub fn version_of(name: &str) -> &str {
        name.rsplit_once('_').map_or(name, |(version, _)| version)
    }

    /// Whether an entry of the folder is a release, a pointer, or a draft of either.
    pub(crate) fn is_ours(name: &str) -> bool {
        let is_release = name.rsplit_once('_').is_some_and(|(version, digest)| {
            semver::Version::parse(version).is_ok() && hex::decode(digest).is_ok()
        });
        is_release
            || name.starts_with(DRAFT)
            || [POINTER, TRIAL_POINTER].contains(&name.trim_end_matches(".new"))
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    pub fn current(&self) -> Option<String> {
        ac_os::service::read_pointer(&self.0.join(POINTER))
    }

    pub fn trial(&self) -> Option<String> {
        ac_os::service::read_pointer(&self.0.join(TRIAL_POINTER))
    }

    /// The release on trial, or else the current one.
    pub fn serving(&self) -> Option<String> {
        self.trial().or_else(|| self.current())
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.0.join(name).join(Self::program_name())
    }

    /// A stable path to the current program, on systems where the pointer is a link.
    pub fn linked_program(&self) -> PathBuf {
        self.program(POINTER)
    }

    /// Stores a build durably, unless it is here already, and gives its name.
    pub fn add(&self, version: &str, program: impl Read) -> Result<String, ServiceError> {
        let add = || {
            ac_os::files::create_private_dir(&self.0)?;
            let draft = tempfile::TempDir::with_prefix_in(DRAFT, &self.0)?;
            let path = draft.path().join(Self::program_name());
            let mut file = Hashing::new(ac_os::service::create_program(&path)?);
            file.copy_from(program.take(MAX_PROGRAM_BYTES))?;
            file.inner.sync_all()?;
            let name = format!("{version}_{}", hex::encode(&file.blob().digest.0[..4]));
            drop(file);
            ac_os::files::sync_dir(draft.path())?;
            if !self.program(&name).exists() {
                ac_os::files::remove_tree(&self.0.join(&name))?;
                fs::rename(draft.path(), self.0.join(&name))?;
                ac_os::files::sync_dir(&self.0)?;
            }
            io::Result::Ok(name)
        };
        add().map_err(ServiceError::io("add a release to", &self.0))
    }

    /// Makes a release the current one, and ends any trial.
    pub fn switch_to(&self, name: &str) -> Result<(), ServiceError> {
        self.point(POINTER, name)?;
        self.end_trial()
    }

    pub(crate) fn begin_trial(&self, name: &str) -> Result<(), ServiceError> {
        self.point(TRIAL_POINTER, name)
    }

    /// Removes the trial pointer. No fsync is needed: if a crash restores it, the upgrade's record
    /// decides.
    pub(crate) fn end_trial(&self) -> Result<(), ServiceError> {
        super::remove(&self.0.join(TRIAL_POINTER))
    }

    /// Removes the oldest releases. What cannot be removed now goes the next time.
    pub fn prune(&self) {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let names = folders.filter_map(|entry| entry.file_name().into_string().ok());
        let mut others: Vec<_> =
            names.filter(|name| Self::is_ours(name) && !self.is_pointed_at(name)).collect();
        others.sort_by_cached_key(|name| {
            Reverse(self.program(name).metadata().and_then(|it| it.modified()).ok())
        });
        others.iter().skip(KEPT).for_each(|name| self.discard(name));
    }

    /// Removes a release, unless it is current or on trial, or a process still runs it.
    pub fn discard(&self, name: &str) {
        let is_in_use = File::open(self.program(name)).is_ok_and(|file| file.try_lock().is_err());
        if !is_in_use && !self.is_pointed_at(name) {
            let _ = ac_os::files::remove_tree(&self.0.join(name));
        }
    }

    fn point(&self, pointer: &str, name: &str) -> Result<(), ServiceError> {
        ac_os::service::write_pointer(&self.0.join(pointer), name)
            .map_err(ServiceError::io("switch", &self.0))
    }

    /// The trial pointer is read first, because a release becomes current before its trial ends.
    fn is_pointed_at(&self, name: &str) -> bool {
        self.trial().as_deref() == Some(name) || self.current().as_deref() == Some(name)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn pruning_keeps_the_current_release_three_more_and_any_in_use() {
        let dir = tempfile::tempdir().unwrap();
        let releases = Releases::at(dir.path().join("releases"));
        let add = |number: u64| {
            let name = releases.add(&format!("3.0.{number}"), &b"program"[..]).unwrap();
            let file = File::options().write(true).open(releases.program(&name)).unwrap();
            file.set_modified(UNIX_EPOCH + Duration::from_secs(number + 1)).unwrap();
            name
        };
        let names: Vec<_> = (0..7).map(add).collect();
        releases.switch_to(&names[0]).unwrap();
        let running = File::open(releases.program(&names[2])).unwrap();
        running.lock_shared().unwrap();
        releases.prune();
        let kept = names.iter().filter(|name| releases.program(name).exists());
        let kept: Vec<_> = kept.map(|name| Releases::version_of(name)).collect();
        assert_eq!(kept, ["3.0.0", "3.0.2", "3.0.4", "3.0.5", "3.0.6"]);
    }
}
