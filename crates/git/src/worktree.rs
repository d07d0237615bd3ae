//! The git commands that create, inspect and remove a job's worktree.

use std::path::Path;

use ac_protocol::coding::Worktree;

use crate::{Git, GitError, HeldBack, lfs, state::IN_PROGRESS_FILES, submodules::MAX_SUBMODULES};

/// Jobs' branches begin with this.
pub const BRANCH_PREFIX: &str = "ac/";

/// Ignored folders and files that a build or a package manager makes again.
const REBUILT_FOLDERS: &str = "*.egg-info *_cache .cache .dart_tool .eggs .gradle .husky .hypothesis .next \
    .nox .nuxt .parcel-cache .svelte-kit .terraform .tox .turbo .venv .yarn Pods __pycache__ _build bin build \
    cmake-build-* coverage deps dist htmlcov node_modules obj target vendor venv";
const REBUILT_FILES: &str = "*.a *.class *.d *.dll *.dylib *.exe *.log *.o *.pyc *.so *.tsbuildinfo \
    .DS_Store .coverage .eslintcache Cargo.lock next-env.d.ts package-lock.json";

/// Whether removing a worktree would lose work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WorktreeState {
    /// Nothing would be lost.
    Clean,
    /// It has changes or new files, an operation is under way in it, or it is locked.
    Dirty,
    /// It has commits that only jobs' branches contain, and whose changes are not merged either.
    Unmerged,
}

/// What a new worktree has got.
#[derive(Debug, Default)]
pub struct Filled {
    /// The commits that its submodules are at.
    pub submodule_commits: Vec<String>,
    /// A sentence for each thing that it lacks.
    pub notes: Vec<String>,
}

