//! Where Claude Code puts transcripts, and what their paths say.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use crate::scan::{ScanContext, ScanError, Unreadable};

/// Keeps the cache, and an answer with a row for each, within a message's size.
const MAX_TRANSCRIPTS: usize = 100_000;
/// Below a project. A workflow's subagents are at 5.
const MAX_DEPTH: usize = 12;
const EXTENSION: &str = ".jsonl";
const AGENT_PREFIX: &str = "agent-";

#[derive(Clone, Copy)]
pub enum Layout {
    /// `<project>/<session>.jsonl`
    Sessions,
    /// `<project>/<session>/subagents/**/agent-<id>.jsonl`
    Subagents,
}

pub struct TranscriptFile {
    pub key: String,
    pub path: PathBuf,
    pub stamp: FileStamp,
}

/// A file with the same stamp is taken to have the same content.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileStamp {
    modified_ns: u64,
    pub size: u64,
}

impl Layout {
    /// Lists the transcripts below the root. Returns `None` if the root does not exist.
    pub(super) fn find(
        self,
        root: &Path,
        run: &ScanContext,
        unreadable: &mut Vec<Unreadable>,
    ) -> Result<Option<Vec<TranscriptFile>>, ScanError> {
        let projects = match projects(root) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            projects => projects.map_err(ScanError::io("list", root))?,
        };
        let (shallowest, deepest) = match self {
            Self::Sessions => (1, 1),
            Self::Subagents => (3, MAX_DEPTH),
        };
        let mut found = Vec::new();
        for project in projects {
            let walk = WalkDir::new(project).max_depth(deepest).into_iter();
            for entry in walk.filter_entry(|it| it.depth() != 2 || it.file_name() == "subagents") {
                run.check_not_stopped()?;
                match entry {
                    Ok(entry) if entry.depth() < shallowest || !self.matches(&entry) => {}
                    Ok(entry) => match TranscriptFile::new(root, entry.path()) {
                        Ok(file) => found.push(file),
                        Err(error) => unreadable.extend(Unreadable::new(entry.path(), &error)),
                    },
                    Err(error) => unreadable.extend(Unreadable::in_walk(&error)),
                }
                if found.len() > MAX_TRANSCRIPTS {
                    let path = root.to_owned();
                    let limit = MAX_TRANSCRIPTS;
                    return Err(ScanError::TooMany { path, limit, what: "transcripts" });
                }
            }
        }
        Ok(Some(found))
    }

    fn matches(self, entry: &DirEntry) -> bool {
        let name = entry.file_name().to_string_lossy();
        // Old versions kept subagents' transcripts beside the sessions.
        name.ends_with(EXTENSION)
            && name.starts_with(AGENT_PREFIX) == matches!(self, Self::Subagents)
    }
}

impl TranscriptFile {
    fn new(root: &Path, path: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(path)?;
        // Opening a pipe would wait for ever.
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let modified = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        let parts = path.strip_prefix(root).unwrap_or(path).iter();
        Ok(Self {
            key: parts.map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/"),
            path: path.to_owned(),
            stamp: FileStamp { modified_ns: modified.as_nanos() as u64, size: metadata.len() },
        })
    }
}

/// The project and the session in a key.
pub fn session_of(key: &str) -> (&str, &str) {
    let (project, rest) = key.split_once('/').unwrap_or_default();
    (project, rest.split_once('/').map_or(rest.trim_end_matches(EXTENSION), |(session, _)| session))
}

/// The folders below `subagents`, if any, and the subagent's id in a key.
pub fn subagent_of(key: &str) -> (Option<&str>, &str) {
    let below = key.splitn(4, '/').last().unwrap_or_default();
    let (folders, file) = below.rsplit_once('/').map_or((None, below), |(a, b)| (Some(a), b));
    (folders, file.strip_prefix(AGENT_PREFIX).unwrap_or(file).trim_end_matches(EXTENSION))
}

/// Lists the root's folders, each only once. After moving a project, people often symlink its old
/// name to the new one.
fn projects(root: &Path) -> io::Result<Vec<PathBuf>> {
    let real_root = fs::canonicalize(root)?;
    let mut folders = Vec::new();
    let mut links = Vec::new();
    let mut seen = HashSet::new();
    for entry in fs::read_dir(root)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            seen.insert(real_root.join(entry.file_name()));
            folders.push(entry.path());
        } else {
            links.push(entry.path());
        }
    }
    links.sort();
    links
        .retain(|link| fs::canonicalize(link).is_ok_and(|real| real.is_dir() && seen.insert(real)));
    Ok([folders, links].concat())
}
