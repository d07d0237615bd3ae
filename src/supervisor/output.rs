use std::{io, path::PathBuf};

use super::{Launch, control::Orders};
use crate::journal::segments::{self, Writer};

/// Output ages out a file at a time, so files are a fraction of what is kept.
const SEGMENTS_KEPT: u64 = 4;
const MIN_SEGMENT_BYTES: u64 = 64 << 10;
const MAX_SEGMENT_BYTES: u64 = 8 << 20;

/// A job's stream, with the rules for when to take more and what to let go of.
pub struct Output {
    dir: PathBuf,
    writer: Writer,
    segment_bytes: u64,
    max_unacknowledged: u64,
    keep: u64,
    trimmed_to: u64,
    /// Read from a pipe, and refused by the disk so far.
    unwritten: Option<(&'static str, Vec<u8>)>,
}

/// Whether the job's pipes may be read. While they are not, the job blocks in its next write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Open,
    AwaitingAcks,
    AwaitingDisk,
}

impl Output {
    pub fn create(dir: PathBuf, launch: &Launch) -> io::Result<Self> {
        let segment_bytes =
            (launch.keep_output / SEGMENTS_KEPT).clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES);
        Ok(Self {
            writer: Writer::create(dir.clone(), segment_bytes)?,
            dir,
            segment_bytes,
            max_unacknowledged: launch.max_unacknowledged,
            keep: launch.keep_output,
            trimmed_to: 0,
            unwritten: None,
        })
    }

    pub fn end(&self) -> u64 {
        self.writer.end()
    }

    /// Ages out what may go, and says whether [`push`](Self::push) may be called.
    pub fn flow(&mut self, orders: Orders) -> Flow {
        let needed_from =
            if orders.wait_for_acks { orders.acknowledged.min(self.end()) } else { self.end() };
        let keep_from = needed_from.min(self.end().saturating_sub(self.keep));
        if keep_from >= self.trimmed_to + self.segment_bytes {
            self.trim(keep_from);
        }
        if !self.flush() || self.writer.make_room().is_err() {
            // What the console has is worth less than the job's progress.
            self.trim(orders.acknowledged);
            Flow::AwaitingDisk
        } else if self.end() - needed_from > self.max_unacknowledged {
            Flow::AwaitingAcks
        } else {
            Flow::Open
        }
    }

    /// Takes one chunk. If the disk refuses it, it is held until a [`flush`](Self::flush) works.
    pub fn push(&mut self, kind: &'static str, data: &[u8]) {
        if self.writer.append(kind, data).is_err() {
            self.unwritten = Some((kind, data.to_vec()));
        }
    }

    /// Says whether everything pushed is written.
    pub fn flush(&mut self) -> bool {
        if let Some((kind, data)) = self.unwritten.take() {
            self.push(kind, &data);
        }
        self.unwritten.is_none()
    }

    pub fn release_reserve(&mut self) {
        self.writer.release_reserve();
    }

    fn trim(&mut self, before: u64) {
        if segments::trim(&self.dir, before).is_ok() {
            self.trimmed_to = self.trimmed_to.max(before.min(self.end()));
        }
    }
}
