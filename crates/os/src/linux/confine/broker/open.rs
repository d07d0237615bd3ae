//! Opening a file, most often to write it.

use std::{collections::HashMap, os::fd::OwnedFd, path::Path, time::Duration};

use rustix::{
    fs::{FileType, Mode, OFlags},
    io::{Errno, Result},
};

use super::{
    Area, Broker, Caller, Reply, errno, id_maps,
    notifications::Call,
    resolve::{Entry, Found},
};
use crate::{
    confine::{Change, Verdict},
    linux::confine::filter::OPENS_TO_WRITE,
};

/// Another process may create the file between our look and our attempt.
const MAX_ATTEMPTS: usize = 8;
const MIN_PIPE_PAUSE: Duration = Duration::from_micros(200);
const MAX_PIPE_PAUSE: Duration = Duration::from_millis(10);
const CONTROLLING_TERMINAL: (u32, u32) = (5, 0);
const NEW_TERMINAL: (u32, u32) = (5, 2);
const PSEUDO_TERMINAL_MAJOR: u32 = 136;

/// The terminals that a command with no `/dev/pts` of its own has made, by their paths.
///
/// A number is used again once its terminal has closed. The location here then leads nowhere, and
/// not to the newer terminal.
pub type Terminals = HashMap<std::path::PathBuf, Found>;

impl Broker {
    /// Returns `None` for any other kind of call.
    pub(super) fn open(&mut self, caller: &Caller) -> Option<Result<Reply>> {
        let [a, b, c, d, ..] = caller.call.args;
        let (start, path, flags, mode) = match caller.call.number {
            libc::SYS_openat => (a as i32, b, c, d),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => (libc::AT_FDCWD, a, b, c),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_creat => {
                (libc::AT_FDCWD, a, (libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC) as u64, b)
            }
            _ => return None,
        };
        let flags = OFlags::from_bits_retain(flags as u32);
        if flags.contains(OFlags::PATH) {
            return Some(Ok(Reply::Continue));
        } else if flags.bits() & OPENS_TO_WRITE.cast_unsigned() == 0 {
            return Some(self.open_in_proc(caller, start, path, flags));
        }
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        let follows = !is_exclusive && !flags.contains(OFlags::NOFOLLOW);
        let mode = Mode::from_raw_mode(super::attributes::plain_mode(mode));
        let mut attempts = (0..MAX_ATTEMPTS).map(|_| {
            let _locked = self.lock.lock().map_err(errno)?;
            let entry = self.resolve(caller, start, path, follows)?;
            self.open_entry(caller, entry, flags, mode)
        });
        let found = attempts.find(|it| is_exclusive || !matches!(it, Err(Errno::EXIST)));
        Some(found.unwrap_or(Err(Errno::AGAIN)))
    }

    fn open_entry(
        &mut self,
        caller: &Caller,
        mut entry: Entry,
        flags: OFlags,
        mode: Mode,
    ) -> Result<Reply> {
        let Some(file) = entry.file.take() else {
            if !flags.contains(OFlags::CREATE) {
                return Err(Errno::NOENT);
            }
            let path = entry.path()?;
            if self.is_left_to_landlock(&path, &entry) {
                return Ok(Reply::Continue);
            }
            let verdict = self.permit(&path, Change::Write)?;
            if verdict == Verdict::SetAside {
                self.set_aside(&mut entry, None)?;
            }
            caller.adopt_umask();
            let create = |flags| {
                let flags = flags | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                rustix::fs::openat(&entry.folder, &entry.name, flags, mode)
            };
            let file = match verdict {
                Verdict::Review => self.open_draft(create(OFlags::WRONLY)?, flags)?,
                _ => create(flags)?,
            };
            return Ok(reply(file, flags));
        };
        if flags.contains(OFlags::CREATE | OFlags::EXCL) {
            return Err(Errno::EXIST);
        }
        let path = file.path()?;
        match file.kind() {
            FileType::Symlink => Err(Errno::LOOP),
            FileType::CharacterDevice => self.open_device(caller, &file, &path, flags),
            _ if self.is_left_to_landlock(&path, &entry) => Ok(Reply::Continue),
            _ if id_maps::is_one(&path) => {
                Ok(reply(id_maps::open_as(caller, &file, flags)?, flags))
            }
            FileType::Directory if flags.contains(OFlags::TMPFILE) => {
                self.permit(&path.join("tmp"), Change::Write)?;
                caller.adopt_umask();
                let file = rustix::fs::openat(&file.location, ".", flags | OFlags::CLOEXEC, mode)?;
                Ok(reply(file, flags))
            }
            FileType::Directory => Err(Errno::ISDIR),
            // It waits for its other end.
            FileType::Fifo => {
                self.permit(&path, Change::Write)?;
                let call = caller.call;
                self.answer_later(caller, move || open_pipe(&call, &file, flags))
            }
            _ => {
                let is_memory = path.starts_with("/proc") && path.ends_with("mem");
                if is_memory && self.rules.network_block.is_some() {
                    return Err(Errno::ACCESS);
                }
                let verdict = self.permit(&path, Change::Write)?;
                if !flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC) {
                    return reopen(&file, flags);
                }
                let file = self.unshared(file, &path)?;
                if verdict != Verdict::Review {
                    return reopen(&file, flags);
                }
                let real =
                    rustix::fs::open(file.name(), OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
                Ok(reply(self.open_draft(real, flags)?, flags))
            }
        }
    }

