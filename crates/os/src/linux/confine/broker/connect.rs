//! Connecting a socket, to a peer that the command may reach.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    os::fd::OwnedFd,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec},
    fs::OFlags,
    io::{Errno, Result},
    net::{AddressFamily, SocketAddrAny, SocketAddrUnix, SocketType, sockopt},
};

use super::{Area, Broker, Caller, Reply, errno, listeners, names, replace, sockets::Server};
use crate::confine::{NAME_SERVER, Route};

/// A connection to the broker's own listener takes no time, unless a firewall drops it.
const RELAY_TIMEOUT: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

impl Broker {
    pub(super) fn connect(
        &mut self,
        caller: &Caller,
        number: i32,
        address: u64,
        len: u32,
    ) -> Result<Reply> {
        let address = read_address(caller, address, len)?;
        let socket = self.sockets.take(caller, number)?.ok_or(Errno::ISCONN)?;
        let is_stream = sockopt::socket_type(&socket)? == SocketType::STREAM;
        let copy = rustix::io::fcntl_dupfd_cloexec(&socket, 0)?;
        let reply = match address.address_family() {
            AddressFamily::UNIX => self.connect_locally(caller, socket, address.try_into()?),
            AddressFamily::INET | AddressFamily::INET6 if is_stream => {
                self.connect_tcp(caller, number, socket, address.try_into()?)
            }
            AddressFamily::INET | AddressFamily::INET6 if is_for_names(&address) => {
                return self.connect_to_name_server(caller, number, &socket).map(|()| Reply::Done);
            }
            // Datagrams stay in the command's own network, or cannot be sent at all.
            _ => rustix::net::connect(&socket, &address).map(|()| Reply::Done),
        };
        if reply.as_ref().map_or_else(|errno| *errno != Errno::INPROGRESS, |_| !is_stream) {
            self.sockets.hold(caller, &copy)?;
        }
        reply
    }

    /// Any name server will do, since the machine's `resolv.conf` shows again when it is replaced.
    fn connect_to_name_server(&self, caller: &Caller, number: i32, socket: &OwnedFd) -> Result<()> {
        match self.has_namespaces() {
            true => rustix::net::connect(socket, &NAME_SERVER),
            false => self.replace(caller, number, socket, &names::connected_socket(self.guard)?),
        }
    }

    fn connect_locally(
        &self,
        caller: &Caller,
        socket: OwnedFd,
        address: SocketAddrUnix,
    ) -> Result<Reply> {
        let Some(path) = address.path_bytes() else {
            let name = address.abstract_name().unwrap_or_default().into();
            // A network namespace has abstract names of its own.
            if !self.has_namespaces() && !self.sockets.is_own(&Server::Abstract(name)) {
                return Err(Errno::CONNREFUSED);
            }
            return self.finish(caller, socket, move |it| rustix::net::connect(it, &address));
        };
        let file =
            self.resolve_path(caller, libc::AT_FDCWD, path, true)?.file.ok_or(Errno::NOENT)?;
        let path = file.path()?;
        let is_private =
            self.area(&path) == Area::Unguarded && !self.rules.access(&path).shows_real_files();
        if !is_private && !self.sockets.is_own(&Server::Path(file.identity())) {
            return Err(Errno::CONNREFUSED);
        }
        self.finish(caller, socket, move |it| {
            rustix::net::connect(it, &SocketAddrUnix::new(file.name())?)
        })
    }

    fn connect_tcp(
        &self,
        caller: &Caller,
        number: i32,
        socket: OwnedFd,
        written: SocketAddr,
    ) -> Result<Reply> {
        let peer = SocketAddr::new(written.ip().to_canonical(), written.port());
        let route = self.guard.route(peer, crate::host::is_own_address(peer.ip()));
        let is_outside = !self.has_namespaces() || replace::is_outside(&socket);
        let socket = match route {
            Route::Refuse => return Err(Errno::ACCESS),
            Route::Loopback => return self.connect_to_own(caller, socket, written, is_outside),
            _ if is_outside => socket,
            _ if rustix::net::getpeername(&socket).is_ok() => return Err(Errno::ISCONN),
            _ => {
                let outside = replace::socket_like(&socket)?;
                self.replace(caller, number, &socket, &outside)?;
                outside
            }
        };
        match route {
            Route::Relay => self.relay(&socket, written, peer),
            _ => self.finish(caller, socket, move |it| rustix::net::connect(it, &written)),
        }
    }

