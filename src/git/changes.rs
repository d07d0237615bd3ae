//! What has changed in a working tree, found without touching its index or its objects.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
};

use ac_protocol::coding::{Diff, FileChange};
use cap_std::{ambient_authority, fs::Dir};

use super::{Git, GitError};
use crate::os;

const MAX_LISTED_FILES: usize = 100;
const MAX_PATH_CHARS: usize = 300;

impl Git<'_> {
    /// Gives a tree of all that is not ignored or `left_out`. What is new in it is kept in `scratch`.
    pub async fn snapshot(self, scratch: &Path, left_out: &[String]) -> Result<String, GitError> {
        let variables = self.redirection(scratch).await?;
        let git_dir = self.local(&["rev-parse", "--absolute-git-dir"]).await?;
        for stale in ["index", "index.lock"] {
            let _ = fs::remove_file(scratch.join(stale));
        }
        // With the real index git reads only the files that have changed. It tells by the index's time.
        if let Ok(mut real) = open_in(git_dir.as_ref(), "index") {
            let mut copy = File::create_new(scratch.join("index"))?;
            io::copy(&mut real, &mut copy)?;
            copy.set_modified(real.metadata()?.modified()?)?;
        }
        let git = Git { variables: &variables, ..self };
        git.add_all(left_out).await?;
        git.local(&["write-tree"]).await
    }

    /// Compares two trees that are in the repository or in `scratch`, and gives the patch too.
    pub async fn compare(
        self,
        scratch: &Path,
        [from, to]: [&str; 2],
    ) -> Result<(Diff, File), GitError> {
        let variables = self.redirection(scratch).await?;
        for (name, form) in [("patch", ["--patch", "--binary"]), ("counts", ["--numstat", "-z"])] {
            let output = format!("--output={}", scratch.join(name).display());
            let args = ["diff-tree", "-r", form[0], form[1], &output, "--end-of-options", from, to];
            Git { variables: &variables, ..self }.networked(&args).await?;
        }
        let mut diff = Diff::default();
        for entry in BufReader::new(open_in(scratch, "counts")?).split(0) {
            let entry = String::from_utf8_lossy(&entry?).into_owned();
            let mut fields = entry.splitn(3, '\t');
            let [added, removed] =
                [(); 2].map(|()| fields.next().and_then(|it| it.parse().ok()).unwrap_or(0));
            diff.file_count += 1;
            (diff.added, diff.removed) =
                (diff.added.saturating_add(added), diff.removed.saturating_add(removed));
            if diff.files.len() < MAX_LISTED_FILES {
                let path = format!("{:.MAX_PATH_CHARS$}", fields.next().unwrap_or_default());
                diff.files.push(FileChange::new(path, added, removed));
            }
        }
        Ok((diff, open_in(scratch, "patch")?))
    }

    /// Stages all that is not ignored or `left_out`.
    pub(super) async fn add_all(self, left_out: &[String]) -> Result<(), GitError> {
        self.with_all_but(&["-c", "core.splitIndex=false", "add", "--all"], left_out)
            .await
            .map(drop)
    }

    /// Runs a command on the whole tree but for some paths.
    pub(super) async fn with_all_but(
        self,
        args: &[&str],
        left_out: &[String],
    ) -> Result<String, GitError> {
        let paths: Vec<_> =
            left_out.iter().map(|path| format!(":(exclude,literal){path}")).collect();
        let args: Vec<_> = args
            .iter()
            .copied()
            .chain(["--", "."])
            .chain(paths.iter().map(String::as_str))
            .collect();
        self.networked(&args).await
    }

    async fn redirection(self, scratch: &Path) -> Result<[(&'static str, PathBuf); 3], GitError> {
        let real = self.dir.join(self.local(&["rev-parse", "--git-path", "objects"]).await?);
        Dir::open_ambient_dir(scratch, ambient_authority())?.create_dir_all("objects")?;
        Ok([
            ("GIT_INDEX_FILE", scratch.join("index")),
            ("GIT_OBJECT_DIRECTORY", scratch.join("objects")),
            ("GIT_ALTERNATE_OBJECT_DIRECTORIES", super::run::quoted(&real)),
        ])
    }
}

/// A program that a job has named in git's settings can have put a link or a pipe there.
fn open_in(dir: &Path, name: &str) -> io::Result<File> {
    let dir = Dir::open_ambient_dir(dir, ambient_authority())?;
    Ok(os::files::open_regular(&dir, name.as_ref())?.into_std())
}
