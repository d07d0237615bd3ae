//! The inside of a command's network namespace, which has a loopback and nothing else.

use std::{
    fs::File,
    io::{self, Read},
    mem,
    net::{Ipv4Addr, Shutdown, TcpStream, UdpSocket},
    os::{
        fd::{AsFd, AsRawFd},
        unix::net::{UnixListener, UnixStream},
    },
    thread,
};

use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::{channel, check, context};
use crate::confine::NAME_SERVER;

/// A resolver asks for IPv4 addresses only if the machine has one other than 127.0.0.1.
const SECOND_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

/// Makes the namespace, sends it to the init, and returns the name server's socket in it.
///
/// This takes about as long as the init's mounts do, so the broker does it meanwhile.
#[expect(unsafe_code, reason = "rustix marks unshare so, for flags that are not used here")]
pub fn create(init: &UnixStream) -> io::Result<UdpSocket> {
    let create = || {
        // SAFETY: the table of descriptors is not unshared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }
            .map_err(context("namespaces are not allowed"))?;
        let name_server = set_up_loopback()?;
        // An init that is gone has said why.
        let _ = channel::send(init, File::open("/proc/thread-self/ns/net")?.as_fd());
        Ok(name_server)
    };
    // No thread can return to the machine's network, so this one ends.
    thread::scope(|scope| {
        let joined = thread::Builder::new().spawn_scoped(scope, create)?.join();
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Moves the init into the namespace that [`create`] has made.
pub fn enter(broker: &UnixStream) -> io::Result<()> {
    let namespace = channel::receive(broker).ok_or(io::ErrorKind::BrokenPipe)?;
    let kind = Some(LinkNameSpaceType::Network);
    Ok(rustix::thread::move_into_link_name_space(namespace.as_fd(), kind)?)
}

/// Brings the loopback up, and returns the name server's socket.
#[expect(unsafe_code, reason = "rustix cannot configure an interface")]
fn set_up_loopback() -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let configure = |name: &[u8], request, value| {
        // SAFETY: zeros are a valid structure, which is of the type that both requests read.
        unsafe {
            let mut interface: libc::ifreq = mem::zeroed();
            for (slot, &byte) in interface.ifr_name.iter_mut().zip(name) {
                *slot = byte as _;
            }
            interface.ifr_ifru = value;
            check(libc::ioctl(socket.as_raw_fd(), request as _, &raw const interface).into())
        }
    };
    configure(
        b"lo",
        libc::SIOCSIFFLAGS,
        libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ },
    )
    .map_err(context("a network namespace cannot be set up"))?;
    let mut address = libc::sockaddr { sa_family: libc::AF_INET as _, sa_data: [0; 14] };
    address.sa_data[2..6].copy_from_slice(&SECOND_ADDRESS.octets().map(|byte| byte as _));
    configure(b"lo:1", libc::SIOCSIFADDR, libc::__c_anonymous_ifr_ifru { ifru_addr: address })?;
    UdpSocket::bind(NAME_SERVER)
}

/// Connects each client to the port that it names. The clients are the agent's own processes.
pub fn serve_inbound(listener: UnixListener) {
    spawn(move || {
        for client in listener.incoming().map_while(Result::ok) {
            spawn(move || drop(carry(client)));
        }
    });
}

fn carry(mut client: UnixStream) -> io::Result<()> {
    let mut port = [0; 2];
    client.read_exact(&mut port)?;
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, u16::from_be_bytes(port)))?;
    server.set_nodelay(true)?;
    let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
    spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
    let _ = io::copy(&mut server, &mut client);
    client.shutdown(Shutdown::Write)
}

/// With no thread to be had, the client finds its connection closed.
fn spawn(work: impl FnOnce() + Send + 'static) {
    let _ = thread::Builder::new().spawn(work);
}
