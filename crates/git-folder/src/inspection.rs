//! Looks at what a job has left in the owner's folders.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use ac_os::{metadata, paths::real_path};

use crate::{
    Scope,
    auto_run::AutoRun,
    config,
    git::Git,
    index,
    layout::{self, CONFIGS, is_git_name},
    repositories::is_inner_link,
    settings::{self, DISABLED},
    state,
};

const MAX_FINDINGS: usize = 1000;

#[derive(Debug, Default)]
pub struct Findings {
    /// Changed files that tools run by themselves.
    pub auto_run: BTreeSet<String>,
    /// Sentences for the job's caller.
    pub notices: Vec<String>,
}

pub struct Inspection<'a> {
    pub scope: &'a Scope,
    /// A [`Watch`](crate::Watch) has kept the job from the settings of older git folders.
    pub was_watched: bool,
    pub findings: &'a mut Findings,
}

impl Findings {
    pub(crate) fn note(&mut self, notice: String) {
        if self.notices.len() < MAX_FINDINGS && !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }
}

impl Inspection<'_> {
    /// Looks at these paths, and at everything below them.
    pub fn run(&mut self, paths: &BTreeSet<PathBuf>) {
        let auto_run = AutoRun::new(self.scope.checkout.as_ref());
        let is_outermost = |path: &&PathBuf| !path.ancestors().skip(1).any(|it| paths.contains(it));
        let mut pending: Vec<_> = paths.iter().filter(is_outermost).cloned().collect();
        pending.retain(|path| self.can_reach(path));
        let mut unusual = BTreeSet::new();
        let common = self.scope.checkout.as_ref().map(|it| &it.common);
        while let Some(path) = pending.pop() {
            let Ok(file) = path.symlink_metadata() else { continue };
            if layout::is_part_of_repository(&path) {
                unusual.extend(path.parent().map(Path::to_owned));
            }
            let visited = if Some(&path) == common || path.file_name().is_some_and(is_git_name) {
                match file.is_dir() {
                    true => self.git_folder(&path, self.is_owners(&path)),
                    false => self.pointer(&path),
                }
            } else if file.is_dir() {
                self.folder(&path, &mut pending)
            } else {
                let root = self.scope.roots.iter().find(|root| path.starts_with(root));
                if root.is_some_and(|root| auto_run.has(root, &path)) {
                    self.point_out(&path);
                }
                self.check_hard_links(&path, &file);
                Ok(())
            };
            self.report_failure(&path, visited);
        }
        // A repository can have any name, and git uses one as soon as the owner is inside it.
        for folder in unusual.iter().filter(|it| layout::is_head(&it.join("HEAD"))) {
            let is_new = !self.scope.is_old(&folder.join("HEAD"));
            let disabled = self.disable_settings(folder, is_new).and(state::restore(folder));
            self.report_failure(folder, disabled);
        }
    }

    fn report_failure(&mut self, path: &Path, result: io::Result<()>) {
        if let Err(error) = result {
            let path = self.scope.shown(path);
            self.findings.note(format!("cannot check {path} for git hooks and settings: {error}"));
        }
    }

    /// Disables the settings that the job has written in a git folder, and in those nested in it.
    pub(crate) fn git_folder(&mut self, top: &Path, is_owners: bool) -> io::Result<()> {
        let restored = layout::within(top).iter().try_for_each(|it| state::restore(it));
        self.report_failure(top, restored);
        let common = self.scope.checkout.as_ref().map(|it| &*it.common);
        let mut pending = vec![(top.to_owned(), is_owners)];
        while let Some((folder, is_owners)) = pending.pop() {
            if !is_owners {
                self.remove_links(&folder)?;
                self.disable_settings(&folder, !self.scope.is_old(&folder))?;
            }
            for what in state::make_safe(self.scope, &folder)? {
                self.findings.note(format!("removed {what} from {}", self.scope.shown(&folder)));
            }
            // The index of the job's own checkout was checked on its way there.
            let is_checked = self.was_watched && is_owners && Some(top) == common;
            if !is_checked && index::disable_unsafe(self.scope, &folder, &folder)? {
                let index = self.scope.shown(&folder.join("index")).to_string();
                self.findings.note(format!(
                    "{index} {}, so it was renamed to end in .{DISABLED}",
                    index::FAULT
                ));
            }
            let is_old = |it: &Path| layout::marker(it).is_some_and(|it| self.scope.is_old(&it));
            let nested = layout::nested(&folder).into_iter();
            pending.extend(nested.map(|it| (it.clone(), is_owners && is_old(&it))));
        }
        Ok(())
    }

    fn is_owners(&self, git_dir: &Path) -> bool {
        self.scope.checkout.as_ref().is_some_and(|it| it.common == git_dir)
            || self.was_watched && self.scope.is_old(git_dir)
    }

    /// Whether no link leads to a path. The job may have closed the folders above it to us.
    fn can_reach(&self, path: &Path) -> bool {
        let above: Vec<_> = path.ancestors().skip(1).filter(|it| self.scope.contains(it)).collect();
        above.iter().rev().all(|folder| {
            self.make_accessible(folder);
            folder.symlink_metadata().is_ok_and(|it| it.is_dir())
        })
    }

    fn make_accessible(&self, folder: &Path) {
        if self.scope.has_changed(folder) {
            let _ = metadata::allow_owner(folder);
        }
    }

    fn folder(&mut self, folder: &Path, pending: &mut Vec<PathBuf>) -> io::Result<()> {
        self.make_accessible(folder);
        let entries = match fs::read_dir(folder) {
            Err(_) if !self.scope.has_changed(folder) => return Ok(()),
            entries => entries?,
        };
        pending.extend(entries.flatten().map(|entry| entry.path()));
        Ok(())
    }

    fn point_out(&mut self, path: &Path) {
        if self.scope.has_changed(path) && self.findings.auto_run.len() < MAX_FINDINGS {
            self.findings.auto_run.insert(self.scope.shown(path).to_string());
        }
    }

    /// With no broker, nothing has kept a write from passing through a hard link.
    fn check_hard_links(&mut self, path: &Path, file: &fs::Metadata) {
        let is_written = file.modified().is_ok_and(|time| time >= self.scope.since);
        let is_shared = file.is_file() && metadata::link_count(file) > 1;
        if !self.was_watched && is_written && is_shared && self.scope.is_old(path) {
            self.findings.note(format!(
                "the job wrote {}, which has other hard links, so those have changed too",
                self.scope.shown(path)
            ));
        }
    }

    /// A `.git` or a `commondir` may lead only to a folder that is watched or inspected itself.
    fn pointer(&mut self, pointer: &Path) -> io::Result<()> {
        let is_own =
            self.scope.checkout.as_ref().is_some_and(|it| it.work_tree.join(".git") == pointer);
        match layout::follow(pointer).filter(|target| self.is_proper(target)) {
            _ if is_own => Ok(()),
            Some(git_dir) => self.follow_move(pointer, &git_dir),
            None if self.scope.has_changed(pointer) => self.disable(pointer),
            None => Ok(()),
        }
    }

    /// `git mv` records a submodule's new place among its settings, and those were dropped.
    fn follow_move(&self, pointer: &Path, git_dir: &Path) -> io::Result<()> {
        let config = git_dir.join("config");
        let is_gone = |it: String| !git_dir.join(it).join(".git").exists();
        let has_moved =
            pointer.ends_with(".git") && settings::values(&config, "worktree").any(is_gone);
        let Some(folder) = pointer.parent().filter(|_| has_moved) else { return Ok(()) };
        let shared = git_dir.ancestors().find(|it| folder.starts_with(it)).unwrap_or(git_dir);
        let up = git_dir.strip_prefix(shared).into_iter().flatten().map(|_| Path::new(".."));
        let relative: PathBuf = up.chain(folder.strip_prefix(shared)).collect();
        let set =
            ["config".as_ref(), "--file".as_ref(), &*config, "core.worktree".as_ref(), &relative];
        Git::new(self.scope, ac_os::files::NULL_DEVICE.as_ref()).run(&set).map(drop)
    }

    fn is_proper(&self, git_dir: &Path) -> bool {
        let is_top = |it: &Path| {
            self.scope.checkout.as_ref().is_some_and(|checkout| checkout.common == it)
                || it.ends_with(".git") && it.is_dir() && self.scope.contains(it)
        };
        let mut above = git_dir.ancestors().skip(1);
        is_top(git_dir)
            || layout::marker(git_dir).is_some()
                && above.find(|it| is_top(it) || layout::marker(it).is_some()).is_some_and(
                    |outer| {
                        git_dir.strip_prefix(outer).is_ok_and(layout::is_nested)
                            && self.is_proper(outer)
                    },
                )
    }

    /// Git would write through a link, and would wait for ever on a pipe.
    fn remove_links(&self, folder: &Path) -> io::Result<()> {
        let is_new = !self.scope.is_old(folder);
        let mut pending = vec![folder.to_owned()];
        while let Some(folder) = pending.pop() {
            self.make_accessible(&folder);
            for entry in fs::read_dir(folder)? {
                let (path, kind) = entry.and_then(|it| Ok((it.path(), it.file_type()?)))?;
                if kind.is_dir() {
                    pending.push(path);
                } else if !kind.is_file() && (is_new || self.scope.has_changed(&path)) {
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(())
    }

    /// In a new repository even an old file is suspect, since an earlier job may have written it.
    fn disable_settings(&mut self, folder: &Path, is_new: bool) -> io::Result<()> {
        let scope = self.scope;
        let is_suspect =
            |it: &PathBuf| it.symlink_metadata().is_ok() && (is_new || scope.has_changed(it));
        self.make_accessible(folder);
        let mut unsafe_files = Vec::new();
        for name in ["hooks", "branches", "remotes"] {
            let part = folder.join(name);
            self.make_accessible(&part);
            match name {
                _ if part.is_symlink() => unsafe_files.push(part),
                "hooks" => unsafe_files.extend(settings::active_hooks(folder).unwrap_or_default()),
                _ if part.read_dir().is_ok_and(|mut it| it.next().is_some()) => {
                    unsafe_files.push(part)
                }
                _ => {}
            }
        }
        let alternates = folder.join("objects/info/alternates");
        let is_inside = |line: &str| scope.contains(&real_path(&folder.join("objects").join(line)));
        if real_path(&alternates) == alternates
            && !layout::read_line(&alternates).is_some_and(|list| list.lines().all(is_inside))
        {
            unsafe_files.push(alternates);
        }
        unsafe_files.into_iter().filter(is_suspect).try_for_each(|it| self.disable(&it))?;
        if layout::read_line(&folder.join("commondir")).is_none_or(|it| it != "../..")
            || !folder.parent().is_some_and(|it| it.ends_with("worktrees"))
        {
            let pointer = Some(folder.join("commondir")).filter(is_suspect);
            if let Some(pointer) =
                pointer.filter(|it| !layout::follow(it).is_some_and(|it| self.is_proper(&it)))
            {
                self.disable(&pointer)?;
            }
        }
        for file in CONFIGS.map(|name| folder.join(name)) {
            if is_suspect(&file) && !file.is_dir() {
                let text = settings::read(&file).ok().filter(|_| !file.is_symlink());
                let is_harmless = |key: &str, value: &str| scope.is_harmless(folder, key, value);
                let divided = config::divide(text.as_deref().unwrap_or_default(), is_harmless);
                if file.metadata().map(|it| it.len()).ok() != Some(divided.kept.len() as u64)
                    || text.as_ref() != Some(&divided.kept)
                {
                    self.disable(&file)?;
                    fs::write(file, divided.kept)?;
                }
            }
        }
        // These were set aside while the job ran.
        let hooks = fs::read_dir(folder.join("hooks")).into_iter().flatten().flatten();
        let configs = CONFIGS.map(|name| folder.join(name).with_added_extension(DISABLED));
        for aside in hooks.map(|it| it.path()).chain(configs) {
            if aside.extension().is_some_and(|it| it == DISABLED) && scope.has_changed(&aside) {
                self.note_disabled(&aside.with_extension(""));
            }
        }
        Ok(())
    }

    fn disable(&mut self, path: &Path) -> io::Result<()> {
        if is_inner_link(path) {
            return fs::remove_file(path);
        }
        let aside = path.with_added_extension(DISABLED);
        ac_os::files::remove_tree(&aside)?;
        fs::rename(path, &aside)?;
        self.note_disabled(path);
        Ok(())
    }

    fn note_disabled(&mut self, path: &Path) {
        let path = self.scope.shown(path);
        self.findings.note(format!(
            "git could have run a program through {path}, which the job wrote, so it was renamed to end in .{DISABLED}"
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_through_a_hard_link_is_reported_if_nothing_has_watched_the_job() {
        let dir = tempfile::tempdir().unwrap();
        let work = real_path(dir.path()).join("work");
        fs::create_dir(&work).unwrap();
        // The job's start and its writes are in the future, so that the files are older.
        let since = std::time::SystemTime::now() + std::time::Duration::from_secs(3600);
        for (name, is_linked, is_written) in
            [("a", true, true), ("b", true, false), ("c", false, true)]
        {
            let file = fs::File::create(work.join(name)).unwrap();
            if is_linked {
                fs::hard_link(work.join(name), dir.path().join(name)).unwrap();
            }
            if is_written {
                file.set_modified(since).unwrap();
            }
        }
        let scope = Scope { roots: vec![work.clone()], checkout: None, unwatched: vec![], since };
        let notices = |was_watched| {
            let findings = &mut Findings::default();
            Inspection { scope: &scope, was_watched, findings }.run(&[work.clone()].into());
            findings.notices.join("; ")
        };
        assert_eq!(notices(true), "");
        if metadata::link_count(&work.join("a").metadata().unwrap()) > 1 {
            let expected = "the job wrote a, which has other hard links, so those have changed too";
            assert_eq!(notices(false), expected);
        }
    }
}
