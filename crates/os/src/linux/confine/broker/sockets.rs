//! Making sockets and listening on them, and the record of the command's own servers.

use std::{
    collections::{HashSet, VecDeque},
    os::fd::{AsRawFd, OwnedFd},
};

use rustix::{
    io::{Errno, Result},
    net::{AddressFamily, Shutdown, SocketAddrUnix, SocketFlags, SocketType, sockopt},
    process::{PidfdFlags, PidfdGetfdFlags},
};

use super::{
    Broker, Caller, Reply, checked,
    resolve::{Identity, identity},
};

/// A socket that is neither connected nor listening when this many newer ones are made is let go.
const MAX_HELD: usize = 64;
/// Past this, the record of servers starts again, and the older ones cannot be reached.
const MAX_SERVERS: usize = 100_000;

pub struct Sockets {
    /// Where the broker may not duplicate a caller's descriptor, it makes each socket itself, and
    /// holds it until its `connect` or `listen`.
    held: Option<VecDeque<Held>>,
    servers: HashSet<Server>,
}

struct Held {
    socket: OwnedFd,
    identity: Identity,
    process: u32,
}

#[derive(PartialEq, Eq, Hash)]
pub enum Server {
    /// The socket's inode.
    Tcp(u64),
    /// The file that stands for a local socket.
    Path(Identity),
    Abstract(Vec<u8>),
}

impl Sockets {
    /// In a debug build, `AC_AGENT_NO_PIDFD_GETFD` acts as a container's filter would.
    pub fn new() -> Self {
        let duplicate = || {
            let this = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty())?;
            rustix::process::pidfd_getfd(&this, this.as_raw_fd(), PidfdGetfdFlags::empty())
        };
        let is_off =
            cfg!(debug_assertions) && std::env::var_os("AC_AGENT_NO_PIDFD_GETFD").is_some();
        let held = (is_off || duplicate().is_err()).then(VecDeque::new);
        Self { held, servers: HashSet::new() }
    }

    pub fn can_duplicate(&self) -> bool {
        self.held.is_none()
    }

    pub fn is_own(&self, server: &Server) -> bool {
        self.servers.contains(server)
    }

    /// The socket behind a caller's descriptor. `None` means that it was taken before.
    pub fn take(&mut self, caller: &Caller, number: i32) -> Result<Option<OwnedFd>> {
        let Some(held) = &mut self.held else { return caller.duplicate(number).map(Some) };
        let wanted = identity(&rustix::fs::fstat(caller.locate_descriptor(number)?)?);
        let index = held.iter().position(|it| it.identity == wanted);
        Ok(index.and_then(|index| held.remove(index)).map(|it| it.socket))
    }

    /// Keeps a socket for a later call, if it could not be duplicated then.
    pub fn hold(&mut self, caller: &Caller, socket: &OwnedFd) -> Result<()> {
        let Some(held) = &mut self.held else { return Ok(()) };
        // One that the caller has closed would keep its port from being bound again.
        held.retain(Held::is_open);
        held.truncate(MAX_HELD - 1);
        let identity = identity(&rustix::fs::fstat(socket)?);
        let socket = rustix::io::fcntl_dupfd_cloexec(socket, 0)?;
        held.push_front(Held { socket, identity, process: caller.process()? });
        Ok(())
    }
}

impl Held {
    fn is_open(&self) -> bool {
        let entries = std::fs::read_dir(format!("/proc/{}/fd", self.process)).into_iter().flatten();
        let mut files = entries.flatten().filter_map(|entry| rustix::fs::stat(entry.path()).ok());
        files.any(|file| identity(&file) == self.identity)
    }
}

impl Broker {
    pub(super) fn socket(
        &mut self,
        caller: &Caller,
        family: i32,
        kind: i32,
        protocol: i32,
    ) -> Result<Reply> {
        let flags = SocketFlags::from_bits_truncate(kind.cast_unsigned() & !0xf);
        let kind = SocketType::from_raw(kind.cast_unsigned() & 0xf);
        let family = AddressFamily::from_raw(family as _);
        let is_local = family == AddressFamily::UNIX;
        if !is_local
            && let Some(block) = &self.rules.network_block
            && !block.allows(caller.process()?)
        {
            return Err(Errno::ACCESS);
        }
        let is_udp = match (kind, protocol) {
            _ if self.has_namespaces() => return Ok(Reply::Continue),
            _ if is_local => false,
            (SocketType::STREAM, 0 | libc::IPPROTO_TCP) => false,
            (SocketType::DGRAM, 0 | libc::IPPROTO_UDP) => true,
            _ => return Err(Errno::PROTONOSUPPORT),
        };
        if !is_udp && self.sockets.held.is_none() {
            return Ok(Reply::Continue);
        }
        let socket = rustix::net::socket_with(family, kind, flags | SocketFlags::CLOEXEC, None)?;
        if is_udp {
            // Each datagram can name its own peer, unseen by the broker, so none may be sent. The
            // socket still tells a program about interfaces and routes. This fails, and takes effect.
            let _ = rustix::net::shutdown(&socket, Shutdown::Write);
            keep_to_loopback(&socket)?;
        }
        self.sockets.hold(caller, &socket)?;
        Ok(Reply::File { file: socket, closes_on_exec: flags.contains(SocketFlags::CLOEXEC) })
    }

    pub(super) fn listen(&mut self, caller: &Caller, number: i32, backlog: i32) -> Result<Reply> {
        let Some(socket) = self.sockets.take(caller, number)? else { return Ok(Reply::Done) };
        let server = if sockopt::socket_domain(&socket)? == AddressFamily::UNIX {
            let address = SocketAddrUnix::try_from(rustix::net::getsockname(&socket)?)?;
            match (address.path_bytes(), address.abstract_name()) {
                (Some(path), _) => {
                    let entry = self.resolve_path(caller, libc::AT_FDCWD, path, true).ok();
                    entry.and_then(|entry| entry.file).map(|it| Server::Path(it.identity()))
                }
                (_, name) => name.map(|name| Server::Abstract(name.into())),
            }
        } else {
            if !self.has_namespaces() {
                keep_to_loopback(&socket)?;
            } else if super::replace::is_outside(&socket) {
                return Err(Errno::INVAL);
            }
            Some(Server::Tcp(rustix::fs::fstat(&socket)?.st_ino))
        };
        rustix::net::listen(&socket, backlog)?;
        if self.sockets.servers.len() >= MAX_SERVERS {
            self.sockets.servers.clear();
        }
        self.sockets.servers.extend(server);
        Ok(Reply::Done)
    }
}

/// Binds a socket to the loopback, so that no other machine can reach it. Undoing this takes a capability.
#[expect(unsafe_code, reason = "rustix cannot bind a socket to an interface")]
fn keep_to_loopback(socket: &OwnedFd) -> Result<()> {
    const LOOPBACK_INDEX: libc::c_int = 1;
    let (socket, option) = (socket.as_raw_fd(), libc::SO_BINDTOIFINDEX);
    let (mut index, mut len) = (0, size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: both calls take the address and the size of one integer.
    unsafe {
        checked(libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            option,
            (&raw mut index).cast(),
            &mut len,
        ))?;
        if index != LOOPBACK_INDEX {
            index = LOOPBACK_INDEX;
            checked(libc::setsockopt(
                socket,
                libc::SOL_SOCKET,
                option,
                (&raw const index).cast(),
                len,
            ))?;
        }
    }
    Ok(())
}
