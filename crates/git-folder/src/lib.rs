//! Lets a confined job use git, without letting it change what git runs for the owner.
//!
//! A git folder holds *data*, such as objects, refs and the index, and *settings*, such as `config`
//! and `hooks`, which can name programs. A job's data reaches the owner, and its settings do not.
//!
//! - With an overlay, the job has its own layer over its checkout's git folder, and an [`Import`]
//!   brings the data back.
//! - A [`Watch`] decides about each change to any other git folder, old or new, as it is made.
//! - An [`Inspection`] looks at them again when the job has ended, which is the only check on a
//!   system with no broker. It also finds the other files that tools run by themselves.
//!
//! Everything here blocks. There are no background tasks.

mod auto_run;
mod checkout;
mod config;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod git;
mod import;
mod index;
mod inspection;
mod layout;
mod repositories;
mod settings;
mod state;
mod watch;

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use ac_os::metadata;
pub use auto_run::AutoRun;
pub use checkout::{GitFolders, clones_in};
pub use import::{Import, copy_lfs_objects, take_snapshot};
pub use inspection::{Findings, Inspection};
pub use layout::{is_git_folder, is_git_internal, is_git_name, within as git_folders_within};
pub use settings::{
    JobSettings, active_hooks, config_entry, is_harmless, quote, read as read_git_config,
};
pub use state::JOB_VARIABLE;
pub use watch::Watch;

/// What one job can write, and since when.
#[derive(Debug, Clone)]
pub struct Scope {
    /// The owner's folders, as real paths.
    pub roots: Vec<PathBuf>,
    pub checkout: Option<GitFolders>,
    /// The folders in which jobs have their homes and temporary files. Nothing watches those.
    pub unwatched: Vec<PathBuf>,
    /// A time that the file system gave to a file, since its clock lags behind the system's.
    pub since: SystemTime,
}

impl Scope {
    /// Whether the job may have changed a file.
    fn has_changed(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|file| metadata::changed_at(&file) >= self.since)
    }

    /// The same, for a file that the job cannot write. The file system's clock moves in steps, and
    /// a change in the job's first step came before the job.
    fn has_owner_changed(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|file| metadata::changed_at(&file) > self.since)
    }

    /// Whether something was at a path before the job. If its age is unknown, it was.
    fn is_old(&self, path: &Path) -> bool {
        let created = metadata::created_at(path);
        created.map_or_else(|| path.symlink_metadata().is_ok(), |time| time < self.since)
    }

    fn contains(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.starts_with(root))
    }

    /// Whether a setting in a git folder can make the owner's git run nothing of the job's.
    fn is_harmless(&self, git_dir: &Path, key: &str, value: &str) -> bool {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| layout::normalize(path));
        if key == "core.worktree" {
            return self.contains(&real(&git_dir.join(value)));
        }
        is_harmless(key, value, |path| {
            let path = real(path);
            let is_unwatched = self.unwatched.iter().any(|it| path.starts_with(it));
            self.contains(&path) || path.exists() && !is_unwatched
        })
    }

    /// A path as the job's caller knows it.
    fn shown<'a>(&self, path: &'a Path) -> std::path::Display<'a> {
        let inside = self.roots.first().and_then(|root| path.strip_prefix(root).ok());
        inside.unwrap_or(path).display()
    }
}
