//! Where a checkout keeps its git data.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    layout::{follow, is_plain, read_line},
    settings,
};

/// Git itself follows alternates no deeper.
const MAX_ALTERNATE_DEPTH: usize = 5;

/// Bounds the search for clones, which delays a job's start.
const MAX_FOLDERS_TRIED: usize = 200;
const MAX_SUBMODULES: usize = 10_000;

/// A checkout's git folders, as real paths.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GitFolders {
    pub work_tree: PathBuf,
    /// The folder of its `HEAD` and its index.
    pub own: PathBuf,
    /// The folder of its objects and refs. It differs from `own` for a linked worktree.
    pub common: PathBuf,
    /// The ref of the branch that it is on.
    pub branch: Option<String>,
}

impl GitFolders {
    /// Returns `None` if a real path is no checkout.
    ///
    /// A job can leave a `.git` file that points anywhere, so one counts only if its target points
    /// back.
    pub fn find(work_tree: &Path) -> Option<Self> {
        let entry = work_tree.join(".git");
        let own = follow(&entry)?;
        let common = follow(&own.join("commondir")).unwrap_or_else(|| own.clone());
        let points_back = || match common == own {
            true => settings::values(&own.join("config"), "worktree")
                .any(|path| own.join(path).canonicalize().is_ok_and(|it| it == work_tree)),
            false => {
                own.parent() == Some(&common.join("worktrees"))
                    && follow(&own.join("gitdir")).is_some_and(|it| it == entry)
            }
        };
        if !(own == entry && common == own || points_back()) {
            return None;
        }
        let head = read_line(&own.join("HEAD"))?;
        let branch = head.strip_prefix("ref: ").map(String::from);
        Some(Self { work_tree: work_tree.into(), own, common, branch })
    }

    /// Whether its objects and refs belong to another checkout too.
    pub fn is_linked(&self) -> bool {
        self.own != self.common
    }

    /// The other repositories' object folders that it borrows from.
    pub fn alternates(&self) -> Vec<PathBuf> {
        let listed = |objects: &PathBuf| {
            let list = fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
            let folders = list.lines().filter_map(|line| objects.join(line).canonicalize().ok());
            folders.filter(|it| it.ends_with("objects") && it != objects).collect::<Vec<_>>()
        };
        let first = listed(&self.common.join("objects"));
        let levels =
            std::iter::successors(Some(first), |it| Some(it.iter().flat_map(listed).collect()));
        levels.take(MAX_ALTERNATE_DEPTH).flatten().collect()
    }
}

/// The `.git` folders that can be found in a real path without a walk: its own, those of its
/// immediate subfolders, and those of all their submodules.
pub fn clones_in(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let subfolders = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
    let mut pending: Vec<_> = subfolders.take(MAX_FOLDERS_TRIED).map(|it| it.path()).collect();
    pending.retain(|it| it.join(".git").exists());
    pending.push(folder.into());
    let mut found = BTreeSet::new();
    for _ in 0..MAX_SUBMODULES {
        let Some(work_tree) = pending.pop() else { break };
        let git_dir = work_tree.join(".git");
        // A job can leave a link to anywhere.
        if git_dir.is_dir() && ac_os::paths::real_path(&git_dir) == git_dir {
            found.insert(git_dir);
        }
        let listed = settings::values(&work_tree.join(".gitmodules"), "path").map(PathBuf::from);
        let below = listed.filter(|it| is_plain(it) && it.file_name().is_some());
        pending.extend(below.take(MAX_SUBMODULES).map(|it| work_tree.join(it)));
    }
    found
}
