//! Files whose content the guard must see before anyone else can.
//!
//! The broker does not see a `write`. So the command gets a *draft*, in memory, in the place of
//! such a file. Once it has closed the draft, the broker writes what the guard allows.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Read, Write},
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rustix::{
    fs::{AtFlags, MemfdFlags, Mode, OFlags, RenameFlags},
    io::{Errno, Result},
};

use super::{
    Broker, errno,
    hard_links::temporary_name,
    resolve::{Entry, Found, path_of},
};
use crate::{
    confine::{Guard, SET_ASIDE_EXTENSION, TreeLock, inner_path},
    linux::confine::name_of,
};

const MAX_DRAFTS: usize = 64;
/// Enough for git's index of two million files.
const MAX_CONTENT_BYTES: u64 = 256 << 20;

/// The drafts that the command may still have open.
#[derive(Clone)]
pub struct Drafts {
    list: Arc<Mutex<Vec<Draft>>>,
    guard: &'static dyn Guard,
    lock: &'static TreeLock,
}

struct Draft {
    content: File,
    real: File,
}

impl Drafts {
    pub(super) fn new(guard: &'static dyn Guard, lock: &'static TreeLock) -> Self {
        Self { list: Arc::default(), guard, lock }
    }

    /// Writes the real files of the closed drafts, and returns whether any is still open.
    pub fn publish_closed(&self) -> bool {
        // The command's descriptors hold a lock, which goes with the last of them.
        let is_closed = |draft: &Draft| draft.content.try_lock().is_ok();
        if self.list().iter().any(is_closed)
            && let Ok(_locked) = self.lock.lock()
        {
            for draft in self.list().extract_if(.., |it| is_closed(it)) {
                // The command's `close` has succeeded. The guard reports what it refuses.
                let _ = draft.publish(self.guard);
            }
        }
        !self.list().is_empty()
    }

    fn list(&self) -> MutexGuard<'_, Vec<Draft>> {
        self.list.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Draft {
    fn publish(&self, guard: &dyn Guard) -> io::Result<()> {
        let content = read(name_of(&self.content))?;
        let Some(allowed) = guard.review(&path_of(&self.real)?, &content)? else { return Ok(()) };
        // Git reads a `commondir` back at once, and must not find it empty.
        if read(name_of(&self.real)).is_ok_and(|now| now == allowed) {
            return Ok(());
        }
        self.real.set_len(0)?;
        self.real.write_all_at(&allowed, 0)
    }
}

impl Broker {
    /// Opens a draft of a file, which the broker has open for writing.
    pub(super) fn open_draft(&self, real: OwnedFd, flags: OFlags) -> Result<OwnedFd> {
        if self.drafts.list().len() >= MAX_DRAFTS {
            return Err(Errno::NFILE);
        }
        let content = File::from(rustix::fs::memfd_create("draft", MemfdFlags::CLOEXEC)?);
        let draft = Draft { content, real: real.into() };
        if draft.real.metadata().map_err(errno)?.len() == 0 {
            // The guard may know already what a new file must hold.
            draft.publish(self.guard).map_err(errno)?;
        } else if !flags.contains(OFlags::TRUNC) {
            (&draft.content).write_all(&read(name_of(&draft.real))?).map_err(errno)?;
        }
        let flags = flags & (OFlags::ACCMODE | OFlags::APPEND) | OFlags::CLOEXEC;
        let theirs = File::from(rustix::fs::open(name_of(&draft.content), flags, Mode::empty())?);
        theirs.lock().map_err(errno)?;
        self.drafts.list().push(draft);
        Ok(theirs.into())
    }

    /// Puts what the guard allows of a file at a name. That is a copy, since the command may still
    /// have the file open.
    pub(super) fn place_reviewed(
        &self,
        file: &Found,
        to: &Entry,
        flags: RenameFlags,
    ) -> Result<()> {
        let reviewed = self.guard.review(&to.path()?, &read(file.name())?).map_err(errno)?;
        let Some(allowed) = reviewed else { return Ok(()) };
        let temporary = temporary_name();
        let new = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut copy = File::from(rustix::fs::openat(&to.folder, &temporary, new, Mode::RUSR)?);
        let mut place = || {
            copy.write_all(&allowed).map_err(errno)?;
            // Git tells from an index's time which files may have changed unnoticed.
            let modified = std::fs::metadata(file.name()).and_then(|it| it.modified());
            modified.and_then(|time| copy.set_modified(time)).map_err(errno)?;
            rustix::fs::fchmod(&copy, Mode::from_raw_mode(file.status.st_mode & 0o777))?;
            rustix::fs::renameat_with(&to.folder, &temporary, &to.folder, &to.name, flags)
        };
        place().inspect_err(|_| {
            let _ = rustix::fs::unlinkat(&to.folder, &temporary, AtFlags::empty());
        })
    }

    /// Changes an entry that is about to be made into the one beside it, which is then free unless
    /// it is `source`.
    pub(super) fn set_aside(&self, entry: &mut Entry, source: Option<&Path>) -> Result<()> {
        let aside = entry.path()?.with_added_extension(SET_ASIDE_EXTENSION);
        let name = aside.file_name().ok_or(Errno::INVAL)?;
        let remove = |name: &OsStr| rustix::fs::unlinkat(&entry.folder, name, AtFlags::empty());
        if source != Some(&aside) {
            let _ = remove(name);
        }
        if entry.file.take().is_some() {
            remove(&entry.name)?;
        }
        if self.has_namespaces() {
            rustix::fs::symlinkat(inner_path(&aside), &entry.folder, &entry.name)?;
        }
        entry.name = name.into();
        Ok(())
    }
}

fn read(name: String) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    let file = File::open(name).map_err(errno)?;
    file.take(MAX_CONTENT_BYTES + 1).read_to_end(&mut content).map_err(errno)?;
    if content.len() as u64 > MAX_CONTENT_BYTES { Err(Errno::FBIG) } else { Ok(content) }
}