/// What a worktree may hold without that being its jobs' work.
pub struct NotWork<'a> {
    /// The owner's files that were copied in.
    pub copies: &'a [String],
    /// Commits of submodules that are kept elsewhere too.
    pub submodule_commits: &'a [String],
    /// Changes that are on one of these branches, here or on a remote.
    pub merged_into: &'a [&'a str],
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

    /// Checks out this worktree, which has just been added to `checkout`, and its submodules.
    pub async fn fill_worktree(self, checkout: Git<'_>, base: &str) -> Result<Filled, GitError> {
        let mut filled = Filled::default();
        let mut absent = Vec::new();
        let mut pending = vec![(String::new(), base.to_owned())];
        while let Some((prefix, commit)) = pending.pop() {
            let (dir, owners_dir) = (self.dir.join(&prefix), checkout.dir.join(&prefix));
            let (git, owner) = (self.at(&dir), checkout.at(&owners_dir));
            filled.notes.extend(git.fill_files(owner, &commit).await?);
            for (path, commit) in git.gitlinks(&commit).await? {
                let has_room = filled.submodule_commits.len() < MAX_SUBMODULES;
                let name = owner.owners_submodule(&path).await.filter(|_| has_room);
                let Some(name) = name.filter(|_| dir.join(&path).is_dir()) else {
                    absent.push(format!("{prefix}{path}"));
                    continue;
                };
                let source = owners_dir.join(&path);
                let cloned = git.clone_submodule(owner.at(&source), [&name, &path], &commit).await;
                cloned.map_err(|it| GitError::Failed(format!("submodule {prefix}{path}: {it}")))?;
                filled.submodule_commits.push(commit.clone());
                pending.push((format!("{prefix}{path}/"), commit));
            }
        }
        filled.notes.dedup();
        if !absent.is_empty() {
            filled.notes.push(format!(
                "these submodules are empty, since {} lacks them: {:.500}; run `git submodule update \
                 --init --recursive` there, and new jobs will have them",
                checkout.dir.display(),
                absent.join(", "),
            ));
        }
        Ok(filled)
    }

    /// Writes the files of this new checkout's commit. Returns a note if it lacks some large ones.
    pub(crate) async fn fill_files(
        self,
        owner: Git<'_>,
        commit: &str,
    ) -> Result<Option<String>, GitError> {
        let reset = ["reset", "--quiet", "--hard", "--no-recurse-submodules"];
        self.with_variables(&lfs::skip_downloads()).networked(&reset).await?;
        Ok(self.fill_large_files(owner, commit).await)
    }

    /// Returns the untracked files, ignored or not, that are in a folder or fit a pattern.
    pub async fn untracked_files(self, pattern: &str) -> Result<Vec<String>, GitError> {
        let pathspec = format!(":(glob){pattern}");
        let listed = self.listing(&["ls-files", "--others", "-z", "--", &pathspec], "").await?;
        Ok(listed.split_terminator('\0').map(Into::into).collect())
    }

    /// Unregisters a worktree that was never completed, once its folder is gone. Any step of making
    /// it may have been the last. Its branch is deleted unless it has moved.
    pub async fn abandon_worktree(self, tree: &Worktree) {
        let _ = self.local(&["worktree", "remove", "--force", "--force", "--", &tree.path]).await;
        let branch = format!("refs/heads/{}", tree.branch);
        let _ = self.local(&["update-ref", "-d", &branch, &tree.base]).await;
    }

    /// Unregisters a worktree from this checkout and deletes its branch, once its folder is gone.
    pub async fn forget_worktree(self, tree: &Worktree) -> Result<(), GitError> {
        self.local(&["worktree", "remove", "--", &tree.path]).await?;
        self.local(&["update-ref", "-d", &format!("refs/heads/{}", tree.branch)]).await.map(drop)
    }

    /// Says whether removing this worktree would lose work.
    pub async fn worktree_state(
        self,
        tree: &Worktree,
        not_work: &NotWork<'_>,
    ) -> Result<WorktreeState, GitError> {
        let git_dir = self.local(&["rev-parse", "--absolute-git-dir"]).await?;
        let git_dir = Path::new(&git_dir);
        let mut markers = ["locked"].iter().chain(&IN_PROGRESS_FILES);
        if markers.any(|marker| git_dir.join(marker).exists())
            || self.has_changes(not_work.copies).await?
            || self.has_ignored_work(HeldBack { base: &tree.base, paths: not_work.copies }).await?
        {
            return Ok(WorktreeState::Dirty);
        }
        let Some(submodules) = self.submodule_git_dirs(git_dir).await? else {
            return Ok(WorktreeState::Dirty);
        };
        if self.has_own_submodule_commits(submodules, not_work.submodule_commits).await {
            return Ok(WorktreeState::Unmerged);
        }
        let own = format!("refs/heads/{}", tree.branch);
        let local = format!("--exclude={BRANCH_PREFIX}*");
        let remote = format!("--exclude=*/{BRANCH_PREFIX}*");
        let others = ["--not", &local, "--branches", &remote, "--remotes", "--"];
        let mut tips = Vec::new();
        for tip in ["HEAD", &own] {
            tips.push(
                self.local(&[&["rev-list", "--max-count=1", tip], &others[..]].concat()).await?,
            );
        }
        tips.dedup();
        for tip in tips.iter().filter(|tip| !tip.is_empty()) {
            if !self.is_squash_merged(tip, not_work.merged_into).await? {
                return Ok(WorktreeState::Unmerged);
            }
        }
        Ok(WorktreeState::Clean)
    }

    /// Whether this checkout or a submodule has an ignored file that cannot be made again.
    async fn has_ignored_work(self, copies: HeldBack<'_>) -> Result<bool, GitError> {
        let folders = REBUILT_FOLDERS.split(' ').map(|name| format!("{name}/**"));
        let names = REBUILT_FILES.split(' ').chain(REBUILT_FOLDERS.split(' '));
        let rebuilt = folders.chain(names.map(String::from));
        let rebuilt = Vec::from_iter(rebuilt.map(|it| format!(":(exclude,glob)**/{it}")));
        let mut list = vec!["ls-files", "--others", "--ignored", "--exclude-standard"];
        list.extend(rebuilt.iter().map(String::as_str));
        let mut pending = vec![String::new()];
        for _ in 0..=MAX_SUBMODULES {
            let Some(prefix) = pending.pop() else { break };
            let dir = self.dir.join(&prefix);
            let git = self.at(&dir).offline();
            let listed = git.on_paths(&list, "exclude,literal", &copies.below(&prefix)).await?;
            // Git lists a repository that a build has cloned, whatever is excluded.
            let is_rebuilt = |path: &str| {
                path.ends_with('/')
                    && path.split('/').any(|name| REBUILT_FOLDERS.split(' ').any(|it| it == name))
            };
            if !listed.lines().all(is_rebuilt) {
                return Ok(true);
            }
            let submodules = git.gitlinks("HEAD").await?.into_keys();
            let present = submodules.filter(|path| dir.join(path).join(".git").exists());
            pending.extend(present.map(|path| format!("{prefix}{path}/")));
        }
        Ok(!pending.is_empty())
    }

    /// Whether this checkout or a submodule has changed or new files, other than these.
    pub(crate) async fn has_changes(self, except: &[String]) -> Result<bool, GitError> {
        let status = ["status", "--porcelain", "--untracked-files=all", "--ignore-submodules=none"];
        Ok(!self.offline().on_paths(&status, "exclude,literal", except).await?.is_empty())
    }
}
