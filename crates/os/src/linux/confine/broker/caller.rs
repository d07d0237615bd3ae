//! The thread whose call the broker is handling: its memory, its descriptors and its state.

use std::{
    cell::OnceCell,
    ffi::{CStr, CString},
    fs::{self, File},
    io::Read,
    os::fd::OwnedFd,
};

use rustix::{
    fs::{Mode, OFlags},
    io::{Errno, Result},
    process::{Pid, PidfdFlags, PidfdGetfdFlags},
};

use super::{checked, notifications::Call};
use crate::confine::Backend;

/// No system has smaller pages.
const PAGE_BYTES: u64 = 4096;
/// Most paths are shorter.
const STRING_STEP_BYTES: u64 = 512;
/// The fields that are needed come early, but a user's groups are listed before some.
const STATUS_BYTES: usize = 8192;

pub struct Caller {
    pub call: Call,
    /// How many PID namespaces lie between the broker's `/proc` and the caller's.
    depth: usize,
    status: OnceCell<String>,
}

impl Caller {
    pub fn new(call: &Call, backend: Backend) -> Self {
        Self { call: *call, depth: backend.has_mounts().into(), status: OnceCell::new() }
    }

    /// Copies some of its memory.
    pub fn read(&self, address: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        let read = self.read_into(address, &mut bytes)?;
        if read == len { Ok(bytes) } else { Err(Errno::FAULT) }
    }

    pub fn pointer(&self, address: u64) -> Result<u64> {
        let bytes = self.read(address, size_of::<u64>())?;
        bytes.try_into().map(u64::from_ne_bytes).map_err(|_| Errno::FAULT)
    }

    /// Copies a string that is no longer than a path.
    pub fn string(&self, address: u64) -> Result<CString> {
        let mut bytes = Vec::new();
        while bytes.len() < libc::PATH_MAX as usize {
            let next = address.wrapping_add(bytes.len() as u64);
            // The page after the string's end may not be mapped.
            let len = (PAGE_BYTES - next % PAGE_BYTES).min(STRING_STEP_BYTES);
            bytes.extend(self.read(next, len as usize)?);
            if let Ok(text) = CStr::from_bytes_until_nul(&bytes) {
                let fits = text.count_bytes() < libc::PATH_MAX as usize;
                return if fits { Ok(text.to_owned()) } else { Err(Errno::NAMETOOLONG) };
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// Opens what one of its links in `/proc` leads to, such as `cwd` or `fd/3`, as a location.
    pub fn locate(&self, link: &str) -> Result<OwnedFd> {
        rustix::fs::open(self.proc_path(link), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
    }

    pub fn locate_descriptor(&self, number: i32) -> Result<OwnedFd> {
        match number {
            libc::AT_FDCWD => self.locate("cwd"),
            _ => self.locate(&format!("fd/{number}")).map_err(|_| Errno::BADF),
        }
    }

    /// Whether one of its folder descriptors is in `/proc`.
    pub fn is_in_proc(&self, number: i32) -> bool {
        let link = if number == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{number}") };
        let disk = rustix::fs::statfs(self.proc_path(&link));
        disk.is_ok_and(|it| it.f_type == rustix::fs::PROC_SUPER_MAGIC)
    }

    /// Duplicates one of its descriptors. Most containers forbid this.
    pub fn duplicate(&self, number: i32) -> Result<OwnedFd> {
        let process = Pid::from_raw(self.process()?.cast_signed()).ok_or(Errno::SRCH)?;
        let process = rustix::process::pidfd_open(process, PidfdFlags::empty())?;
        rustix::process::pidfd_getfd(process, number, PidfdGetfdFlags::empty())
    }

    /// The flags of one of its descriptors, with `O_CLOEXEC` among them.
    pub fn descriptor_flags(&self, number: i32) -> Result<OFlags> {
        let details = self.proc_file(&format!("fdinfo/{number}"));
        let flags = field(&details, "flags:").next().and_then(|it| u32::from_str_radix(it, 8).ok());
        flags.map(OFlags::from_bits_retain).ok_or(Errno::BADF)
    }

    /// Its process's id, as the broker sees it.
    pub fn process(&self) -> Result<u32> {
        self.status("Tgid:").next().and_then(|id| id.parse().ok()).ok_or(Errno::SRCH)
    }

    /// Where `/proc/self` and `/proc/thread-self` lead for it.
    pub fn own_folder(&self, is_thread: bool) -> Result<String> {
        let id = |name| self.status(name).nth(self.depth).ok_or(Errno::SRCH);
        Ok(match is_thread {
            true => format!("{}/task/{}", id("NStgid:")?, id("NSpid:")?),
            false => id("NStgid:")?.into(),
        })
    }

    /// Fails as a call does that a signal interrupts, if one waits for the caller, or if it is gone.
    pub fn check_signals(call: &Call) -> Result<()> {
        /// The kernel turns this into `EINTR`, or starts the call again, as the handler has asked.
        const RESTART: i32 = 512;
        let caller = Self { call: *call, depth: 0, status: OnceCell::new() };
        let set = |name| caller.status(name).next().and_then(|it| u64::from_str_radix(it, 16).ok());
        // Another thread might take a signal that is for the whole process.
        let shared = set("ShdPnd:").filter(|_| caller.status("Threads:").next() == Some("1"));
        let pending = set("SigPnd:").ok_or(Errno::SRCH)? | shared.unwrap_or(0);
        match pending & !set("SigBlk:").unwrap_or(0) {
            0 => Ok(()),
            _ => Err(Errno::from_raw_os_error(RESTART)),
        }
    }

    /// Makes the broker's next new file get the mode that the caller's would.
    pub fn adopt_umask(&self) {
        let mask = self.status("Umask:").next().and_then(|it| u32::from_str_radix(it, 8).ok());
        rustix::process::umask(Mode::from_raw_mode(mask.unwrap_or(0o077)));
    }

    pub fn proc_path(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.call.thread)
    }

    pub fn proc_file(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.proc_path(name)).unwrap_or_default()).into_owned()
    }

    fn status(&self, name: &'static str) -> impl Iterator<Item = &str> {
        let read = || {
            let mut bytes = [0; STATUS_BYTES];
            let len = File::open(self.proc_path("status")).and_then(|mut it| it.read(&mut bytes));
            String::from_utf8_lossy(&bytes[..len.unwrap_or(0)]).into_owned()
        };
        field(self.status.get_or_init(read), name)
    }

    #[expect(unsafe_code, reason = "rustix cannot read another process's memory")]
    fn read_into(&self, address: u64, bytes: &mut [u8]) -> Result<usize> {
        let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let theirs = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
        let thread = self.call.thread.cast_signed();
        // SAFETY: the kernel writes only to our buffer, and checks the other address itself.
        let read = unsafe { libc::process_vm_readv(thread, &ours, 1, &theirs, 1, 0) };
        checked(read as libc::c_int).map(|read| read as usize)
    }
}

/// The words after a name, in a file of `/proc` that has one name on each line.
fn field<'a>(text: &'a str, name: &str) -> std::str::SplitWhitespace<'a> {
    let line = text.split('\n').find_map(|line| line.strip_prefix(name));
    line.unwrap_or_default().split_whitespace()
}
