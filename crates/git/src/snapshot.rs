//! Records a working tree and its submodules, without touching their indexes or their objects.

use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use ac_os::thread::blocking;
use cap_std::{ambient_authority, fs::Dir};
use serde::{Deserialize, Serialize};

use crate::{Git, GitError, submodules::MAX_SUBMODULES};

/// Enough for millions of files. A job can replace the index with a file of any size.
const MAX_INDEX_BYTES: u64 = 1 << 30;

/// All files of a working tree that are neither ignored nor held back.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// By prefix: the empty one for the checkout itself, and such as `vendor/lib/` for a submodule.
    pub(crate) repositories: BTreeMap<String, RepositoryState>,
    /// The prefixes of the inner repositories whose files git could not read.
    pub(crate) skipped: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RepositoryState {
    pub tree: String,
    /// `None` before the first commit.
    pub head: Option<String>,
    /// The tree is that of `head`.
    pub is_clean: bool,
}

/// Where a diff begins: a tree or a commit for each prefix. A submodule that has none begins at the
/// commit that its parent names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Baseline(pub(crate) BTreeMap<String, String>);

/// Paths that keep their content from the commit `base`, whatever the working tree has.
#[derive(Debug, Clone, Copy, Default)]
pub struct HeldBack<'a> {
    pub base: &'a str,
    pub paths: &'a [String],
}

impl Snapshot {
    pub fn baseline(&self) -> Baseline {
        let trees = self.repositories.iter().map(|(prefix, it)| (prefix.clone(), it.tree.clone()));
        Baseline(trees.collect())
    }

    /// Splits a submodule's prefix into that of its parent, and its path there.
    pub(crate) fn parent<'a>(&self, prefix: &'a str) -> Option<(&'a str, &'a str)> {
        let outer =
            self.repositories.keys().rfind(|it| prefix.starts_with(*it) && *it != prefix)?;
        let (parent, path) = prefix.split_at(outer.len());
        Some((parent, path.trim_end_matches('/')))
    }
}

impl Baseline {
    pub fn commit(id: &str) -> Self {
        Self([(String::new(), id.into())].into())
    }

    /// Reads what [`Display`](fmt::Display) has written.
    pub fn parse(text: &str) -> Option<Self> {
        let entries = text.split('\0').map(|entry| entry.split_once(' ').unwrap_or((entry, "")));
        let trees: BTreeMap<_, String> = entries.map(|(id, it)| (it.into(), id.into())).collect();
        trees.get("").is_some_and(|id| !id.is_empty()).then_some(Self(trees))
    }
}

impl fmt::Display for Baseline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(prefix, id)| match &**prefix {
            "" => write!(f, "{id}"),
            _ => write!(f, "\0{id} {prefix}"),
        })
    }
}

impl HeldBack<'_> {
    /// The paths that are below a prefix, relative to it.
    pub(crate) fn below(&self, prefix: &str) -> Vec<String> {
        self.paths.iter().filter_map(|path| path.strip_prefix(prefix)).map(Into::into).collect()
    }
}

