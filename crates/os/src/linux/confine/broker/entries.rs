//! Making, moving and removing names in folders.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, RenameFlags},
    io::{Errno, Result},
};

use super::{Area, Broker, Caller, Reply, attributes::plain_mode, errno, resolve::Entry};
use crate::{
    confine::{Change, Verdict},
    linux::confine::filter::RENAMEAT,
};

/// A caller's folder descriptor, and the address of a path that starts there.
type Name = (u64, u64);

enum Operation {
    Rename(Name, Name, u64),
    Link(Name, Name, u64),
    Symlink(u64, Name),
    MakeFolder(Name, u64),
    MakeNode(Name, u64),
    Remove(Name, u64),
}

impl Broker {
    /// Returns `None` for any other kind of call.
    pub(super) fn change_entry(&mut self, caller: &Caller) -> Option<Result<Reply>> {
        decode(caller).map(|operation| self.perform(caller, operation))
    }

    fn perform(&mut self, caller: &Caller, operation: Operation) -> Result<Reply> {
        let _locked = self.lock.lock().map_err(errno)?;
        match operation {
            Operation::Rename(from, to, flags) => self.rename(caller, from, to, flags as u32),
            Operation::Link(from, to, flags) => self.link(caller, from, to, flags as u32),
            Operation::Symlink(target, at) => caller.string(target).and_then(|target| {
                let change = Change::MakeLink(OsStr::from_bytes(target.as_bytes()).as_ref());
                self.change(caller, at, change, |it| {
                    rustix::fs::symlinkat(&target, &it.folder, &it.name)
                })
            }),
            Operation::MakeFolder(at, mode) => self.change(caller, at, Change::MakeFolder, |it| {
                caller.adopt_umask();
                rustix::fs::mkdirat(&it.folder, &it.name, Mode::from_raw_mode(mode as u32))
            }),
            Operation::MakeNode(at, mode) => self.change(caller, at, Change::MakeSpecial, |it| {
                let kind = match FileType::from_raw_mode(mode as u32) {
                    FileType::Unknown => FileType::RegularFile,
                    FileType::BlockDevice | FileType::CharacterDevice => return Err(Errno::PERM),
                    kind => kind,
                };
                caller.adopt_umask();
                let mode = Mode::from_raw_mode(plain_mode(mode));
                rustix::fs::mknodat(&it.folder, &it.name, kind, mode, 0)
            }),
            Operation::Remove(at, flags) => self.change(caller, at, Change::Remove, |it| {
                rustix::fs::unlinkat(&it.folder, &it.name, AtFlags::from_bits_retain(flags as u32))
            }),
        }
    }

    fn change(
        &self,
        caller: &Caller,
        at: Name,
        change: Change<'_>,
        perform: impl FnOnce(&Entry) -> Result<()>,
    ) -> Result<Reply> {
        let (mut entry, path) = self.entry(caller, at)?;
        match (change, &entry.file) {
            _ if self.is_left_to_landlock(&path, &entry) => return Ok(Reply::Continue),
            (Change::Remove, None) => return Err(Errno::NOENT),
            (Change::Remove, Some(_)) | (_, None) => {}
            (_, Some(_)) => return Err(Errno::EXIST),
        }
        match self.permit_in_folder(&path, change)? {
            Verdict::Allow => perform(&entry)?,
            Verdict::SetAside => self.set_aside(&mut entry, None).and_then(|()| perform(&entry))?,
            Verdict::Ignore => {}
            Verdict::Deny | Verdict::Review => return Err(Errno::ACCESS),
        }
        Ok(Reply::Done)
    }

