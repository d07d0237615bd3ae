//! The folders that a job works in, and its checkout's git folders.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use ac_git_folder::{
    GitFolders, JOB_VARIABLE, JobSettings, clones_in, git_folders_within, read_git_config,
};
use ac_os::{
    confine::{Access, Backend},
    files,
};
use ac_protocol::job::Permission;

use super::View;
use crate::{
    real,
    session::{GIT_LAYER, GIT_SETTINGS},
    settings_files, short_name,
};

/// The same settings as [`ac_git_folder::Watch`] protects, for a backend that cannot ask it.
const GIT_SETTINGS_PATTERN: &str = "(/(modules/.+|worktrees/[^/]+))?/(branches|commondir|config|\
    config\\.worktree|gitdir|hooks|info/attributes|info/exclude|objects/info/alternates|remotes)(/|$)";

/// Where a job with mounts finds its git settings. At their own path, each job would leave folders
/// in its home to mount them on.
const SHOWN_SETTINGS: &str = "/dev/.git-settings";
/// In the state folder. It has a list for each workspace that has any.
const CLONES_WITH_TOKENS: &str = "clones";

impl View<'_> {
    pub(super) fn add_work(&mut self) -> io::Result<()> {
        let sandbox = self.sandbox;
        sandbox.private.iter().for_each(|folder| self.add_private(folder));
        sandbox.writable.iter().for_each(|folder| self.grant(folder, Access::Write));
        if sandbox.permission == Permission::ReadOnly {
            sandbox.workspace.iter().for_each(|folder| self.grant(folder, Access::Read));
        }
        if let Some(git) = &sandbox.git {
            git.alternates().iter().for_each(|folder| self.show(folder, Access::Read));
            self.add_git_folders(git);
            self.prepare_git_layer(git)?;
        }
        if sandbox.trusts_git {
            return Ok(());
        }
        self.hide_tokens_of_clones()?;
        if sandbox.writable.is_empty() {
            return Ok(());
        }
        let settings = JobSettings(self.places.session.join(GIT_SETTINGS));
        settings.create(sandbox.git.as_ref().map(|git| &*git.common))?;
        let (shown, access) = match sandbox.backend.has_mounts() {
            true => (JobSettings(SHOWN_SETTINGS.into()), Access::Replaced(settings.0)),
            false => (settings, Access::Read),
        };
        self.rules.paths.insert(shown.0.clone(), access);
        self.set(JOB_VARIABLE, "1");
        let count = self.variable("GIT_CONFIG_COUNT").and_then(|it| it.to_str()?.parse().ok());
        let count: u16 = count.unwrap_or(0);
        self.set(&format!("GIT_CONFIG_KEY_{count}"), "include.path");
        self.set(&format!("GIT_CONFIG_VALUE_{count}"), shown.file());
        self.set("GIT_CONFIG_COUNT", count.saturating_add(1).to_string());
        Ok(())
    }

    fn add_git_folders(&mut self, git: &GitFolders) {
        let GitFolders { work_tree, own, common, branch } = git;
        let (paths, pointer) = (&mut self.rules.paths, work_tree.join(".git"));
        match self.sandbox.backend {
            _ if self.sandbox.permission == Permission::ReadOnly => {
                self.grant(common, Access::Read)
            }
            Backend::Namespaces => {
                paths.insert(pointer, Access::Read);
                paths.insert(common.clone(), Access::Overlay(self.places.session.join(GIT_LAYER)));
                // The overlay may not show new objects, so the job must not find its branch at one.
                // `HEAD` and the index must then be as old, or a commit would mix the two states.
                self.rules.pinned.extend([own.join("HEAD"), own.join("index")]);
                self.rules.pinned.extend(branch.iter().map(|it| common.join(it)));
            }
            Backend::Landlock => drop(paths.insert(common.clone(), Access::Write)),
            Backend::Seatbelt => {
                paths.insert(
                    common.clone(),
                    if git.is_linked() { Access::Read } else { Access::Write },
                );
                let branch = branch
                    .iter()
                    .flat_map(|it| [it.clone(), format!("{it}.lock"), format!("logs/{it}")]);
                let shared = ["objects", "lfs", "packed-refs.lock"]
                    .map(String::from)
                    .into_iter()
                    .chain(branch);
                paths.extend(
                    shared
                        .map(|it| common.join(it))
                        .chain([own.clone()])
                        .map(|it| (it, Access::Write)),
                );
                self.rules.read_only_patterns.extend([
                    format!("^{}$", escaped(&pointer)),
                    format!("^{}(/modules|/worktrees)?$", escaped(common)),
                    format!("^{}{GIT_SETTINGS_PATTERN}", escaped(common)),
                ]);
            }
        }
    }

    /// Records where the repository stands, and keeps the credentials in its config, and in those of
    /// its submodules, from the job.
    fn prepare_git_layer(&mut self, git: &GitFolders) -> io::Result<()> {
        let mut upper = None;
        if let Some(Access::Overlay(layer)) = self.rules.paths.get(&git.common) {
            fs::create_dir_all(upper.insert(layer.join("upper")))?;
            ac_git_folder::take_snapshot(git, layer)?;
        } else if self.sandbox.trusts_git {
            return Ok(());
        }
        let configs = git_folders_within(&git.common).into_iter().map(|it| it.join("config"));
        for config in configs.filter(|it| it.is_file()) {
            let text = read_git_config(&config).unwrap_or_default();
            let kept = settings_files::without_remote_credentials(&text);
            match &upper {
                None if !self.sandbox.backend.has_mounts() => {
                    self.check_readable(&config, &text)?
                }
                _ if kept == text => {}
                None => self.replace(&config, kept),
                Some(upper) => {
                    let inside = config.strip_prefix(&git.common).map_err(io::Error::other)?;
                    let copy = upper.join(inside);
                    fs::create_dir_all(copy.parent().unwrap_or(upper))?;
                    fs::write(copy, kept)?;
                }
            }
        }
        Ok(())
    }

    /// Keeps the credentials of the other repositories in the job's folders from it.
    fn hide_tokens_of_clones(&mut self) -> io::Result<()> {
        let sandbox = self.sandbox;
        let folders: BTreeSet<_> = sandbox.workspace.iter().chain(&sandbox.writable).collect();
        folders.into_iter().try_for_each(|folder| self.hide_tokens_in(folder))
    }

    /// A clone with a token is remembered, since a job can change what the next search finds.
    fn hide_tokens_in(&mut self, folder: &Path) -> io::Result<()> {
        let sandbox = self.sandbox;
        let record = sandbox.state.join(CLONES_WITH_TOKENS).join(short_name(folder));
        let known = fs::read(&record).ok().and_then(|it| serde_json::from_slice(&it).ok());
        let known: BTreeSet<PathBuf> = known.unwrap_or_default();
        let mut clones = clones_in(folder);
        clones.extend(known.iter().filter(|it| real(it) == **it).cloned());
        clones.retain(|it| sandbox.git.as_ref().is_none_or(|git| git.common != *it));
        let mut found = BTreeSet::new();
        for clone in clones {
            for config in git_folders_within(&clone).iter().map(|it| it.join("config")) {
                if self.hide_token(&config)? && clone.to_str().is_some() {
                    found.insert(clone.clone());
                }
            }
        }
        match found {
            _ if found == known => Ok(()),
            _ if found.is_empty() => files::remove_tree(&record),
            _ => files::replace(&record, &serde_json::to_vec(&found)?),
        }
    }

    /// Returns whether the config has one.
    fn hide_token(&mut self, config: &Path) -> io::Result<bool> {
        let text = read_git_config(config).ok().filter(|_| !config.is_symlink());
        let Some(text) = text.filter(|it| settings_files::has_remote_secret(it)) else {
            return Ok(false);
        };
        if !self.sandbox.backend.has_mounts() {
            self.check_readable(config, &text)?;
        } else if !self.is_named_readable(config) && !self.is_hidden(config) {
            self.replace(config, settings_files::without_remote_credentials(&text));
        }
        Ok(true)
    }

    fn is_named_readable(&self, file: &Path) -> bool {
        self.sandbox.readable.iter().any(|path| real(path) == file)
    }

    /// With no mounts, one file of a folder cannot be hidden. So the owner must allow it.
    fn check_readable(&self, config: &Path, text: &str) -> io::Result<()> {
        if self.is_named_readable(config) || !settings_files::has_remote_secret(text) {
            return Ok(());
        }
        let (config, backend) = (config.display(), self.sandbox.backend);
        Err(io::Error::other(format!(
            "{config} has a remote's password or token, which {backend} cannot hide from a job; move it to a git credential helper, or run `ac-agent policy set readable --add {config}`"
        )))
    }
}

/// A path as a regular expression.
fn escaped(path: &Path) -> String {
    let escape = |it: char| r"\.[]{}()*+?^$|".contains(it).then_some('\\').into_iter().chain([it]);
    path.to_string_lossy().chars().flat_map(escape).collect()
}