impl Git<'_> {
    /// Takes a snapshot. Its new objects, and those of LFS, are stored in `scratch`.
    pub async fn snapshot(self, scratch: &Path, held: HeldBack<'_>) -> Result<Snapshot, GitError> {
        let mut snapshot = Snapshot::default();
        let mut pending = vec![(String::new(), held.base.to_owned())];
        while let Some((prefix, base)) = pending.pop() {
            let dir = self.dir.join(&prefix);
            let git = self.at(&dir).offline();
            let paths = held.below(&prefix);
            let own = git.snapshot_own(scratch, HeldBack { base: &base, paths: &paths }).await;
            let (state, links, mut skipped) = match own {
                Ok(own) => own,
                Err(error) if prefix.is_empty() => return Err(error),
                Err(_) => {
                    snapshot.skipped.push(prefix);
                    continue;
                }
            };
            for (path, commit) in links {
                if is_empty(&dir.join(&path)) {
                    continue;
                }
                let has_room = snapshot.repositories.len() + pending.len() < MAX_SUBMODULES;
                if !has_room || !git.can_enter(&path).await {
                    skipped.push(format!("{path}/"));
                    continue;
                }
                let mut inner_base = None;
                if !paths.is_empty() {
                    inner_base = git.gitlink(&base, &path).await?;
                }
                pending.push((format!("{prefix}{path}/"), inner_base.unwrap_or(commit)));
            }
            snapshot.skipped.extend(skipped.iter().map(|path| format!("{prefix}{path}")));
            snapshot.repositories.insert(prefix, state);
        }
        Ok(snapshot)
    }

    /// Returns one repository's state, its submodules, and the paths that git could not add.
    async fn snapshot_own(
        self,
        scratch: &Path,
        held: HeldBack<'_>,
    ) -> Result<(RepositoryState, BTreeMap<String, String>, Vec<String>), GitError> {
        let (variables, git_dir, head) = tokio::join!(
            self.scratch_variables(scratch),
            self.local(&["rev-parse", "--absolute-git-dir"]),
            self.local(&["rev-parse", "HEAD", "HEAD^{tree}"]),
        );
        let (variables, git_dir, destination) = (variables?, git_dir?, scratch.to_owned());
        blocking(move || copy_index(git_dir.as_ref(), &destination)).await.map_err(|error| {
            GitError::Failed(format!("cannot copy the repository's index: {error}"))
        })?;
        let git = self.with_variables(&variables);
        // Every command that writes the index may run LFS's filter, which stores what it reads.
        let storage = format!("lfs.storage={}", scratch.join("lfs").display());
        let options = ["-c", "core.splitIndex=false", "-c", &storage];
        let skipped = git.add_all(&options).await?;
        // Leaving them out of `add` is not enough, since the job may have staged or committed them.
        if !held.paths.is_empty() {
            let reset = [&options[..], &["reset", "--quiet", held.base]].concat();
            git.on_paths(&reset, "literal", held.paths).await?;
        }
        // A partial clone lacks the files that are outside its sparse checkout.
        let tree = git.local(&[&options[..], &["write-tree", "--missing-ok"]].concat()).await?;
        let links = git.gitlinks(&tree).await?;
        let head = head.unwrap_or_default();
        let mut ids = head.lines();
        let head = ids.next().map(String::from);
        let is_clean = ids.next() == Some(&tree);
        Ok((RepositoryState { tree, head, is_clean }, links, skipped))
    }

    /// Stages all files that are not ignored. Returns the paths that git could not add.
    async fn add_all(self, options: &[&str]) -> Result<Vec<String>, GitError> {
        let mut add = [options, &["add", "--all", "--ignore-errors"]].concat();
        let mut added = self.networked(&add).await;
        // Git before 2.34 has neither this complaint nor this option.
        if matches!(&added, Err(GitError::Failed(stderr)) if stderr.contains("sparse-checkout")) {
            add.push("--sparse");
            added = self.networked(&add).await;
        }
        let repo_without_commit = |line: &str| {
            let path = line.strip_prefix("error: '")?;
            Some(path.strip_suffix("' does not have a commit checked out")?.to_owned())
        };
        match added {
            // Project scaffolding often leaves a nested repository that has no commit.
            Err(GitError::Failed(stderr))
                if !stderr.contains("fatal:")
                    && stderr.lines().any(|it| repo_without_commit(it).is_some()) =>
            {
                Ok(stderr.lines().filter_map(repo_without_commit).collect())
            }
            added => added.map(|_| Vec::new()),
        }
    }

    /// Runs a command on some paths, each with this pathspec magic.
    pub(super) async fn on_paths(
        self,
        args: &[&str],
        magic: &str,
        paths: &[String],
    ) -> Result<String, GitError> {
        let paths: Vec<_> = paths.iter().map(|path| format!(":({magic}){path}")).collect();
        let args: Vec<_> =
            args.iter().copied().chain(["--"]).chain(paths.iter().map(String::as_str)).collect();
        self.networked(&args).await
    }

    /// Returns the variables that make git write its index and new objects into `scratch`.
    pub(crate) async fn scratch_variables(
        self,
        scratch: &Path,
    ) -> Result<[(&'static str, PathBuf); 3], GitError> {
        let real = self.git_path("objects").await?;
        Dir::open_ambient_dir(scratch, ambient_authority())?.create_dir_all("objects")?;
        Ok([
            ("GIT_INDEX_FILE", scratch.join("index")),
            ("GIT_OBJECT_DIRECTORY", scratch.join("objects")),
            ("GIT_ALTERNATE_OBJECT_DIRECTORIES", super::run::quoted(&real)),
        ])
    }

    /// Where git keeps one of its files or folders.
    pub(crate) async fn git_path(self, name: &str) -> Result<PathBuf, GitError> {
        Ok(self.dir.join(self.local(&["rev-parse", "--git-path", name]).await?))
    }
}

/// Whether a submodule's folder is as git leaves one that is not checked out.
pub(crate) fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).map_or(true, |mut entries| entries.next().is_none())
}

/// Copies the index with its modification time, so that git reads only the files that have changed.
fn copy_index(git_dir: &Path, scratch: &Path) -> io::Result<()> {
    for stale in ["index", "index.lock"] {
        let _ = fs::remove_file(scratch.join(stale));
    }
    let Ok(real) = open_in(git_dir, "index") else { return Ok(()) };
    let metadata = real.metadata()?;
    if metadata.len() > MAX_INDEX_BYTES {
        return Err(io::Error::other(format!("it is over {} GiB", MAX_INDEX_BYTES >> 30)));
    }
    let mut copy = File::create_new(scratch.join("index"))?;
    io::copy(&mut real.take(metadata.len()), &mut copy)?;
    copy.set_modified(metadata.modified()?)
}

/// Opens a regular file. A program that a job named in git's config may have put a symlink or a
/// pipe there.
pub(crate) fn open_in(dir: &Path, name: &str) -> io::Result<File> {
    let dir = Dir::open_ambient_dir(dir, ambient_authority())?;
    Ok(ac_os::files::open_regular(&dir, name.as_ref())?.into_std())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshot(prefixes: &[&str]) -> Snapshot {
        let state = RepositoryState { tree: "1".into(), head: None, is_clean: true };
        let repositories = prefixes.iter().map(|it| (it.to_string(), state.clone())).collect();
        Snapshot { repositories, skipped: Vec::new() }
    }

    #[test]
    fn a_submodules_parent_is_the_nearest_repository_above_it() {
        let snapshot = snapshot(&["", "a/", "a/b/c/", "ab/"]);
        assert_eq!(snapshot.parent(""), None);
        assert_eq!(snapshot.parent("ab/"), Some(("", "ab")));
        assert_eq!(snapshot.parent("a/b/c/"), Some(("a/", "b/c")));
    }

    #[test]
    fn a_baseline_is_read_back_and_an_empty_file_is_none() {
        let baseline = snapshot(&["", "a b/", "c\nd/"]).baseline();
        assert_eq!(Baseline::parse(&baseline.to_string()), Some(baseline));
        assert_eq!(Baseline::parse("abc"), Some(Baseline::commit("abc")));
        assert_eq!(Baseline::parse(""), None);
    }
}
