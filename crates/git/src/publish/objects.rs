//! The plumbing that publishing needs. None of it reads a working tree, so none of it runs a filter.

use std::{
    fs::{self, File},
    path::Path,
};

use crate::{Git, GitError, run::quoted, submodules::GITLINK_MODE};

impl Git<'_> {
    /// Copies what these revisions name to another repository, which hashes each object again.
    /// `extra` is another folder of objects to read.
    pub(super) async fn copy_objects(
        self,
        extra: Option<&Path>,
        to: Git<'_>,
        revisions: &[String],
    ) -> Result<(), GitError> {
        let scratch = tempfile::tempdir()?;
        fs::create_dir(scratch.path().join("pack"))?;
        let own = self.git_path("objects").await?;
        let sources = extra.into_iter().chain([&*own]).map(|it| quoted(it).display().to_string());
        fs::create_dir(scratch.path().join("info"))?;
        fs::write(scratch.path().join("info/alternates"), lines(&sources.collect::<Vec<_>>()))?;
        let variables = [("GIT_OBJECT_DIRECTORY", scratch.path().into())];
        let base = scratch.path().join("new").display().to_string();
        let pack = ["pack-objects", "--quiet", "--revs", "--missing=allow-promisor", &base];
        let names = self.with_variables(&variables).listing(&pack, &lines(revisions)).await?;
        for name in names.lines() {
            let pack = File::open(format!("{base}-{name}.pack"))?;
            to.offline().checked(&["unpack-objects", "-q"], pack.into()).await?;
        }
        Ok(())
    }

    /// Lists commits, parents first. `revisions` may name commits that are not here.
    pub(super) async fn commits(
        self,
        revisions: &[String],
        options: &[&str],
    ) -> Result<Vec<String>, GitError> {
        // With `--missing`, a partial clone does not try to fetch each of those.
        let lenient = ["--missing=allow-any", "--ignore-missing", "--stdin"];
        let list = [&["rev-list", "--topo-order", "--reverse"], &lenient[..], options, &["--"]];
        let listed = self.offline().listing(&list.concat(), &lines(revisions)).await?;
        Ok(listed.lines().map(Into::into).collect())
    }

    pub(super) async fn is_ancestor(self, ancestor: &str, commit: &str) -> bool {
        self.offline().local(&["merge-base", "--is-ancestor", ancestor, commit]).await.is_ok()
    }

    /// Returns a tree in which these submodules are at these commits.
    pub(super) async fn with_gitlinks(
        self,
        tree: &str,
        links: &[(String, String)],
    ) -> Result<String, GitError> {
        if links.is_empty() {
            return Ok(tree.into());
        }
        let scratch = tempfile::tempdir()?;
        let variables = [("GIT_INDEX_FILE", scratch.path().join("index"))];
        let git = self.with_variables(&variables);
        git.read_tree(tree).await?;
        let entries: String = links
            .iter()
            .map(|(path, commit)| format!("{GITLINK_MODE} {commit}\t{path}\0"))
            .collect();
        let update = ["-c", "core.splitIndex=false", "update-index", "-z", "--index-info"];
        git.listing(&update, &entries).await?;
        git.local(&["-c", "core.splitIndex=false", "write-tree", "--missing-ok"]).await
    }

    /// Makes a commit that is on no branch. It is signed later, with the job's own.
    pub(super) async fn commit_tree(
        self,
        tree: &str,
        parents: &[&str],
        message: &str,
    ) -> Result<String, GitError> {
        let mut args = vec!["commit-tree", "--no-gpg-sign", tree];
        args.extend(parents.iter().flat_map(|parent| ["-p", parent]));
        Ok(self.listing(&args, &format!("{message}\n")).await?.trim_end().into())
    }
}

/// The revisions that leave out a commit, its history and its files.
pub(super) fn without(commit: &str) -> [String; 2] {
    [format!("^{commit}"), format!("^{commit}^{{tree}}")]
}

fn lines(revisions: &[String]) -> String {
    revisions.iter().flat_map(|revision| [revision, "\n"]).collect()
}
