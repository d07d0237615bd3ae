//! Opens the files that set up a user namespace inside the sandbox, as Chromium makes for itself.
//!
//! The kernel heeds them only if they were opened in that namespace or in its parent. A process with
//! threads cannot change its own, so a child opens them.

use std::{
    ffi::CString,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::Path,
};

use rustix::{
    fs::{Mode, OFlags},
    io::{Errno, Result},
    process::{Pid, WaitOptions},
    thread::LinkNameSpaceType,
};

use super::{Caller, checked, errno, resolve::Found};
use crate::unix::descriptors;

const FILES: [&str; 4] = ["gid_map", "projid_map", "setgroups", "uid_map"];

pub fn is_one(path: &Path) -> bool {
    path.starts_with("/proc") && FILES.iter().any(|name| path.ends_with(name))
}

#[expect(unsafe_code, reason = "neither std nor rustix can fork")]
pub fn open_as(caller: &Caller, file: &Found, flags: OFlags) -> Result<OwnedFd> {
    let read = OFlags::RDONLY | OFlags::CLOEXEC;
    let namespace = rustix::fs::open(caller.proc_path("ns/user"), read, Mode::empty())?;
    let name = CString::new(file.name()).map_err(|_| Errno::INVAL)?;
    let (ours, theirs) = UnixStream::pair().map_err(errno)?;
    // SAFETY: the child makes only system calls, and does not allocate.
    let Some(child) = Pid::from_raw(checked(unsafe { libc::fork() })?) else {
        // This fails if the caller is in our own namespace, which is then the right one.
        let _ = rustix::thread::move_into_link_name_space(
            namespace.as_fd(),
            Some(LinkNameSpaceType::User),
        );
        let opened = rustix::fs::open(&*name, flags & OFlags::ACCMODE, Mode::empty());
        let _ = opened.map(|file| descriptors::send(&theirs, file.as_fd()));
        // SAFETY: this ends the child without running anything of the parent's.
        unsafe { libc::_exit(0) }
    };
    drop(theirs);
    let opened = descriptors::receive(&ours);
    rustix::process::waitpid(Some(child), WaitOptions::empty())?;
    opened.ok_or(Errno::ACCESS)
}
