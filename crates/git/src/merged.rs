//! Finds out whether a branch's changes were merged under other commits, by a squash or a rebase.

use std::{cmp::Reverse, collections::BTreeSet, process::Stdio};

use crate::{Git, GitError};

/// The commits of each branch to try. Each try reads a whole tree.
const MAX_CANDIDATES: usize = 10;
/// Enough of the changed paths to tell which commits are worth a try.
const MAX_PATHS: usize = 200;

impl Git<'_> {
    /// Whether one of these branches, or a remote's default one, has had all the changes of `tip`.
    pub(crate) async fn is_squash_merged(
        self,
        tip: &str,
        names: &[&str],
    ) -> Result<bool, GitError> {
        // None of these commands reads the working tree, so none runs a filter.
        let git = Self::new(self.dir, None).offline();
        let patterns: Vec<_> = (names.iter().chain(&["HEAD"]))
            .flat_map(|name| [format!("refs/heads/{name}"), format!("refs/remotes/*/{name}")])
            .collect();
        let mut list = vec!["for-each-ref", "--format=%(objectname)"];
        list.extend(patterns.iter().map(String::as_str));
        for target in git.local(&list).await?.lines().collect::<BTreeSet<_>>() {
            // A shallow or a partial clone may lack what this needs, and then the worktree stays.
            if git.has_changes_of(target, tip).await.unwrap_or(false) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A commit has a patch's changes if that patch can be reverted on it. Unlike a patch id, this
    /// tells whitespace apart, and holds when the changes came in several commits.
    async fn has_changes_of(self, target: &str, tip: &str) -> Result<bool, GitError> {
        let start = self.local(&["merge-base", target, tip]).await?;
        let diff = ["diff-tree", "-r", "--ignore-submodules=none", &start, tip];
        let paths = self.listing(&[&diff[..], &["--name-only", "-z"]].concat(), "").await?;
        let paths: Vec<_> = paths.split_terminator('\0').take(MAX_PATHS).map(Into::into).collect();
        if paths.is_empty() {
            return Ok(false);
        }
        let range = format!("{start}..{target}");
        let log = ["log", "--no-show-signature", "--no-renames", "--format=%x00%H", "--name-only"];
        let log = self.on_paths(&[&log[..], &[&range]].concat(), "literal", &paths).await?;
        let candidates = candidates(&log);
        if candidates.is_empty() {
            return Ok(false);
        }
        let scratch = tempfile::tempdir()?;
        let patch = scratch.path().join("patch").display().to_string();
        let output = format!("--output={patch}");
        self.networked(&[&diff[..], &["--binary", &output]].concat()).await?;
        let variables = [("GIT_INDEX_FILE", scratch.path().join("index"))];
        let git = self.with_variables(&variables);
        let exact = ["--whitespace=nowarn", "--no-ignore-whitespace", &patch];
        let revert = [&["apply", "--cached", "--check", "--reverse"], &exact[..]].concat();
        for commit in candidates {
            git.read_tree(commit).await?;
            // A file's mode that differs is only a warning.
            if git.checked(&revert, Stdio::null()).await.is_ok_and(|it| it.stderr.bytes.is_empty())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Reads a tree into the index that the variables name.
    pub(crate) async fn read_tree(self, tree: &str) -> Result<(), GitError> {
        let plain = ["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"];
        let read = ["read-tree", "--no-recurse-submodules", tree];
        self.networked(&[&plain[..], &read].concat()).await.map(drop)
    }
}

/// Picks the newest commit of a log, and those that change the most of its paths, as a squash does.
fn candidates(log: &str) -> Vec<&str> {
    let mut commits: Vec<_> = log.split('\0').filter(|entry| !entry.is_empty()).collect();
    if let [_newest, older @ ..] = &mut commits[..] {
        older.reverse();
        older.sort_by_key(|entry| Reverse(entry.trim_end().lines().count()));
    }
    commits.iter().filter_map(|entry| entry.lines().next()).take(MAX_CANDIDATES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_squash_is_tried_however_many_commits_have_changed_one_of_its_files() {
        let others = "\0other\n\na\n".repeat(50);
        let log = format!("\0newest\n\na\n{others}\0squash\n\na\nb\n{others}");
        assert_eq!(candidates(&log)[..3], ["newest", "squash", "other"]);
        assert_eq!(candidates(""), [""; 0]);
    }
}
