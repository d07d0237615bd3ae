//! Watching files with inotify. Landlock does not cover it, and it tells the names in a folder.

use rustix::{
    fs::inotify::{self, WatchFlags},
    io::{Errno, Result},
};

use super::{Broker, Caller, Reply};
use crate::confine::Access;

impl Broker {
    pub(super) fn add_watch(
        &self,
        caller: &Caller,
        instance: i32,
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
        // A container can keep the broker from the caller's descriptors, and builds need watches.
        if !self.sockets.can_duplicate() {
            return if entry.is_redirected { Err(Errno::ACCESS) } else { Ok(Reply::Continue) };
        }
        let flags = flags - WatchFlags::DONT_FOLLOW;
        inotify::add_watch(caller.duplicate(instance)?, file.name(), flags).map(Reply::Number)
    }
}
