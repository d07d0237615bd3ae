//! A job's log file, in which each event has a checksum.

use std::{
    io,
    path::{Path, PathBuf},
};

use ac_log::{Batch, LogError, LogFile, Loss};
use ac_protocol::{job::Event, limits::MAX_PIECE_BYTES};

/// The text of the gap that replaces an expired log.
pub const EXPIRED: &str = "the console's retention has removed this log";
pub(crate) const READ_BYTES: usize = 2 * MAX_PIECE_BYTES;
/// The distance between a log's checkpoints, and so about the most that a reader scans to seek.
const CHECKPOINT_BYTES: u64 = 1 << 20;

/// One job's log. The database says how much of its file counts, so a torn tail does no harm.
#[derive(Debug, Clone)]
pub struct JobLog {
    file: LogFile,
    folder: PathBuf,
}

/// A position between two events, with counts of what the log holds before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// The position, in bytes.
    pub cursor: u64,
    /// Time stamps do not count, since only a reader that asks for them sees them.
    pub events: u64,
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
}

impl JobLog {
    pub fn new(folder: &Path, job_seq: i64) -> Self {
        let file = LogFile::new(folder.join(Self::file_name(job_seq)), 0);
        Self { file, folder: folder.to_owned() }
    }

    pub fn file_name(job_seq: i64) -> String {
        format!("{job_seq}.events")
    }

    /// Where its file ends.
    pub fn end(&self) -> u64 {
        self.file.end()
    }

    pub fn write(&self, cursor: u64, events: &[Event]) -> io::Result<()> {
        self.file.write(cursor, events).map(drop)
    }

    /// Fsyncs the file, and its folder too if the file is new.
    pub fn sync(&self, is_new: bool) -> io::Result<()> {
        self.file.sync()?;
        if is_new { ac_os::files::sync_dir(&self.folder) } else { Ok(()) }
    }

    /// Reads at least one event, from a cursor before `limit`. If none can be read, the batch has a
    /// `loss` and one gap event that says why.
    pub fn read(&self, cursor: u64, limit: u64) -> Batch {
        self.try_read(cursor, limit).unwrap_or_else(|error| {
            tracing::error!("{error}: {:?}", std::error::Error::source(&error));
            with_gap(Batch { events: Vec::new(), loss: Some(Loss::Damaged), end: limit })
        })
    }

    /// Like [`Self::read`], but a failure of the disk, which may pass, is an error and not a gap.
    pub fn try_read(&self, cursor: u64, limit: u64) -> Result<Batch, LogError> {
        self.file.read(cursor, limit, READ_BYTES).map(with_gap)
    }
}

impl Checkpoint {
    /// Moves past one event.
    pub fn advance(&mut self, event: &Event) {
        self.cursor += ac_log::encoded_len(event);
        self.events += u64::from(event.kind.as_str() != Event::TIME);
        match event.kind.as_str() {
            Event::STDOUT => self.stdout_bytes += event.data.len() as u64,
            Event::STDERR => self.stderr_bytes += event.data.len() as u64,
            _ => {}
        }
    }

    /// Whether this is far enough from an earlier position to be stored as a checkpoint.
    pub fn is_due_after(&self, earlier: &Self) -> bool {
        self.cursor / CHECKPOINT_BYTES > earlier.cursor / CHECKPOINT_BYTES
    }
}

fn with_gap(mut batch: Batch) -> Batch {
    batch.events.extend(batch.loss.map(|loss| {
        Event::gap(match loss {
            Loss::Removed => {
                "the console's retention has removed this log, or its file was deleted"
            }
            Loss::Damaged => "this output is damaged or missing on the console's disk",
            Loss::BadOffset => "the log was resumed inside an event, whose rest is skipped",
        })
    }));
    batch
}
