//! Finds a repository's submodules, and gives a new worktree those that its checkout has.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use ac_git_folder::{GitFolders, config_entry, git_folders_within};
use ac_os::paths::real_path;

use crate::{Git, GitError, parse_setting, snapshot::is_empty};

/// Each costs a few commands for every diff.
pub(crate) const MAX_SUBMODULES: usize = 200;
pub(crate) const GITLINK_MODE: &str = "160000";
const REMOTE_HEAD: &str = "refs/remotes/origin/HEAD";

impl Git<'_> {
    /// Returns the commit of each submodule in a tree, by its path.
    pub(crate) async fn gitlinks(self, tree: &str) -> Result<BTreeMap<String, String>, GitError> {
        let listed = self.listing(&["ls-tree", "-r", "-d", "-z", tree], "").await?;
        Ok(parse_gitlinks(&listed).collect())
    }

    /// Returns the commit that a tree has for the submodule at a path, if one is there.
    pub(crate) async fn gitlink(self, tree: &str, path: &str) -> Result<Option<String>, GitError> {
        let listed =
            self.local(&["--literal-pathspecs", "ls-tree", "-z", tree, "--", path]).await?;
        Ok(parse_gitlinks(&listed).next().map(|(_, commit)| commit))
    }

    /// Whether git may run in the submodule at a path, as it does here.
    pub(crate) async fn can_enter(self, path: &str) -> bool {
        let dir = self.dir.join(path);
        submodule_git_dir(self.dir, path).is_some()
            && (self.sandbox.is_some() || self.at(&dir).unsafe_setting().await.is_none())
    }

    /// Returns the name of the submodule at a path, if the owner has set it up and checked it out.
    ///
    /// Its settings can then be trusted, which those of a repository that a job has left cannot.
    pub(crate) async fn owners_submodule(self, path: &str) -> Option<String> {
        let git_dir = submodule_git_dir(self.dir, path)?;
        let keys = ["config", "--null", "--get-regexp", r"^submodule\..*\.url$"];
        let listed = Self::new(self.dir, None).listing(&keys, "").await.ok()?;
        let modules = GitFolders::find(&real_path(self.dir))?.own.join("modules");
        // One that was cloned by hand has its git folder inside it, where a running job could write.
        let mut own_url = None;
        if !git_dir.starts_with(&modules) && self.sandbox.is_none() {
            own_url = self.at(&self.dir.join(path)).setting("remote.origin.url").await;
        }
        listed.split_terminator('\0').map(parse_setting).find_map(|(key, url)| {
            let name = key.strip_prefix("submodule.")?.strip_suffix(".url")?;
            let is_it = modules.join(name) == git_dir || own_url.as_ref() == Some(&url);
            (is_it && !name.split(['/', '\\']).any(|it| matches!(it, "" | "..")))
                .then(|| name.into())
        })
    }

    /// Whether this submodule has a second remote URL that a job may have written. One can replace
    /// the `.git` of a submodule with a folder of its own, in which URLs count as harmless.
    pub(crate) async fn has_doubtful_remote(self) -> Result<bool, GitError> {
        let dir = real_path(self.dir);
        if GitFolders::find(&dir).is_some_and(|git| !git.own.starts_with(&dir)) {
            return Ok(false);
        }
        let keys = ["config", "--null", "--get-regexp", r"^remote\..*\.(push)?url$"];
        let listed = Self::new(self.dir, None).listing(&keys, "").await?;
        let urls = listed.split_terminator('\0').map(|entry| parse_setting(entry).1);
        Ok(urls.collect::<BTreeSet<_>>().len() > 1)
    }

    /// Makes a repository with no files at a path of this new checkout, as a copy of `source`.
    ///
    /// The URLs in `.gitmodules` are not used, since a job may have written them. This way it also
    /// needs no network, unless the owner has yet to fetch the commit.
    pub(crate) async fn clone_submodule(
        self,
        source: Git<'_>,
        [name, path]: [&str; 2],
        commit: &str,
    ) -> Result<(), GitError> {
        if !source.has_commit(commit).await {
            let fetch = ["fetch", "--quiet", "--no-recurse-submodules", "origin", commit];
            source.with_credentials().await?.networked(&fetch).await?;
        }
        // Nothing here reads or writes a working tree, so nothing needs the sandbox.
        let (parent, source) = (Self::new(self.dir, None), Git::new(source.dir, None));
        let git_dir = parent.git_path("modules").await?.join(name);
        fs::create_dir_all(git_dir.parent().unwrap_or(&git_dir))?;
        let dir = real_path(self.dir).join(path);
        let (from, to) = (real_path(source.dir), dir.to_string_lossy());
        let from = from.to_string_lossy();
        let separate = format!("--separate-git-dir={}", git_dir.display());
        let options = ["--quiet", "--no-checkout", "--template=", "--origin=origin", &separate];
        let local = ["-c", "protocol.file.allow=always"];
        parent.networked(&[&local[..], &["clone"], &options, &["--", &from, &to]].concat()).await?;

        let git = parent.at(&dir);
        git.local(&["config", "core.worktree", &to]).await?;
        let own_branch = git.local(&["symbolic-ref", "--quiet", "HEAD"]).await;
        let _ = git.local(&["symbolic-ref", "--delete", REMOTE_HEAD]).await;
        // What the clone takes for its remote's branches are the owner's, which may not be pushed.
        let mirror = "+refs/remotes/origin/*:refs/remotes/origin/*";
        let fetch = ["fetch", "--quiet", "--prune", "--update-shallow", "--no-recurse-submodules"];
        git.networked(&[&local[..], &fetch, &["origin", mirror]].concat()).await?;
        // `git submodule update --remote` follows it, and a fetch copies only its commit.
        if let Ok(default) = source.local(&["symbolic-ref", "--quiet", REMOTE_HEAD]).await {
            git.local(&["symbolic-ref", "--", REMOTE_HEAD, &default]).await?;
        }
        if !git.has_commit(commit).await {
            git.networked(&[&local[..], &fetch, &["origin", commit]].concat()).await?;
        }
        git.local(&["update-ref", "--no-deref", "HEAD", commit]).await?;
        if let Ok(branch) = own_branch {
            git.local(&["update-ref", "-d", &branch]).await?;
        }
        git.local(&["config", "--unset", "remote.origin.url"]).await?;
        let text = inherited_settings(source).await?;
        let mut config = fs::File::options().append(true).open(git_dir.join("config"))?;
        Ok(config.write_all(text.as_bytes())?)
    }

    /// Returns the git folders of this worktree's submodules, wherever they are kept. Returns `None`
    /// if there are files in one that is not checked out, which `git status` does not report.
    pub(crate) async fn submodule_git_dirs(
        self,
        git_dir: &Path,
    ) -> Result<Option<BTreeSet<PathBuf>>, GitError> {
        let mut found: BTreeSet<_> = git_folders_within(git_dir).into_iter().skip(1).collect();
        let mut pending = vec![self.dir.to_owned()];
        while let Some(dir) = pending.pop() {
            let git = self.at(&dir).offline();
            for path in git.gitlinks("HEAD").await?.into_keys() {
                if is_empty(&dir.join(&path)) {
                    continue;
                } else if found.len() > MAX_SUBMODULES || !git.can_enter(&path).await {
                    return Ok(None);
                }
                let own = submodule_git_dir(&dir, &path);
                found.extend(own.iter().flat_map(|it| git_folders_within(it)));
                pending.push(dir.join(path));
            }
        }
        Ok(Some(found))
    }

    /// Whether one of these submodules has a commit that is neither `known` nor on a remote.
    pub(crate) async fn has_own_submodule_commits(
        self,
        git_dirs: BTreeSet<PathBuf>,
        known: &[String],
    ) -> bool {
        let input: String = known.iter().map(|commit| format!("^{commit}\n")).collect();
        for folder in git_dirs {
            // Its own working tree may be gone.
            let variables = [("GIT_DIR", folder), ("GIT_WORK_TREE", self.dir.into())];
            let git = Self::new(self.dir, None).offline().with_variables(&variables);
            let tips = ["HEAD", "refs/stash", "--branches", "--not", "--remotes", "--"];
            let list = [&["rev-list", "--max-count=1", "--ignore-missing", "--stdin"], &tips[..]];
            if !git.listing(&list.concat(), &input).await.is_ok_and(|own| own.is_empty()) {
                return true;
            }
        }
        false
    }
}

