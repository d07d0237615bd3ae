//! A job's log: its events as records, the same in its file and in the API's binary stream.
//!
//! ```text
//! kind length u8   data length u32 (big-endian)   kind   data
//! ```

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use ac_protocol::{job::Event, limits::MAX_PIECE_BYTES};
use bytes::{Buf, Bytes};

/// In the API's stream, the kind of a record that holds the job as JSON. No event can have it.
pub const JOB_RECORD: &str = "@job";

/// What the gap that stands for a whole log says.
pub(crate) const EXPIRED: &str = "the console's retention has removed this log";

const HEADER: usize = 5;
/// Several of the largest records, so that a read always ends one.
const READ_BYTES: u64 = 2 * MAX_PIECE_BYTES as u64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub kind: Bytes,
    pub data: Bytes,
}

impl Record {
    /// The length of the record that the bytes start with, once they hold all of it.
    pub fn complete_len(bytes: &[u8]) -> Option<usize> {
        let &[kind_len, a, b, c, d] = bytes.first_chunk::<HEADER>()?;
        let len = HEADER + usize::from(kind_len) + u32::from_be_bytes([a, b, c, d]) as usize;
        (len <= bytes.len()).then_some(len)
    }

    /// Takes a record off the front, if a whole one is there.
    pub fn take(bytes: &mut Bytes) -> Option<Self> {
        let mut record = bytes.split_to(Self::complete_len(bytes)?);
        let kind_len = usize::from(record[0]);
        record.advance(HEADER);
        Some(Self { kind: record.split_to(kind_len), data: record })
    }

    /// The whole records in some bytes.
    pub(crate) fn split(mut bytes: Bytes) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::take(&mut bytes))
    }

    /// In a log.
    pub(crate) fn len(&self) -> usize {
        HEADER + self.kind.len() + self.data.len()
    }

    /// What an event would add to a log.
    pub(crate) fn len_of(event: &Event) -> u64 {
        (HEADER + event.kind.as_str().len() + event.data.len()) as u64
    }

    pub fn is(&self, kind: &str) -> bool {
        self.kind == kind
    }

    pub(crate) fn put(buffer: &mut Vec<u8>, kind: &str, data: &[u8]) {
        buffer.push(kind.len() as u8);
        buffer.extend((data.len() as u32).to_be_bytes());
        buffer.extend(kind.as_bytes());
        buffer.extend(data);
    }
}

/// One log's file. The database says how much of it counts, so a torn tail does no harm.
#[derive(Debug, Clone)]
pub(crate) struct LogFile(Arc<PathBuf>);

impl LogFile {
    pub fn new(logs: &Path, job_seq: i64) -> Self {
        Self(Arc::new(logs.join(format!("{job_seq}.log"))))
    }

    pub fn len(&self) -> u64 {
        self.0.metadata().map_or(0, |file| file.len())
    }

    pub fn remove(&self) -> io::Result<()> {
        std::fs::remove_file(&*self.0).or_else(|error| {
            if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
        })
    }

    /// Writes events at a position, and gives the position after them.
    pub fn write(&self, position: u64, events: &[Event]) -> io::Result<u64> {
        let mut buffer = Vec::with_capacity(events.iter().map(|event| event.data.len() + 16).sum());
        for event in events {
            Record::put(&mut buffer, event.kind.as_str(), &event.data);
        }
        let mut file = File::options().write(true).create(true).truncate(false).open(&*self.0)?;
        file.seek(SeekFrom::Start(position))?;
        file.write_all(&buffer)?;
        Ok(position + buffer.len() as u64)
    }

    /// Makes what was written survive a power cut, and the file's name too if it is new.
    pub fn sync(&self, is_new: bool) -> io::Result<()> {
        File::options().write(true).open(&*self.0)?.sync_data()?;
        match self.0.parent() {
            Some(logs) if is_new => crate::disk::sync_dir(logs),
            _ => Ok(()),
        }
    }

    /// At least one whole record, from a position before `limit`.
    pub fn read(&self, position: u64, limit: u64) -> io::Result<Bytes> {
        let mut file = File::open(&*self.0)?;
        file.seek(SeekFrom::Start(position))?;
        let wanted = (limit - position).min(READ_BYTES);
        let mut bytes = Vec::with_capacity(wanted as usize);
        file.take(wanted).read_to_end(&mut bytes)?;
        let mut whole = 0;
        while let Some(len) = Record::complete_len(&bytes[whole..]) {
            whole += len;
        }
        if whole == 0 {
            return Err(io::Error::other(format!(
                "{} is damaged at byte {position}",
                self.0.display()
            )));
        }
        bytes.truncate(whole);
        Ok(bytes.into())
    }
}
