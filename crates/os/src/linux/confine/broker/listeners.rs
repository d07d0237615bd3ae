//! Asks the kernel which TCP sockets listen on a port of the broker's network.
//!
//! The tables in `/proc` say the same, but reading them takes milliseconds.

use std::net::{IpAddr, SocketAddr};

use rustix::{
    io::{Errno, Result},
    net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink},
};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;
/// The sizes of `nlmsghdr` and `inet_diag_req_v2`.
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = HEADER_BYTES + 56;
/// Where an `inet_diag_msg` has its socket's port, address and inode.
const PORT_AT: usize = HEADER_BYTES + 4;
const ADDRESS_AT: usize = HEADER_BYTES + 8;
const INODE_AT: usize = HEADER_BYTES + 68;

/// The inodes of the sockets that could accept a connection to an address of this machine.
pub fn accepting(peer: SocketAddr) -> Result<Vec<u64>> {
    let listed = [libc::AF_INET, libc::AF_INET6].map(|family| on_port(family, peer.port()));
    let listed = match listed {
        [Ok(v4), Ok(v6)] => [v4, v6].concat(),
        // A kernel can be built without this interface.
        _ => crate::ports::tcp_listeners_on(peer.port()).map_err(super::errno)?,
    };
    let accepts = |address: IpAddr| match address.to_canonical() {
        IpAddr::V4(any) if any.is_unspecified() => peer.is_ipv4(),
        address => address.is_unspecified() || address == peer.ip(),
    };
    Ok(listed.into_iter().filter(|it| accepts(it.0)).map(|(_, inode)| inode).collect())
}

fn on_port(family: libc::c_int, port: u16) -> Result<Vec<(IpAddr, u64)>> {
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    let mut request = [
        &(REQUEST_BYTES as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
        &[0; 8],
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &(1u32 << TCP_LISTEN).to_ne_bytes(),
        &port.to_be_bytes(),
    ]
    .concat();
    request.resize(REQUEST_BYTES, 0);
    rustix::net::send(&socket, &request, SendFlags::empty())?;
    let mut found = Vec::new();
    let mut buffer = vec![0; 32 << 10];
    loop {
        let (len, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = &buffer[..len];
        while !rest.is_empty() {
            let len = u32::from_ne_bytes(field(rest, 0)?) as usize;
            match i32::from(u16::from_ne_bytes(field(rest, 4)?)) {
                libc::NLMSG_DONE if field(rest, HEADER_BYTES)? == [0; 4] => return Ok(found),
                libc::NLMSG_DONE | libc::NLMSG_ERROR => return Err(Errno::IO),
                _ if u16::from_be_bytes(field(rest, PORT_AT)?) != port => {}
                _ => {
                    let address = match family {
                        libc::AF_INET => field::<4>(rest, ADDRESS_AT)?.into(),
                        _ => field::<16>(rest, ADDRESS_AT)?.into(),
                    };
                    found.push((address, u32::from_ne_bytes(field(rest, INODE_AT)?).into()));
                }
            }
            rest = rest.get(len.max(HEADER_BYTES).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn field<const N: usize>(message: &[u8], at: usize) -> Result<[u8; N]> {
    message.get(at..).and_then(|rest| rest.first_chunk().copied()).ok_or(Errno::IO)
}
