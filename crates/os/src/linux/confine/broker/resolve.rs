//! Finds the file that a caller's path names.
//!
//! The kernel cannot do it for us, since it would follow an absolute link from the broker's root,
//! and take `/proc/self` for the broker.

use std::{
    ffi::{OsStr, OsString},
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{FileType, Mode, OFlags, ResolveFlags, Stat},
    io::{Errno, Result},
};

use super::{Broker, Caller};
use crate::linux::confine::name_of;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
const PROC_ROOT_INODE: u64 = 1;
const LOCATION: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A name in a folder.
pub struct Entry {
    pub folder: OwnedFd,
    /// It keeps a slash that ended the path, which gives calls their usual errors.
    pub name: OsString,
    pub file: Option<Found>,
    /// The path was changed, so the call must not continue.
    pub is_redirected: bool,
}

/// An existing file, which is open only as a location.
pub struct Found {
    pub location: OwnedFd,
    pub status: Stat,
}

impl Broker {
    /// Resolves the path at an address of the caller's. `follows` is about a link at its end.
    pub(super) fn resolve(
        &self,
        caller: &Caller,
        start: i32,
        address: u64,
        follows: bool,
    ) -> Result<Entry> {
        self.resolve_path(caller, start, caller.string(address)?.as_bytes(), follows)
    }

    pub(super) fn resolve_path(
        &self,
        caller: &Caller,
        start: i32,
        path: &[u8],
        follows: bool,
    ) -> Result<Entry> {
        let shared = path.strip_prefix(b"/dev/shm/").filter(|_| !self.has_namespaces());
        let mut path = match shared {
            Some(name) => [self.rules.shared_memory.as_os_str().as_bytes(), b"/", name].concat(),
            None => path.to_vec(),
        };
        let mut folder = match path.first() {
            None => return Err(Errno::NOENT),
            Some(b'/') => caller.locate("root")?,
            Some(_) => caller.locate_descriptor(start)?,
        };
        let mut links = 0;
        loop {
            let (name, rest) = descend(&mut folder, &path)?;
            let is_last = rest.iter().all(|&byte| byte == b'/');
            let mut file = match Found::at(&folder, name) {
                Err(Errno::NOENT) if is_last => None,
                file => Some(file?),
            };
            if file.as_ref().is_some_and(|it| it.kind().is_symlink()) && (follows || !is_last) {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP);
                }
                match self.follow(caller, &folder, name)? {
                    Target::Path(target) => {
                        if target.starts_with(b"/") {
                            folder = caller.locate("root")?;
                        }
                        path = [&target, rest].concat();
                        continue;
                    }
                    Target::File(found) => file = Some(found),
                }
            }
            match file {
                Some(file) if !is_last => (folder, path) = (file.location, rest.to_vec()),
                Some(file) if follows && !rest.is_empty() && !file.kind().is_dir() => {
                    return Err(Errno::NOTDIR);
                }
                file => {
                    let name = OsString::from_vec([name.as_bytes(), rest].concat());
                    return Ok(Entry { folder, name, file, is_redirected: shared.is_some() });
                }
            }
        }
    }

    fn follow(&self, caller: &Caller, folder: &OwnedFd, name: &OsStr) -> Result<Target> {
        let read = || Ok(Target::Path(rustix::fs::readlinkat(folder, name, [])?.into_bytes()));
        if rustix::fs::fstatfs(folder)?.f_type != rustix::fs::PROC_SUPER_MAGIC {
            return read();
        }
        if rustix::fs::fstat(folder)?.st_ino == PROC_ROOT_INODE {
            return match name.as_bytes() {
                b"self" => Ok(Target::Path(caller.own_folder(false)?.into())),
                b"thread-self" => Ok(Target::Path(caller.own_folder(true)?.into())),
                _ => read(),
            };
        }
        // The other links in `/proc` lead straight to a process's files. With no PID namespace,
        // that may be a process outside the sandbox.
        let own = format!("/proc/{}", caller.process()?);
        if !self.has_namespaces() && !path_of(folder)?.starts_with(own) {
            return Err(Errno::ACCESS);
        }
        Found::new(rustix::fs::openat(folder, name, LOCATION, Mode::empty())?).map(Target::File)
    }
}

enum Target {
    Path(Vec<u8>),
    File(Found),
}

/// Goes down a path as far as is plain, and returns the next name and what follows that name.
fn descend<'a>(folder: &mut OwnedFd, path: &'a [u8]) -> Result<(&'a OsStr, &'a [u8])> {
    let is_name = |byte: &u8| *byte != b'/';
    let Some(start) = path.iter().position(is_name) else { return Ok((".".as_ref(), &[])) };
    let end = path.iter().rposition(is_name).unwrap_or(start);
    let mut rest = &path[start..];
    // Most paths have no link among their folders, and then one call finds the last of them.
    if let Some(slash) = path[start..end].iter().rposition(|byte| !is_name(byte)) {
        let (flags, plain) = (LOCATION | OFlags::DIRECTORY, ResolveFlags::NO_SYMLINKS);
        match rustix::fs::openat2(&folder, &rest[..slash], flags, Mode::empty(), plain) {
            Ok(parent) => (*folder, rest) = (parent, &rest[slash + 1..]),
            Err(Errno::LOOP) => {}
            Err(errno) => return Err(errno),
        }
    }
    let (name, rest) = rest.split_at(rest.iter().position(|it| !is_name(it)).unwrap_or(rest.len()));
    Ok((OsStr::from_bytes(name), rest))
}

impl Entry {
    /// The real path of the name itself.
    pub fn path(&self) -> Result<PathBuf> {
        let path = path_of(&self.folder)?.join(&self.name);
        match Path::new(&self.name).file_name() {
            Some(_) => Ok(path.components().collect()),
            None => self.found()?.path(),
        }
    }

    pub fn found(&self) -> Result<&Found> {
        self.file.as_ref().ok_or(Errno::NOENT)
    }
}

impl Found {
    pub fn new(location: OwnedFd) -> Result<Self> {
        Ok(Self { status: rustix::fs::fstat(&location)?, location })
    }

    pub fn at(folder: impl AsFd, name: &OsStr) -> Result<Self> {
        Self::new(rustix::fs::openat(folder, name, LOCATION | OFlags::NOFOLLOW, Mode::empty())?)
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.status.st_mode)
    }

    pub fn identity(&self) -> Identity {
        identity(&self.status)
    }

    pub fn path(&self) -> Result<PathBuf> {
        path_of(&self.location)
    }

    /// A path that leads to it, for a call that the broker makes.
    pub fn name(&self) -> String {
        name_of(&self.location)
    }
}

/// A file's device and inode.
pub type Identity = (u64, u64);

pub fn identity(status: &Stat) -> Identity {
    (status.st_dev, status.st_ino)
}

/// The path of an open file, in the view that it was opened in.
pub fn path_of(file: impl AsFd) -> Result<PathBuf> {
    Ok(OsString::from_vec(rustix::fs::readlink(name_of(file), [])?.into_bytes()).into())
}
