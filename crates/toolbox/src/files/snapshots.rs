//! `workspace_snapshot` and `rollback_changes`.
//!
//! A caller's desk has an index of its snapshots, and a copy of each content under its hash. Copies
//! are written before the index names them, and swept once it no longer does.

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
    caller_dir::{Notes, new_id, no_such},
    change, on_disk,
    open::{MAX_FILE_BYTES, Plain, if_present, require_plain},
};

const INDEX: &str = "snapshots.json";
const COPIES: &str = "snapshots";
const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
/// Each is synced to the disk by itself.
const MAX_FILES: usize = 200;
/// A rollback holds all of one in memory, so as to check it before it changes anything.
const MAX_SNAPSHOT_BYTES: u64 = 32 << 20;
/// With the next, what one caller keeps. The oldest make room.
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
struct Taken {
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
    files: BTreeMap<String, Option<Saved>>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    hash: String,
    mode: u32,
}

/// A file's bytes and mode.
type Version = (Vec<u8>, u32);

fn snapshot(
    context: &Context,
    path_scope: &PathScope,
    input: SnapshotInput,
) -> Result<Taken, Fault> {
    if !(1..=MAX_FILES).contains(&input.files.len()) {
        return Err(invalid(format!("a snapshot has 1 to {MAX_FILES} files")));
    }
    let resolve = |text: &String| {
        let path = path_scope.resolve(text)?;
        // What could not be rolled back is better refused now.
        change::permit(context, text, &path).map(|()| path)
    };
    let paths = input.files.iter().map(resolve).collect::<Result<_, _>>()?;
    let (mut notes, copies) =
        (Notes::<Index>::open(context, INDEX, FORMAT)?, context.caller_dir().join(COPIES));
    let new = save(paths, &copies).inspect_err(|_| notes.content.sweep(&copies))?;
    let saved = new.files.values().flatten().count();
    let (id, absent, bytes) = (new.id.clone(), new.files.len() - saved, new.bytes);
    let dropped = notes.content.add(new);
    notes.save()?;
    notes.content.sweep(&copies);
    Ok(Taken { id, saved, absent, bytes, dropped })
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
        let keep = |(content, mode): Version| {
            let hash = hash(&content);
            ac_os::files::replace(&copies.join(&hash), &content).map(|()| Saved { hash, mode })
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
    let (notes, copies) =
        (Notes::<Index>::open(context, INDEX, FORMAT)?, context.caller_dir().join(COPIES));
    let all = &notes.content.snapshots;
    let snapshot = all.iter().find(|it| it.id == input.id);
    let snapshot =
        snapshot.ok_or_else(|| no_such("snapshot", all.iter().map(|it| it.id.as_str())))?;
    let mut versions = Vec::new();
    for (name, saved) in &snapshot.files {
        let path = path_scope.resolve(name)?;
        change::permit(context, name, &path)?;
        let prepare = || {
            if path != Path::new(name) {
                return Err(io::Error::other("a link now leads it elsewhere"));
            }
            if_present(
                ResolvedPath::open(path.clone()).and_then(|it| it.parent.symlink_metadata(it.name)),
            )?
            .as_ref()
            .map_or(Ok(()), require_plain)?;
            saved.as_ref().map(|saved| saved.load(&copies)).transpose()
        };
        let version = prepare().map_err(failure("restore", Path::new(name)))?;
        versions.push((path, version));
    }
    let mut tally = RolledBack::default();
    for (path, version) in versions {
        restore(path_scope, &path, version, &mut tally).map_err(|error| {
            let mut fault = failure("restore", &path)(error);
            fault.message += "; the files before it by name are restored, and you can call again";
            fault
        })?;
    }
    Ok(tally)
}

fn restore(
    path_scope: &PathScope,
    path: &Path,
    version: Option<Version>,
    tally: &mut RolledBack,
) -> io::Result<()> {
    let _turn = change::turn(path);
    if current(path).is_ok_and(|now| now == version) {
        tally.unchanged += 1;
    } else if let Some((content, mode)) = version {
        change::replace(&change::make_way(path_scope, path)?, &content, Some(mode))?;
        tally.restored += 1;
    } else {
        let ResolvedPath { parent, name, .. } = ResolvedPath::open(path.into())?;
        parent.remove_file(name)?;
        ac_os::files::sync_open_dir(&parent)?;
        tally.removed += 1;
    }
    Ok(())
}

fn current(path: &Path) -> io::Result<Option<Version>> {
    let file = if_present(ResolvedPath::open(path.into()).and_then(|spot| Plain::at(&spot)))?;
    file.map(|it| Ok((it.content(MAX_FILE_BYTES)?, ac_os::files::mode(&it.metadata)))).transpose()
}

impl Index {
    /// Gives the ids of those that made room.
    fn add(&mut self, new: Snapshot) -> Vec<String> {
        let (all, mut dropped) = (&mut self.snapshots, Vec::new());
        all.push(new);
        while all.len() > MAX_SNAPSHOTS
            || all.iter().map(|it| it.bytes).sum::<u64>() > MAX_KEPT_BYTES
        {
            dropped.push(all.remove(0).id);
        }
        dropped
    }

    /// Removes the copies that no snapshot names. The next sweep gets any that this one cannot.
    fn sweep(&self, copies: &Path) {
        let saved = self.snapshots.iter().flat_map(|it| it.files.values().flatten());
        let named: BTreeSet<_> = saved.map(|it| copies.join(&it.hash)).collect();
        let present = fs::read_dir(copies).into_iter().flatten().flatten().map(|it| it.path());
        present.filter(|path| !named.contains(path)).for_each(|path| drop(fs::remove_file(path)));
    }
}

impl Saved {
    fn load(&self, copies: &Path) -> io::Result<Version> {
        let content = if_present(fs::read(copies.join(&self.hash)))?;
        let content = content.filter(|content| hash(content) == self.hash);
        Ok((content.ok_or_else(|| io::Error::other("its saved copy is damaged"))?, self.mode))
    }
}

fn hash(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}
