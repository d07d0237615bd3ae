//! The files in a job's folder that say where its diffs begin and end.
//!
//! Only the objects are in git's scratch folder, since git's sandbox can write there.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use ac_git::{Baseline, Snapshot};
use ac_journal::JobFolder;
use ac_os::files;
use walkdir::WalkDir;

const OBJECT_FOLDERS: [&str; 2] = ["objects", "lfs/objects"];

/// One job's snapshots. All of its methods block.
#[derive(Clone)]
pub struct SnapshotStore(PathBuf);

/// A point from which a diff can be made.
#[derive(Clone, Copy)]
pub(super) enum Start {
    Job,
    Conversation,
}

impl SnapshotStore {
    pub fn of(job: &JobFolder) -> Self {
        Self(job.git_scratch())
    }

    /// Git's scratch folder. Once the job has ended, it is there only if the objects were kept.
    pub fn objects(&self) -> &Path {
        &self.0
    }

    /// The working tree as the job left it, which is what its diffs show.
    pub fn end(&self) -> Option<Snapshot> {
        serde_json::from_slice(&fs::read(self.0.with_extension("end")).ok()?).ok()
    }

    pub(super) fn write_end(&self, snapshot: &Snapshot) -> io::Result<()> {
        files::replace(&self.0.with_extension("end"), &serde_json::to_vec(snapshot)?)
    }

    pub(super) fn start(&self, start: Start) -> Option<Baseline> {
        Baseline::parse(&fs::read_to_string(self.file(start)).ok()?)
    }

    pub(super) fn write_start(&self, start: Start, baseline: &Baseline) -> io::Result<()> {
        files::create_private_dir(&self.0)?;
        fs::write(self.file(start), baseline.to_string())
    }

    /// Takes over the start of the conversation from its last turn, if that turn has kept it.
    pub(super) fn inherit(&self, earlier: &Self) -> io::Result<()> {
        let start = earlier.start(Start::Conversation).or_else(|| earlier.start(Start::Job));
        let Some(start) = start.filter(|_| earlier.0.exists()) else { return Ok(()) };
        for file in earlier.entries().filter(|it| it.file_type().is_file()) {
            let link = self.0.join(file.path().strip_prefix(&earlier.0).map_err(io::Error::other)?);
            files::create_private_dir(link.parent().unwrap_or(&self.0))?;
            if !link.exists() && fs::hard_link(file.path(), &link).is_err() {
                fs::copy(file.path(), link)?;
            }
        }
        self.write_start(Start::Conversation, &start)
    }

    /// Removes all but the objects, and those too if they are over a size.
    pub(super) fn trim(&self, max_bytes: u64) -> io::Result<()> {
        let folders = OBJECT_FOLDERS.map(|folder| self.0.join(folder));
        let is_needed = |entry: &walkdir::DirEntry| {
            let (path, kind) = (entry.path(), entry.file_type());
            let is_above = kind.is_dir() && folders.iter().any(|it| it.starts_with(path));
            let is_inside = folders.iter().any(|it| path.starts_with(it) && path != it);
            is_above || is_inside && !path.ends_with("info") && (kind.is_dir() || kind.is_file())
        };
        let others: Vec<_> = self.entries().filter(|it| !is_needed(it)).collect();
        others.iter().try_for_each(|entry| files::remove_tree(entry.path()))?;
        if self.bytes() > max_bytes { files::remove_tree(&self.0) } else { Ok(()) }
    }

    pub(super) fn bytes(&self) -> u64 {
        let files = self.entries().filter_map(|entry| entry.metadata().ok());
        files.filter(|it| it.is_file()).map(|it| it.len()).sum()
    }

    fn entries(&self) -> impl Iterator<Item = walkdir::DirEntry> {
        WalkDir::new(&self.0).min_depth(1).contents_first(true).into_iter().flatten()
    }

    fn file(&self, start: Start) -> PathBuf {
        self.0.with_extension(match start {
            Start::Job => "baseline",
            Start::Conversation => "first-baseline",
        })
    }
}