/// Returns the git folder of the submodule that is checked out at a path.
///
/// A job can make that path, or its `.git`, lead to another of the owner's repositories. So the git
/// folder must be inside the checkout or inside the checkout's own.
pub(crate) fn submodule_git_dir(checkout: &Path, path: &str) -> Option<PathBuf> {
    let checkout = real_path(checkout);
    let dir = checkout.join(path);
    let outer = GitFolders::find(&checkout).map(|git| git.own);
    let own = GitFolders::find(&dir).filter(|git| !git.is_linked() && real_path(&dir) == dir)?.own;
    (own.starts_with(&dir) || outer.is_some_and(|outer| own.starts_with(outer))).then_some(own)
}

/// The settings that a copy of a repository gets from it, as a part of a config file.
pub(crate) async fn inherited_settings(source: Git<'_>) -> Result<String, GitError> {
    let list = ["config", "--local", "--null", "--list"];
    let listed = Git::new(source.dir, None).listing(&list, "").await?;
    let settings = listed.split_terminator('\0').map(parse_setting);
    let inherited = settings.filter(|(key, value)| is_inherited(key, value));
    let text: String = inherited.map(|(key, value)| config_entry(&key, &value)).collect();
    // A copy of a token would outlast the owner's, in a file that not every sandbox can hide.
    Ok(ac_sandbox::without_remote_credentials(&text))
}

/// Whether the copy of a repository gets one of the settings of the owner's.
fn is_inherited(key: &str, value: &str) -> bool {
    const KEYS: [&str; 6] = [
        "filter.lfs.required",
        "remote.origin.partialclonefilter",
        "remote.origin.promisor",
        "remote.origin.url",
        "user.email",
        "user.name",
    ];
    let is_submodules = key.starts_with("submodule.") && key.ends_with(".url");
    let is_lfs = key.starts_with("filter.lfs.") && value.starts_with("git-lfs ");
    KEYS.contains(&key) || is_lfs || is_submodules
}

fn parse_gitlinks(listed: &str) -> impl Iterator<Item = (String, String)> {
    listed.split('\0').filter_map(|line| {
        let (entry, path) = line.strip_prefix(GITLINK_MODE)?.split_once('\t')?;
        Some((path.into(), entry.rsplit(' ').next()?.into()))
    })
}
