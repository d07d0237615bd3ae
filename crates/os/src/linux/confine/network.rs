//! The inside of a command's network namespace, which has a loopback and nothing else.

use std::{
    fs::File,
    io::{self, Read, Write},
    mem,
    net::{Ipv4Addr, TcpStream, UdpSocket},
    os::{
        fd::{AsFd, AsRawFd},
        unix::net::{UnixListener, UnixStream},
    },
    path::Path,
    thread,
    time::Duration,
};

use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::{check, context};
use crate::{
    confine::NAME_SERVER,
    unix::{descriptors, ipc},
};

/// A resolver asks for IPv4 addresses only if the machine has one other than 127.0.0.1.
const SECOND_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
/// A server whose backlog is full, or a command that is frozen, does not answer.
const INBOUND_TIMEOUT: Duration = Duration::from_secs(30);

/// Makes the namespace, sends it to the init, and returns the name server's socket in it.
///
/// This takes about as long as the init's mounts do, so the broker does it meanwhile.
#[expect(unsafe_code, reason = "rustix marks unshare so, for flags that are not used here")]
pub fn create(init: &UnixStream) -> io::Result<UdpSocket> {
    let create = || {
        // SAFETY: the table of descriptors is not unshared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }
            .map_err(context("namespaces are not allowed"))?;
        let (name_server, namespace) =
            (set_up_loopback()?, File::open("/proc/thread-self/ns/net")?);
        // An init that is gone has said why.
        let _ = descriptors::send(init, namespace.as_fd());
        Ok(name_server)
    };
    // No thread can return to the machine's network, so this one ends.
    thread::scope(|scope| {
        let creating = thread::Builder::new().spawn_scoped(scope, create)?;
        creating.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Moves the init into the namespace that [`create`] has made.
pub fn enter(broker: &UnixStream) -> io::Result<()> {
    let namespace = descriptors::receive(broker).ok_or(io::ErrorKind::BrokenPipe)?;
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

/// Gives each client a connection to the port that it names. The clients are the agent's own processes.
pub fn serve_inbound(listener: UnixListener) {
    spawn(move || {
        for client in listener.incoming().map_while(Result::ok) {
            spawn(move || drop(connect_for(client)));
        }
    });
}

fn connect_for(mut client: UnixStream) -> io::Result<()> {
    let mut port = [0; 2];
    client.read_exact(&mut port)?;
    let server = TcpStream::connect(&crate::ports::loopback(u16::from_be_bytes(port))[..])?;
    descriptors::send(&client, server.as_fd())
}

/// The client's side of [`serve_inbound`]. It blocks.
pub fn connect_inside(inbound: &Path, port: u16) -> io::Result<TcpStream> {
    let mut init = ipc::connect_blocking(inbound)?;
    init.set_read_timeout(Some(INBOUND_TIMEOUT))?;
    init.write_all(&port.to_be_bytes())?;
    Ok(descriptors::receive(&init).ok_or(io::ErrorKind::ConnectionRefused)?.into())
}

/// With no thread to be had, the client finds its connection closed.
fn spawn(work: impl FnOnce() + Send + 'static) {
    let _ = thread::Builder::new().spawn(work);
}
