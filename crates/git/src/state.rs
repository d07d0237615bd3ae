//! Reads a checkout's branch, status and remote.

use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;

use crate::{Address, Git, GitError};

/// The files that git leaves in its folder during an unfinished merge, rebase or the like.
pub(super) const IN_PROGRESS_FILES: [&str; 7] = [
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "BISECT_LOG",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];

/// A checkout as its local refs show it, with no fetch.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct State {
    /// Null when HEAD is detached.
    pub branch: Option<String>,
    pub default_branch: Option<String>,
    /// Null when there is none, or its ref is gone.
    pub upstream: Option<String>,
    pub ahead: u64,
    pub behind: u64,
    /// There are changed or untracked files.
    pub dirty: bool,
    /// A merge, a rebase or the like waits for a person.
    pub in_progress: bool,
    /// When it last fetched. Null if it has not since it was cloned, or if that fetch failed.
    pub fetched_at: Option<ac_protocol::Timestamp>,
    #[serde(skip)]
    pub commit: Option<String>,
}

impl Git<'_> {
    pub async fn state(self) -> Result<State, GitError> {
        let (status, git_dir, default_branch) = tokio::try_join!(
            self.local(&[
                "status",
                "--porcelain=v2",
                "--branch",
                "--ahead-behind",
                "--untracked-files=normal"
            ]),
            self.local(&["rev-parse", "--absolute-git-dir"]),
            self.default_branch(),
        )?;
        let in_progress =
            IN_PROGRESS_FILES.iter().any(|marker| Path::new(&git_dir).join(marker).exists());
        // A fetch empties this file first, so an empty one is that of a fetch that failed.
        let fetched =
            Path::new(&git_dir).join("FETCH_HEAD").metadata().ok().filter(|it| it.len() > 0);
        let fetched_at = fetched.and_then(|it| it.modified().ok()).map(ac_protocol::timestamp);
        Ok(State { default_branch, in_progress, fetched_at, ..parse_status(&status) })
    }

    /// Returns `owner/name` if `origin` is on GitHub.
    pub async fn owner_name(self) -> Option<String> {
        parse_remote(&self.local(&["remote", "get-url", "origin"]).await.ok()?)
    }

    /// Returns the branch that `origin/HEAD` points to, falling back to `main` or `master`.
    async fn default_branch(self) -> Result<Option<String>, GitError> {
        const CANDIDATES: [(&str, &str); 5] = [
            ("refs/remotes/origin/HEAD", ""),
            ("refs/remotes/origin/main", "main"),
            ("refs/remotes/origin/master", "master"),
            ("refs/heads/main", "main"),
            ("refs/heads/master", "master"),
        ];
        let mut args = vec!["for-each-ref", "--format=%(refname) %(symref:lstrip=3)"];
        args.extend(CANDIDATES.map(|(name, _)| name));
        let refs = self.local(&args).await?;
        Ok(CANDIDATES.iter().find_map(|&(name, branch)| {
            let mut words = refs
                .lines()
                .map(str::split_whitespace)
                .find(|it| it.clone().next() == Some(name))?;
            Some(words.nth(1).unwrap_or(branch).to_owned()).filter(|branch| !branch.is_empty())
        }))
    }
}

fn parse_status(status: &str) -> State {
    let header = |name: &str| {
        status
            .lines()
            .find_map(|line| line.strip_prefix("# branch.")?.strip_prefix(name)?.strip_prefix(' '))
    };
    let counts = header("ab").and_then(|counts| {
        let (ahead, behind) = counts.split_once(" -")?;
        Some((ahead.parse().ok()?, behind.parse().ok()?))
    });
    let (ahead, behind) = counts.unwrap_or_default();
    State {
        branch: header("head").filter(|&head| head != "(detached)").map(Into::into),
        upstream: counts.and(header("upstream")).map(Into::into),
        ahead,
        behind,
        dirty: status.lines().any(|line| !line.starts_with('#')),
        commit: header("oid").filter(|&oid| oid != "(initial)").map(Into::into),
        ..State::default()
    }
}

fn parse_remote(url: &str) -> Option<String> {
    let Address { host, path, .. } = Address::parse(url)?;
    (host == "github.com" && path.split('/').count() == 2).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_github_remote_has_an_owner_name() {
        for url in [
            "https://github.com/acme/my.repo.git",
            "https://user:token@GitHub.com/acme/my.repo/",
            "git@github.com:acme/my.repo.git",
            "ssh://git@ssh.github.com:443/acme/my.repo",
        ] {
            assert_eq!(parse_remote(url).as_deref(), Some("acme/my.repo"), "{url}");
        }
        for url in [
            "https://example.com/acme/repo",
            "/srv/github.com/acme/repo",
            "https://github.com/acme",
        ] {
            assert_eq!(parse_remote(url), None, "{url}");
        }
    }
}
