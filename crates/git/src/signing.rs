//! Signs a job's commits when they are published, since the job itself has no key.

use std::{collections::HashMap, fs, path::PathBuf};

use crate::{Git, GitError};

/// Each takes a few commands, and perhaps a touch of a hardware key.
const MAX_COMMITS: usize = 500;

impl Git<'_> {
    /// If the owner has `commit.gpgsign` set, signs a branch's unpublished commits since `base`, and
    /// moves the branch to them. Returns the branch's commit.
    pub async fn sign_commits(self, branch: &str, base: &str) -> Result<String, GitError> {
        let git = self.with_credentials().await?;
        let name = format!("refs/heads/{branch}");
        let tip = git.local(&["rev-parse", "--verify", &name]).await?;
        if !git
            .local(&["config", "--type=bool", "commit.gpgsign"])
            .await
            .is_ok_and(|it| it == "true")
        {
            return Ok(tip);
        }
        let others = format!("--exclude={branch}");
        let range = [&tip, "--not", base, "--remotes", &others, "--branches"];
        let listed =
            git.local(&[&["rev-list", "--reverse", "--topo-order"], &range[..]].concat()).await?;
        if listed.lines().count() > MAX_COMMITS {
            return Err(GitError::Failed(format!("there are over {MAX_COMMITS} commits to sign")));
        }
        let mut signed = HashMap::new();
        for commit in listed.lines() {
            let new = git.sign(commit, &signed).await?;
            signed.insert(commit, new);
        }
        let new_tip = signed.get(&*tip).unwrap_or(&tip);
        git.local(&["update-ref", "-m", "sign", &name, new_tip, &tip]).await?;
        Ok(new_tip.clone())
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
