//! The git commands that create, commit in, inspect and remove a job's worktree.

use std::path::Path;

use ac_protocol::coding::Worktree;

use crate::{Git, GitError, HeldBack};

/// Whether removing a worktree would lose work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WorktreeState {
    /// Nothing would be lost.
    Clean,
    /// It has changes or new files, an operation is under way in it, or it is locked.
    Dirty,
    /// It has commits that only jobs' branches contain.
    Unmerged,
}

impl Git<'_> {
    /// Returns the current commit and branch.
    pub async fn head(self) -> Result<(String, Option<String>), GitError> {
        let (commit, branch) = tokio::join!(
            self.local(&["rev-parse", "--verify", "HEAD^{commit}"]),
            self.local(&["symbolic-ref", "--quiet", "HEAD"])
        );
        Ok((commit?, branch.ok().and_then(|it| Some(it.strip_prefix("refs/heads/")?.into()))))
    }

    /// Adds an empty worktree to this checkout. It also repairs what an interrupted attempt has
    /// left.
    pub async fn add_worktree(self, tree: &Worktree) -> Result<(), GitError> {
        let Worktree { path, branch, base, .. } = tree;
        let _ = self.local(&["update-ref", &format!("refs/heads/{branch}"), base, ""]).await;
        self.networked(&[
            "worktree",
            "add",
            "--quiet",
            "--no-checkout",
            "--force",
            "--force",
            "--",
            path,
            branch,
        ])
        .await
        .map(drop)
    }

    /// Checks out the files of this worktree, which has just been added.
    pub async fn fill_worktree(self) -> Result<(), GitError> {
        self.networked(&["reset", "--quiet", "--hard", "--no-recurse-submodules"]).await.map(drop)
    }

    /// Unregisters a worktree from this checkout and deletes its branch, once its folder is gone.
    pub async fn forget_worktree(self, tree: &Worktree) -> Result<(), GitError> {
        self.local(&["worktree", "remove", "--", &tree.path]).await?;
        self.local(&["update-ref", "-d", &format!("refs/heads/{}", tree.branch)]).await.map(drop)
    }

    /// Commits this worktree's changes, if it has any, except ignored and held-back files.
    pub async fn commit_all(self, message: &str, held: HeldBack<'_>) -> Result<(), GitError> {
        let since = format!("{}..HEAD", held.base);
        let touching = ["rev-list", "--max-count=1", "--full-history", &since];
        if !held.paths.is_empty()
            && !self.on_paths(&touching, "literal", held.paths).await?.is_empty()
        {
            let paths = held.paths.join(", ");
            return Err(GitError::Failed(format!(
                "the job has committed a file that was only lent to it ({paths}); take that out of its commits first"
            )));
        }
        if let Some(path) = self.add_all(&[]).await?.first() {
            return Err(GitError::Failed(format!(
                "{path} is a repository of its own with no commit, which git cannot add"
            )));
        }
        if !held.paths.is_empty() {
            self.on_paths(&["reset", "--quiet", held.base], "literal", held.paths).await?;
        }
        if self.local(&["diff-index", "--cached", "--name-only", "HEAD"]).await?.is_empty() {
            return Ok(());
        }
        let message = format!("--message={message}");
        // It is signed afterwards, with the job's own commits.
        self.local(&["commit", "--quiet", "--no-gpg-sign", &message]).await.map(drop)
    }

    /// Says whether removing this worktree would lose work. Jobs' branches begin with `prefix`.
    pub async fn worktree_state(
        self,
        tree: &Worktree,
        prefix: &str,
        left_out: &[String],
    ) -> Result<WorktreeState, GitError> {
        let git_dir = self.local(&["rev-parse", "--absolute-git-dir"]).await?;
        let status = ["status", "--porcelain", "--untracked-files=all", "--ignore-submodules=none"];
        // A submodule's own commits are kept in `modules`.
        let mut markers = ["locked", "modules"].iter().chain(&super::state::IN_PROGRESS_FILES);
        if markers.any(|marker| Path::new(&git_dir).join(marker).exists())
            || !self.on_paths(&status, "exclude,literal", left_out).await?.is_empty()
        {
            return Ok(WorktreeState::Dirty);
        }
        let own = format!("refs/heads/{}", tree.branch);
        let local = format!("--exclude={prefix}*");
        let remote = format!("--exclude=*/{prefix}*");
        let unmerged = [
            "rev-list",
            "--max-count=1",
            "HEAD",
            &own,
            "--not",
            &local,
            "--branches",
            &remote,
            "--remotes",
            "--",
        ];
        Ok(if self.local(&unmerged).await?.is_empty() {
            WorktreeState::Clean
        } else {
            WorktreeState::Unmerged
        })
    }
}
