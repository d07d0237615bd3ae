//! Watching files with inotify. Landlock does not cover it, and it tells the names in a folder.
//!
//! The broker adds each watch itself, so it needs the caller's inotify instance. Where it may not
//! duplicate a descriptor, it makes each instance and keeps a copy.

use std::{
    collections::{HashMap, HashSet},
    fs,
    os::fd::OwnedFd,
    path::Path,
};

use rustix::{
    fs::inotify::{self, CreateFlags, WatchFlags},
    io::{Errno, Result},
    process::Pid,
};

use super::{Broker, Caller, Reply, errno};
use crate::{confine::Access, linux::confine::lock_range, unix::descendants};

/// Reading a descriptor's mark takes time for each of its watches. Past this many it is remembered.
const MAX_WATCHES_READ: usize = 500;
const MAX_KNOWN_DESCRIPTORS: usize = 1024;

/// The broker's copies. All instances have the same inode, so each is marked by a lock on one byte,
/// which `/proc` shows for its descriptors. The kernel's limit for each user bounds their number.
#[derive(Default)]
pub struct Instances {
    by_mark: HashMap<i64, OwnedFd>,
    last_mark: i64,
    /// Remembered marks, by process and descriptor.
    known: HashMap<(u32, i32), i64>,
}

impl Broker {
    pub(super) fn create_instance(&mut self, flags: u32) -> Result<Reply> {
        if self.sockets.can_duplicate() {
            return Ok(Reply::Continue);
        }
        self.instances.drop_closed(self.init);
        let flags = CreateFlags::from_bits_retain(flags);
        let file = inotify::init(flags | CreateFlags::CLOEXEC)?;
        self.instances.keep(rustix::io::fcntl_dupfd_cloexec(&file, 0)?)?;
        Ok(Reply::File { file, closes_on_exec: flags.contains(CreateFlags::CLOEXEC) })
    }

    pub(super) fn add_watch(
        &mut self,
        caller: &Caller,
        number: i32,
        address: u64,
        flags: u32,
    ) -> Result<Reply> {
        let flags = WatchFlags::from_bits_retain(flags);
        let follows = !flags.contains(WatchFlags::DONT_FOLLOW);
        let entry = self.resolve(caller, libc::AT_FDCWD, address, follows)?;
        let file = entry.found()?;
        if *self.rules.access(&file.path()?) == Access::Hidden {
            return Err(Errno::ACCESS);
        }
        let instance = match self.sockets.can_duplicate() {
            true => &caller.duplicate(number)?,
            false => self.instances.find(caller, number)?,
        };
        inotify::add_watch(instance, file.name(), flags - WatchFlags::DONT_FOLLOW)
            .map(Reply::Number)
    }
}

impl Instances {
    fn keep(&mut self, instance: OwnedFd) -> Result<()> {
        self.last_mark += 1;
        // Any program can lock that inode, so this must not wait.
        let byte = self.last_mark..self.last_mark + 1;
        lock_range(&instance, &byte, libc::F_OFD_SETLK, libc::F_RDLCK).map_err(errno)?;
        self.by_mark.insert(self.last_mark, instance);
        // The new one may get the number of one that was closed.
        self.known.clear();
        Ok(())
    }

    fn find(&mut self, caller: &Caller, number: i32) -> Result<&OwnedFd> {
        let process = caller.proc_path("");
        if !is_instance(process.as_ref(), number) {
            return Err(Errno::INVAL);
        }
        if self.known.len() >= MAX_KNOWN_DESCRIPTORS {
            self.known.clear();
        }
        let key = (caller.process()?, number);
        let (mark, watches) = match self.known.get(&key) {
            Some(&mark) => (mark, 0),
            None => read_details(process.as_ref(), number).ok_or(Errno::INVAL)?,
        };
        if watches > MAX_WATCHES_READ {
            self.known.insert(key, mark);
        }
        self.by_mark.get(&mark).ok_or(Errno::INVAL)
    }

    /// Frees the instances that none of the command's processes has, with their watches.
    fn drop_closed(&mut self, init: Pid) {
        if self.by_mark.is_empty() {
            return;
        }
        let Ok(processes) = descendants::find(|process| process.pid == init) else { return };
        let mut open = HashSet::new();
        for process in processes.iter().filter(|it| it.pid != init) {
            let process = Path::new("/proc").join(process.pid.to_string());
            // It may have passed an instance on to a child, and exited.
            let Ok(entries) = fs::read_dir(process.join("fd")) else { return };
            let numbers =
                entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
            let instances = numbers.filter(|&number| is_instance(&process, number));
            open.extend(instances.filter_map(|number| Some(read_details(&process, number)?.0)));
        }
        self.by_mark.retain(|mark, _| open.contains(mark));
    }
}

fn is_instance(process: &Path, number: i32) -> bool {
    fs::read_link(process.join(format!("fd/{number}"))).is_ok_and(|it| it == *"anon_inode:inotify")
}

/// An instance's mark, and how many watches it has.
fn read_details(process: &Path, number: i32) -> Option<(i64, usize)> {
    let details = fs::read_to_string(process.join(format!("fdinfo/{number}"))).ok()?;
    let lock = details.lines().find(|line| line.starts_with("lock:") && line.contains("OFDLCK"))?;
    Some((lock.rsplit(' ').next()?.parse().ok()?, details.matches("\ninotify ").count()))
}
