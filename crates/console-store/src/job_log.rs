//! A job's log, in a file or on the shared storage. Each event has a checksum.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use ac_log::{Batch, LogFile, Loss};
use ac_protocol::{job::Event, limits::MAX_PIECE_BYTES};
use tokio::sync::Semaphore;

use crate::{
    Db, Error, Part, Result,
    shared::{Parts, SharedLog},
};

/// The text of the gap that replaces an expired log.
pub const EXPIRED: &str = "the console's retention has removed this log";
pub(crate) const READ_BYTES: usize = 2 * MAX_PIECE_BYTES;
/// The distance between a log's checkpoints, and so about the most that a reader scans to seek.
const CHECKPOINT_BYTES: u64 = 1 << 20;

/// Runs work that reads logs, on a blocking thread. On a replica each read waits for further such
/// threads, so readers get only half of the runtime's 512.
pub async fn reading_logs<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    const MAX_AT_ONCE: usize = 256;
    static PERMITS: Semaphore = Semaphore::const_new(MAX_AT_ONCE);
    let permit = PERMITS.acquire().await;
    ac_os::thread::blocking(move || {
        let _permit = permit;
        work()
    })
    .await
}

/// Where the logs are.
#[derive(Clone)]
pub enum LogStore {
    Folder(PathBuf),
    Shared(Arc<Parts>),
}

/// One job's log. The database says how much of it counts, so a torn tail does no harm.
#[derive(Clone)]
pub struct JobLog(Place);

#[derive(Clone)]
enum Place {
    File(LogFile),
    Shared(Arc<SharedLog>),
}

/// Output that is durable, and that [`Db::add_saved_output`] has yet to make a part of its log.
pub struct SavedOutput(Option<Part>);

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

impl LogStore {
    pub fn log(&self, job_seq: i64) -> JobLog {
        match self {
            Self::Folder(folder) => JobLog::new(folder, job_seq),
            Self::Shared(parts) => {
                JobLog(Place::Shared(SharedLog::new(parts.clone(), job_seq).into()))
            }
        }
    }

    /// Whether readers can have output as soon as it is written, and before it is saved.
    pub fn shows_unsaved_output(&self) -> bool {
        matches!(self, Self::Folder(_))
    }

    /// Whether no more should be written to one machine's logs until some of it is saved.
    pub fn is_backed_up<'a>(&self, logs: impl Iterator<Item = &'a JobLog>) -> bool {
        let Self::Shared(parts) = self else { return false };
        let unsaved =
            logs.map(|log| if let Place::Shared(log) = &log.0 { log.unsaved_bytes() } else { 0 });
        unsaved.sum::<u64>() > parts.max_unsaved_per_machine()
    }
}

impl Db<'_> {
    /// It belongs in the transaction that records the log's new position.
    pub fn add_saved_output(self, job: i64, SavedOutput(part): SavedOutput) -> Result<()> {
        let (Some(part), owner) = (part, JobLog::owner(job)) else { return Ok(()) };
        if part.object.is_some() {
            self.remove_small_parts(&owner, part.start)?;
        }
        if self.add_part(&owner, &part)? {
            return Ok(());
        }
        Err(io::Error::other("the log has other output at that place").into())
    }
}

impl JobLog {
    /// A log that is a file in a folder.
    pub fn new(folder: &Path, job_seq: i64) -> Self {
        Self(Place::File(LogFile::new(folder.join(Self::file_name(job_seq)), 0)))
    }

    pub fn file_name(job_seq: i64) -> String {
        format!("{job_seq}.events")
    }

    /// The owner of its parts on the shared storage.
    pub(crate) fn owner(job_seq: i64) -> String {
        format!("logs/{job_seq}")
    }

    /// Whether it has less than the database says. Only a file can, since it is copied apart from that.
    pub fn is_shorter_than(&self, length: u64) -> bool {
        matches!(&self.0, Place::File(file) if file.end() < length)
    }

    pub fn write(&self, cursor: u64, events: &[Event]) -> io::Result<()> {
        match &self.0 {
            Place::File(file) => drop(file.write(cursor, events)?),
            Place::Shared(log) => log.write(cursor, events),
        }
        Ok(())
    }

    /// Makes durable what was written between two cursors. After an error it can be called again.
    pub async fn save(&self, from: u64, to: u64, is_last: bool) -> Result<SavedOutput> {
        match self.0.clone() {
            Place::Shared(log) => return log.save(from, to, is_last).await.map(SavedOutput),
            Place::File(_) if from == to => {}
            Place::File(file) => {
                let sync = move || {
                    file.sync()?;
                    file.path()
                        .parent()
                        .filter(|_| from == 0)
                        .map_or(Ok(()), ac_os::files::sync_dir)
                };
                ac_os::thread::blocking(sync).await?;
            }
        }
        Ok(SavedOutput(None))
    }

    /// Reads at least one event, from a cursor before `limit`. If none can be read, the batch has a
    /// `loss` and one gap event that says why.
    pub fn read(&self, cursor: u64, limit: u64) -> Batch {
        self.try_read(cursor, limit).unwrap_or_else(|error| lost_to(&error, limit))
    }

    /// Like [`Self::read`], but it is an error if the shared storage is down.
    pub fn read_if_available(&self, cursor: u64, limit: u64) -> Result<Batch> {
        match self.try_read(cursor, limit) {
            Err(error) if matches!(self.0, Place::File(_)) => Ok(lost_to(&error, limit)),
            other => other,
        }
    }

    /// Like [`Self::read`], but any failure that may pass is an error and not a gap.
    pub fn try_read(&self, cursor: u64, limit: u64) -> Result<Batch> {
        let batch = match &self.0 {
            Place::File(file) => file
                .read(cursor, limit, READ_BYTES)
                .map_err(|it| io::Error::other(ac_os::describe(&it)))?,
            Place::Shared(log) => log.read(cursor, limit, READ_BYTES)?,
        };
        Ok(with_gap(batch))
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

fn lost_to(error: &Error, limit: u64) -> Batch {
    tracing::error!("{error}");
    let mut batch = with_gap(Batch { events: Vec::new(), loss: Some(Loss::Damaged), end: limit });
    if let Error::Unavailable { service, .. } = error {
        batch.events = vec![Event::gap(format!(
            "{service} is unavailable, so this output cannot be shown now"
        ))];
    }
    batch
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
