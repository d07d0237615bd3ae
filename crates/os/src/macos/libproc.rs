//! The process table.

use std::{io, mem, ptr};

use rustix::process::{Pid, Signal};

use super::check;

/// Ids stay below this, so a list of this length holds them all.
const MAX_PROCESSES: usize = 100_000;

/// A living process of this user. Its start time tells it from a later one with the same id.
#[derive(Debug, Clone, Copy)]
pub struct Process {
    pub pid: Pid,
    pub parent: Option<Pid>,
    started: (u64, u64),
}

impl Process {
    pub fn all() -> io::Result<Vec<Self>> {
        let mut pids = vec![0; MAX_PROCESSES];
        let bytes = size_of_val(&pids[..]) as libc::c_int;
        // SAFETY: the buffer has that many bytes.
        let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), bytes) };
        if count <= 0 {
            return Err(io::Error::last_os_error());
        }
        let pids = pids.into_iter().take(count as usize).filter_map(Pid::from_raw);
        Ok(pids.filter_map(Self::read).collect())
    }

    pub fn is(&self, other: &Self) -> bool {
        (self.pid, self.started) == (other.pid, other.started)
    }

    /// Signals the process if it is still the same one, and says whether that was done.
    pub fn signal(&self, signal: Signal) -> bool {
        // Nothing can pin a process here, but ids would have to wrap between these two calls.
        Self::read(self.pid).is_some_and(|now| now.is(self))
            && rustix::process::kill_process(self.pid, signal).is_ok()
    }

    pub fn is_in_session_of(&self, leader: Pid) -> bool {
        // SAFETY: this takes any number.
        unsafe { libc::getsid(self.pid.as_raw_pid()) == leader.as_raw_pid() }
    }

    /// The process's initial environment, NUL-separated. The system hides it for some programs.
    pub fn environment(&self) -> Vec<u8> {
        let strings = self.strings();
        let Some((count, strings)) = strings.split_first_chunk() else { return Vec::new() };
        let after_path = strings.split(|&byte| byte == 0).skip(1).skip_while(|it| it.is_empty());
        after_path.skip(u32::from_ne_bytes(*count) as usize).collect::<Vec<_>>().join(&0)
    }

    /// Reads `KERN_PROCARGS2`: the argument count, the program's path, padding, the arguments and
    /// the variables.
    fn strings(&self) -> Vec<u8> {
        let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, self.pid.as_raw_pid()];
        let mut query = |buffer: &mut [u8]| {
            let mut len = buffer.len();
            let out = if len == 0 { ptr::null_mut() } else { buffer.as_mut_ptr().cast() };
            // SAFETY: the name has three parts, and `out` is null or has `len` bytes.
            check(unsafe { libc::sysctl(name.as_mut_ptr(), 3, out, &mut len, ptr::null_mut(), 0) })
                .map_or(0, |_| len)
        };
        // Some releases leave the leading count of arguments out of the size that they report.
        let mut strings = vec![0; query(&mut []) + 2 * size_of::<usize>()];
        let len = query(&mut strings);
        strings.truncate(len);
        strings
    }

    fn read(pid: Pid) -> Option<Self> {
        // SAFETY: the structure is all integers.
        let mut info: libc::proc_bsdinfo = unsafe { mem::zeroed() };
        let out = (&raw mut info).cast();
        let size = size_of_val(&info) as libc::c_int;
        // SAFETY: the buffer is this flavour's structure.
        let len =
            unsafe { libc::proc_pidinfo(pid.as_raw_pid(), libc::PROC_PIDTBSDINFO, 0, out, size) };
        (len == size && info.pbi_status != libc::SZOMB).then(|| Self {
            pid,
            parent: Pid::from_raw(info.pbi_ppid.cast_signed()),
            started: (info.pbi_start_tvsec, info.pbi_start_tvusec),
        })
    }
}
