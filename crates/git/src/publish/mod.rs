//! Pushes what a job's diff showed, with its submodules and its large files.
//!
//! The commits are made from the job's [`Snapshot`] and not from the worktree, which may have moved
//! on. They are made in the owner's repositories and pushed from there, so only the owner's settings
//! say where they go and how they are signed.

mod destination;
mod objects;
mod parents;
mod prepare;
mod secrets;

use std::path::Path;

use ac_protocol::{Timestamp, coding::Worktree};
pub use parents::Pushed;

use self::{destination::Destination, objects::without, prepare::in_submodule};
use crate::{Address, Git, GitError, HeldBack, Snapshot, state::IN_PROGRESS_FILES};

/// What to publish.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The owner's checkout.
    pub checkout: Git<'a>,
    pub tree: &'a Worktree,
    pub snapshot: &'a Snapshot,
    /// The scratch folder in which the snapshot was taken.
    pub objects: &'a Path,
    pub held: HeldBack<'a>,
    pub ended_at: Timestamp,
    /// What has been pushed from this worktree before.
    pub pushed: &'a [Pushed],
    /// The branch that the checkout was on.
    pub local_base: Option<&'a str>,
    /// The branch to merge into, if the caller has named one.
    pub base: Option<&'a str>,
    /// The branch that an earlier push was to be merged into.
    pub last_base: Option<&'a str>,
    /// The message of a commit that the job has not made itself, in a first push and in a later one.
    pub title: &'a str,
    pub later_title: &'a str,
    pub include_unpushed: bool,
}

/// Commits that are ready. Store their [`records`](Self::records), [`push`](Self::push) them, and
/// then have the worktree [`adopt`](Self::adopt) them.
pub struct Publication<'a> {
    request: Request<'a>,
    /// Submodules come before the repositories that have them, so the worktree's own is last.
    pushes: Vec<Push<'a>>,
    /// Sentences for the caller.
    pub notes: Vec<String>,
}

struct Push<'a> {
    prefix: &'a str,
    destination: Destination,
    /// Where the branch is on the remote.
    previous: Option<String>,
    record: Pushed,
}

/// A branch that is ready for its pull request.
#[derive(Debug, Default)]
pub struct PushedBranch {
    pub commit: String,
    /// The branch to merge into.
    pub base: String,
    /// The repository that has the branch, and the one to merge into. A folder has no address.
    pub addresses: Option<[Address; 2]>,
    /// What git printed, in which the server may have given a link.
    pub output: String,
}

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    /// Nothing was pushed, and the message says what to change.
    #[error("{0}")]
    Refused(String),
    #[error("nothing was pushed, since that would also publish {0}")]
    Unpushed(String),
    #[error(transparent)]
    Git(#[from] GitError),
}

impl Publication<'_> {
    pub fn records(&self) -> impl Iterator<Item = &Pushed> {
        self.pushes.iter().map(|push| &push.record)
    }

    /// Pushes large files before commits, and submodules before their parents. So whatever fails,
    /// what has arrived can be cloned.
    pub async fn push(&mut self) -> Result<PushedBranch, GitError> {
        let branch = &self.request.tree.branch;
        let mut pushed = PushedBranch::default();
        for push in &self.pushes {
            let Push { prefix, destination, record, .. } = push;
            let dir = self.request.checkout.dir.join(prefix);
            let git = self.request.checkout.at(&dir).with_credentials().await?;
            let sent = push.send(git, branch, &mut self.notes).await;
            pushed.output = sent.map_err(|error| in_submodule(prefix, error))?;
            let remotes = &destination.remotes;
            let address = git.address_of(&remotes.push).await;
            if !prefix.is_empty() {
                let page =
                    address.map(|it| format!(", {}/{}", it.host, it.path)).unwrap_or_default();
                self.notes.push(format!(
                    "the changes in the submodule {prefix} are on the branch {branch} of its own \
                     repository{page}; merge that one first, and keep its commit"
                ));
                continue;
            }
            let target = match remotes.target == remotes.push {
                true => address.clone(),
                false => git.address_of(&remotes.target).await,
            };
            pushed.addresses = address.zip(target).map(Into::into);
            pushed.commit.clone_from(&record.commit);
            pushed.base = destination.base.clone().unwrap_or_default();
        }
        Ok(pushed)
    }

    /// Moves the worktree and its submodules to the pushed commits, so that later jobs build on them.
    /// It changes no file, and leaves alone a repository in which a later job has committed.
    pub async fn adopt(&mut self, worktree: Git<'_>, now: Timestamp) {
        let mut is_whole = true;
        for push in &mut self.pushes {
            let dir = worktree.dir.join(push.prefix);
            let owners_dir = self.request.checkout.dir.join(push.prefix);
            match push.adopt(worktree.at(&dir).offline(), Git::new(&owners_dir, None)).await {
                Ok(true) => push.record.adopted_at = push.record.adopted_at.or(Some(now)),
                Ok(false) => is_whole = false,
                Err(error) => tracing::warn!("cannot move {} to its push: {error}", dir.display()),
            }
        }
        if !is_whole || worktree.has_changes(self.request.held.paths).await.unwrap_or(false) {
            self.notes
                .push("the worktree has changes from after this job, which were not pushed; to publish them, run another job there first".into());
        }
    }
}

impl Push<'_> {
    async fn send(
        &self,
        git: Git<'_>,
        branch: &str,
        notes: &mut Vec<String>,
    ) -> Result<String, GitError> {
        let Destination { remotes, base_remote, base_refs, base, .. } = &self.destination;
        let commit = &self.record.commit;
        if self.previous.as_ref() == Some(commit) {
            return Ok(String::new());
        }
        if git.may_use_lfs(commit).await {
            let config = git.published_lfs_config(base_remote, base_refs, base.as_deref()).await?;
            git.upload_large_files(&remotes.push, commit, &config).await?;
            if git.lfs_config(commit).await? != config {
                notes.push(format!(
                    "the branch's {}.lfsconfig differs from the one on the remote, which was used to \
                     upload the LFS files",
                    self.prefix
                ));
            }
        }
        git.push(&remotes.push, commit, branch).await
    }

    /// Returns whether the repository is now at the pushed commit.
    async fn adopt(&self, git: Git<'_>, owner: Git<'_>) -> Result<bool, GitError> {
        let Pushed { commit, head, .. } = &self.record;
        let found = git.local(&["rev-parse", "--absolute-git-dir", "HEAD"]).await?;
        let (git_dir, now) = found.rsplit_once('\n').unwrap_or_default();
        if now == commit {
            return Ok(true);
        }
        let is_busy = IN_PROGRESS_FILES.iter().any(|it| Path::new(git_dir).join(it).exists());
        if is_busy || now != head && Some(now) != self.previous.as_deref() {
            return Ok(false);
        }
        if !self.prefix.is_empty() {
            let revisions = [std::slice::from_ref(commit), &without(now)].concat();
            owner.offline().copy_objects(None, Git::new(git.dir, None), &revisions).await?;
        }
        git.networked(&["reset", "--quiet", "--no-recurse-submodules", commit, "--"])
            .await
            .map(|_| true)
    }
}
