//! Copies a file or a folder over a channel. The client and the agent each run either side.
//!
//! The sender lists the tree, and the receiver says how much of it an earlier attempt has left. The
//! sender then sends the rest of the files' content, and a digest of all of it. The receiver builds the
//! tree in a hidden folder beside its target, and renames it into place.
//!
//! Everything here blocks, and follows no link inside the tree. There are no background tasks.

mod content;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod listing;
mod receiver;
mod sender;
mod staging;
mod wire;

use std::{io, path::Path};

use ac_protocol::{ErrorCode, Fault};
pub use listing::{Entry, Kind, Listing, Tree};
pub use receiver::{Destination, goes_inside, receive};
pub use sender::send;

/// Is told how many bytes of the content are there, and how many there are in all.
pub type Progress<'a> = &'a dyn Fn(u64, u64);

/// Makes the fault for a failure on a file. One from the channel stays as it is.
pub fn failure<'a>(action: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Fault + 'a {
    move |error| {
        error.downcast().unwrap_or_else(|error: io::Error| {
            let code = match error.kind() {
                io::ErrorKind::NotFound => ErrorCode::NotFound,
                _ if ac_os::files::is_disk_full(&error) => ErrorCode::DiskFull,
                _ => ErrorCode::Failed,
            };
            Fault::new(code, format!("cannot {action} {}: {error}", path.display()))
        })
    }
}
