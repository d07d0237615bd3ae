//! Finds a repository's submodules.

use std::{collections::BTreeMap, path::Path};

use ac_git_folder::GitFolders;
use ac_os::paths::real_path;

use crate::{Git, GitError};

/// Each costs a few commands for every diff.
pub(crate) const MAX_SUBMODULES: usize = 200;
pub(crate) const GITLINK_MODE: &str = "160000";

impl Git<'_> {
    /// Returns the commit of each submodule in a tree, by its path.
    pub(crate) async fn gitlinks(self, tree: &str) -> Result<BTreeMap<String, String>, GitError> {
        let listed = self.listing(&["ls-tree", "-r", "-d", "-z", tree], "").await?;
        Ok(parse_gitlinks(&listed).collect())
    }

    /// Returns the commit that a tree has for the submodule at a path, if one is there.
    pub(crate) async fn gitlink(self, tree: &str, path: &str) -> Result<Option<String>, GitError> {
        let listed =
            self.local(&["--literal-pathspecs", "ls-tree", "-z", tree, "--", path]).await?;
        Ok(parse_gitlinks(&listed).next().map(|(_, commit)| commit))
    }

    /// Whether git may run in the submodule at a path, as it does here.
    pub(crate) async fn can_enter(self, path: &str) -> bool {
        let dir = self.dir.join(path);
        submodule_git_dir(self.dir, path).is_some()
            && (self.sandbox.is_some() || self.at(&dir).unsafe_setting().await.is_none())
    }
}

/// Returns the git folder of the submodule that is checked out at a path.
///
/// A job can make that path, or its `.git`, lead to another of the owner's repositories. So the git
/// folder must be inside the checkout or inside the checkout's own.
pub(crate) fn submodule_git_dir(checkout: &Path, path: &str) -> Option<std::path::PathBuf> {
    let checkout = real_path(checkout);
    let dir = checkout.join(path);
    let outer = GitFolders::find(&checkout).map(|git| git.own);
    let own = GitFolders::find(&dir).filter(|git| !git.is_linked() && real_path(&dir) == dir)?.own;
    (own.starts_with(&dir) || outer.is_some_and(|outer| own.starts_with(outer))).then_some(own)
}

fn parse_gitlinks(listed: &str) -> impl Iterator<Item = (String, String)> {
    listed.split('\0').filter_map(|line| {
        let (entry, path) = line.strip_prefix(GITLINK_MODE)?.split_once('\t')?;
        Some((path.into(), entry.rsplit(' ').next()?.into()))
    })
}
