//! Puts a socket of the broker's in the place of one of the caller's.
//!
//! A command with its own network gets each connection to the outside in this way. Its bytes then
//! go straight to the peer, with no copying.

#![expect(unsafe_code, reason = "rustix has no options by number, and no descriptors by number")]

use std::{
    fs,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    sync::LazyLock,
    thread,
};

use libc::{IPPROTO_TCP, SOL_SOCKET, c_int};
use rustix::{
    fs::OFlags,
    io::{Errno, Result},
    net::{AddressFamily, SocketFlags, SocketType, sockopt},
    thread::UnshareFlags,
};

use super::{Broker, Caller, checked, errno};

/// What programs set before they connect. Buffer sizes are left to the kernel's own tuning.
const OPTIONS: [(c_int, c_int); 9] = [
    (SOL_SOCKET, libc::SO_KEEPALIVE),
    (SOL_SOCKET, libc::SO_LINGER),
    (SOL_SOCKET, libc::SO_RCVTIMEO),
    (SOL_SOCKET, libc::SO_SNDTIMEO),
    (IPPROTO_TCP, libc::TCP_KEEPCNT),
    (IPPROTO_TCP, libc::TCP_KEEPIDLE),
    (IPPROTO_TCP, libc::TCP_KEEPINTVL),
    (IPPROTO_TCP, libc::TCP_NODELAY),
    (IPPROTO_TCP, libc::TCP_USER_TIMEOUT),
];
const SO_NETNS_COOKIE: c_int = 71;

/// An epoll instance of the caller's, and what it was told of the old socket.
struct Watch {
    epoll: OwnedFd,
    event: libc::epoll_event,
}

/// Whether a socket belongs to the broker's network.
pub fn is_outside(socket: &OwnedFd) -> bool {
    static OURS: LazyLock<Option<Vec<u8>>> = LazyLock::new(|| {
        option(&new_tcp_socket(AddressFamily::INET).ok()?, SOL_SOCKET, SO_NETNS_COOKIE)
    });
    OURS.is_none() || option(socket, SOL_SOCKET, SO_NETNS_COOKIE) == *OURS
}

/// Makes a TCP socket in the broker's network, with the options of another.
pub fn socket_like(old: &OwnedFd) -> Result<OwnedFd> {
    let new = new_tcp_socket(sockopt::socket_domain(old)?)?;
    for (level, name) in OPTIONS {
        if let Some(value) = option(old, level, name) {
            let (address, len) = (value.as_ptr().cast(), value.len() as libc::socklen_t);
            // SAFETY: the value is as long as is said.
            unsafe { libc::setsockopt(new.as_raw_fd(), level, name, address, len) };
        }
    }
    Ok(new)
}

impl Broker {
    pub(super) fn replace(
        &self,
        caller: &Caller,
        number: i32,
        old: &OwnedFd,
        new: &OwnedFd,
    ) -> Result<()> {
        let flags = caller.descriptor_flags(number)?;
        rustix::fs::fcntl_setfl(new, flags & OFlags::NONBLOCK)?;
        let watches = watches(caller, number, rustix::fs::fstat(old)?.st_ino);
        self.listener.replace(
            &caller.call,
            number,
            new.as_fd(),
            flags.contains(OFlags::CLOEXEC),
        )?;
        if watches.is_empty() {
            return Ok(());
        }
        thread::scope(|scope| {
            let thread =
                thread::Builder::new().spawn_scoped(scope, || renew(&watches, number, new));
            thread.map_err(errno)?.join().unwrap_or(Err(Errno::IO))
        })
    }
}

/// Finds where the caller waits on the old socket already, as nginx and Asio do.
fn watches(caller: &Caller, number: i32, inode: u64) -> Vec<Watch> {
    let entries = fs::read_dir(caller.proc_path("fd")).into_iter().flatten().flatten();
    let is_epoll = |entry: &fs::DirEntry| {
        fs::read_link(entry.path()).is_ok_and(|it| it.as_os_str() == "anon_inode:[eventpoll]")
    };
    let (number, inode) = (number.to_string(), format!("ino:{inode:x}"));
    let watch = |entry: fs::DirEntry| {
        let epoll = entry.file_name().to_str()?.parse().ok()?;
        let event =
            caller.proc_file(&format!("fdinfo/{epoll}")).lines().find_map(|line| {
                match line.split_whitespace().collect::<Vec<_>>()[..] {
                    ["tfd:", watched, _, events, _, data, _, file, ..]
                        if watched == number && file == inode =>
                    {
                        Some(libc::epoll_event {
                            events: u32::from_str_radix(events, 16).ok()?,
                            u64: u64::from_str_radix(data, 16).ok()?,
                        })
                    }
                    _ => None,
                }
            })?;
        Some(Watch { epoll: caller.duplicate(epoll).ok()?, event })
    };
    entries.filter(is_epoll).filter_map(watch).collect()
}

/// Epoll knows a file together with its number, so the socket must have the caller's number here.
fn renew(watches: &[Watch], number: i32, socket: &OwnedFd) -> Result<()> {
    // SAFETY: this thread gets a table of descriptors to itself, changes only that, and then ends.
    unsafe {
        rustix::thread::unshare_unsafe(UnshareFlags::FILES)?;
        let above =
            |it: &Watch| checked(libc::fcntl(it.epoll.as_raw_fd(), libc::F_DUPFD, number + 1));
        let epolls = watches.iter().map(above).collect::<Result<Vec<_>>>()?;
        checked(libc::dup2(socket.as_raw_fd(), number))?;
        for (epoll, watch) in epolls.into_iter().zip(watches) {
            checked(libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, number, &mut { watch.event }))?;
        }
    }
    Ok(())
}

fn new_tcp_socket(family: AddressFamily) -> Result<OwnedFd> {
    rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)
}

fn option(socket: &OwnedFd, level: c_int, name: c_int) -> Option<Vec<u8>> {
    let mut value = [0; size_of::<libc::timeval>()];
    let mut len = if name == SO_NETNS_COOKIE { size_of::<u64>() } else { value.len() } as _;
    // SAFETY: the buffer is at least as long as is said.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, name, value.as_mut_ptr().cast(), &mut len)
    };
    checked(result).ok().map(|_| value[..len as usize].to_vec())
}
