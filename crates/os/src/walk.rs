//! Removing or measuring a tree that a job may have made.
//!
//! The walk keeps one folder open and climbs back through `..`, so no depth can exhaust the stack or
//! the descriptors. It follows no link, opens no file, enters no other mount, and goes on after a
//! failure.

use std::{
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
};

use cap_fs_ext::DirExt;
use cap_std::{
    ambient_authority,
    fs::{Dir, FileType},
};

use crate::sys::files as sys;

/// A folder with more entries is listed in several batches, to bound the memory.
const MAX_LISTED: usize = if cfg!(test) { 4 } else { 100_000 };
/// An error shows this many characters from each end of a very long path.
const SHOWN_PATH_END: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Measure,
    Remove,
    /// Gives the owner full access to each folder first.
    ForceRemove,
}

pub struct Outcome {
    /// The disk space of all that was measured.
    pub bytes: u64,
    /// The first failure, with the entry's path.
    pub result: io::Result<()>,
}

/// Identifies an open folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FolderId {
    pub mount: u64,
    pub device: u64,
    pub inode: u64,
}

struct Walk {
    action: Action,
    /// The folder of `level`, and its path.
    dir: Dir,
    path: PathBuf,
    level: Level,
    ancestors: Vec<Level>,
    outcome: Outcome,
}

/// How far the walk is in one folder.
struct Level {
    id: FolderId,
    pending: Vec<Entry>,
    has_more: bool,
    /// Entries that were visited and are still there, which the next batch skips.
    kept: usize,
}

struct Entry {
    name: OsString,
    is_folder: bool,
}

/// Acts on the entry `path` of the open folder `parent`, and on all below it.
pub fn walk(parent: &Dir, path: &Path, action: Action) -> io::Result<Outcome> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let top = Entry { name: name.into(), is_folder: parent.symlink_metadata(name)?.is_dir() };
    let mut walk = Walk {
        action,
        dir: parent.try_clone()?,
        path: folder.into(),
        level: Level { id: sys::folder_id(parent)?, pending: vec![top], has_more: false, kept: 0 },
        ancestors: Vec::new(),
        outcome: Outcome { bytes: 0, result: Ok(()) },
    };
    loop {
        if let Some(entry) = walk.level.pending.pop() {
            walk.begin(&entry);
        } else if walk.level.has_more {
            let listed = walk.level.list(&walk.dir);
            walk.record_failure(None, listed);
        } else if let Some(above) = walk.ancestors.pop() {
            if let Err(error) = walk.climb(above) {
                walk.record_failure(None, Err(error));
                return Ok(walk.outcome);
            }
        } else {
            return Ok(walk.outcome);
        }
    }
}

impl Walk {
    fn begin(&mut self, entry: &Entry) {
        let result = if entry.is_folder { self.enter(&entry.name) } else { self.finish(entry) };
        match result {
            // A folder that cannot be entered can still be removed if it is empty.
            Err(_) if entry.is_folder && self.removes() && self.finish(entry).is_ok() => {}
            result => self.record_failure(Some(&entry.name), result),
        }
    }

    fn enter(&mut self, name: &OsStr) -> io::Result<()> {
        let is_forced = self.action == Action::ForceRemove;
        let dir = match self.dir.open_dir_nofollow(name) {
            Err(error) if is_forced && error.kind() == io::ErrorKind::PermissionDenied => {
                sys::allow_emptying(&self.dir, name)?;
                self.dir.open_dir_nofollow(name)?
            }
            dir => dir?,
        };
        let id = sys::folder_id(&dir)?;
        if id.mount != self.level.id.mount {
            return Err(io::Error::new(io::ErrorKind::CrossesDevices, "it is a mount point"));
        }
        if is_forced {
            // Another user's folder may be open enough as it is.
            let _ = sys::allow_emptying(&self.dir, name);
        }
        let mut level = Level { id, pending: Vec::new(), has_more: false, kept: 0 };
        level.list(&dir)?;
        self.ancestors.push(std::mem::replace(&mut self.level, level));
        self.dir = dir;
        self.path.push(name);
        Ok(())
    }

    /// Goes back to the folder above, and finishes the one that it has left.
    fn climb(&mut self, above: Level) -> io::Result<()> {
        let dir = self.dir.open_parent_dir(ambient_authority())?;
        if sys::folder_id(&dir)? != above.id {
            return Err(io::Error::other("it was moved meanwhile"));
        }
        let name = self.path.file_name().unwrap_or_default().to_owned();
        self.dir = dir;
        self.level = above;
        self.path.pop();
        let entry = Entry { name, is_folder: true };
        let result = self.finish(&entry);
        self.record_failure(Some(&entry.name), result);
        Ok(())
    }

    /// Acts on the entry itself.
    fn finish(&mut self, entry: &Entry) -> io::Result<()> {
        if !self.removes() {
            let bytes = sys::disk_bytes(&self.dir.symlink_metadata(&entry.name)?);
            self.outcome.bytes = self.outcome.bytes.saturating_add(bytes);
            self.level.kept += 1;
            Ok(())
        } else if entry.is_folder {
            self.dir.remove_dir(&entry.name)
        } else {
            self.dir.remove_file_or_symlink(&entry.name)
        }
    }

    /// Records a failure at an entry of the current folder, or at that folder.
    fn record_failure(&mut self, name: Option<&OsStr>, result: io::Result<()>) {
        let Some(error) = result.err().filter(|it| it.kind() != io::ErrorKind::NotFound) else {
            return;
        };
        self.level.kept += 1;
        if self.outcome.result.is_ok() {
            let path = name.map_or_else(|| self.path.clone(), |name| self.path.join(name));
            let message = format!("{}: {error}", abbreviated(&path));
            self.outcome.result = Err(io::Error::new(error.kind(), message));
        }
    }

    fn removes(&self) -> bool {
        self.action != Action::Measure
    }
}

impl Level {
    fn list(&mut self, dir: &Dir) -> io::Result<()> {
        self.has_more = false;
        for entry in dir.entries()?.skip(self.kept).take(MAX_LISTED) {
            let entry = entry?;
            // Some file systems leave the type out of a listing.
            let is_folder = match entry.file_type() {
                Ok(kind) if kind != FileType::unknown() => kind.is_dir(),
                _ => entry.metadata().is_ok_and(|metadata| metadata.is_dir()),
            };
            self.pending.push(Entry { name: entry.file_name(), is_folder });
        }
        self.has_more = self.pending.len() == MAX_LISTED;
        Ok(())
    }
}

fn abbreviated(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.len() <= 3 * SHOWN_PATH_END {
        return text.into();
    }
    let start = &text[..text.floor_char_boundary(SHOWN_PATH_END)];
    let end = &text[text.floor_char_boundary(text.len() - SHOWN_PATH_END)..];
    format!("{start}…{end}")
}
