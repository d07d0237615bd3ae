//! Masks a job's output, writes it to its segments, and applies backpressure.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use ac_journal::{segments, segments::Writer};
use ac_mask::{Masker, Secrets};
use ac_protocol::{Timestamp, job::Event, limits::MAX_EVENT_BYTES};
use serde_json::Value;

use crate::{Launch, control::DesiredState};

/// Output ages out a file at a time, so files are a fraction of what is kept.
const SEGMENTS_KEPT: u64 = 4;
const MIN_SEGMENT_BYTES: u64 = 64 << 10;
const MAX_SEGMENT_BYTES: u64 = 8 << 20;
/// Output that comes within this long of a time stamp shares it.
const STAMP_MILLIS: u64 = 10;
const MAX_FILES_NAMED: usize = 5;

/// A job's masked stream, and the rules for when to pause the job and what to trim.
pub struct Output {
    dir: PathBuf,
    writer: Writer,
    segment_bytes: u64,
    max_unacknowledged: u64,
    keep: u64,
    trimmed_to: u64,
    /// Read from a pipe, and refused by the disk so far.
    unwritten: VecDeque<(&'static str, Vec<u8>)>,
    secret_values: BTreeSet<String>,
    /// Made at the first output, which many jobs never have.
    secrets: OnceLock<Arc<Secrets>>,
    maskers: BTreeMap<&'static str, Masker>,
    has_masked: bool,
    /// `None` if the stream gets no `time` events.
    stamped_at: Option<Timestamp>,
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
            unwritten: VecDeque::new(),
            secret_values: launch.secrets.clone(),
            secrets: OnceLock::new(),
            maskers: BTreeMap::new(),
            has_masked: false,
            stamped_at: launch.has_timestamps.then_some(0),
        })
    }

    pub fn end(&self) -> u64 {
        self.writer.end()
    }

    /// Trims old output, and returns whether [`push`](Self::push) may be called.
    pub fn flow(&mut self, desired: DesiredState) -> Flow {
        let needed_from =
            if desired.wait_for_acks { desired.acknowledged.min(self.end()) } else { self.end() };
        let keep_from = needed_from.min(self.end().saturating_sub(self.keep));
        if keep_from >= self.trimmed_to + self.segment_bytes {
            self.trim(keep_from);
        }
        if !self.flush() || self.writer.make_room().is_err() {
            // Free disk space by dropping the output that the console already has.
            self.trim(desired.acknowledged);
            Flow::AwaitingDisk
        } else if self.end() - needed_from > self.max_unacknowledged {
            Flow::AwaitingAcks
        } else {
            Flow::Open
        }
    }

    /// Takes one chunk. If the disk refuses it, it is held until a [`flush`](Self::flush) works.
    pub fn push(&mut self, kind: &'static str, data: &[u8]) {
        let secrets = self.secrets();
        let masked = self.maskers.entry(kind).or_insert_with(|| Masker::new(secrets)).push(data);
        self.write(kind, &masked);
    }

    /// Ends the streams of some kinds, and writes the bytes that their maskers were holding back.
    pub fn end_streams(&mut self, has_kind: impl Fn(&str) -> bool) {
        let ended: Vec<_> = self.maskers.extract_if(.., |kind, _| has_kind(kind)).collect();
        for (kind, mut masker) in ended {
            self.write(kind, &masker.finish_with(&[]));
            self.has_masked |= masker.has_masked();
        }
    }

    pub fn notify(&mut self, text: &str) {
        let text = self.mask(text);
        self.write(Event::NOTICE, text.as_bytes());
    }

    pub fn mask(&mut self, text: &str) -> String {
        let masked = self.secrets().mask_text(text);
        self.has_masked |= masked != text;
        masked
    }

    /// As [`mask`](Self::mask), for text that the job's caller is not given.
    pub fn mask_quietly(&self, text: &str) -> String {
        self.secrets().mask_text(text)
    }

    pub fn mask_json(&mut self, value: &mut Value) {
        self.has_masked |= self.secrets().mask_json(value);
    }

    /// Writes data that is already masked. If that takes several events, no character is split.
    pub fn write(&mut self, kind: &'static str, mut data: &[u8]) {
        let now = ac_os::now();
        if !data.is_empty() && self.stamped_at.is_some_and(|at| now.abs_diff(at) >= STAMP_MILLIS) {
            self.stamped_at = Some(now);
            self.append(Event::TIME, now.to_string().as_bytes());
        }
        while !data.is_empty() {
            let is_char_boundary =
                |&at: &usize| data.get(at).is_none_or(|byte| byte & 0xC0 != 0x80);
            let len = (MAX_EVENT_BYTES - 3..=MAX_EVENT_BYTES)
                .rfind(is_char_boundary)
                .unwrap_or(MAX_EVENT_BYTES);
            let (piece, rest) = data.split_at(len.min(data.len()));
            data = rest;
            self.append(kind, piece);
        }
    }

    /// Records that something was masked outside the stream.
    pub fn note_masked(&mut self) {
        self.has_masked = true;
    }

    /// Whether anything was masked. A stream counts only after it has ended.
    pub fn has_masked(&self) -> bool {
        self.has_masked
    }

    /// Retries the writes that the disk refused, and returns whether all are done.
    pub fn flush(&mut self) -> bool {
        while let Some((kind, data)) = self.unwritten.front()
            && self.writer.append(kind, data).is_ok()
        {
            self.unwritten.pop_front();
        }
        self.unwritten.is_empty()
    }

    pub fn release_reserve(&mut self) {
        self.writer.release_reserve();
    }

    fn append(&mut self, kind: &'static str, data: &[u8]) {
        if !self.unwritten.is_empty() || self.writer.append(kind, data).is_err() {
            self.unwritten.push_back((kind, data.to_vec()));
        }
    }

    pub fn secrets(&self) -> Arc<Secrets> {
        self.secrets.get_or_init(|| Secrets::new(self.secret_values.clone()).into()).clone()
    }

    fn trim(&mut self, before: u64) {
        if segments::trim(&self.dir, before).is_ok() {
            self.trimmed_to = self.trimmed_to.max(before.min(self.end()));
        }
    }
}

/// The first few of some files' names, for a notice.
pub fn list_files<'a>(files: impl ExactSizeIterator<Item = &'a PathBuf>) -> String {
    let more = files.len().saturating_sub(MAX_FILES_NAMED);
    let named: Vec<_> = files.take(MAX_FILES_NAMED).map(|it| it.to_string_lossy()).collect();
    let named = named.join(", ").replace(char::is_control, " ");
    if more == 0 { named } else { format!("{named} and {more} more") }
}
