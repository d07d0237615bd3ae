//! What a named agent remembers: Markdown that it writes itself, and structured records.
//!
//! This needs no daemon, since it runs inside jobs. A job can write the folder, and the daemon and
//! the owner are not confined, so every file is opened by handle and no link leads out.

pub(super) mod briefing;
pub mod pages;
pub mod records;

use std::{
    io::{self, Read},
    path::Path,
};

use ac_config::FormatError;
use cap_std::{ambient_authority, fs::Dir};
use serde::Serialize;

/// The variable that gives a job the folder's path.
pub const VARIABLE: &str = "AC_AGENT_MEMORY";
pub const INDEX: &str = "MEMORY.md";
pub(super) const NOTES: &str = "notes";
const MAX_FILE_BYTES: u64 = 32 << 20;
/// The size of one page of JSON, with its newline. Runtimes truncate longer output.
const MAX_PAGE_BYTES: usize = 12 << 10;
const MAX_QUERY_CHARS: usize = 200;

pub struct Memory(Dir);

#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    #[error("cannot {action} {file}: {cause}")]
    Io { action: &'static str, file: String, cause: io::Error },
    #[error(
        "only {INDEX} and Markdown files under {NOTES}/ can be named, as in {NOTES}/testing.md"
    )]
    NotANote,
    #[error("{0} is over 32 MiB, so none of it was read; split it")]
    TooLarge(String),
    #[error("{0} is not UTF-8 text; save it as UTF-8")]
    NotUtf8(String),
    #[error("{0} has changed since that page; start again without --if-hash")]
    Changed(String),
    #[error("the offset is past the end of the file, which has {0} characters")]
    PastTheEnd(usize),
    #[error("a query is one line of 1 to {MAX_QUERY_CHARS} characters")]
    BadQuery,
    #[error("{0}")]
    Refused(String),
    #[error("cannot read {0}: {1}")]
    Stored(String, FormatError),
    #[error("another writer has held the records for too long; try again")]
    Busy,
}

/// A case-insensitive search for literal text.
struct Query(String);

impl Memory {
    pub fn open(folder: &Path) -> Result<Self, MemoryError> {
        let dir = Dir::open_ambient_dir(folder, ambient_authority());
        dir.map(Self).map_err(MemoryError::io("open", &folder.to_string_lossy()))
    }

    /// Reads at most `limit` bytes from a file's start, and returns them with the file's length.
    fn read_start(&self, name: &str, limit: u64) -> io::Result<(Vec<u8>, u64)> {
        let file = ac_os::files::open_regular(&self.0, name.as_ref())?;
        let mut bytes = Vec::new();
        let length = file.metadata()?.len();
        file.take(limit).read_to_end(&mut bytes)?;
        Ok((bytes, length))
    }

    /// Reads a whole file. Returns `None` if it does not exist.
    fn read_all(&self, name: &str) -> Result<Option<Vec<u8>>, MemoryError> {
        match self.read_start(name, MAX_FILE_BYTES + 1) {
            Ok((bytes, _)) if bytes.len() as u64 > MAX_FILE_BYTES => {
                Err(MemoryError::TooLarge(name.into()))
            }
            Ok((bytes, _)) => Ok(Some(bytes)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(MemoryError::io("read", name)(error)),
        }
    }
}

impl MemoryError {
    fn io(action: &'static str, file: &str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, file: file.into(), cause }
    }
}

impl Query {
    fn new(text: &str) -> Result<Self, MemoryError> {
        let is_valid =
            (1..=MAX_QUERY_CHARS).contains(&text.chars().count()) && !text.contains('\n');
        is_valid.then(|| Self(fold(text))).ok_or(MemoryError::BadQuery)
    }

    /// Returns the character offset of the first match.
    fn find(&self, text: &str) -> Option<usize> {
        let folded = fold(text);
        folded.find(&self.0).map(|at| folded[..at].chars().count())
    }
}

/// Lower-cases text without changing its number of characters, which `to_lowercase` can do.
fn fold(text: &str) -> String {
    text.chars().map(|c| c.to_lowercase().next().unwrap_or(c)).collect()
}

/// Returns the bytes left on a page that has these fields, allowing for its numbers to grow.
fn bytes_left_on_page(fields: &impl Serialize) -> usize {
    const SLACK_BYTES: usize = 64;
    MAX_PAGE_BYTES.saturating_sub(json_bytes(fields) + SLACK_BYTES)
}

fn json_bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}
