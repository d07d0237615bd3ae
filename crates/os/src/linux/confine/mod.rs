//! Landlock for paths, signals and local sockets, and seccomp for what Landlock does not cover.
//!
//! Neither needs a privilege, a helper program or user namespaces, which Ubuntu and most containers
//! withhold.

mod attributes;
mod broker;
mod filter;
mod paths;

use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
    ptr,
};

use rustix::{
    net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags},
    thread::{CapabilitySet, CapabilitySets},
};

use super::Process;
use crate::{
    confine::{ProcessIdentity, Rules},
    unix::descendants,
};

/// From Linux 6.12, Landlock keeps signals and abstract sockets inside the sandbox.
const OLDEST_ABI: i64 = 6;
/// From Linux 7.1 it covers sockets that have a path. Before that, a job gets no such socket.
const SOCKET_PATH_ABI: i64 = 9;

pub fn available() -> Result<&'static str, String> {
    match abi() {
        _ if filter::ARCHITECTURE.is_none() => {
            Err("the sandbox is for x86-64 and 64-bit ARM".into())
        }
        OLDEST_ABI.. => Ok("landlock"),
        1.. => Err("the sandbox needs Linux 6.12 or later".into()),
        _ => Err("the sandbox needs Linux 6.12 or later, with Landlock enabled".into()),
    }
}

#[expect(unsafe_code, reason = "only the child may be confined, between fork and exec")]
pub fn apply(mut command: Command, rules: &Rules) -> io::Result<Command> {
    let covers_socket_paths = abi() >= SOCKET_PATH_ABI;
    let ruleset = paths::ruleset(rules, covers_socket_paths)?;
    let program = filter::program(rules, covers_socket_paths);
    let (ours, theirs) = UnixStream::pair()?;
    broker::serve(ours, rules.clone())?;
    // SAFETY: `enter` makes only system calls, and does not allocate.
    unsafe { command.pre_exec(move || enter(&ruleset, &program, &theirs)) };
    Ok(command)
}

#[expect(unsafe_code, reason = "rustix has no Landlock")]
pub fn restrict_thread(rules: &Rules) -> io::Result<()> {
    let ruleset = paths::ruleset(rules, false)?;
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: it takes a descriptor and flags.
    check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
        .map(drop)
}

pub fn descendant_identities() -> Vec<ProcessIdentity> {
    let this = rustix::process::getpid();
    descendants::find(|process| process.pid == this)
        .iter()
        .flatten()
        .map(Process::identity)
        .collect()
}

/// Sandboxes this process, and sends the seccomp listener to the broker in the parent.
#[expect(unsafe_code, reason = "rustix has neither Landlock nor seccomp")]
fn enter(ruleset: &OwnedFd, program: &[libc::sock_filter], parent: &UnixStream) -> io::Result<()> {
    let none = CapabilitySet::empty();
    rustix::thread::set_no_new_privs(true)?;
    // Root would otherwise keep ways around every rule.
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    // SAFETY: it takes a descriptor and flags.
    check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })?;
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    let operation = libc::SECCOMP_SET_MODE_FILTER;
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // SAFETY: the kernel only reads the program, and the descriptor that it returns is new.
    let listener = unsafe {
        OwnedFd::from_raw_fd(check(libc::syscall(
            libc::SYS_seccomp,
            operation,
            flags,
            &raw const program,
        ))? as i32)
    };
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let descriptors = [listener.as_fd()];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(parent, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

/// The kernel's version of Landlock. A debug build lowers it to `AC_AGENT_LANDLOCK_ABI`.
#[expect(unsafe_code, reason = "the landlock crate keeps this to itself")]
fn abi() -> i64 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag it reads no memory.
    let kernel = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0usize, VERSION)
    };
    let lowered = std::env::var("AC_AGENT_LANDLOCK_ABI").ok().filter(|_| cfg!(debug_assertions));
    lowered.and_then(|abi| abi.parse().ok()).map_or(kernel, |abi| kernel.min(abi))
}

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
