//! Receiving calls from a seccomp listener, and replying to them.

#![expect(unsafe_code, reason = "rustix has no seccomp")]

use std::{
    collections::VecDeque,
    mem,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    sync::{Mutex, MutexGuard, PoisonError},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec},
    io::Result,
};

use super::checked;

/// From Linux 6.6, this switches straight between a caller and the broker.
const SYNC_WAKE_UP: libc::c_ulong = 1;
const MAX_UNDELIVERED: usize = 16;

pub struct Listener {
    descriptor: OwnedFd,
    /// Before Linux 5.19, a signal can interrupt a call that has been made already. The call then
    /// comes again, and must get the first reply.
    undelivered: Mutex<VecDeque<(Call, Reply)>>,
}

#[derive(Debug, Clone, Copy)]
pub struct Call {
    id: u64,
    pub thread: u32,
    pub number: libc::c_long,
    pub args: [u64; 6],
}

pub enum Reply {
    Done,
    /// The call returns this.
    Number(i32),
    /// The kernel makes the call, with the arguments that it finds then.
    Continue,
    /// The call returns a new descriptor for this file.
    File {
        file: OwnedFd,
        closes_on_exec: bool,
    },
    /// Another thread will reply.
    Later,
}

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
        // SAFETY: the request takes a number.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), request, SYNC_WAKE_UP) };
        Self { descriptor, undelivered: Mutex::default() }
    }

    /// Returns whether the time has passed with nothing to receive.
    pub fn stays_idle(&self, time: &Timespec) -> bool {
        rustix::event::poll(&mut [PollFd::new(&self.descriptor, PollFlags::IN)], Some(time))
            == Ok(0)
    }

    /// Waits for a call, and returns `None` once no confined process is left.
    pub fn receive(&self) -> Option<Call> {
        loop {
            // SAFETY: it is plain numbers, and the kernel wants it zeroed.
            let mut raw: libc::seccomp_notif = unsafe { mem::zeroed() };
            if self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut raw).is_err() {
                let mut waiting = [PollFd::new(&self.descriptor, PollFlags::IN)];
                let _ = rustix::event::poll(&mut waiting, None);
                if waiting[0].revents().contains(PollFlags::HUP) {
                    return None;
                }
                continue;
            }
            let call = Call {
                id: raw.id,
                thread: raw.pid,
                number: raw.data.nr.into(),
                args: raw.data.args,
            };
            let mut undelivered = self.undelivered();
            let earlier = undelivered.iter().position(|(it, _)| it.thread == call.thread);
            let earlier = earlier.and_then(|index| undelivered.remove(index));
            drop(undelivered);
            match earlier {
                Some((it, reply)) if (it.number, it.args) == (call.number, call.args) => {
                    self.reply(&call, Ok(reply));
                }
                _ => return Some(call),
            }
        }
    }

    pub fn reply(&self, call: &Call, reply: Result<Reply>) {
        let respond = |val: i32, error: i32, flags| {
            let mut response =
                libc::seccomp_notif_resp { id: call.id, val: val.into(), error, flags };
            self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response)
        };
        let sent = match &reply {
            Ok(Reply::Later) => return,
            Ok(Reply::Continue) => respond(0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Err(errno) => respond(0, -errno.raw_os_error(), 0),
            Ok(Reply::Done) => respond(0, 0, 0),
            Ok(Reply::Number(number)) => respond(*number, 0, 0),
            Ok(Reply::File { file, closes_on_exec }) => {
                let flags = libc::SECCOMP_ADDFD_FLAG_SEND as u32;
                self.add(call, file.as_raw_fd(), 0, flags, *closes_on_exec)
                    .or_else(|errno| respond(0, -errno.raw_os_error(), 0))
            }
        };
        if let (Err(_), Ok(reply @ (Reply::Done | Reply::File { .. }))) = (sent, reply)
            && rustix::fs::stat(format!("/proc/{}/cwd", call.thread)).is_ok()
        {
            let mut undelivered = self.undelivered();
            undelivered.truncate(MAX_UNDELIVERED - 1);
            undelivered.push_front((*call, reply));
        }
    }

    /// Makes one of the caller's descriptors stand for another file.
    pub fn replace(
        &self,
        call: &Call,
        number: i32,
        file: BorrowedFd<'_>,
        closes_on_exec: bool,
    ) -> Result<()> {
        let flags = libc::SECCOMP_ADDFD_FLAG_SETFD as u32;
        self.add(call, file.as_raw_fd(), number, flags, closes_on_exec)
    }

    fn add(&self, call: &Call, from: i32, to: i32, flags: u32, closes_on_exec: bool) -> Result<()> {
        let mut addition = libc::seccomp_notif_addfd {
            id: call.id,
            flags,
            srcfd: from.cast_unsigned(),
            newfd: to.cast_unsigned(),
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition)
    }

    fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<()> {
        // SAFETY: each caller passes the structure that its request takes.
        checked(unsafe { libc::ioctl(self.descriptor.as_raw_fd(), request, &raw mut *argument) })
            .map(drop)
    }

    fn undelivered(&self) -> MutexGuard<'_, VecDeque<(Call, Reply)>> {
        self.undelivered.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
