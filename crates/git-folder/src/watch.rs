//! Decides about each change that a job makes to the owner's files.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock, PoisonError},
};

use ac_os::confine::{Backend, Change, Verdict};

use crate::{
    GitFolders, JobSettings, Scope,
    auto_run::AutoRun,
    index,
    layout::{is_git_name, is_nested, is_part_of_repository, is_setting, marker},
    repositories::Repositories,
};

const MAX_SETTINGS_BYTES: usize = 1 << 20;

pub struct Watch {
    scope: Scope,
    job_settings: JobSettings,
    has_mounts: bool,
    auto_run: OnceLock<AutoRun>,
    /// The branches that a job in a linked worktree has made.
    new_branches: Mutex<HashSet<PathBuf>>,
}

impl Watch {
    pub fn new(scope: Scope, job_settings: JobSettings, backend: Backend) -> Self {
        Self {
            scope,
            job_settings,
            has_mounts: backend.has_mounts(),
            auto_run: OnceLock::new(),
            new_branches: Mutex::default(),
        }
    }

    /// Also returns the path that an [`Inspection`](crate::Inspection) must look at, if any.
    pub fn check<'a>(&self, path: &'a Path, change: Change<'_>) -> (Verdict, Option<&'a Path>) {
        let (verdict, inspected) = match self.top(path) {
            Some(top) => (self.in_git_folder(top, path, change), Some(top)),
            None => (Verdict::Allow, self.to_inspect(path, change)),
        };
        match verdict {
            Verdict::Allow => {
                (self.repositories().check(path, change).unwrap_or(Verdict::Deny), inspected)
            }
            _ => (verdict, inspected),
        }
    }

    /// What to write at a path that got [`Verdict::Review`]. The owner's own config stays as it is.
    pub fn review(&self, path: &Path, content: &[u8]) -> io::Result<Option<Vec<u8>>> {
        if index::is_index(path.file_name().unwrap_or_default().as_ref()) {
            let id_bytes = index::id_bytes(path.parent().unwrap_or(path));
            // A draft of a new file begins empty.
            let is_new = || path.metadata().is_ok_and(|it| it.len() == 0);
            let is_safe = content.is_empty() && is_new() || index::is_safe(content, id_bytes);
            return is_safe
                .then(|| Some(content.into()))
                .ok_or(io::ErrorKind::PermissionDenied.into());
        }
        if content.len() > MAX_SETTINGS_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let replacing = Change::From { source: path, is_plain_file: true };
        if self
            .top(path)
            .is_some_and(|it| self.in_git_folder(it, path, replacing) == Verdict::Review)
        {
            return self
                .job_settings
                .divert(path, &String::from_utf8_lossy(content))
                .map(|()| None);
        }
        self.repositories().review(path, content).map(Some)
    }

    fn repositories(&self) -> Repositories<'_> {
        let job_settings = Some(&self.job_settings);
        Repositories { scope: &self.scope, job_settings, has_mounts: self.has_mounts }
    }

    /// The outermost git folder that a path is in.
    fn top<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let common = self.scope.checkout.as_ref().map(|it| &*it.common);
        let is_top = |it: &&Path| Some(*it) == common || it.file_name().is_some_and(is_git_name);
        path.ancestors().filter(is_top).last()
    }

    fn to_inspect<'a>(&self, path: &'a Path, change: Change<'_>) -> Option<&'a Path> {
        let root = self.scope.roots.iter().find(|root| path.starts_with(root));
        let auto_run = self.auto_run.get_or_init(|| AutoRun::new(self.scope.checkout.as_ref()));
        match change {
            Change::Remove | Change::Move | Change::Link | Change::Touch | Change::MakeFolder => {
                None
            }
            Change::From { is_plain_file: false, .. } => Some(path),
            _ if auto_run.has(root.map_or(path, PathBuf::as_path), path) => Some(path),
            // A repository can have any name.
            _ => path.ancestors().take(2).find(|it| is_part_of_repository(it)),
        }
    }

    /// The rules for the git folders that were there before the job.
    fn in_git_folder(&self, top: &Path, path: &Path, change: Change<'_>) -> Verdict {
        let checkout = (self.scope.checkout.as_ref())
            .filter(|it| it.common == top || it.work_tree.join(".git") == top);
        let is_old = checkout.is_some() || self.scope.is_old(top);
        // With namespaces, no removal is even seen. A build folder often holds earlier jobs' clones.
        if change == Change::Remove && checkout.is_none() {
            return Verdict::Allow;
        }
        if path == top {
            let is_allowed = match change {
                Change::Touch => true,
                _ if checkout.is_some() => false,
                // It would pass for a git folder of the owner's.
                Change::From { source, .. } if self.scope.is_old(source) => false,
                _ => !is_old || !path.is_dir(),
            };
            return verdict(is_allowed);
        }
        if !is_old || change == Change::Touch {
            return Verdict::Allow;
        }
        let is_nested_folder = |it: &&Path| it.strip_prefix(top).is_ok_and(is_nested);
        let nested: Vec<_> = path.ancestors().skip(1).filter(is_nested_folder).collect();
        let old = nested.iter().filter(|it| marker(it).is_some_and(|it| self.scope.is_old(&it)));
        let mut is_index = false;
        for git_dir in old.chain([&top]) {
            let inside = path.strip_prefix(git_dir).unwrap_or(path);
            is_index |= path.parent() == Some(git_dir) && index::is_index(inside);
            let is_config = inside == "config" || inside == "config.worktree";
            match change {
                Change::From { is_plain_file: true, .. } if is_config => return Verdict::Review,
                Change::MakeFolder if inside == "info" || inside == "hooks" => {}
                _ if is_setting(inside) => return Verdict::Deny,
                _ => {}
            }
        }
        // A folder could bring settings with it.
        if matches!(change, Change::From { is_plain_file: false, .. }) {
            return Verdict::Deny;
        }
        // With mounts no read is seen, so a tool that writes an index in place would read the old one.
        // The checkout's own is behind an overlay then.
        is_index &= !self.has_mounts;
        let shared_with = checkout.filter(|it| it.is_linked() && !path.starts_with(&it.own));
        match change {
            _ if shared_with.is_some_and(|it| !self.may_change_shared(it, path, change)) => {
                Verdict::Deny
            }
            Change::Write | Change::From { .. } if is_index => Verdict::Review,
            _ => verdict(!is_index || matches!(change, Change::Remove | Change::Move)),
        }
    }

    /// A job in a linked worktree may add objects, and move its own branch and those that it makes.
    fn may_change_shared(&self, linked: &GitFolders, path: &Path, change: Change<'_>) -> bool {
        let inside = path.strip_prefix(&linked.common).unwrap_or(path);
        if inside.starts_with("objects") || inside.starts_with("lfs") {
            return !self.scope.is_old(path);
        }
        let name = inside.strip_prefix("logs").unwrap_or(inside).to_string_lossy();
        let name = Path::new(name.strip_suffix(".lock").unwrap_or(&name));
        if !name.starts_with("refs/heads") {
            return inside == "packed-refs.lock" || change == Change::MakeFolder && name == "refs";
        }
        if change == Change::MakeFolder
            || linked.branch.as_ref().is_some_and(|own| name == own.as_str())
        {
            return true;
        }
        let mut new_branches = self.new_branches.lock().unwrap_or_else(PoisonError::into_inner);
        let is_packed = || {
            let packed = fs::read(linked.common.join("packed-refs")).unwrap_or_default();
            let ending = [b" ", name.as_os_str().as_encoded_bytes()].concat();
            packed.split(|&byte| byte == b'\n').any(|line| line.ends_with(&ending))
        };
        new_branches.contains(name)
            || !linked.common.join(name).exists()
                && !is_packed()
                && new_branches.insert(name.into())
    }
}

fn verdict(is_allowed: bool) -> Verdict {
    if is_allowed { Verdict::Allow } else { Verdict::Deny }
}
