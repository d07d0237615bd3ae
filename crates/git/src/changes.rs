//! Finds what has changed in a working tree, without touching its index or its objects.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use ac_os::thread::blocking;
use ac_protocol::coding::{Diff, FileChange};
use cap_std::{ambient_authority, fs::Dir};

use crate::{Git, GitError};

const MAX_LISTED_FILES: usize = 100;
const MAX_PATH_CHARS: usize = 300;
/// Enough for millions of files. A job can replace the index with a file of any size.
const MAX_INDEX_BYTES: u64 = 1 << 30;

/// Paths that keep their content from the commit `base`, whatever the working tree has.
#[derive(Debug, Clone, Copy, Default)]
pub struct HeldBack<'a> {
    pub base: &'a str,
    pub paths: &'a [String],
}

impl Git<'_> {
    /// Writes a tree of all files that are not ignored or held back. Returns its id, and the paths
    /// that git could not add. New objects are stored in `scratch`.
    pub async fn snapshot(
        self,
        scratch: &Path,
        held: HeldBack<'_>,
    ) -> Result<(String, Vec<String>), GitError> {
        let variables = self.scratch_variables(scratch).await?;
        let git_dir = self.local(&["rev-parse", "--absolute-git-dir"]).await?;
        let destination = scratch.to_owned();
        blocking(move || copy_index(git_dir.as_ref(), &destination)).await.map_err(|error| {
            GitError::Failed(format!("cannot copy the repository's index: {error}"))
        })?;
        let git = self.with_variables(&variables);
        let skipped = git.add_all(held).await?;
        Ok((git.local(&["write-tree"]).await?, skipped))
    }

    /// Compares two trees that are in the repository or in `scratch`. Returns a summary and the
    /// patch.
    ///
    /// A patch holds binary files compressed, where masking cannot see a secret. So if `has_secret`
    /// finds one, the patch only names the binary files.
    pub async fn compare(
        self,
        scratch: &Path,
        [from, to]: [&str; 2],
        has_secret: fn(File) -> bool,
    ) -> Result<(Diff, File), GitError> {
        let variables = self.scratch_variables(scratch).await?;
        let write = async |name: &str, options: [&str; 2]| {
            let output = format!("--output={}", scratch.join(name).display());
            let args =
                ["diff-tree", "-r", options[0], options[1], &output, "--end-of-options", from, to];
            self.with_variables(&variables).networked(&args).await?;
            Ok::<_, GitError>(open_in(scratch, name)?)
        };
        let counts = write("counts", ["--numstat", "-z"]).await?;
        let (mut diff, binaries) = blocking(move || read_counts(counts)).await?;
        if !binaries.is_empty() {
            let plain = write("plain", ["--patch", "--text"]).await?;
            if tokio::task::spawn_blocking(move || has_secret(plain)).await.unwrap_or(true) {
                diff.left_out = binaries;
            }
        }
        let options = if diff.left_out.is_empty() { "--binary" } else { "--full-index" };
        Ok((diff, write("patch", ["--patch", options]).await?))
    }

    /// Stages all files that are not ignored or held back. Returns the paths that git could not
    /// add.
    pub(super) async fn add_all(self, held: HeldBack<'_>) -> Result<Vec<String>, GitError> {
        let repo_without_commit = |line: &str| {
            let path = line
                .strip_prefix("error: '")?
                .strip_suffix("' does not have a commit checked out")?;
            Some(format!("{path:.MAX_PATH_CHARS$}"))
        };
        let skipped = match self
            .networked(&["-c", "core.splitIndex=false", "add", "--all", "--ignore-errors"])
            .await
        {
            // Project scaffolding often leaves a nested repository that has no commit.
            Err(GitError::Failed(stderr))
                if !stderr.contains("fatal:")
                    && stderr.lines().any(|it| repo_without_commit(it).is_some()) =>
            {
                stderr.lines().filter_map(repo_without_commit).take(MAX_LISTED_FILES).collect()
            }
            added => added.map(|_| Vec::new())?,
        };
        // Leaving them out of `add` is not enough, since the job may have staged or committed them.
        if !held.paths.is_empty() {
            self.on_paths(&["reset", "--quiet", held.base], "literal", held.paths).await?;
        }
        Ok(skipped)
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
    async fn scratch_variables(
        self,
        scratch: &Path,
    ) -> Result<[(&'static str, PathBuf); 3], GitError> {
        let real = self.dir.join(self.local(&["rev-parse", "--git-path", "objects"]).await?);
        Dir::open_ambient_dir(scratch, ambient_authority())?.create_dir_all("objects")?;
        Ok([
            ("GIT_INDEX_FILE", scratch.join("index")),
            ("GIT_OBJECT_DIRECTORY", scratch.join("objects")),
            ("GIT_ALTERNATE_OBJECT_DIRECTORIES", super::run::quoted(&real)),
        ])
    }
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

/// Sums up the output of `--numstat -z`, and lists the first binary files.
fn read_counts(counts: File) -> io::Result<(Diff, Vec<String>)> {
    let mut diff = Diff::default();
    let mut binaries = Vec::new();
    for entry in BufReader::new(counts).split(0) {
        let entry = String::from_utf8_lossy(&entry?).into_owned();
        let mut fields = entry.splitn(3, '\t');
        let mut count = || fields.next().and_then(|it| it.parse().ok()).unwrap_or(0);
        let added = count();
        let removed = count();
        let path = format!("{:.MAX_PATH_CHARS$}", fields.next().unwrap_or_default());
        diff.file_count += 1;
        diff.added = diff.added.saturating_add(added);
        diff.removed = diff.removed.saturating_add(removed);
        if entry.starts_with('-') && binaries.len() < MAX_LISTED_FILES {
            binaries.push(path.clone());
        }
        if diff.files.len() < MAX_LISTED_FILES {
            diff.files.push(FileChange::new(path, added, removed));
        }
    }
    Ok((diff, binaries))
}

/// Opens a regular file. A program that a job named in git's config may have put a symlink or a
/// pipe there.
fn open_in(dir: &Path, name: &str) -> io::Result<File> {
    let dir = Dir::open_ambient_dir(dir, ambient_authority())?;
    Ok(ac_os::files::open_regular(&dir, name.as_ref())?.into_std())
}
