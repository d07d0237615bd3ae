//! Fetching and pushing. These need the owner's credentials, so they run outside the sandbox.

use std::path::Path;

use ac_os::paths::real_path;

use crate::{Git, GitError};

/// The settings that say where a fetch goes, how it signs in, and what it runs.
const REMOTE_SETTINGS: [&str; 11] = [
    "core.alternaterefscommand",
    "core.askpass",
    "core.gitproxy",
    "core.sshcommand",
    "credential.",
    "gpg.",
    "http.",
    "protocol.",
    "remote.",
    "ssh.",
    "url.",
];

pub(crate) fn is_remote_setting(key: &str) -> bool {
    REMOTE_SETTINGS.iter().any(|prefix| key.starts_with(prefix))
}

impl Git<'_> {
    /// Brings the current branch's upstream up to date.
    pub async fn fetch(self) -> Result<(), GitError> {
        let fetch = ["fetch", "--quiet", "--no-recurse-submodules"];
        self.with_credentials().await?.networked(&fetch).await.map(drop)
    }

    /// Returns the URL of `origin`.
    pub async fn origin(self) -> Result<String, GitError> {
        let missing = |_| GitError::Failed("the repository has no remote named origin".into());
        let git = self.with_credentials().await?;
        git.local(&["config", "--get", "remote.origin.url"]).await.map_err(missing)
    }

    /// Fast-forwards one branch of [`origin`](Self::origin) to a commit, and pushes nothing else.
    pub async fn push(self, commit: &str, branch: &str) -> Result<(), GitError> {
        let refspec = format!("{commit}:refs/heads/{branch}");
        let options = ["--quiet", "--no-follow-tags", "--no-recurse-submodules"];
        let push = [&["push"], &options[..], &["--", "origin", &refspec]].concat();
        self.with_credentials().await?.networked(&push).await.map(drop)
    }

    /// Leaves the sandbox, unless a job may have written one of the settings for remotes.
    pub(crate) async fn with_credentials(self) -> Result<Self, GitError> {
        let unconfined = Self::new(self.dir, None);
        let Some(sandbox) = self.sandbox else { return Ok(unconfined) };
        if let Some(report) = &sandbox.report {
            return Err(GitError::Failed(format!(
                "a job of an earlier release may have changed this repository's git folder; the \
                 machine's owner can check what {} lists, and then delete that file",
                report.display()
            )));
        }
        let tree = real_path(self.dir);
        let list = ["config", "--list", "--null", "--show-origin", "--name-only"];
        let listed = unconfined.local(&list).await?;
        let words: Vec<_> = listed.split('\0').collect();
        for [origin, key] in words.as_chunks().0.iter().filter(|[_, key]| is_remote_setting(key)) {
            let file =
                real_path(&tree.join(Path::new(origin.strip_prefix("file:").unwrap_or("/"))));
            if file.starts_with(&tree) && !file.starts_with(tree.join(".git")) {
                return Err(GitError::Failed(format!(
                    "{key} comes from {}, which jobs can write; move it to .git/config",
                    file.display()
                )));
            }
        }
        Ok(unconfined)
    }
}
