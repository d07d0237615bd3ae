//! Git LFS: filling a worktree with large files, and uploading a branch's.
//!
//! A `.lfsconfig` in the tree names the server that gets the objects and the owner's credentials, and
//! a job can write that file. So a transfer uses the one that the remote's own branch has.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use ac_os::{run::Limits, thread::blocking};

use crate::{
    Git, GitError,
    remotes::{Remote, RemoteRefs},
    run::{quoted, succeeded},
};

const TRANSFER: Limits = Limits { time: Duration::from_secs(1800), output_bytes: 4 << 10 };
const CONFIG_FILE: &str = ".lfsconfig";

/// Keeps a checkout from downloading. [`Git::fill_large_files`] then writes the files.
pub(crate) fn skip_downloads() -> [(&'static str, PathBuf); 1] {
    [("GIT_LFS_SKIP_SMUDGE", "1".into())]
}

impl Git<'_> {
    /// Replaces the pointers in this new checkout with their files, which `owner` has or downloads.
    /// Returns a note if some stay pointers.
    pub(crate) async fn fill_large_files(self, owner: Git<'_>, commit: &str) -> Option<String> {
        let listed = self.local(&["ls-files", "--", ":(attr:filter=lfs)"]).await;
        listed.ok().filter(|files| !files.is_empty())?;
        let fill = async {
            let filter = self.setting("filter.lfs.smudge").await.ok_or_else(|| {
                GitError::Failed("Git LFS is not set up; run `git lfs install` there".into())
            })?;
            if self.dir != self.top {
                // LFS would add its hooks during each job, and the sandbox would report that.
                let git = Self::new(self.dir, None);
                let git_dir = git.local(&["rev-parse", "--absolute-git-dir"]).await?;
                let hooks = format!("core.hooksPath={git_dir}/hooks");
                git.local(&["-c", &hooks, "lfs", "update"]).await?;
            }
            // LFS takes the objects that it lacks from beside an alternate's.
            let objects = quoted(&owner.git_path("objects").await?);
            let variables = [("GIT_ALTERNATE_OBJECT_DIRECTORIES", objects)];
            let is_whole = async || {
                let git = self.offline().with_variables(&variables);
                let ran = git.checked(&["lfs", "checkout"], Stdio::null()).await?;
                Ok::<_, GitError>(!ran.stderr.text().contains("content not local"))
            };
            // With `--skip`, the owner has chosen not to download them.
            if is_whole().await? || filter.contains("--skip") {
                return Ok(());
            }
            owner.with_credentials().await?.download_large_files(commit).await?;
            is_whole().await?.then_some(()).ok_or(GitError::Failed("they were not fetched".into()))
        };
        let cause = fill.await.err()?.to_string().replace('\n', "; ");
        Some(format!("the machine lacks some LFS files, so they are only pointers: {cause:.500}"))
    }

    async fn download_large_files(self, commit: &str) -> Result<(), GitError> {
        let remote = self.remotes(None).await?.push;
        let refs = self.remote_refs(&remote).await?;
        let config = self.published_lfs_config(&remote, &refs, None).await?;
        self.transfer(&config, &["fetch", &remote.name, commit]).await
    }

    /// Whether a commit may have large files that its push must take along.
    pub(crate) async fn may_use_lfs(self, commit: &str) -> bool {
        let grep = ["grep", "--quiet", "filter=lfs", commit, "--", ":(glob)**/.gitattributes"];
        self.setting("filter.lfs.clean").await.is_some()
            && (self.lfs_objects().await.is_ok_and(|it| it.exists())
                || self.local(&grep).await.is_ok())
    }

    /// Returns the `.lfsconfig` of a server's branch, or of its default one. None is an empty one.
    pub(crate) async fn published_lfs_config(
        self,
        remote: &Remote,
        refs: &RemoteRefs,
        branch: Option<&str>,
    ) -> Result<String, GitError> {
        let branch = match branch {
            Some(branch) => Some(branch.into()),
            None => self.remote_default(remote, refs).await,
        };
        let Some((branch, tip)) = branch.and_then(|it| refs.branches.get_key_value(&it)) else {
            return Ok(String::new());
        };
        self.fetch_commits(remote, branch, tip).await?;
        self.lfs_config(tip).await
    }

    pub(crate) async fn lfs_config(self, commit: &str) -> Result<String, GitError> {
        if self.local(&["ls-tree", commit, "--", CONFIG_FILE]).await?.is_empty() {
            return Ok(String::new());
        }
        self.local(&["cat-file", "blob", &format!("{commit}:{CONFIG_FILE}")]).await
    }

    /// Uploads the large files of a commit and its history that a remote lacks.
    pub(crate) async fn upload_large_files(
        self,
        remote: &Remote,
        commit: &str,
        config: &str,
    ) -> Result<(), GitError> {
        self.transfer(config, &["push", &remote.name, commit]).await.map_err(|error| {
            GitError::Failed(format!("cannot upload the LFS files, so nothing was pushed: {error}"))
        })
    }

    /// Copies the LFS objects that this repository lacks from a folder that a job could write.
    pub(crate) async fn import_large_files(self, from: &Path) -> Result<(), GitError> {
        if !from.exists() {
            return Ok(());
        }
        let (from, to) = (from.to_owned(), self.lfs_objects().await?);
        Ok(blocking(move || ac_git_folder::copy_lfs_objects(&from, &to)).await?)
    }

    pub(crate) async fn lfs_objects(self) -> Result<PathBuf, GitError> {
        let common = self.dir.join(self.local(&["rev-parse", "--git-common-dir"]).await?);
        let storage = self.local(&["config", "--type=path", "lfs.storage"]).await;
        Ok(common.join(storage.as_deref().unwrap_or("lfs")).join("objects"))
    }

    /// Runs `git lfs` with a working tree that holds nothing but this `.lfsconfig`.
    async fn transfer(self, config: &str, args: &[&str]) -> Result<(), GitError> {
        let tree = tempfile::tempdir()?;
        fs::write(tree.path().join(CONFIG_FILE), config)?;
        let git_dir = self.local(&["rev-parse", "--absolute-git-dir"]).await?;
        let variables = [("GIT_DIR", git_dir.into()), ("GIT_WORK_TREE", tree.path().into())];
        let git = self.at(tree.path()).with_variables(&variables);
        succeeded(git.run(&[&["lfs"], args].concat(), TRANSFER).await?).map(drop)
    }
}
