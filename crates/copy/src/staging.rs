//! The hidden folder beside a target in which a copy is built.

use std::{
    fs::{File, TryLockError},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use ac_blobs::paths;
use ac_os::{confine::has_other_links, files, metadata};
use ac_protocol::Fault;
use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, OpenOptions};
use sha2::{Digest, Sha256};

use crate::{Entry, Kind, Listing, Tree, failure};

pub const NAME_PREFIX: &str = ".ac-agent-copy-";
/// A copy that nobody has gone on with for this long was given up.
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
/// Each attempt writes it.
const IGNORE: &str = ".gitignore";
const TOP: &str = "copy";
const LOCK: &str = "lock";
/// Holds the digest of the listing that the files belong to.
const MARK: &str = "listing";
const OWNER_WRITE: u32 = 0o200;

/// One attempt has it at a time.
pub struct Staging<'a> {
    pub target: &'a Tree,
    pub tree: Tree,
    path: PathBuf,
    lock: File,
}

impl<'a> Staging<'a> {
    /// Whether an attempt has begun, and has not renamed its tree.
    pub fn is_unfinished(target: &Tree) -> bool {
        let has =
            |name| target.parent.symlink_metadata(Path::new(&name_for(target)).join(name)).is_ok();
        has(MARK) || has(TOP)
    }

    /// Keeps what an attempt with the same listing has left, and removes anything else.
    pub fn open(target: &'a Tree, listing: &Listing) -> Result<Self, Fault> {
        let name = name_for(target);
        let path = target.path.with_file_name(&name);
        let open = || {
            let dir = paths::enter(&target.parent, name.as_ref(), true)?;
            let lock = open_to_write(&dir, LOCK.as_ref())?;
            lock.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => io::Error::other(ac_channel::transient(
                    "another copy to that target is under way",
                )),
                TryLockError::Error(error) => error,
            })?;
            files::open_for_attributes(&dir)?
                .map(|folder| files::set_mode(&folder, 0o700))
                .transpose()?;
            // Otherwise a checkout would count as changed.
            open_to_write(&dir, IGNORE.as_ref())?.write_all(b"*\n")?;
            let mark = Sha256::digest(serde_json::to_vec(&listing.entries)?);
            let mut found = Vec::new();
            if let Ok(file) = paths::open_file(&dir, MARK.as_ref()) {
                file.take(mark.len() as u64).read_to_end(&mut found)?;
            }
            if found != mark[..] {
                files::remove_tree(&path.join(TOP))?;
                open_to_write(&dir, MARK.as_ref())?.write_all(&mark)?;
            }
            Ok((dir, lock))
        };
        let (parent, lock) = open().map_err(failure("copy to", &target.path))?;
        for sibling in target.parent.entries().into_iter().flatten().flatten() {
            let _ = remove_if_given_up(target, &sibling.file_name().to_string_lossy());
        }
        Ok(Self {
            target,
            tree: Tree { parent, name: TOP.into(), path: path.join(TOP) },
            path,
            lock,
        })
    }

    /// Makes the folders, and returns how much of the content is there.
    pub fn prepare(&self, listing: &Listing) -> Result<u64, Fault> {
        self.for_each(listing.entries.iter(), |entry| match entry.kind {
            Kind::Folder => self.tree.open_folder(&entry.path, true).map(drop),
            _ => Ok(()),
        })?;
        let mut offset = 0;
        for entry in listing.entries.iter().filter(|entry| entry.size() > 0) {
            let found = self.tree.open_file(&entry.path).and_then(|file| file.metadata());
            let len = found.map_or(0, |file| file.len()).min(entry.size());
            offset += len;
            if len < entry.size() {
                break;
            }
        }
        Ok(offset)
    }

    /// Opens a file to write its content from an offset on.
    pub fn open_at(&self, entry: &Entry, offset: u64) -> io::Result<File> {
        let mut file = self.open_file(entry)?;
        // Where letter case makes no difference, two entries can be one file.
        if file.seek(SeekFrom::End(0))? != offset {
            return Err(io::Error::other("another file has the same name here"));
        }
        Ok(file)
    }

    /// Syncs the files, gives each entry its mode and its time, and renames the tree to its target.
    pub fn put_in_place(&self, listing: &Listing) -> Result<(), Fault> {
        let (tree, target) = (&self.tree, self.target);
        self.for_each(listing.entries.iter(), |entry| match entry.kind {
            Kind::File { size } => self.open_at(entry, size)?.sync_data(),
            _ => Ok(()),
        })?;
        // With their modes, the files may no longer be open to another attempt.
        tree.parent.remove_file(MARK).map_err(failure("write", &self.path))?;
        let mut top = None;
        self.for_each(listing.entries.iter().rev(), |entry| match &entry.kind {
            Kind::File { .. } => set_attributes(&self.open_file(entry)?, entry, 0),
            Kind::Link { target } => {
                let (dir, name) = tree.parent_of(&entry.path)?;
                metadata::link(&dir, name.as_ref(), target)
            }
            Kind::Folder => {
                let Some(folder) =
                    files::open_for_attributes(&tree.open_folder(&entry.path, false)?)?
                else {
                    return Ok(());
                };
                // A folder can be moved only while it may be written.
                set_attributes(
                    &folder,
                    entry,
                    if entry.path.is_empty() { OWNER_WRITE } else { 0 },
                )?;
                folder.sync_all()?;
                top = Some((folder, entry));
                Ok(())
            }
        })?;
        let rename = || {
            tree.parent.rename(TOP, &target.parent, &target.name)?;
            top.map(|(folder, entry)| set_attributes(&folder, entry, 0)).transpose()?;
            files::sync_open_dir(&target.parent)
        };
        rename().map_err(failure("copy to", &target.path))
    }

    pub fn remove(self) {
        // Windows cannot remove a folder that is open.
        drop(self.tree);
        let _ = files::remove_tree(&self.path);
        drop(self.lock);
    }

    fn open_file(&self, entry: &Entry) -> io::Result<File> {
        self.tree.parent_of(&entry.path).and_then(|(dir, name)| open_to_write(&dir, name.as_ref()))
    }

    fn for_each<'e>(
        &self,
        mut entries: impl Iterator<Item = &'e Entry>,
        mut work: impl FnMut(&'e Entry) -> io::Result<()>,
    ) -> Result<(), Fault> {
        entries.try_for_each(|entry| {
            work(entry).map_err(failure("write", &self.target.path_of(&entry.path)))
        })
    }
}

