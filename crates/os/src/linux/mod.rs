//! The parts that are specific to Linux.

pub mod cgroup;
pub mod confine;
#[expect(unsafe_code, reason = "neither std nor rustix can fork or wait for a signal")]
pub mod init;
pub mod process;
mod procfs;
pub mod tree;

// Loading the shared unwinder would slow the start of every command and every supervisor.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "this declares nothing, and only names a library")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use cap_std::fs::Dir;
pub use procfs::Process;
use rustix::{
    fs::{AtFlags, FallocateFlags, Mode, OFlags, StatxFlags},
    io::Errno,
};

/// libc lacks it.
const F_SETSIG: libc::c_int = 10;
pub const LAUNCHER: &str = "xdg-open";

/// A short path to a folder, through its descriptor in `/proc`.
pub struct ShortPath(File);

impl ShortPath {
    pub fn to(dir: &Path) -> io::Result<Self> {
        File::open(dir).map(Self)
    }

    pub fn join(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd()).into()
    }
}

pub fn installation_id() -> String {
    let id = fs::read_to_string("/etc/machine-id").unwrap_or_default();
    // An image that has never booted has no file, an empty one, or this word, and all mean the same.
    if id.trim() == "uninitialized" { String::new() } else { id.trim().to_owned() }
}

/// With no desktop, xdg-open would start a text browser on our terminal.
pub fn has_desktop() -> bool {
    ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"].iter().any(|name| env::var_os(name).is_some())
}

/// A file's creation time in milliseconds. With musl, std does not ask the kernel for it.
pub fn birth_time(path: &Path) -> Option<i64> {
    let file =
        rustix::fs::statx(rustix::fs::CWD, path, AtFlags::empty(), StatxFlags::BTIME).ok()?;
    let is_known = file.stx_mask & StatxFlags::BTIME.bits() != 0;
    is_known.then(|| file.stx_btime.tv_sec * 1000 + i64::from(file.stx_btime.tv_nsec / 1_000_000))
}

/// Takes a read lease on a file. `false` means that a process has it open for writing.
#[expect(unsafe_code, reason = "neither std nor rustix can take a lease")]
pub fn exclude_writers(file: &File) -> bool {
    // A new writer breaks the lease with a signal. The default, SIGIO, would kill us.
    // SAFETY: the descriptor is open, and both commands take one integer.
    let has_failed = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == -1
            || libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == -1
    };
    // Another user's file gives no lease, and a network file system can refuse one with no writer.
    let is_refused = has_failed && io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock;
    !is_refused || rustix::fs::fstatfs(file).is_ok_and(|disk| is_remote(disk.f_type as u32))
}

/// Whether a magic number is that of NFS, CIFS or SMB 2.
fn is_remote(file_system: u32) -> bool {
    [0x6969, 0xff53_4d42, 0xfe53_4d42].contains(&file_system)
}

/// A folder's mount id, from Linux 5.8 on. Unlike the device number, it tells a bind mount from its
/// source.
pub fn mount_id(dir: &Dir) -> Option<u64> {
    let status = rustix::fs::statx(dir, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).ok()?;
    (status.stx_mask & StatxFlags::MNT_ID.bits() != 0).then_some(status.stx_mnt_id)
}

/// Sets a subfolder's mode to 0700 through a descriptor, since `fchmodat` would follow a link.
pub fn make_private_in(parent: &Dir, name: &OsStr) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = rustix::fs::openat(parent, name, flags, Mode::empty())?;
    Ok(rustix::fs::chmod(format!("/proc/self/fd/{}", folder.as_raw_fd()), Mode::RWXU)?)
}

pub fn reserve(file: &File, offset: u64, len: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, offset, len) {
        Ok(()) | Err(Errno::OPNOTSUPP) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
