//! Notifications that a process has forked or exited.

use std::{
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
    ptr,
};

use rustix::process::Pid;

use super::check;

/// A kqueue. Its descriptor is readable while it holds an event.
pub struct Queue(OwnedFd);

impl Queue {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(check(libc::kqueue())?) }))
    }

    /// `notes` are `NOTE_*` flags. This fails if the process has ended.
    pub fn watch(&self, pid: Pid, notes: u32) -> io::Result<()> {
        let change = libc::kevent {
            ident: pid.as_raw_pid() as usize,
            filter: libc::EVFILT_PROC,
            flags: libc::EV_ADD | libc::EV_CLEAR,
            fflags: notes,
            ..NO_EVENT
        };
        // SAFETY: one change is given, and no event is asked for.
        check(unsafe {
            libc::kevent(self.as_raw_fd(), &change, 1, ptr::null_mut(), 0, ptr::null())
        })
        .map(drop)
    }

    /// Blocks until there is an event.
    pub fn wait(&self) {
        while self.take(None).is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {}
    }

    pub fn clear(&self) {
        let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        while self.take(Some(&at_once)).is_ok_and(|taken| taken > 0) {}
    }

    fn take(&self, timeout: Option<&libc::timespec>) -> io::Result<libc::c_int> {
        let mut event = NO_EVENT;
        let timeout = timeout.map_or(ptr::null(), ptr::from_ref);
        // SAFETY: there is room for one event, and the timeout is null or valid.
        check(unsafe { libc::kevent(self.as_raw_fd(), ptr::null(), 0, &mut event, 1, timeout) })
    }
}

impl AsRawFd for Queue {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

const NO_EVENT: libc::kevent =
    libc::kevent { ident: 0, filter: 0, flags: 0, fflags: 0, data: 0, udata: ptr::null_mut() };