fn name_for(target: &Tree) -> String {
    format!("{NAME_PREFIX}{}", hex::encode(&Sha256::digest(target.name.as_encoded_bytes())[..8]))
}

fn remove_if_given_up(target: &Tree, name: &str) -> io::Result<()> {
    if !name.starts_with(NAME_PREFIX) {
        return Ok(());
    }
    let dir = paths::enter(&target.parent, name.as_ref(), false)?;
    let age = dir.symlink_metadata(IGNORE)?.modified()?.into_std().elapsed().unwrap_or_default();
    if age > MAX_AGE {
        paths::open_file(&dir, LOCK.as_ref())?.try_lock()?;
        drop(dir);
        files::remove_tree(&target.path.with_file_name(name))?;
    }
    Ok(())
}

/// A job may be able to write here too, and so to plant a link of either kind.
fn open_to_write(dir: &Dir, name: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).follow(FollowSymlinks::No).nonblock(true);
    let file = dir.open_with(name, &options)?;
    let found = file.metadata()?;
    match found.is_file() && !has_other_links(&found) {
        true => Ok(file.into_std()),
        false => Err(io::Error::other("something else has taken its place")),
    }
}

fn set_attributes(file: &File, entry: &Entry, added_mode: u32) -> io::Result<()> {
    file.set_modified(entry.modified())?;
    entry.mode.map_or(Ok(()), |mode| files::set_mode(file, mode & 0o777 | added_mode))
}
