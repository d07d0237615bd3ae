//! Changing a file's size, mode, owner, times and extended attributes.
//!
//! Landlock allows most of these on any file of the user's, and each would pass through a hard link.

use rustix::{
    fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps, XattrFlags},
    io::{Errno, Result},
};

use super::{Broker, Caller, Reply, resolve::Found};
use crate::confine::{Change, Verdict};

/// The kernel's own limit.
const MAX_ATTRIBUTE_BYTES: u64 = 64 << 10;
const UNCHANGED_ID: u32 = u32::MAX;

#[derive(Clone, Copy)]
enum Attribute {
    Size(u64),
    Mode(u64),
    Owner(u32, u32),
    /// The rest hold addresses in the caller's memory. This one also has the nanoseconds in a unit
    /// of each time's second number, or 0 if there is no such number.
    Times(u64, i64),
    Set {
        name: u64,
        value: u64,
        len: u64,
        flags: u64,
    },
    Remove {
        name: u64,
    },
}

/// A mode without setuid and setgid, which would outlast the sandbox.
pub fn plain_mode(mode: u64) -> u32 {
    mode as u32 & 0o1777
}

impl Broker {
    /// Returns `None` for any other kind of call.
    pub(super) fn change_attributes(&mut self, caller: &Caller) -> Option<Result<Reply>> {
        let [a, b, c, d, e, _] = caller.call.args;
        let at = |start: u64, path, flags: u64| {
            let flags = AtFlags::from_bits_retain(flags as u32);
            let follows = !flags.contains(AtFlags::SYMLINK_NOFOLLOW);
            self.existing(caller, start as i32, path, follows, flags)
        };
        let by_path = || at(libc::AT_FDCWD as u64, a, 0);
        let link_itself = || at(libc::AT_FDCWD as u64, a, libc::AT_SYMLINK_NOFOLLOW as u64);
        let open = || Found::new(caller.locate_descriptor(a as i32)?);
        let set = Attribute::Set { name: b, value: c, len: d, flags: e };
        let remove = Attribute::Remove { name: b };
        let owner = Attribute::Owner(b as u32, c as u32);
        let (file, attribute) = match caller.call.number {
            libc::SYS_truncate => (by_path(), Attribute::Size(b)),
            libc::SYS_fchmod => (open(), Attribute::Mode(b)),
            libc::SYS_fchmodat => (at(a, b, 0), Attribute::Mode(c)),
            libc::SYS_fchown => (open(), owner),
            libc::SYS_fchownat => (at(a, b, e), Attribute::Owner(c as u32, d as u32)),
            libc::SYS_utimensat if b == 0 => (open(), Attribute::Times(c, 1)),
            libc::SYS_utimensat => (at(a, b, d), Attribute::Times(c, 1)),
            libc::SYS_setxattr => (by_path(), set),
            libc::SYS_lsetxattr => (link_itself(), set),
            libc::SYS_fsetxattr => (open(), set),
            libc::SYS_removexattr => (by_path(), remove),
            libc::SYS_lremovexattr => (link_itself(), remove),
            libc::SYS_fremovexattr => (open(), remove),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => (by_path(), Attribute::Mode(b)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chown => (by_path(), owner),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_lchown => (link_itself(), owner),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_utime => (by_path(), Attribute::Times(b, 0)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_utimes => (by_path(), Attribute::Times(b, 1000)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_futimesat => {
                (if b == 0 { open() } else { at(a, b, 0) }, Attribute::Times(c, 1000))
            }
            _ => return None,
        };
        Some(file.and_then(|file| self.set(caller, file, attribute)).map(|()| Reply::Done))
    }

    /// Finds an existing file. With `AT_EMPTY_PATH`, an empty path names the descriptor itself.
    pub(super) fn existing(
        &self,
        caller: &Caller,
        start: i32,
        address: u64,
        follows: bool,
        flags: AtFlags,
    ) -> Result<Found> {
        let path = caller.string(address)?;
        if path.is_empty() && flags.contains(AtFlags::EMPTY_PATH) {
            return Found::new(caller.locate_descriptor(start)?);
        }
        self.resolve_path(caller, start, path.as_bytes(), follows)?.file.ok_or(Errno::NOENT)
    }

    fn set(&mut self, caller: &Caller, file: Found, attribute: Attribute) -> Result<()> {
        let path = file.path()?;
        let change = match attribute {
            Attribute::Owner(user, group) => return keep_owner(&file, user, group),
            // Installers set the modes that their packages' files have already.
            Attribute::Mode(mode) if mode as u32 & 0o7777 == file.status.st_mode & 0o7777 => {
                return Ok(());
            }
            Attribute::Times(..) => Change::Touch,
            _ => Change::Write,
        };
        // Git touches a pack to keep it from being pruned, and an overlay would copy all of it.
        let is_pack = path.extension().is_some_and(|it| it == "pack")
            && path.parent().is_some_and(|folder| folder.ends_with("objects/pack"));
        if is_pack && matches!(attribute, Attribute::Times(0, _)) {
            return Ok(());
        }
        let is_in_memory = file.status.st_nlink == 0
            && path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:");
        if self.own_terminal(&path).is_none() && path.is_absolute() && !is_in_memory {
            match (self.permit(&path, change)?, attribute) {
                (Verdict::Ignore, _) => return Ok(()),
                (Verdict::Review, Attribute::Size(1..)) => return Err(Errno::ACCESS),
                _ => {}
            }
        }
        let file = self.unshared(file, &path)?;
        match attribute {
            Attribute::Size(_) if file.kind().is_dir() => Err(Errno::ISDIR),
            Attribute::Size(_) if !file.kind().is_file() => Err(Errno::INVAL),
            Attribute::Size(size) => {
                let flags = OFlags::WRONLY | OFlags::CLOEXEC;
                rustix::fs::ftruncate(rustix::fs::open(file.name(), flags, Mode::empty())?, size)
            }
            Attribute::Mode(mode) => {
                let mode = if file.kind().is_dir() { mode as u32 } else { plain_mode(mode) };
                rustix::fs::chmod(file.name(), Mode::from_raw_mode(mode))
            }
            Attribute::Times(address, unit) => rustix::fs::utimensat(
                CWD,
                file.name(),
                &times(caller, address, unit)?,
                AtFlags::empty(),
            ),
            Attribute::Set { len, .. } if len > MAX_ATTRIBUTE_BYTES => Err(Errno::TOOBIG),
            Attribute::Set { name, value, len, flags } => {
                let (name, value) = (caller.string(name)?, caller.read(value, len as usize)?);
                let flags = XattrFlags::from_bits_retain(flags as u32);
                rustix::fs::setxattr(file.name(), &name, &value, flags)
            }
            Attribute::Remove { name } => {
                rustix::fs::removexattr(file.name(), &caller.string(name)?)
            }
            Attribute::Owner(..) => Ok(()),
        }
    }
}

/// No owner ever changes. Root is not told, since `tar` and `cp -p` would give up.
fn keep_owner(file: &Found, user: u32, group: u32) -> Result<()> {
    let own = (rustix::process::geteuid(), rustix::process::getegid());
    let is_same = [UNCHANGED_ID, file.status.st_uid].contains(&user)
        && [UNCHANGED_ID, file.status.st_gid, own.1.as_raw()].contains(&group);
    if is_same || own.0.is_root() { Ok(()) } else { Err(Errno::PERM) }
}

fn times(caller: &Caller, address: u64, unit: i64) -> Result<Timestamps> {
    let time = |index: u64| {
        let number = |at: u64| {
            let bytes = caller.read(address.wrapping_add(at * 8), 8)?;
            Ok::<_, Errno>(i64::from_ne_bytes(bytes.try_into().map_err(|_| Errno::FAULT)?))
        };
        Ok::<_, Errno>(match (address, unit) {
            (0, _) => Timespec { tv_sec: 0, tv_nsec: libc::UTIME_NOW },
            (_, 0) => Timespec { tv_sec: number(index)?, tv_nsec: 0 },
            _ => Timespec {
                tv_sec: number(2 * index)?,
                tv_nsec: number(2 * index + 1)?.saturating_mul(unit),
            },
        })
    };
    Ok(Timestamps { last_access: time(0)?, last_modification: time(1)? })
}
