//! The thread that answers the system calls which the seccomp filter cannot decide by itself.

use std::{
    io::{self, IoSliceMut},
    mem::{self, MaybeUninit},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::{
    event::{PollFd, PollFlags},
    io::Errno,
    net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags},
};

use super::{Process, attributes::Caller};
use crate::confine::Rules;

const STACK_BYTES: usize = 128 << 10;

/// Serves the listener that will arrive on the socket, until no confined process is left.
pub fn serve(socket: UnixStream, rules: Rules) -> io::Result<()> {
    let serve = move || {
        let listener = receive(&socket)?;
        loop {
            let mut waiting = [PollFd::new(&listener, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut waiting, None)).ok()?;
            if !waiting[0].revents().contains(PollFlags::IN) {
                return Some(());
            }
            answer_one(&listener, &rules);
        }
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(serve).map(drop)
}

fn receive(socket: &UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let receive = || {
        rustix::net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    };
    rustix::io::retry_on_intr(receive).ok()?;
    let RecvAncillaryMessage::ScmRights(mut descriptors) = control.drain().next()? else {
        return None;
    };
    descriptors.next()
}

/// Receives one notification and responds to it. Either step fails if the process was interrupted
/// or killed, and then no response is needed.
#[expect(unsafe_code, reason = "rustix has no seccomp")]
fn answer_one(listener: &OwnedFd, rules: &Rules) {
    // SAFETY: it is plain numbers, and the kernel wants it zeroed.
    let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
    // SAFETY: the request fills a structure of this type.
    if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) }
        != 0
    {
        return;
    }
    let number = call.data.nr.into();
    let mut flags = 0;
    let done = match &rules.network_block {
        Some(block) if number == libc::SYS_socket => {
            if block.allows(|| Process::of_thread(call.pid).as_ref().map(Process::identity)) {
                // Continuing is safe, since the decision used no memory that the caller can change.
                flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
                Ok(())
            } else {
                Err(Errno::ACCESS.into())
            }
        }
        _ => Caller { pid: call.pid, writable: &rules.writable }.perform(number, call.data.args),
    };
    let error = done.map_or_else(|error| -error.raw_os_error().unwrap_or(libc::EPERM), |()| 0);
    let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
    // SAFETY: the request reads a structure of this type.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
}
