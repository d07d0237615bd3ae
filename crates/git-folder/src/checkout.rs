//! Where a checkout keeps its git data.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    layout::{follow, read_line},
    settings,
};

/// Git itself follows alternates no deeper.
const MAX_ALTERNATE_DEPTH: usize = 5;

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
