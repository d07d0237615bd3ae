//! The state of a repository when a job begins, by which the job's changes are told from the owner's.
//!
//! Git replaces its files and never rewrites them, so a hard link keeps a large one at no cost.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::{GitFolders, layout};

const LIST: &str = "snapshot.json";
const SMALL: [&str; 3] = ["HEAD", "refs", "logs/refs/stash"];
const LARGE: [&str; 3] = ["index", "packed-refs", "reftable"];

/// Its paths are those of the owner's files.
#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot {
    texts: BTreeMap<PathBuf, String>,
    /// Each with the file that keeps its content.
    links: BTreeMap<PathBuf, PathBuf>,
}

/// Records a checkout's refs and index, and those of its submodules and worktrees, in a folder.
pub fn take_snapshot(checkout: &GitFolders, folder: &Path) -> io::Result<()> {
    let mut snapshot = Snapshot::default();
    let mut git_dirs = layout::within(&checkout.own);
    git_dirs.extend(checkout.is_linked().then(|| checkout.common.clone()));
    let files = |names: [&'static str; 3]| {
        let tops = git_dirs.iter().flat_map(move |git_dir| names.map(|name| git_dir.join(name)));
        let entries = tops.flat_map(|top| WalkDir::new(top).into_iter().flatten());
        let files = entries.filter(|it| it.file_type().is_file()).map(|it| it.into_path());
        files.filter(|it| it.to_str().is_some_and(|path| !path.ends_with(".lock")))
    };
    // Loose refs come first, since git packs a ref before it removes the loose one.
    snapshot
        .texts
        .extend(files(SMALL).filter_map(|it| Some((it.clone(), fs::read_to_string(it).ok()?))));
    for (number, file) in files(LARGE).enumerate() {
        let kept = folder.join(format!("snapshot-{number}"));
        match fs::hard_link(&file, &kept).or_else(|_| fs::copy(&file, &kept).map(drop)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            result => drop(snapshot.links.insert(file, result.map(|()| kept)?)),
        }
    }
    fs::write(folder.join(LIST), serde_json::to_vec(&snapshot)?)
}

impl Snapshot {
    pub fn load(folder: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(folder.join(LIST))?)?)
    }

    /// The file that has a large one's old content.
    pub fn file(&self, path: &Path) -> Option<&Path> {
        self.links.get(path).map(PathBuf::as_path)
    }

    /// Writes what was at or below a path to another place.
    pub fn restore(&self, path: &Path, to: &Path) -> io::Result<()> {
        let target = |file: &Path| {
            let target: PathBuf = to.join(file.strip_prefix(path).ok()?).components().collect();
            Some(fs::create_dir_all(target.parent()?).map(|()| target))
        };
        for (file, text) in &self.texts {
            target(file).map_or(Ok(()), |target| fs::write(target?, text))?;
        }
        for (file, kept) in &self.links {
            target(file).map_or(Ok(()), |target| fs::copy(kept, target?).map(drop))?;
        }
        Ok(())
    }
}
