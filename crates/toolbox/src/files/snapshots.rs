//! `workspace_snapshot` and `rollback_changes`.
//!
//! A caller's folder has an index of its snapshots, and a copy of each file's content under its
//! hash. A copy is written before the index names it, and is deleted once the index no longer does.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use ac_config::Format;
use ac_protocol::{ErrorCode, Fault};
use ac_verb::{
    Context, Idempotency, PathScope, Verb, invalid,
    paths::{ResolvedPath, failure},
    tool,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    caller_file::{CallerFile, new_id, no_such},
    change, on_disk,
    open::{MAX_FILE_BYTES, RegularFile, if_present, require_regular},
};

const INDEX: &str = "snapshots.json";
const COPIES: &str = "snapshots";
const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
/// Each file costs an fsync.
const MAX_FILES: usize = 200;
/// A rollback loads a whole snapshot into memory, to check it before it changes anything.
const MAX_SNAPSHOT_BYTES: u64 = 32 << 20;
/// These two limit what one caller keeps. The oldest snapshots are dropped first.
const MAX_SNAPSHOTS: usize = 20;
const MAX_KEPT_BYTES: u64 = 128 << 20;

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("planning", "workspace_snapshot", Idempotency::Recorded, on_disk(snapshot)).about(
            "Saves up to 200 files, of 16 MiB each and 32 MiB in all, for `rollback_changes`. Name \
             the files that you will create too. Your newest 20 snapshots are kept, within 128 MiB.",
        ),
        tool("planning", "rollback_changes", Idempotency::Recorded, on_disk(roll_back)).destructive().about(
            "Puts a snapshot's files back as they were, each atomically, and removes those that \
             did not exist then. Unless you may still change them all, it changes none.",
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SnapshotInput {
    /// Absolute paths of files, which need not exist yet.
    files: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RollbackInput {
    /// What `workspace_snapshot` gave.
    id: String,
}

#[derive(Serialize, JsonSchema)]
struct SnapshotOutput {
    id: String,
    saved: usize,
    /// Files that do not exist, and that a rollback removes.
    absent: usize,
    bytes: u64,
    /// The older snapshots that made room.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    dropped: Vec<String>,
}

#[derive(Default, Serialize, JsonSchema)]
struct RolledBack {
    restored: usize,
    removed: usize,
    unchanged: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Index {
    /// Oldest first.
    snapshots: Vec<Snapshot>,
}

#[derive(Serialize, Deserialize)]
struct Snapshot {
    id: String,
    bytes: u64,
    /// By real path, with `None` for a file that did not exist.
    files: BTreeMap<String, Option<SavedFile>>,
}

#[derive(Serialize, Deserialize)]
struct SavedFile {
    hash: String,
    mode: u32,
}

/// A file's bytes and mode.
type FileVersion = (Vec<u8>, u32);

fn snapshot(
    context: &Context,
    path_scope: &PathScope,
    input: SnapshotInput,
) -> Result<SnapshotOutput, Fault> {
    if !(1..=MAX_FILES).contains(&input.files.len()) {
        return Err(invalid(format!("a snapshot has 1 to {MAX_FILES} files")));
    }
    let resolve = |text: &String| {
        let path = path_scope.resolve(text)?;
        // Refuse now what could not be rolled back later.
        change::check_allowed(context, text, &path).map(|()| path)
    };
    let paths = input.files.iter().map(resolve).collect::<Result<_, _>>()?;
    let mut index = CallerFile::<Index>::open(context, INDEX, FORMAT)?;
    let copies = context.caller_dir().join(COPIES);
    let new = save(paths, &copies).inspect_err(|_| index.content.remove_unused_copies(&copies))?;
    let saved = new.files.values().flatten().count();
    let id = new.id.clone();
    let absent = new.files.len() - saved;
    let bytes = new.bytes;
    let dropped = index.content.add(new);
    index.save()?;
    index.content.remove_unused_copies(&copies);
    Ok(SnapshotOutput { id, saved, absent, bytes, dropped })
}

fn save(paths: BTreeSet<PathBuf>, copies: &Path) -> Result<Snapshot, Fault> {
    let mut snapshot = Snapshot { id: new_id("snapshot"), bytes: 0, files: BTreeMap::new() };
    for path in paths {
        let name =
            path.to_str().ok_or_else(|| invalid("a link leads to a name that is not UTF-8"))?;
        let version = current(&path).map_err(failure("save", &path))?;
        snapshot.bytes += version.as_ref().map_or(0, |(content, _)| content.len() as u64);
        if snapshot.bytes > MAX_SNAPSHOT_BYTES {
            let message = format!("a snapshot holds {MAX_SNAPSHOT_BYTES} bytes; take several");
            return Err(Fault::new(ErrorCode::TooLarge, message));
        }
        let keep = |(content, mode): FileVersion| {
            let hash = hash(&content);
            ac_os::files::replace(&copies.join(&hash), &content).map(|()| SavedFile { hash, mode })
        };
        let saved = version.map(keep).transpose().map_err(failure("save", &path))?;
        snapshot.files.insert(name.into(), saved);
    }
    Ok(snapshot)
}

fn roll_back(
    context: &Context,
    path_scope: &PathScope,
    input: RollbackInput,
) -> Result<RolledBack, Fault> {
    let index = CallerFile::<Index>::open(context, INDEX, FORMAT)?;
    let copies = context.caller_dir().join(COPIES);
    let all = &index.content.snapshots;
    let snapshot = all.iter().find(|it| it.id == input.id);
    let snapshot =
        snapshot.ok_or_else(|| no_such("snapshot", all.iter().map(|it| it.id.as_str())))?;
    let mut versions = Vec::new();
    for (name, saved) in &snapshot.files {
        let path = path_scope.resolve(name)?;
        change::check_allowed(context, name, &path)?;
        let prepare = || {
            if path != Path::new(name) {
                return Err(io::Error::other("a link now leads it elsewhere"));
            }
            if_present(
                ResolvedPath::open(path.clone()).and_then(|it| it.parent.symlink_metadata(it.name)),
            )?
            .as_ref()
            .map_or(Ok(()), require_regular)?;
            saved.as_ref().map(|saved| saved.load(&copies)).transpose()
        };
        let version = prepare().map_err(failure("restore", Path::new(name)))?;
        versions.push((path, version));
    }
    let mut counts = RolledBack::default();
    for (path, version) in versions {
        restore(path_scope, &path, version, &mut counts).map_err(|error| {
            let mut fault = failure("restore", &path)(error);
            fault.message += "; the files before it by name are restored, and you can call again";
            fault
        })?;
    }
    Ok(counts)
}

fn restore(
    path_scope: &PathScope,
    path: &Path,
    version: Option<FileVersion>,
    counts: &mut RolledBack,
) -> io::Result<()> {
    let _lock = change::lock(path);
    if current(path).is_ok_and(|now| now == version) {
        counts.unchanged += 1;
    } else if let Some((content, mode)) = version {
        change::replace(&change::create_parents(path_scope, path)?, &content, Some(mode))?;
        counts.restored += 1;
    } else {
        let ResolvedPath { parent, name, .. } = ResolvedPath::open(path.into())?;
        parent.remove_file(name)?;
        ac_os::files::sync_open_dir(&parent)?;
        counts.removed += 1;
    }
    Ok(())
}

fn current(path: &Path) -> io::Result<Option<FileVersion>> {
    let file = if_present(
        ResolvedPath::open(path.into()).and_then(|resolved| RegularFile::open_resolved(&resolved)),
    )?;
    file.map(|it| Ok((it.content(MAX_FILE_BYTES)?, ac_os::files::mode(&it.metadata)))).transpose()
}

impl Index {
    /// Adds a snapshot, and returns the ids of those that were dropped to make room.
    fn add(&mut self, new: Snapshot) -> Vec<String> {
        let all = &mut self.snapshots;
        let mut dropped = Vec::new();
        all.push(new);
        while all.len() > MAX_SNAPSHOTS
            || all.iter().map(|it| it.bytes).sum::<u64>() > MAX_KEPT_BYTES
        {
            dropped.push(all.remove(0).id);
        }
        dropped
    }

    /// Deletes the copies that no snapshot names. A copy that cannot be deleted is retried next
    /// time.
    fn remove_unused_copies(&self, copies: &Path) {
        let saved = self.snapshots.iter().flat_map(|it| it.files.values().flatten());
        let named: BTreeSet<_> = saved.map(|it| copies.join(&it.hash)).collect();
        let present = fs::read_dir(copies).into_iter().flatten().flatten().map(|it| it.path());
        for path in present.filter(|path| !named.contains(path)) {
            let _ = fs::remove_file(path);
        }
    }
}

impl SavedFile {
    fn load(&self, copies: &Path) -> io::Result<FileVersion> {
        let content = if_present(fs::read(copies.join(&self.hash)))?;
        let content = content.filter(|content| hash(content) == self.hash);
        Ok((content.ok_or_else(|| io::Error::other("its saved copy is damaged"))?, self.mode))
    }
}

fn hash(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}
