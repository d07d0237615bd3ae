//! Signs a job's commits when they are published, since the job itself has no key.

use std::{collections::HashMap, fs, path::PathBuf};

use crate::{Git, GitError};

/// Each takes a few commands, and perhaps a touch of a hardware key.
const MAX_COMMITS: usize = 500;

impl Git<'_> {
    /// If the owner has `commit.gpgsign` set, signs commits, which come parents first. Returns the
    /// commit that takes the place of `tip`.
    pub(crate) async fn sign_commits(
        self,
        commits: &[String],
        tip: &str,
    ) -> Result<String, GitError> {
        let setting = self.local(&["config", "--type=bool", "commit.gpgsign"]).await;
        if !setting.is_ok_and(|it| it == "true") {
            return Ok(tip.into());
        } else if commits.len() > MAX_COMMITS {
            return Err(GitError::Failed(format!("there are over {MAX_COMMITS} commits to sign")));
        }
        let mut signed = HashMap::new();
        for commit in commits {
            let new = self.sign(commit, &signed).await.map_err(|error| {
                GitError::Failed(format!("commit.gpgsign is set, and git cannot sign: {error}"))
            })?;
            signed.insert(&**commit, new);
        }
        Ok(signed.remove(tip).unwrap_or_else(|| tip.into()))
    }

    /// Makes a signed commit with the same tree, author and message, on its parents' signed ones.
    async fn sign(self, commit: &str, signed: &HashMap<&str, String>) -> Result<String, GitError> {
        let format = "--format=%T%x00%P%x00%an%x00%ae%x00%ad%x00%B";
        let show = ["log", "-1", "--no-show-signature", "--date=raw", format, commit, "--"];
        let shown = self.local(&show).await?;
        let &[tree, parents, name, email, date, message] =
            &shown.splitn(6, '\0').collect::<Vec<_>>()[..]
        else {
            return Err(GitError::Failed(format!("cannot read the commit {commit}")));
        };
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, format!("{message}\n"))?;
        let file_name = file.path().to_string_lossy();
        let mut args = vec!["commit-tree", "-S", "-F", &file_name, tree];
        for parent in parents.split_whitespace() {
            args.extend(["-p", signed.get(parent).map_or(parent, String::as_str)]);
        }
        let author =
            [("GIT_AUTHOR_NAME", name), ("GIT_AUTHOR_EMAIL", email), ("GIT_AUTHOR_DATE", date)];
        let author = author.map(|(variable, value)| (variable, PathBuf::from(value)));
        self.with_variables(&author).local(&args).await
    }
}