    fn connect_to_own(
        &self,
        caller: &Caller,
        socket: OwnedFd,
        written: SocketAddr,
        is_outside: bool,
    ) -> Result<Reply> {
        let target =
            if written.ip().to_canonical().is_loopback() { written } else { loopback(written) };
        let peer = SocketAddr::new(target.ip().to_canonical(), target.port());
        let guard = self.guard;
        if is_outside {
            let servers = listeners::accepting(peer)?;
            let is_own = |inode: &u64| self.sockets.is_own(&Server::Tcp(*inode));
            if !servers.iter().all(is_own) {
                guard.refused(peer);
            }
            if servers.is_empty() || !servers.iter().all(is_own) {
                return Err(Errno::CONNREFUSED);
            }
        }
        self.finish(caller, socket, move |socket| {
            let connected = rustix::net::connect(socket, &target);
            // On a loopback, a refusal has arrived by now even for a socket that does not wait.
            let is_refused = connected.is_err() && rustix::net::getpeername(socket).is_err();
            if is_refused
                && !is_outside
                && listeners::accepting(peer).is_ok_and(|it| !it.is_empty())
            {
                guard.refused(peer);
            }
            connected
        })
    }

    /// Connects a socket to the guard, through a listener that lasts for this one connection.
    fn relay(&self, socket: &OwnedFd, written: SocketAddr, peer: SocketAddr) -> Result<Reply> {
        let mut target = loopback(written);
        let listener = TcpListener::bind((target.ip().to_canonical(), 0)).map_err(errno)?;
        target.set_port(listener.local_addr().map_err(errno)?.port());
        match rustix::net::connect(socket, &target) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(errno) => return Err(errno),
        }
        let own = SocketAddr::try_from(rustix::net::getsockname(socket)?)?;
        loop {
            let mut waiting = [PollFd::new(&listener, PollFlags::IN)];
            if rustix::event::poll(&mut waiting, Some(&RELAY_TIMEOUT))? == 0 {
                return Err(Errno::TIMEDOUT);
            }
            let (stream, client) = listener.accept().map_err(errno)?;
            if (client.ip(), client.port()) == (own.ip().to_canonical(), own.port()) {
                self.guard.relay(peer, stream);
                return Ok(Reply::Done);
            }
        }
    }

    /// Makes the call on this thread if it cannot wait, and otherwise on another.
    fn finish(
        &self,
        caller: &Caller,
        socket: OwnedFd,
        connect: impl FnOnce(&OwnedFd) -> Result<()> + Send + 'static,
    ) -> Result<Reply> {
        let waits = !rustix::fs::fcntl_getfl(&socket)?.contains(OFlags::NONBLOCK);
        let work = move || connect(&socket).map(|()| Reply::Done);
        if waits { self.answer_later(caller, work) } else { work() }
    }
}

pub fn is_for_names(address: &SocketAddrAny) -> bool {
    SocketAddr::try_from(address.clone()).is_ok_and(|it| it.port() == NAME_SERVER.port())
}

/// The same port on the loopback, written for the same kind of socket.
fn loopback(address: SocketAddr) -> SocketAddr {
    let loopback: IpAddr = match address.ip() {
        IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(it) if it.to_ipv4_mapped().is_some() => {
            Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()
        }
        IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
    };
    SocketAddr::new(loopback, address.port())
}

#[expect(unsafe_code, reason = "rustix reads a raw address only so")]
pub fn read_address(caller: &Caller, address: u64, len: u32) -> Result<SocketAddrAny> {
    const FAMILY_BYTES: usize = size_of::<libc::sa_family_t>();
    if !(FAMILY_BYTES..=size_of::<libc::sockaddr_storage>()).contains(&(len as usize)) {
        return Err(Errno::INVAL);
    }
    let mut bytes = caller.read(address, len as usize)?;
    // rustix panics on an address that is too short or too long for its family.
    let lengths = match i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])) {
        libc::AF_INET => size_of::<libc::sockaddr_in>()..=usize::MAX,
        libc::AF_INET6 => size_of::<libc::sockaddr_in6>()..=usize::MAX,
        libc::AF_UNIX => FAMILY_BYTES + 1..=size_of::<libc::sockaddr_un>(),
        _ => 0..=usize::MAX,
    };
    if !lengths.contains(&bytes.len()) {
        return Err(Errno::INVAL);
    }
    // A path ends at its first zero or at the given length, and rustix wants one zero after it.
    if bytes[..FAMILY_BYTES] == (libc::AF_UNIX as u16).to_ne_bytes() && bytes[FAMILY_BYTES] != 0 {
        let len = bytes[FAMILY_BYTES..].iter().take_while(|&&byte| byte != 0).count();
        bytes.truncate(FAMILY_BYTES + len);
        bytes.push(0);
    }
    // SAFETY: that many bytes are there, and they are copied with no need for alignment.
    Ok(unsafe { SocketAddrAny::read(bytes.as_ptr().cast(), bytes.len() as _) })
}
