//! Carries a command's DNS queries to the guard, and the answers back.

use std::{net::UdpSocket, os::fd::OwnedFd, sync::Arc};

use rustix::{
    io::Result,
    net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType},
};

use super::spawn;
use crate::confine::Guard;

const MAX_QUERY_BYTES: usize = 1500;

/// Serves the name server's socket in a network namespace.
pub fn serve(socket: UdpSocket, guard: &'static dyn Guard) {
    let socket = Arc::new(socket);
    let mut query = [0; MAX_QUERY_BYTES];
    while let Ok((len, client)) = socket.recv_from(&mut query) {
        let socket = socket.clone();
        // A resolver asks again if it gets no answer.
        let _ = spawn(move || {
            if let Some(answer) = guard.resolve(&query[..len]) {
                let _ = socket.send_to(&answer, client);
            }
        });
    }
}

/// Makes a socket that acts like a UDP one that is connected to a name server. Unlike that, it can
/// send nowhere else.
pub fn connected_socket(guard: &'static dyn Guard) -> Result<OwnedFd> {
    let (ours, theirs) = rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?;
    spawn(move || {
        let mut query = [0; MAX_QUERY_BYTES];
        while let Ok((len @ 1.., _)) = rustix::net::recv(&ours, &mut query, RecvFlags::empty()) {
            if let Some(answer) = guard.resolve(&query[..len]) {
                let _ = rustix::net::send(&ours, &answer, SendFlags::NOSIGNAL);
            }
        }
    })?;
    Ok(theirs)
}