    pub(super) fn is_left_to_landlock(&self, path: &Path, entry: &Entry) -> bool {
        !self.has_namespaces() && !entry.is_redirected && self.area(path) != Area::Owners
    }

    fn open_device(
        &mut self,
        caller: &Caller,
        device: &Found,
        path: &Path,
        flags: OFlags,
    ) -> Result<Reply> {
        let number = device.status.st_rdev;
        match (rustix::fs::major(number), rustix::fs::minor(number)) {
            CONTROLLING_TERMINAL if self.has_namespaces() => {
                let path = format!("/dev/pts/{}", controlling_terminal(caller)?);
                reopen(self.resolve_path(caller, 0, path.as_bytes(), false)?.found()?, flags)
            }
            // The kernel finds the terminals' folder from the path by which this is opened.
            NEW_TERMINAL if !self.has_namespaces() => {
                let flags_here = flags & !OFlags::CREATE | OFlags::NOCTTY | OFlags::CLOEXEC;
                let master = rustix::fs::open("/dev/ptmx", flags_here, Mode::empty())?;
                let name = rustix::pty::ptsname(&master, [])?;
                let path = Path::new(&*name.to_string_lossy()).to_owned();
                let terminal = Found::at(rustix::fs::CWD, path.as_os_str())?;
                self.terminals.insert(path, terminal);
                Ok(reply(master, flags))
            }
            _ if self.area(path) != Area::Forbidden => reopen(device, flags),
            _ => match self.own_terminal(path) {
                Some(terminal) => reopen(terminal, flags),
                None => Ok(Reply::Continue),
            },
        }
    }

    pub(super) fn own_terminal(&self, path: &Path) -> Option<&Found> {
        let is_open = |it: &&Found| rustix::fs::fstat(&it.location).is_ok_and(|it| it.st_nlink > 0);
        self.terminals.get(path).filter(is_open)
    }
}

/// The number of the caller's terminal. It has left the owner's, so this is one that it has made.
fn controlling_terminal(caller: &Caller) -> Result<u32> {
    let stat = caller.proc_file("stat");
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let device = after_name.split_whitespace().nth(4).and_then(|it| it.parse::<u32>().ok());
    let device = u64::from(device.unwrap_or(0));
    let is_terminal = rustix::fs::major(device) == PSEUDO_TERMINAL_MAJOR;
    is_terminal.then(|| rustix::fs::minor(device)).ok_or(Errno::NXIO)
}

/// Waits for a pipe's reader. It does not block in the kernel, where no signal to the caller and not
/// even the caller's death would end the wait.
fn open_pipe(call: &Call, pipe: &Found, flags: OFlags) -> Result<Reply> {
    if flags.contains(OFlags::NONBLOCK) || !flags.contains(OFlags::WRONLY) {
        return reopen(pipe, flags);
    }
    let mut pause = MIN_PIPE_PAUSE;
    loop {
        match reopen(pipe, flags | OFlags::NONBLOCK) {
            Err(Errno::NXIO) => Caller::check_signals(call)?,
            Ok(Reply::File { file, .. }) => {
                rustix::fs::fcntl_setfl(&file, flags)?;
                return Ok(reply(file, flags));
            }
            other => return other,
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(MAX_PIPE_PAUSE);
    }
}

pub fn reopen(file: &Found, flags: OFlags) -> Result<Reply> {
    let here = flags & !(OFlags::CREATE | OFlags::NOFOLLOW) | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(reply(rustix::fs::open(file.name(), here, Mode::empty())?, flags))
}

fn reply(file: OwnedFd, flags: OFlags) -> Reply {
    Reply::File { file, closes_on_exec: flags.contains(OFlags::CLOEXEC) }
}
