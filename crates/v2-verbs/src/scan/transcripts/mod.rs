//! Reads Claude Code's transcripts, and caches each by its modification time and size.
//!
//! [`layout`] finds the files, [`records`] picks a few fields from each line, and [`conversation`]
//! joins the lines into messages. A scan reduces those to its [`Digest`], which the cache keeps. A
//! digest holds token counts but no prices or window sizes, so that those can change freely.

mod conversation;
mod layout;
#[cfg(test)]
mod properties;
mod records;
pub(super) mod truncate_json;

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    num::NonZero,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use ac_config::{ConfigError, Format, FormatError};
use ac_os::describe;
pub use conversation::{Conversation, Outline};
pub use layout::{Layout, subagent_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use self::layout::{FileStamp, TranscriptFile};
use super::{ScanContext, ScanError, Unreadable};

/// More threads would slow the machine down for its owner, and outrun most disks.
const MAX_READERS: usize = 4;

/// What a scan keeps of one transcript.
pub trait Digest: Serialize + DeserializeOwned + Send {
    const LAYOUT: Layout;
    /// That of its cache. One with an older digest is made anew.
    const FORMAT: Format;

    fn of(conversation: &Conversation) -> Self;
}

pub struct Transcript<D> {
    /// Its path below the root, with `/` between the parts.
    pub key: String,
    pub origin: Origin,
    pub digest: D,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    /// The name of its folder in the root.
    project: String,
    session_id: String,
    #[serde(flatten)]
    pub outline: Outline,
}

/// What a scan read, and what it could not.
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    /// `claude_projects_dir`.
    root: String,
    /// `root missing`, when it does not exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    /// Transcripts that were new or had changed.
    files_read: usize,
    /// Transcripts that were answered from the cache.
    files_cached: usize,
    /// In all of them.
    skipped_lines: u64,
    unreadable: Vec<Unreadable>,
}

#[derive(Serialize, Deserialize)]
struct Cache<D> {
    root: String,
    files: BTreeMap<String, CacheEntry<D>>,
}

#[derive(Serialize, Deserialize)]
struct CacheEntry<D> {
    stamp: FileStamp,
    outline: Outline,
    digest: D,
}

/// The digest of every transcript in the layout, in the order of their paths.
pub fn digest<D: Digest>(run: &ScanContext) -> Result<(Coverage, Vec<Transcript<D>>), ScanError> {
    let root = run.config.claude_projects_dir();
    let mut coverage = Coverage { root: root.display().to_string(), ..Coverage::default() };
    let Some(found) = D::LAYOUT.find(&root, run, &mut coverage.unreadable)? else {
        return Ok((Coverage { reason: Some("root missing"), ..coverage }, Vec::new()));
    };

    let path = run.folder.join(format!("{}.json", run.kind));
    let loaded = D::FORMAT.load::<Cache<D>>(&path).inspect_err(|error| {
        tracing::warn!("reading every transcript again: {}", describe(error));
    });
    let is_too_new =
        matches!(loaded, Err(ConfigError::Stored { source: FormatError::TooNew { .. }, .. }));
    let usable = loaded.ok().flatten().filter(|cache| cache.root == coverage.root);
    let mut known = usable.map(|cache| cache.files).unwrap_or_default();

    let mut cache = Cache { root: coverage.root.clone(), files: BTreeMap::new() };
    let mut changed = Vec::new();
    for file in found {
        match known.remove(&file.key).filter(|entry| entry.stamp == file.stamp) {
            Some(entry) => drop(cache.files.insert(file.key, entry)),
            None => changed.push(file),
        }
    }
    coverage.files_cached = cache.files.len();
    for (file, read) in read_all(&mut changed, run) {
        match read {
            Ok(entry) => drop(cache.files.insert(file.key.clone(), entry)),
            Err(error) => coverage.unreadable.extend(Unreadable::new(&file.path, &error)),
        }
    }
    coverage.files_read = cache.files.len() - coverage.files_cached;

    // A run that was stopped saves too, so that the next one gets further.
    if (coverage.files_read > 0 || !known.is_empty())
        && !is_too_new
        && let Err(error) = D::FORMAT.save(&path, &cache)
    {
        tracing::warn!("the next scan will read these transcripts again: {}", describe(&error));
    }
    run.check_not_stopped()?;
    coverage.unreadable.sort_by(|a, b| a.path.cmp(&b.path));
    coverage.skipped_lines = cache.files.values().map(|entry| entry.outline.skipped_lines).sum();
    Ok((coverage, cache.files.into_iter().map(Transcript::new).collect()))
}

/// Reads the files in parallel, until the run is stopped.
fn read_all<'a, D: Digest>(
    files: &'a mut [TranscriptFile],
    run: &ScanContext,
) -> Vec<(&'a TranscriptFile, io::Result<CacheEntry<D>>)> {
    // The largest first, so that the readers end together.
    files.sort_by_key(|file| std::cmp::Reverse(file.stamp.size));
    let files = &*files;
    let next = AtomicUsize::new(0);
    let reader = || -> Vec<_> {
        std::iter::from_fn(|| files.get(next.fetch_add(1, Ordering::Relaxed)))
            .take_while(|_| run.check_not_stopped().is_ok())
            .map(|file| (file, read(file, run)))
            .collect()
    };
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|scope| {
        let readers = cores.min(MAX_READERS).min(files.len());
        let others: Vec<_> = (1..readers).map(|_| scope.spawn(reader)).collect();
        let mut all = reader();
        for other in others {
            all.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        all
    })
}

fn read<D: Digest>(file: &TranscriptFile, run: &ScanContext) -> io::Result<CacheEntry<D>> {
    // Whatever is appended meanwhile is left for the next scan, which sees a new stamp.
    let content = io::Read::take(File::open(&file.path)?, file.stamp.size);
    let conversation = Conversation::read(content, &run.stop)?;
    Ok(CacheEntry {
        stamp: file.stamp,
        digest: D::of(&conversation),
        outline: conversation.outline,
    })
}

impl<D> Transcript<D> {
    fn new((key, CacheEntry { outline, digest, .. }): (String, CacheEntry<D>)) -> Self {
        let (project, session_id) = layout::session_of(&key);
        let origin = Origin { project: project.into(), session_id: session_id.into(), outline };
        Self { key, origin, digest }
    }
}
