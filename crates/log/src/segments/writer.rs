use std::{
    fs::{self, File},
    io,
    path::PathBuf,
};

use crate::{HEADER_BYTES, file::header, record};

/// Disk space that is always preallocated past the end, so that a job which is cancelled on a full
/// disk loses no output. It covers one read, and what two pipes and two maskers can still hold.
const RESERVE: u64 = 5 * record::MAX_BYTES as u64;
/// Space is preallocated in steps, to save system calls.
const RESERVE_STEP: u64 = 1 << 20;

/// Appends to a log. It never fsyncs, so a power cut can lose output, which a reader reports as a
/// loss.
pub struct Writer {
    dir: PathBuf,
    segment_bytes: u64,
    segment: Segment,
    end: u64,
    line_feeds: u64,
    record: Vec<u8>,
}

struct Segment {
    file: File,
    base: u64,
    reserved_to: u64,
}

impl Writer {
    /// Starts an empty log, in files of about `segment_bytes`.
    pub fn create(dir: PathBuf, segment_bytes: u64) -> io::Result<Self> {
        let segment = Segment::create(&dir, 0, 0)?;
        Ok(Self { dir, segment_bytes, segment, end: 0, line_feeds: 0, record: Vec::new() })
    }

    /// The offset after the last whole record.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Refills the reserve, in a new file if one is due. After an error, accept no more input until
    /// it succeeds.
    pub fn make_room(&mut self) -> io::Result<()> {
        if self.end - self.segment.base >= self.segment_bytes {
            let next = Segment::create(&self.dir, self.end, self.line_feeds)?;
            self.release_reserve();
            self.segment = next;
        }
        let position = self.position();
        if self.segment.reserved_to < position + RESERVE {
            ac_os::files::reserve(&self.segment.file, position, RESERVE_STEP)?;
            self.segment.reserved_to = position + RESERVE_STEP;
        }
        Ok(())
    }

    /// Appends one record. After an error the log is as it was, and the call can be repeated.
    pub fn append(&mut self, kind: &'static str, data: &[u8]) -> io::Result<()> {
        self.record.clear();
        record::encode(&mut self.record, self.end, kind, data);
        ac_os::files::write_at(&self.segment.file, &self.record, self.position())?;
        self.end += self.record.len() as u64;
        self.line_feeds += memchr::memchr_iter(b'\n', data).count() as u64;
        Ok(())
    }

    /// Gives the unused reserve back to the disk.
    pub fn release_reserve(&mut self) {
        // A failure wastes the space until the job is deleted, and nothing more.
        let _ = self.segment.file.set_len(self.position());
        self.segment.reserved_to = 0;
    }

    fn position(&self) -> u64 {
        HEADER_BYTES + self.end - self.segment.base
    }
}

impl Segment {
    fn create(dir: &std::path::Path, base: u64, line_feeds: u64) -> io::Result<Self> {
        let path = super::file(dir, base).path().to_owned();
        let file = File::create(&path)?;
        let reserved_to = HEADER_BYTES + RESERVE;
        if let Err(error) = ac_os::files::reserve(&file, 0, reserved_to)
            .and_then(|()| ac_os::files::write_at(&file, &header(line_feeds), 0))
        {
            // The old file goes on growing, and this one would hide its tail from readers.
            fs::remove_file(&path)?;
            return Err(error);
        }
        Ok(Self { file, base, reserved_to })
    }
}
