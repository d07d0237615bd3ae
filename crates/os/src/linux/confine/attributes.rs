//! Changing a file's mode and times on a confined process's behalf.
//!
//! Landlock allows those changes on any file of the user's, and seccomp cannot read a path. So the
//! calls go to the broker, which opens the file itself, checks its real path, and acts on that same
//! descriptor. The process therefore cannot swap the file after the check.

use std::{
    ffi::{CStr, OsStr},
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps},
    io::Errno,
};

/// The mode bits that may be set. Setuid and setgid are excluded, as they would outlast the
/// sandbox.
const PLAIN_MODE: u32 = 0o1777;

/// The sandboxed process whose system call the broker is handling.
pub struct Caller<'a> {
    pub pid: u32,
    pub writable: &'a [PathBuf],
}

impl Caller<'_> {
    pub fn perform(&self, call: libc::c_long, [a, b, c, d, ..]: [u64; 6]) -> io::Result<()> {
        let (file, mode) = match call {
            libc::SYS_utimensat => {
                let follows = d & libc::AT_SYMLINK_NOFOLLOW as u64 == 0;
                let file = self.open(a as i32, b, follows)?;
                let times = self.times(c)?;
                return Ok(rustix::fs::utimensat(CWD, name_of(&file), &times, AtFlags::empty())?);
            }
            libc::SYS_fchmod => (self.open(a as i32, 0, true)?, b),
            libc::SYS_fchmodat => (self.open(a as i32, b, true)?, c),
            _chmod => (self.open(libc::AT_FDCWD, a, true)?, b),
        };
        Ok(rustix::fs::chmod(name_of(&file), Mode::from_raw_mode(mode as u32 & PLAIN_MODE))?)
    }

    /// Opens the file that the caller's descriptor and path pointer name, if it is writable in the
    /// sandbox.
    fn open(&self, descriptor: i32, path: u64, follows: bool) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let start =
            if descriptor == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{descriptor}") };
        let mut full = self.proc_path(start);
        if path != 0 {
            let mut bytes = [0; libc::PATH_MAX as usize];
            let len = File::open(self.proc_path("mem"))?.read_at(&mut bytes, path)?;
            let text = CStr::from_bytes_until_nul(&bytes[..len]).map_err(|_| Errno::NAMETOOLONG)?;
            let path = Path::new(OsStr::from_bytes(text.to_bytes()));
            match path.strip_prefix("/proc/self") {
                Ok(rest) => full = self.proc_path(rest),
                Err(_) if text.is_empty() => {}
                Err(_) => full.push(path),
            }
        }
        let flags = if follows || path == 0 { flags } else { flags | OFlags::NOFOLLOW };
        let file = rustix::fs::open(full, flags, Mode::empty())?;
        let real = fs::read_link(name_of(&file))?;
        if self.writable.iter().any(|root| real.starts_with(root)) {
            Ok(file)
        } else {
            Err(Errno::ACCESS.into())
        }
    }

    fn times(&self, address: u64) -> io::Result<Timestamps> {
        let mut numbers = [0, libc::UTIME_NOW, 0, libc::UTIME_NOW].map(i64::to_ne_bytes);
        if address != 0 {
            File::open(self.proc_path("mem"))?
                .read_exact_at(numbers.as_flattened_mut(), address)?;
        }
        let time = |at: usize| Timespec {
            tv_sec: i64::from_ne_bytes(numbers[at]),
            tv_nsec: i64::from_ne_bytes(numbers[at + 1]),
        };
        Ok(Timestamps { last_access: time(0), last_modification: time(2) })
    }

    fn proc_path(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new("/proc").join(self.pid.to_string()).join(name)
    }
}

fn name_of(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
