//! Carries a command's DNS queries to the guard, and the answers back.

use std::{
    collections::VecDeque,
    fs::File,
    net::UdpSocket,
    os::{fd::OwnedFd, unix::fs::FileExt},
    sync::Arc,
};

use rustix::{
    io::Result,
    net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt},
};

use super::{
    Broker, Caller, Reply,
    connect::{is_for_names, read_address},
    errno,
    resolve::{Identity, identity},
    spawn,
};
use crate::confine::Guard;

const MAX_QUERY_BYTES: usize = 1500;
/// A look-up lasts for a moment, so only the newest sockets are remembered.
const MAX_RESOLVERS: usize = 256;

/// The sockets that were never connected, each with the address that its first query was sent to.
///
/// musl's resolver works so, and takes an answer only if it came from that address.
pub type Resolvers = VecDeque<(Identity, Vec<u8>)>;

impl Broker {
    /// Every send may continue, since no UDP socket of the command's can send anything.
    pub(super) fn send_to(
        &mut self,
        caller: &Caller,
        number: i32,
        address: u64,
        len: u32,
    ) -> Result<Reply> {
        if read_address(caller, address, len).is_ok_and(|it| is_for_names(&it))
            && let Some(socket) = self.sockets.take(caller, number)?
            && sockopt::socket_type(&socket)? == SocketType::DGRAM
        {
            let connected = connected_socket(self.guard)?;
            self.replace(caller, number, &socket, &connected)?;
            let known =
                (identity(&rustix::fs::fstat(connected)?), caller.read(address, len as usize)?);
            self.resolvers.truncate(MAX_RESOLVERS - 1);
            self.resolvers.push_front(known);
        }
        Ok(Reply::Continue)
    }

    /// Writes the name server's address where a resolver expects an answer's sender. The kernel
    /// leaves that place alone, since the other end of the socket has no name.
    pub(super) fn name_sender(
        &self,
        caller: &Caller,
        number: i32,
        place: impl FnOnce() -> Result<u64>,
    ) -> Result<Reply> {
        let server = || {
            let socket = rustix::fs::fstat(caller.locate_descriptor(number).ok()?).ok()?;
            self.resolvers
                .iter()
                .find(|(it, _)| *it == identity(&socket))
                .map(|(_, address)| address)
        };
        if !self.resolvers.is_empty() && server().is_some() {
            let memory =
                File::options().write(true).open(caller.proc_path("mem")).map_err(errno)?;
            // Asked again, since the caller's id could have passed to another process.
            if let Some(address) = server() {
                let _ = memory.write_all_at(address, place()?);
            }
        }
        Ok(Reply::Continue)
    }
}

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
