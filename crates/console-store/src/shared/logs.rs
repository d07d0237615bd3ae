//! A job's log on replicas.
//!
//! Output waits in memory for its commit. A small commit is a row in the database, and those at the end
//! of a log are merged into an object once they come to enough.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering},
};

use ac_log::{Batch, Loss};
use ac_protocol::job::Event;
use bytes::Bytes;
use tokio::runtime::Handle;

use super::parts::{MIN_OBJECT_BYTES, Parts};
use crate::{Error, JobLog, Part, Result};

/// The most of a running job's log that stays in the database.
const MAX_TAIL_BYTES: u64 = 256 << 10;
/// How much output of one machine may wait in memory, before the console stops reading it.
const MAX_UNSAVED_PER_MACHINE: u64 = 8 << 20;
/// Past this for all machines, as while the object store is down, each gets only the next.
const MAX_UNSAVED: u64 = 256 << 20;
const MIN_UNSAVED_PER_MACHINE: u64 = 16 << 10;

pub struct SharedLog {
    parts: Arc<Parts>,
    owner: String,
    unsaved: Mutex<Unsaved>,
}

#[derive(Default)]
struct Unsaved {
    /// Each with its cursor.
    records: VecDeque<(u64, Bytes)>,
    bytes: u64,
    /// Where the parts that are in the database start, once that has been looked up.
    tail: Option<u64>,
}

impl SharedLog {
    pub fn new(parts: Arc<Parts>, job: i64) -> Self {
        Self { parts, owner: JobLog::owner(job), unsaved: Mutex::default() }
    }

    pub fn write(&self, cursor: u64, events: &[Event]) {
        let records = Bytes::from(ac_log::encode(cursor, events));
        self.parts.unsaved_bytes.fetch_add(records.len() as u64, Ordering::Relaxed);
        let mut unsaved = self.unsaved();
        unsaved.bytes += records.len() as u64;
        unsaved.records.push_back((cursor, records));
    }

    pub fn unsaved_bytes(&self) -> u64 {
        self.unsaved().bytes
    }

    /// Makes the part that takes the log from one cursor to another. After an error it can be called again.
    pub async fn save(&self, from: u64, to: u64, is_last: bool) -> Result<Option<Part>> {
        let (known, owner) = (self.unsaved().tail, self.owner.clone());
        let tail = match known.or((from == 0).then_some(0)) {
            Some(tail) => tail,
            None => self.parts.store.read(move |db| db.start_of_small_parts(&owner)).await?,
        };
        let is_large = to - tail >= if is_last { MIN_OBJECT_BYTES } else { MAX_TAIL_BYTES };
        let start = if is_large { tail } else { from };
        if start == to {
            return Ok(None);
        }
        let mut pieces = Vec::new();
        if start < from {
            pieces.push(self.parts.read(&self.owner, start..from).await?.bytes);
        }
        pieces.extend(
            self.unsaved().records.iter().take_while(|it| it.0 < to).map(|it| it.1.clone()),
        );
        let bytes = Bytes::from(pieces.concat());
        let part = self
            .parts
            .put(&self.owner, start, bytes.clone(), if is_large { 0 } else { u64::MAX })
            .await?;
        if let Some(object) = &part.object {
            self.parts.objects.remember(object, 0, bytes);
        }
        let mut unsaved = self.unsaved();
        unsaved.records.retain(|it| it.0 >= to);
        unsaved.bytes -= to - from;
        unsaved.tail = Some(if is_large { to } else { tail });
        self.parts.unsaved_bytes.fetch_sub(to - from, Ordering::Relaxed);
        Ok(Some(part))
    }

    /// It blocks.
    pub fn read(&self, cursor: u64, limit: u64, budget: usize) -> Result<Batch> {
        let mut has_parts = false;
        let mut batch = ac_log::read(0, cursor, limit, budget, |start, len| {
            let read =
                Handle::current().block_on(self.parts.read(&self.owner, start..start + len))?;
            has_parts |= read.has_parts;
            Ok::<_, Error>(if read.has_parts { read.bytes } else { Bytes::new() })
        })?;
        batch.loss = batch.loss.map(|loss| if has_parts { loss } else { Loss::Removed });
        Ok(batch)
    }

    fn unsaved(&self) -> MutexGuard<'_, Unsaved> {
        self.unsaved.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for SharedLog {
    fn drop(&mut self) {
        self.parts.unsaved_bytes.fetch_sub(self.unsaved_bytes(), Ordering::Relaxed);
    }
}

impl Parts {
    pub(crate) fn max_unsaved_per_machine(&self) -> u64 {
        if self.unsaved_bytes.load(Ordering::Relaxed) < MAX_UNSAVED {
            MAX_UNSAVED_PER_MACHINE
        } else {
            MIN_UNSAVED_PER_MACHINE
        }
    }
}
