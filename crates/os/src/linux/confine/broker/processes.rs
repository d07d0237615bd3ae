//! Signals, priorities, limits and `/proc`, for a command that shares the machine's processes.

use rustix::{
    fs::OFlags,
    io::{Errno, Result},
    process::Pid,
};

use super::{Broker, Caller, Reply, open::reopen};
use crate::{linux::Process, unix::descendants};

/// Ends the climb through parents, should ids be reused in a way that makes a circle.
const MAX_ANCESTORS: usize = 4096;
const IOPRIO_WHO_PROCESS: u64 = 1;

impl Broker {
    /// Lets a call go on if the process or group that it names is the command's.
    pub(super) fn act_on_process(&self, caller: &Caller) -> Result<Reply> {
        let [a, b, c, ..] = caller.call.args;
        let target = match caller.call.number {
            libc::SYS_setpriority if a == libc::PRIO_PROCESS as u64 => b,
            libc::SYS_ioprio_set if a == IOPRIO_WHO_PROCESS => b,
            libc::SYS_setpriority | libc::SYS_ioprio_set => return Err(Errno::PERM),
            libc::SYS_fcntl => c,
            _ => a,
        };
        let is_own = match target as i32 {
            0 => true,
            -1 => false,
            id @ 1.. => self.has_process(id)?,
            group => self.has_group(group)?,
        };
        if is_own { Ok(Reply::Continue) } else { Err(Errno::PERM) }
    }

    /// Opens a file in `/proc` for reading, unless it is about another program.
    ///
    /// Every other call may continue, since Landlock refuses all the files in there.
    pub(super) fn open_in_proc(
        &self,
        caller: &Caller,
        start: i32,
        address: u64,
        flags: OFlags,
    ) -> Result<Reply> {
        let find = || {
            let path = caller.string(address).ok()?.into_bytes();
            // Most paths are told at a glance, which keeps builds fast. A source file has a dot.
            let name = path.rsplit(|&byte| byte == b'/').next()?;
            let may_be_in_proc = path.windows(5).any(|it| it == b"proc/")
                || path == b"/etc/mtab"
                || !path.starts_with(b"/") && !name.contains(&b'.') && caller.is_in_proc(start);
            let follows = !flags.contains(OFlags::NOFOLLOW);
            may_be_in_proc.then(|| self.resolve_path(caller, start, &path, follows))?.ok()?.file
        };
        let Some(file) = find() else { return Ok(Reply::Continue) };
        let path = file.path()?;
        let inside = path.strip_prefix("/proc").ok().filter(|_| file.kind().is_file());
        let Some(first) = inside.and_then(|it| it.iter().next()?.to_str()) else {
            return Ok(Reply::Continue);
        };
        let is_allowed = match first.parse::<i32>() {
            // Programs that list processes expect one to be gone, and many fail if one is refused.
            Ok(id) if !self.has_process(id)? => return Err(Errno::SRCH),
            // The kernel may let the broker read memory that it would refuse the caller.
            Ok(id) => !path.ends_with("mem") || id.cast_unsigned() == caller.process()?,
            Err(_) => first.starts_with(|it: char| it.is_ascii_alphabetic()),
        };
        if is_allowed { reopen(&file, flags) } else { Ok(Reply::Continue) }
    }

    /// A process that has exited and not been reaped can still be signalled.
    fn has_process(&self, id: i32) -> Result<bool> {
        let parent = Process::parent_of(id).ok_or(Errno::SRCH)?;
        let ancestors = std::iter::successors(Some(parent), |&it| Process::parent_of(it));
        Ok(ancestors.take(MAX_ANCESTORS).any(|it| it == self.init.as_raw_pid()))
    }

    /// A group lies within one session, and no session has processes on both sides of the sandbox
    /// but the init's, whose group has only the init.
    fn has_group(&self, negated: i32) -> Result<bool> {
        let group = negated.checked_neg().and_then(Pid::from_raw).ok_or(Errno::SRCH)?;
        rustix::process::test_kill_process_group(group)?;
        if self.has_process(group.as_raw_pid()) == Ok(true) {
            return Ok(true);
        }
        let own = descendants::find(|it| it.parent == Some(self.init)).unwrap_or_default();
        Ok(own.iter().any(|it| rustix::process::getpgid(Some(it.pid)) == Ok(group)))
    }
}
