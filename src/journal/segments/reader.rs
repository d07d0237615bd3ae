use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::PathBuf,
};

use ac_protocol::{
    job::Event,
    limits::{MAX_EVENTS_PER_FRAME, MAX_PIECE_BYTES},
};
use bytes::Bytes;

use super::{FILE_HEADER, FORMAT, MAGIC, MAX_RECORD, RECORD_HEADER, bases, checksum, path};
use crate::{config::Format, journal::JournalError};

/// Read beyond the budget, so that record headers do not push a last full record out of a batch.
const HEADER_ALLOWANCE: usize = 256;

/// Reads a stream, while it is written or afterwards. It holds no file between reads.
#[derive(Debug, Clone)]
pub struct Reader {
    dir: PathBuf,
}

/// Events, and the offset after them.
#[derive(Debug, PartialEq, Eq)]
pub struct Batch {
    pub events: Vec<Event>,
    pub end: u64,
}

impl Reader {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    /// Reads from `offset` towards `limit`, which the writer must have reached.
    ///
    /// Gives at least one event, and no more once they hold `budget` bytes. Where records are
    /// missing or damaged, the one event is a gap up to the next place that can be read.
    pub fn read(&self, offset: u64, limit: u64, budget: usize) -> Result<Batch, JournalError> {
        let bases = bases(&self.dir).map_err(JournalError::io("list", &self.dir))?;
        let (earlier, later) = bases.split_at(bases.partition_point(|&base| base <= offset));
        let batch = match earlier.last() {
            Some(&base) => self.read_in(base, offset, limit, budget)?,
            None => None,
        };
        let cause = match batch {
            Some(batch) if !batch.events.is_empty() => return Ok(batch),
            Some(_) => "this output was damaged or lost on the machine's disk",
            None => "this output has aged out of the machine's journal",
        };
        Ok(Batch {
            events: vec![Event::gap(cause)],
            end: later.first().map_or(limit, |&next| next.min(limit)),
        })
    }

    /// How many line feeds came before the end of a gap, if the stream goes on from there.
    pub fn line_feeds_before(&self, gap_end: u64) -> Option<u64> {
        let mut header = [0; FILE_HEADER as usize];
        File::open(path(&self.dir, gap_end))
            .and_then(|mut file| file.read_exact(&mut header))
            .ok()?;
        header.last_chunk().copied().map(u64::from_le_bytes)
    }

    /// The offset after the last whole record, for a stream whose writer died.
    pub fn find_end(&self) -> Result<u64, JournalError> {
        let Some(base) = bases(&self.dir).map_err(JournalError::io("list", &self.dir))?.pop()
        else {
            return Ok(0);
        };
        let mut end = base;
        while let Some(batch) =
            self.read_in(base, end, u64::MAX, MAX_PIECE_BYTES)?.filter(|it| it.end > end)
        {
            end = batch.end;
        }
        Ok(end)
    }

    /// The whole records at `offset` in one file, or `None` if the file has been trimmed away.
    fn read_in(
        &self,
        base: u64,
        offset: u64,
        limit: u64,
        budget: usize,
    ) -> Result<Option<Batch>, JournalError> {
        let path = path(&self.dir, base);
        let mut file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.map_err(JournalError::io("open", &path))?,
        };
        let mut read = |position, len: u64| {
            let mut bytes = Vec::with_capacity(len as usize);
            file.seek(SeekFrom::Start(position))
                .and_then(|_| file.by_ref().take(len).read_to_end(&mut bytes))
                .map_err(JournalError::io("read", &path))?;
            Ok::<_, JournalError>(bytes)
        };
        if let Some(&[v0, v1, r0, r1, ..]) = read(0, FILE_HEADER)?.strip_prefix(MAGIC) {
            let stored = Format {
                version: u16::from_le_bytes([v0, v1]),
                oldest_reader: u16::from_le_bytes([r0, r1]),
            };
            FORMAT
                .admit(stored)
                .map_err(|source| JournalError::Format { path: path.clone(), source })?;
        }
        let wanted =
            limit.saturating_sub(offset).min((budget + HEADER_ALLOWANCE).max(MAX_RECORD) as u64);
        let bytes = read(FILE_HEADER + offset - base, wanted)?;
        Ok(Some(parse(bytes.into(), offset, budget)))
    }
}

fn parse(mut bytes: Bytes, offset: u64, budget: usize) -> Batch {
    let (mut batch, mut spent) = (Batch { events: Vec::new(), end: offset }, 0);
    while batch.events.len() < MAX_EVENTS_PER_FRAME
        && let Some((event, len)) = parse_record(&bytes, batch.end)
    {
        spent += event.data.len();
        if spent > budget && !batch.events.is_empty() {
            break;
        }
        bytes = bytes.slice(len..);
        batch.end += len as u64;
        batch.events.push(event);
    }
    batch
}

fn parse_record(bytes: &Bytes, offset: u64) -> Option<(Event, usize)> {
    let &[c0, c1, c2, c3, l0, l1, l2, l3, kind_len] = bytes.first_chunk::<RECORD_HEADER>()?;
    let data_start = RECORD_HEADER + usize::from(kind_len);
    let len = data_start.checked_add(u32::from_le_bytes([l0, l1, l2, l3]) as usize)?;
    if checksum(offset, bytes.get(4..len)?) != [c0, c1, c2, c3] {
        return None;
    }
    let kind = str::from_utf8(&bytes[RECORD_HEADER..data_start]).ok()?.parse().ok()?;
    Some((Event::new(kind, bytes.slice(data_start..len).into()), len))
}
