//! The git side of a job's worktree: making it, committing in it, judging it and removing it.

use std::path::Path;

use ac_protocol::coding::Worktree;

use crate::{Git, GitError, HeldBack};

/// What would be lost with a worktree.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WorktreeState {
    /// Nothing.
    Clean,
    /// It has changes or new files, an operation is under way in it, or it is locked.
    Dirty,
    /// It has commits that no branch but a job's has.
    Unmerged,
}

impl Git<'_> {
    /// The commit that a checkout is on, and its branch.
    pub async fn head(self) -> Result<(String, Option<String>), GitError> {
        let (commit, branch) = tokio::join!(
            self.local(&["rev-parse", "--verify", "HEAD^{commit}"]),
            self.local(&["symbolic-ref", "--quiet", "HEAD"])
        );
        Ok((commit?, branch.ok().and_then(|it| Some(it.strip_prefix("refs/heads/")?.into()))))
    }

    /// In the checkout. It also mends what an attempt that was cut off has left.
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

    /// In a worktree that has just been added. Writes its files.
    pub async fn fill_worktree(self) -> Result<(), GitError> {
        self.networked(&["reset", "--quiet", "--hard", "--no-recurse-submodules"]).await.map(drop)
    }

    /// In the checkout, once the worktree's folder is gone.
    pub async fn forget_worktree(self, tree: &Worktree) -> Result<(), GitError> {
        self.local(&["worktree", "remove", "--", &tree.path]).await?;
        self.local(&["update-ref", "-d", &format!("refs/heads/{}", tree.branch)]).await.map(drop)
    }

    /// In the worktree. Commits all that is not ignored or held back, if there is anything.
    pub async fn commit_all(self, message: &str, held: HeldBack<'_>) -> Result<(), GitError> {
        let since = format!("{}..HEAD", held.base);
        if !held.paths.is_empty()
            && !self
                .on_paths(
                    &["rev-list", "--max-count=1", "--full-history", &since],
                    "literal",
                    held.paths,
                )
                .await?
                .is_empty()
        {
            let paths = held.paths.join(", ");
            return Err(GitError::Failed(format!(
                "the job has committed a file that was only lent to it ({paths}); take that out of its commits first"
            )));
        }
        if let Some(path) = self.add_all(held).await?.first() {
            return Err(GitError::Failed(format!(
                "{path} is a repository of its own with no commit, which git cannot add"
            )));
        }
        if self.local(&["diff-index", "--cached", "--name-only", "HEAD"]).await?.is_empty() {
            return Ok(());
        }
        let message = format!("--message={message}");
        // A guard keeps git from the owner's keys.
        let args: Vec<_> = ["commit", "--quiet", &message]
            .into_iter()
            .chain(self.guard.map(|_| "--no-gpg-sign"))
            .collect();
        self.local(&args).await.map(drop)
    }

    /// In the worktree. The branches of jobs begin with `prefix`.
    pub async fn worth(
        self,
        tree: &Worktree,
        prefix: &str,
        left_out: &[String],
    ) -> Result<WorktreeState, GitError> {
        let git_dir = self.local(&["rev-parse", "--absolute-git-dir"]).await?;
        let status = ["status", "--porcelain", "--untracked-files=all", "--ignore-submodules=none"];
        // A submodule's own commits are kept in `modules`.
        let mut marks = ["locked", "modules"].iter().chain(&super::state::IN_PROGRESS_MARKS);
        if marks.any(|mark| Path::new(&git_dir).join(mark).exists())
            || !self.on_paths(&status, "exclude,literal", left_out).await?.is_empty()
        {
            return Ok(WorktreeState::Dirty);
        }
        let (own, local, remote) = (
            format!("refs/heads/{}", tree.branch),
            format!("--exclude={prefix}*"),
            format!("--exclude=*/{prefix}*"),
        );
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
