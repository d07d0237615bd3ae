//! The two Linux backends. Each runs a command below two helper processes.
//!
//! - The *broker* stays outside the sandbox. A seccomp filter sends it the calls that depend on
//!   their arguments, and it makes them in the command's place.
//! - The *init* is the broker's child. It builds the sandbox, starts the command and reaps orphans.
//!
//! Both start, and make the mounts that every sandbox has, while the caller still works the rules out.

mod broker;
mod filter;
mod init;
mod landlock;
mod mounts;
mod network;
mod setup;
mod signals;
pub(super) mod status;

use std::{
    fs,
    io::{self, PipeWriter},
    ops::Range,
    os::{fd::AsRawFd, unix::net::UnixStream},
    process::ExitStatus,
};

use rustix::{
    process::{Pid, Signal, WaitOptions},
    thread::{CapabilitySet, CapabilitySets, UnshareFlags},
};

pub use self::{landlock::restrict_thread, network::connect_inside};
use crate::confine::{Backend, Confined, Helper};

pub fn run(helper: &Helper, load: impl FnOnce() -> io::Result<Confined>) -> io::Result<ExitStatus> {
    if filter::ARCHITECTURE.is_none() {
        return Err(io::Error::other("the sandbox is for x86-64 and 64-bit ARM"));
    }
    signals::block_all();
    if helper.is_supervised {
        // The supervisor takes this status only if the init has given none.
        return run_broker(helper, load, &status::inherited()?).map(|()| status::killed());
    }
    let (statuses, status_pipe) = io::pipe()?;
    run_broker(helper, load, &status_pipe)?;
    drop(status_pipe);
    Ok(status::read_blocking(statuses).unwrap_or_else(status::killed))
}

/// Starts the init, and serves the command until the init has exited.
fn run_broker(
    helper: &Helper,
    load: impl FnOnce() -> io::Result<Confined>,
    status_pipe: &PipeWriter,
) -> io::Result<()> {
    // In a user namespace, root could no longer read the logins in another user's home.
    let load: Box<dyn FnOnce() -> _> = match rustix::process::geteuid().is_root() {
        true => Box::new(load().map(|confined| || Ok(confined))?),
        false => Box::new(load),
    };
    let mut namespaces = 0;
    if helper.backend == Backend::Namespaces {
        enter_user_namespace().map_err(context("user namespaces are not allowed"))?;
        namespaces = libc::CLONE_NEWPID | libc::CLONE_NEWNS | libc::CLONE_NEWIPC;
    } else {
        landlock::check()?;
    }
    let (ours, theirs) = UnixStream::pair()?;
    let Some(init) = fork(namespaces).map_err(context("namespaces are not allowed"))? else {
        drop(ours);
        init::main(helper, &theirs, status_pipe)
    };
    drop(theirs);
    // The broker opens files for the command, so it must have no more right to them. In a user
    // namespace, the one that it keeps covers only the command's processes.
    let kept = if namespaces == 0 { CapabilitySet::empty() } else { CapabilitySet::SYS_PTRACE };
    let serve = || {
        let Confined { rules, command, guard } = load()?;
        setup::send(&ours, &rules, &command)?;
        let name_server =
            helper.backend.has_mounts().then(|| network::create(&ours)).transpose()?;
        keep_capabilities(kept)?;
        broker::start(rules, guard, init, name_server, &ours)
    };
    let drafts = serve().inspect_err(|_| {
        let _ = rustix::process::kill_process(init, Signal::KILL);
        let _ = rustix::process::waitpid(Some(init), WaitOptions::empty());
    })?;
    if helper.is_supervised {
        close_stdio();
        // The init hangs up before its exit, which takes a while. The supervisor reaps it.
        let _ = io::copy(&mut &ours, &mut io::sink());
    } else {
        pass_signals_until_exit(init);
    }
    drafts.publish_closed();
    Ok(())
}

fn pass_signals_until_exit(init: Pid) {
    loop {
        match signals::next() {
            Signal::CHILD => match rustix::process::waitpid(Some(init), WaitOptions::NOHANG) {
                Ok(None) => {}
                Ok(Some(_)) | Err(_) => return,
            },
            signal => drop(rustix::process::kill_process(init, signal)),
        }
    }
}

/// Enters a new user namespace, as the same user and group.
#[expect(unsafe_code, reason = "rustix marks unshare so, for flags that are not used here")]
fn enter_user_namespace() -> io::Result<()> {
    let user = rustix::process::geteuid().as_raw();
    let group = rustix::process::getegid().as_raw();
    // SAFETY: the table of descriptors is not unshared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER) }?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Forks, into new namespaces if any are named. The child gets `None`.
#[expect(unsafe_code, reason = "neither std nor rustix can fork")]
fn fork(namespaces: libc::c_int) -> io::Result<Option<Pid>> {
    // SAFETY: there is one thread, and with no stack given the child continues on a copy of ours.
    // `unshare` will not do: a process that has left its PID namespace can start no thread.
    let child = unsafe {
        match namespaces {
            0 => libc::fork().into(),
            _ => libc::syscall(libc::SYS_clone, namespaces | libc::SIGCHLD, 0, 0, 0, 0),
        }
    };
    Ok(Pid::from_raw(check(child)? as i32))
}

/// Drops this thread's other capabilities for good. Root would keep ways around every rule.
fn keep_capabilities(kept: CapabilitySet) -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}

/// Locks or unlocks some bytes for one open file, and waits if another has them.
pub fn set_range_lock(file: &fs::File, range: &Range<i64>, is_locked: bool) -> io::Result<()> {
    let kind = if is_locked { libc::F_WRLCK } else { libc::F_UNLCK };
    lock_range(file, range, libc::F_OFD_SETLKW, kind)
}

#[expect(unsafe_code, reason = "rustix locks only whole files")]
fn lock_range(
    file: &impl AsRawFd,
    range: &Range<i64>,
    request: libc::c_int,
    kind: libc::c_int,
) -> io::Result<()> {
    // SAFETY: zeros are a valid structure.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = kind as _;
    lock.l_start = range.start as _;
    lock.l_len = (range.end - range.start) as _;
    loop {
        // SAFETY: the kernel only reads the structure.
        let result = unsafe { libc::fcntl(file.as_raw_fd(), request, &raw const lock) };
        match check(result.into()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(drop),
        }
    }
}

/// Lets go of the command's pipes, so that they close when the command closes them.
fn close_stdio() {
    #[expect(unsafe_code, reason = "std cannot replace a standard stream")]
    if let Ok(null) = fs::File::open("/dev/null") {
        for stream in 0..3 {
            // SAFETY: both descriptors are open, and the standard ones stay so.
            unsafe { libc::dup2(null.as_raw_fd(), stream) };
        }
    }
}

fn context<E: Into<io::Error>>(what: impl std::fmt::Display) -> impl FnOnce(E) -> io::Error {
    move |error| io::Error::other(format!("{what}: {}", error.into()))
}

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A path that leads to an open file, for the calls that take no descriptor.
fn name_of(file: impl std::os::fd::AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}
