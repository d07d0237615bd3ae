//! One repository's remotes as they are now, and which commits they lack.

use std::{collections::HashSet, fs};

use super::{PublishError, Request};
use crate::{
    BRANCH_PREFIX, Git, GitError,
    remotes::{Remote, RemoteRefs, Remotes},
};

/// A refusal names this many commits, and counts the rest.
const MAX_NAMED_COMMITS: usize = 10;

pub(super) struct Destination {
    pub remotes: Remotes,
    pub push_refs: RemoteRefs,
    /// The remote to merge into, or the one to push to if git cannot read the former.
    pub base_remote: Remote,
    pub base_refs: RemoteRefs,
    /// The branch to merge into. A submodule has none.
    pub base: Option<String>,
    /// The revisions that leave out what the remotes have.
    published: Vec<String>,
}

impl Destination {
    /// `git` runs in the owner's repository. `local_base` is the branch that the worktree began from.
    pub async fn find(git: Git<'_>, local_base: Option<&str>) -> Result<Self, GitError> {
        let remotes = git.remotes(local_base).await?;
        let push_refs = git.remote_refs(&remotes.push).await?;
        let (mut base_remote, mut base_refs) = (remotes.push.clone(), push_refs.clone());
        // Gh has a login of its own, and may reach what git cannot.
        if remotes.target != remotes.push
            && let Ok(refs) = git.remote_refs(&remotes.target).await
        {
            base_remote = remotes.target.clone();
            base_refs = refs;
        }
        // A shallow clone's oldest commits have come from a remote, whatever refs lead to them.
        let shallow = fs::read_to_string(git.git_path("shallow").await?).unwrap_or_default();
        let tips = [&push_refs, &base_refs].into_iter();
        let tips = tips.flat_map(|refs| refs.branches.values().chain(&refs.tags));
        let tips = tips.map(String::as_str).chain(shallow.lines());
        let published = tips.map(|commit| format!("^{commit}")).collect();
        Ok(Self { remotes, push_refs, base_remote, base_refs, base: None, published })
    }

    /// Chooses the branch to merge into. Returns a note if it is not the one that was meant.
    pub async fn choose_base(
        &mut self,
        git: Git<'_>,
        request: &Request<'_>,
    ) -> Result<Option<String>, PublishError> {
        let remote = &self.base_remote.name;
        let exists = |name: &&str| self.base_refs.branches.contains_key(*name);
        if let Some(base) = request.base.filter(|base| !exists(base)) {
            let message =
                format!("{remote} has no branch {base} to merge into; nothing was pushed");
            return Err(PublishError::Refused(message));
        }
        let upstream = self.remotes.upstream_branch.as_deref();
        let meant = [request.base, request.last_base, request.local_base, upstream];
        self.base = meant.into_iter().flatten().find(exists).map(Into::into);
        if self.base.is_some() {
            return Ok(None);
        }
        let default = git.remote_default(&self.base_remote, &self.base_refs).await;
        let default = default.ok_or_else(|| {
            let message =
                format!("{remote} has no default branch to merge into; push one, or give a base");
            PublishError::Refused(message)
        })?;
        let note = |local| format!("{remote} has no branch {local}, so the base is {default}");
        let note = request.local_base.map(note);
        self.base = Some(default);
        Ok(note)
    }

    /// Lists the commits up to some tips that the remotes lack, parents first.
    pub async fn unpublished(
        &self,
        git: Git<'_>,
        tips: &[String],
        options: &[&str],
    ) -> Result<Vec<String>, GitError> {
        git.commits(&[tips, &self.published].concat(), options).await
    }

    /// Lists the commits up to a job's `head` that the remotes lack and that are the job's own.
    pub async fn jobs_own(
        &self,
        git: Git<'_>,
        head: &str,
        others: &[String],
    ) -> Result<Vec<String>, GitError> {
        let others = others.iter().map(|commit| format!("^{commit}"));
        let tips: Vec<_> = [head.to_owned()].into_iter().chain(others).collect();
        let jobs = format!("--exclude={BRANCH_PREFIX}*");
        self.unpublished(git, &tips, &["--not", &jobs, "--branches"]).await
    }

    /// Describes the owner's commits that a push of `head` would publish, if there are any.
    ///
    /// Those before `start` always count: the job's files have their changes, whatever its history.
    pub async fn owners_unpushed(
        &self,
        git: Git<'_>,
        head: &str,
        start: &[String],
    ) -> Result<Option<String>, GitError> {
        let list = async || {
            let mut all = self.unpublished(git, &[start, &[head.into()]].concat(), &[]).await?;
            let own = self.jobs_own(git, head, start).await?;
            let own: HashSet<_> = own.iter().collect();
            all.retain(|commit| !own.contains(commit));
            Ok::<_, GitError>(all)
        };
        let mut commits = list().await?;
        if let Some(oldest) = commits.first() {
            self.fetch_branches_with(git, oldest).await?;
            commits = list().await?;
        }
        if commits.is_empty() {
            return Ok(None);
        }
        let mut show = vec!["log", "--no-walk=unsorted", "--no-show-signature", "--format=%h %s"];
        show.extend(commits.iter().rev().take(MAX_NAMED_COMMITS).map(String::as_str));
        show.push("--");
        let shown = git.local(&show).await?;
        let mut lines: Vec<_> = shown.lines().map(|line| format!("{line:.80}")).collect();
        let more = commits.len().saturating_sub(MAX_NAMED_COMMITS);
        lines.extend((more > 0).then(|| format!("and {more} more")));
        Ok(Some(lines.join("; ")))
    }

    /// Fetches the branches that may have a commit, since they may have moved on to ones that are
    /// not here. The remote-tracking refs only suggest them, since a job can move those.
    async fn fetch_branches_with(&self, git: Git<'_>, commit: &str) -> Result<(), GitError> {
        const MAX_BRANCHES: usize = 5;
        let (push, target) = (&self.remotes.push, &self.base_remote);
        let mut base = self.base.clone();
        if base.is_none() {
            base = git.remote_default(target, &self.base_refs).await;
        }
        let list = ["for-each-ref", "--format=%(refname)", "--contains", commit, "refs/remotes/"];
        let tracking = git.local(&list).await?;
        for (remote, refs) in [(target, &self.base_refs), (push, &self.push_refs)] {
            let prefix = format!("refs/remotes/{}/", remote.name);
            let names = tracking.lines().filter_map(|name| name.strip_prefix(&prefix));
            let names = base.as_deref().into_iter().chain(names);
            for (name, tip) in
                names.filter_map(|it| refs.branches.get_key_value(it)).take(MAX_BRANCHES)
            {
                git.fetch_commits(remote, name, tip).await?;
            }
        }
        Ok(())
    }
}
