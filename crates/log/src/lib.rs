//! A job's log: its events as append-only, checksummed records.
//!
//! The console keeps each log in one [`LogFile`]. A supervisor writes it as a series of such files,
//! the [`segments`], so that the oldest can be removed. All I/O is blocking, and there are no
//! background tasks. A file holds a header, and then whole records:
//!
//! ```text
//! header: "ACEV"  version u16  oldest reader u16  line feeds in earlier files u64
//! record: CRC-32 u32  data length u32  kind length u8  kind  data      (little-endian)
//! ```
//!
//! An offset counts the bytes of all records before it. The CRC covers the record's offset and
//! everything after the CRC, so a reader can find the next valid record after any damage.

mod file;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod record;
mod records;
pub mod segments;
#[cfg(test)]
mod tests;

use std::{
    io,
    path::{Path, PathBuf},
};

use ac_os::format::TooNew;
use ac_protocol::job::Event;
pub use file::{HEADER_BYTES, LogFile};
pub use record::encoded_len;
pub use records::{encode, read};

/// The result of one read.
#[derive(Debug, PartialEq, Eq)]
pub struct Batch {
    /// At least one event, unless there is a `loss`.
    pub events: Vec<Event>,
    /// Why nothing could be read between the offset that was asked for and `end`.
    pub loss: Option<Loss>,
    /// The offset to read from next.
    pub end: u64,
}

/// Why a part of a log cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// Its file is gone.
    Removed,
    /// Its records are cut short, or fail their checksums.
    Damaged,
    /// The log is intact, but the offset is in the middle of a record.
    BadOffset,
}

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("cannot read {}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("cannot use {}", path.display())]
    TooNew { path: PathBuf, source: TooNew },
}

impl Batch {
    fn lost(loss: Loss, end: u64) -> Self {
        Self { events: Vec::new(), loss: Some(loss), end }
    }
}

impl LogError {
    fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }
}