    fn rename(&self, caller: &Caller, from: Name, to: Name, flags: u32) -> Result<Reply> {
        let flags = RenameFlags::from_bits_retain(flags);
        let (from, source) = self.entry(caller, from)?;
        let (mut to, target) = self.entry(caller, to)?;
        if self.is_left_to_landlock(&source, &from) && self.is_left_to_landlock(&target, &to) {
            return Ok(Reply::Continue);
        }
        let moved = from.found()?;
        self.check_same_area(&source, &target)?;
        if flags.contains(RenameFlags::NOREPLACE) && to.file.is_some() {
            return Err(Errno::EXIST);
        }
        // At another path, a later job could read what is hidden from this one.
        let takes_hidden = |path| self.area(path) == Area::Owners && self.rules.hides_within(path);
        if takes_hidden(&source) || takes_hidden(&target) {
            return Err(Errno::ACCESS);
        }
        self.permit_in_folder(&source, Change::Move)?;
        let is_plain_file = moved.kind().is_file();
        let verdict =
            self.permit_in_folder(&target, Change::From { source: &source, is_plain_file })?;
        if flags.contains(RenameFlags::EXCHANGE) {
            let is_plain_file = to.found()?.kind().is_file();
            self.permit(&target, Change::Move)?;
            let back = self.permit(&source, Change::From { source: &target, is_plain_file })?;
            if [verdict, back] != [Verdict::Allow; 2] {
                return Err(Errno::ACCESS);
            }
        }
        if verdict == Verdict::SetAside {
            self.set_aside(&mut to, Some(&source))?;
        }
        if verdict != Verdict::Review {
            rustix::fs::renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags)?;
        } else if source != target {
            self.place_reviewed(moved, &to, flags)?;
            rustix::fs::unlinkat(&from.folder, &from.name, AtFlags::empty())?;
        }
        Ok(Reply::Done)
    }

    fn link(&mut self, caller: &Caller, from: Name, to: Name, flags: u32) -> Result<Reply> {
        let flags = AtFlags::from_bits_retain(flags);
        let follows = flags.contains(AtFlags::SYMLINK_FOLLOW);
        let file = self.existing(caller, from.0 as i32, from.1, follows, flags)?;
        let source = file.path()?;
        let (mut to, target) = self.entry(caller, to)?;
        if to.file.is_some() {
            return Err(Errno::EXIST);
        }
        self.check_same_area(&source, &target)?;
        self.permit(&source, Change::Link)?;
        let change = Change::From { source: &source, is_plain_file: file.kind().is_file() };
        match self.permit_in_folder(&target, change)? {
            Verdict::Allow => {}
            Verdict::SetAside => self.set_aside(&mut to, Some(&source))?,
            Verdict::Review => {
                return self.place_reviewed(&file, &to, RenameFlags::empty()).map(|()| Reply::Done);
            }
            Verdict::Deny | Verdict::Ignore => return Err(Errno::ACCESS),
        }
        if self.area(&source) == Area::Owners {
            self.hard_links.before_link(&file, &source);
        }
        rustix::fs::linkat(CWD, file.name(), &to.folder, &to.name, AtFlags::SYMLINK_FOLLOW)?;
        Ok(Reply::Done)
    }

    fn entry(&self, caller: &Caller, (start, address): Name) -> Result<(Entry, PathBuf)> {
        let entry = self.resolve(caller, start as i32, address, false)?;
        let path = entry.path()?;
        Ok((entry, path))
    }

    /// A name belongs to its folder, so the top of a writable folder can be neither moved nor removed.
    fn permit_in_folder(&self, path: &Path, change: Change<'_>) -> Result<Verdict> {
        match path.parent().map(|parent| self.area(parent)) {
            Some(Area::Forbidden) | None => Err(Errno::ACCESS),
            Some(_) => self.permit(path, change),
        }
    }

    /// In a private folder, a hard link to one of the owner's files could be written unchecked.
    fn check_same_area(&self, source: &Path, target: &Path) -> Result<()> {
        if self.area(source) == self.area(target) { Ok(()) } else { Err(Errno::XDEV) }
    }
}

fn decode(caller: &Caller) -> Option<Operation> {
    use Operation::*;
    let [a, b, c, d, e, _] = caller.call.args;
    #[cfg(target_arch = "x86_64")]
    let here = |path| (libc::AT_FDCWD as u64, path);
    Some(match caller.call.number {
        libc::SYS_renameat2 => Rename((a, b), (c, d), e),
        RENAMEAT => Rename((a, b), (c, d), 0),
        libc::SYS_linkat => Link((a, b), (c, d), e),
        libc::SYS_symlinkat => Symlink(a, (b, c)),
        libc::SYS_mkdirat => MakeFolder((a, b), c),
        libc::SYS_mknodat => MakeNode((a, b), c),
        libc::SYS_unlinkat => Remove((a, b), c),
        #[cfg(target_arch = "x86_64")]
        old => match old {
            libc::SYS_rename => Rename(here(a), here(b), 0),
            libc::SYS_link => Link(here(a), here(b), 0),
            libc::SYS_symlink => Symlink(a, here(b)),
            libc::SYS_mkdir => MakeFolder(here(a), b),
            libc::SYS_mknod => MakeNode(here(a), b),
            libc::SYS_unlink => Remove(here(a), 0),
            libc::SYS_rmdir => Remove(here(a), libc::AT_REMOVEDIR as u64),
            _ => return None,
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => return None,
    })
}
