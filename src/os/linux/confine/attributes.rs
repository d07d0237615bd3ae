//! Changing a file's mode and times on a confined process's behalf.
//!
//! Landlock lets a process do that to any file of its user's, and seccomp cannot read a path. So
//! those calls come to a thread here, which opens the file itself, sees where it really is, and acts
//! on that same descriptor. Nothing that the process changes meanwhile can redirect it.

use std::{
    ffi::{CStr, OsStr},
    fs::{self, File},
    io::{self, IoSliceMut},
    mem::{self, MaybeUninit},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt, net::UnixStream},
    },
    path::{Path, PathBuf},
};

use rustix::{
    event::{PollFd, PollFlags},
    fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps},
    io::Errno,
    net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags},
};

const STACK_BYTES: usize = 128 << 10;
/// Without the set-user and set-group bits, which would outlast the sandbox.
const PLAIN_MODE: u32 = 0o1777;

/// Serves the listener that will arrive on the socket, until no confined process is left.
pub fn serve(socket: UnixStream, writable: Vec<PathBuf>) -> io::Result<()> {
    let serve = move || {
        let listener = receive(&socket)?;
        loop {
            let mut waiting = [PollFd::new(&listener, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut waiting, None)).ok()?;
            if !waiting[0].revents().contains(PollFlags::IN) {
                return Some(());
            }
            answer_one(&listener, &writable);
        }
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(serve).map(drop)
}

fn receive(socket: &UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let receive = || {
        rustix::net::recvmsg(
            socket,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )
    };
    rustix::io::retry_on_intr(receive).ok()?;
    let RecvAncillaryMessage::ScmRights(mut descriptors) = control.drain().next()? else {
        return None;
    };
    descriptors.next()
}

/// Either call fails if the process has been interrupted or killed, and then nobody waits.
#[expect(unsafe_code, reason = "rustix has no seccomp")]
fn answer_one(listener: &OwnedFd, writable: &[PathBuf]) {
    // SAFETY: it is plain numbers, and the kernel wants it zeroed.
    let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
    // SAFETY: the request fills a structure of this type.
    if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) }
        != 0
    {
        return;
    }
    let done = Caller { pid: call.pid, writable }.perform(call.data.nr.into(), call.data.args);
    let error = done.map_or_else(|error| -error.raw_os_error().unwrap_or(libc::EPERM), |()| 0);
    let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags: 0 };
    // SAFETY: the request reads a structure of this type.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) };
}

struct Caller<'a> {
    pid: u32,
    writable: &'a [PathBuf],
}

impl Caller<'_> {
    fn perform(&self, call: libc::c_long, [a, b, c, d, ..]: [u64; 6]) -> io::Result<()> {
        let (file, mode) = match call {
            libc::SYS_utimensat => {
                let follows = d & libc::AT_SYMLINK_NOFOLLOW as u64 == 0;
                let (file, times) = (self.open(a as i32, b, follows)?, self.times(c)?);
                return Ok(rustix::fs::utimensat(CWD, name_of(&file), &times, AtFlags::empty())?);
            }
            libc::SYS_fchmod => (self.open(a as i32, 0, true)?, b),
            libc::SYS_fchmodat => (self.open(a as i32, b, true)?, c),
            _chmod => (self.open(libc::AT_FDCWD, a, true)?, b),
        };
        Ok(rustix::fs::chmod(name_of(&file), Mode::from_raw_mode(mode as u32 & PLAIN_MODE))?)
    }

    /// Opens what the caller means by a descriptor and a path's address, if it may change that.
    fn open(&self, descriptor: i32, path: u64, follows: bool) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let start =
            if descriptor == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{descriptor}") };
        let mut full = self.own(start);
        if path != 0 {
            let mut bytes = [0; libc::PATH_MAX as usize];
            let len = File::open(self.own("mem"))?.read_at(&mut bytes, path)?;
            let text = CStr::from_bytes_until_nul(&bytes[..len]).map_err(|_| Errno::NAMETOOLONG)?;
            let path = Path::new(OsStr::from_bytes(text.to_bytes()));
            match path.strip_prefix("/proc/self") {
                Ok(rest) => full = self.own(rest),
                Err(_) if text.is_empty() => {}
                Err(_) => full.push(path),
            }
        }
        let flags = if follows || path == 0 { flags } else { flags | OFlags::NOFOLLOW };
        let file = rustix::fs::open(full, flags, Mode::empty())?;
        let real = fs::read_link(name_of(&file))?;
        if self.writable.iter().any(|root| real.starts_with(root)) {
            Ok(file)
        } else {
            Err(Errno::ACCESS.into())
        }
    }

    fn times(&self, address: u64) -> io::Result<Timestamps> {
        let mut numbers = [0, libc::UTIME_NOW, 0, libc::UTIME_NOW].map(i64::to_ne_bytes);
        if address != 0 {
            File::open(self.own("mem"))?.read_exact_at(numbers.as_flattened_mut(), address)?;
        }
        let time = |at: usize| Timespec {
            tv_sec: i64::from_ne_bytes(numbers[at]),
            tv_nsec: i64::from_ne_bytes(numbers[at + 1]),
        };
        Ok(Timestamps { last_access: time(0), last_modification: time(2) })
    }

    fn own(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new("/proc").join(self.pid.to_string()).join(name)
    }
}

fn name_of(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
