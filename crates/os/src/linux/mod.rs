//! What Linux does its own way.

pub mod confine;
#[expect(unsafe_code, reason = "neither std nor rustix can fork or wait for a signal")]
pub mod init;
#[expect(unsafe_code, reason = "only the loader and the kernel know what is mapped")]
pub mod memory;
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
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

pub use procfs::Process;
use rustix::{fs::FallocateFlags, io::Errno};

pub const LAUNCHER: &str = "xdg-open";

/// A short name for a folder: its descriptor.
pub struct Shortcut(File);

impl Shortcut {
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

pub fn reserve(file: &File, offset: u64, len: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, offset, len) {
        Ok(()) | Err(Errno::OPNOTSUPP) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
