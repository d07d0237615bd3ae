//! The parts that are specific to macOS.

#![expect(unsafe_code, reason = "these calls have no safe wrapper")]

mod kqueue;
mod libproc;
pub mod process;
pub mod tree;

use std::{
    env,
    ffi::OsStr,
    fs::{File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt, symlink},
    },
    path::{self, Path, PathBuf},
};

use cap_std::fs::Dir;
pub use libproc::Process;
use rustix::fs::{AtFlags, Mode};
use tempfile::TempDir;

use crate::unix::files::BLOCK_BYTES;

pub const LAUNCHER: &str = "/usr/bin/open";

/// Leaves room for a socket's name within the 104 bytes of an address.
const MAX_DIRECT_BYTES: usize = 88;

/// A short path to a folder: its own, or else that of a link in a private temporary folder.
pub struct ShortPath {
    path: PathBuf,
    _link_folder: Option<TempDir>,
}

impl ShortPath {
    pub fn to(dir: &Path) -> io::Result<Self> {
        if dir.as_os_str().len() <= MAX_DIRECT_BYTES {
            return Ok(Self { path: dir.to_owned(), _link_folder: None });
        }
        // Not `TMPDIR`, which may be long too.
        let folder = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/tmp")?;
        let path = folder.path().join("link");
        symlink(path::absolute(dir)?, &path)?;
        Ok(Self { path, _link_folder: Some(folder) })
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }
}

/// The system has no leases.
pub fn exclude_writers(_: &File) -> bool {
    true
}

/// A file's creation time in milliseconds.
pub fn birth_time(path: &Path) -> Option<i64> {
    path.metadata().ok()?.created().ok().map(ac_protocol::timestamp)
}

/// The hardware's UUID.
pub fn installation_id() -> String {
    let mut id = [0; 16];
    let timeout = libc::timespec { tv_sec: 5, tv_nsec: 0 };
    // SAFETY: the buffer has the 16 bytes of a UUID.
    let found = unsafe { libc::gethostuuid(id.as_mut_ptr(), &timeout) } == 0;
    if found { hex::encode(id) } else { String::new() }
}

pub fn has_desktop() -> bool {
    env::var_os("SSH_CONNECTION").is_none()
}

/// Each mount has a device number of its own.
pub fn mount_id(_: &Dir) -> Option<u64> {
    None
}

pub fn make_private_in(parent: &Dir, name: &OsStr) -> io::Result<()> {
    Ok(rustix::fs::chmodat(parent, name, Mode::RWXU, AtFlags::SYMLINK_NOFOLLOW)?)
}

pub fn reserve(file: &File, offset: u64, len: u64) -> io::Result<()> {
    // The request counts from the end of what is allocated already.
    let missing = (offset + len).saturating_sub(file.metadata()?.blocks() * BLOCK_BYTES);
    if missing == 0 {
        return Ok(());
    }
    let mut request = libc::fstore_t {
        fst_flags: libc::F_ALLOCATEALL,
        fst_posmode: libc::F_PEOFPOSMODE,
        fst_offset: 0,
        fst_length: missing.cast_signed(),
        fst_bytesalloc: 0,
    };
    // SAFETY: the descriptor is open, and this command takes one `fstore_t`.
    match check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PREALLOCATE, &raw mut request) }) {
        Err(error) if super::files::is_disk_full(&error) => Err(error),
        // File systems that cannot reserve differ in how they say so.
        _ => Ok(()),
    }
}

fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
