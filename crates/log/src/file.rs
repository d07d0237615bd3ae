//! One file of a log.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use ac_protocol::job::Event;

use crate::{Batch, LogError, Loss, encode, read};

pub const HEADER_BYTES: u64 = 16;
const MAGIC: &[u8; 4] = b"ACEV";
const VERSION: u16 = 1;
const OLDEST_READER: u16 = 1;

/// A file that holds a log from the offset `base` on. It is not kept open between calls.
#[derive(Debug, Clone)]
pub struct LogFile {
    path: PathBuf,
    base: u64,
}

impl LogFile {
    pub fn new(path: PathBuf, base: u64) -> Self {
        Self { path, base }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The offset at which the file ends. That of a missing file is its base.
    pub fn end(&self) -> u64 {
        self.base + self.path.metadata().map_or(0, |file| file.len().saturating_sub(HEADER_BYTES))
    }

    /// Reads from `offset` towards `limit`, until the events hold about `budget` bytes.
    ///
    /// Where no record can be read, it returns the loss and the offset of the next valid record, or
    /// `limit` if there is none.
    pub fn read(&self, offset: u64, limit: u64, budget: usize) -> Result<Batch, LogError> {
        let mut file = match File::open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Batch::lost(Loss::Removed, limit));
            }
            file => file.map_err(LogError::io(&self.path))?,
        };
        self.check_format(&mut file)?;
        read(self.base, offset, limit, budget, |offset, len| {
            let mut bytes = Vec::with_capacity(len as usize);
            file.seek(SeekFrom::Start(self.position_of(offset)))
                .and_then(|_| (&mut file).take(len).read_to_end(&mut bytes))
                .map_err(LogError::io(&self.path))?;
            Ok(bytes.into())
        })
    }

    /// Writes events at an offset, over whatever is there, and gives the offset after them.
    pub fn write(&self, offset: u64, events: &[Event]) -> io::Result<u64> {
        let buffer = encode(offset, events);
        let file = File::options().write(true).create(true).truncate(false).open(&self.path)?;
        if offset == self.base {
            ac_os::files::write_at(&file, &header(0), 0)?;
        }
        ac_os::files::write_at(&file, &buffer, self.position_of(offset))?;
        Ok(offset + buffer.len() as u64)
    }

    /// Fsyncs the file. A new file's folder needs an fsync too.
    pub fn sync(&self) -> io::Result<()> {
        File::options().write(true).open(&self.path)?.sync_data()
    }

    /// How many line feeds the earlier files of the log held.
    pub(crate) fn line_feeds_before(&self) -> Option<u64> {
        let mut header = [0; HEADER_BYTES as usize];
        File::open(&self.path).and_then(|mut file| file.read_exact(&mut header)).ok()?;
        header.last_chunk().copied().map(u64::from_le_bytes)
    }

    fn position_of(&self, offset: u64) -> u64 {
        (offset - self.base).saturating_add(HEADER_BYTES)
    }

    fn check_format(&self, file: &mut File) -> Result<(), LogError> {
        let mut header = Vec::with_capacity(HEADER_BYTES as usize);
        file.take(HEADER_BYTES).read_to_end(&mut header).map_err(LogError::io(&self.path))?;
        let Some(&[v0, v1, r0, r1, ..]) = header.strip_prefix(MAGIC) else { return Ok(()) };
        let version = u16::from_le_bytes([v0, v1]);
        // An oldest reader above the file's own version can only be damage, so ignore it.
        let oldest_reader = u16::from_le_bytes([r0, r1]).min(version);
        ac_os::format::check(VERSION, version, oldest_reader)
            .map_err(|source| LogError::TooNew { path: self.path.clone(), source })
    }
}

/// Encodes a file's header. The count of line feeds keeps line numbers stable after earlier files
/// are removed.
pub(crate) fn header(line_feeds_before: u64) -> Vec<u8> {
    let versions = [VERSION, OLDEST_READER].map(u16::to_le_bytes);
    [MAGIC, versions.as_flattened(), &line_feeds_before.to_le_bytes()].concat()
}
