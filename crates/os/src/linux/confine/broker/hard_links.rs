//! Keeps a change from passing through a hard link to a file outside the writable folders.
//!
//! Package managers link files from a store that all of the owner's projects share. Such a file is
//! copied when the command first changes it, and at no other time.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    fs::File,
    io,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags},
    io::{Errno, Result},
};

use super::{
    Area, Broker, errno,
    resolve::{Found, Identity, identity},
};

/// Past either of these, a file is copied although it need not be.
const MAX_REMEMBERED: usize = 1_000_000;
const MAX_ENTRIES_SEARCHED: usize = 2_000_000;

#[derive(Default)]
pub struct HardLinks {
    /// Files that have all of their links in writable folders.
    inside: HashSet<Identity>,
    /// For each writable folder that has been searched, the paths of its files with several links.
    searched: HashMap<PathBuf, HashMap<Identity, Vec<PathBuf>>>,
}

/// A path that still names a file, in the broker's own view.
struct Link<'a> {
    folder: OwnedFd,
    name: &'a OsStr,
}

impl Broker {
    /// Returns the file to change in place of this one, which is most often the same.
    pub(super) fn unshared(&mut self, file: Found, path: &Path) -> Result<Found> {
        let (root, _) = self.rules.rule(path);
        let is_exempt = !file.kind().is_file() || file.status.st_nlink == 0 || root == path;
        if is_exempt || self.area(path) != Area::Owners {
            return Ok(file);
        }
        self.hard_links.unshared(file, path, root)
    }
}

impl HardLinks {
    /// Notes that the command is about to give a file a further name.
    pub fn before_link(&mut self, file: &Found, path: &Path) {
        let is_sole = file.status.st_nlink == 1 && Link::to(file, path).is_some();
        if is_sole || file.status.st_nlink == 0 {
            self.remember(file);
        }
    }

    fn unshared(&mut self, file: Found, path: &Path, root: &Path) -> Result<Found> {
        if self.inside.contains(&file.identity()) {
            return Ok(file);
        }
        // The links were counted before this check, so the caller cannot have removed the one
        // inside to leave a count of one.
        let link = Link::to(&file, path).ok_or(Errno::NOENT)?;
        if file.status.st_nlink == 1 {
            return Ok(file);
        }
        let known = self.searched.entry(root.into()).or_insert_with(|| search(root));
        let others = known.remove(&file.identity()).unwrap_or_default();
        let others = others.iter().filter(|it| *it != path).filter_map(|it| Link::to(&file, it));
        let others: Vec<_> = others.collect();
        if others.len() + 1 == file.status.st_nlink as usize {
            self.remember(&file);
            return Ok(file);
        }
        let copy = link.replace_by_copy(&file).map_err(errno)?;
        others.iter().try_for_each(|other| other.replace_by_link(&copy))?;
        self.remember(&copy);
        Ok(copy)
    }

    fn remember(&mut self, file: &Found) {
        if self.inside.len() < MAX_REMEMBERED {
            self.inside.insert(file.identity());
        }
    }
}

/// Git's folders are left out, so a link to one of its files counts as a link to the outside.
fn search(root: &Path) -> HashMap<Identity, Vec<PathBuf>> {
    let mut found = HashMap::<_, Vec<_>>::new();
    let walk = walkdir::WalkDir::new(root).same_file_system(true).into_iter();
    let entries = walk.filter_entry(|entry| entry.file_name() != ".git").flatten();
    for entry in entries.take(MAX_ENTRIES_SEARCHED).filter(|entry| entry.file_type().is_file()) {
        if let Some(file) = entry.path().symlink_metadata().ok().filter(|file| file.nlink() > 1) {
            found.entry((file.dev(), file.ino())).or_default().push(entry.into_path());
        }
    }
    found
}

impl<'a> Link<'a> {
    fn to(file: &Found, path: &'a Path) -> Option<Self> {
        let (parent, name) = path.parent().zip(path.file_name())?;
        let (flags, plain) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
        let folder = rustix::fs::openat2(CWD, parent, flags, Mode::empty(), plain).ok()?;
        let now = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        (identity(&now) == file.identity()).then_some(Self { folder, name })
    }

    fn replace_by_copy(&self, file: &Found) -> io::Result<Found> {
        let mut original = File::open(file.name())?;
        let before = original.metadata()?;
        let temporary = temporary_name();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut copy = File::from(rustix::fs::openat(&self.folder, &temporary, flags, Mode::RUSR)?);
        let mut fill = || {
            io::copy(&mut original, &mut copy)?;
            copy.set_permissions(before.permissions())?;
            copy.set_modified(before.modified()?)?;
            io::Result::Ok(rustix::fs::renameat(&self.folder, &temporary, &self.folder, self.name)?)
        };
        fill().inspect_err(|_| {
            let _ = rustix::fs::unlinkat(&self.folder, &temporary, AtFlags::empty());
        })?;
        // A program cannot be run while any process has it open for writing.
        let name = crate::linux::confine::name_of(&copy);
        Ok(Found::new(rustix::fs::open(name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)?)
    }

    fn replace_by_link(&self, file: &Found) -> Result<()> {
        let temporary = temporary_name();
        rustix::fs::linkat(CWD, file.name(), &self.folder, &temporary, AtFlags::SYMLINK_FOLLOW)?;
        rustix::fs::renameat(&self.folder, &temporary, &self.folder, self.name)
    }
}

pub fn temporary_name() -> String {
    format!(".ac-agent-{}", hex::encode(crate::random::<8>()))
}
