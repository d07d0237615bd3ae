//! Stores logs and blobs as parts, since an object cannot be added to.
//!
//! An object is written first, under a name of its own, and counts once a transaction has named it. So a
//! replica that has lost its lease can leave only an object that nothing names, which a sweep deletes.

use std::{ops::Range, sync::atomic::AtomicU64, time::Duration};

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::objects::Objects;
use crate::{Part, Result, Store, after, now};

/// Less than this stays in the database, where it costs no request.
pub const MIN_OBJECT_BYTES: u64 = 16 << 10;
pub const MAX_PART_BYTES: usize = 8 << 20;
pub const OBJECTS_AT_ONCE: usize = 8;
/// An object is named within moments, so one that nothing names after this long never will be.
const ORPHAN_AGE: Duration = Duration::from_secs(24 * 3600);
const SWEEP_BATCH: usize = 1000;

pub struct Parts {
    pub(super) store: Store,
    pub(super) objects: Objects,
    /// Of all the logs that this replica is writing.
    pub(super) unsaved_bytes: AtomicU64,
}

/// A range of a log or a blob.
pub struct Read {
    /// With zeros for what is missing.
    pub bytes: Bytes,
    pub missing: u64,
    pub has_parts: bool,
}

impl Parts {
    pub(super) fn new(store: Store, objects: Objects) -> Self {
        Self { store, objects, unsaved_bytes: AtomicU64::new(0) }
    }

    /// Makes a part that a transaction has yet to name. It gets an object if it has `min_object_bytes`.
    pub(super) async fn put(
        &self,
        owner: &str,
        start: u64,
        bytes: Bytes,
        min_object_bytes: u64,
    ) -> Result<Part> {
        let length = bytes.len() as u64;
        if length < min_object_bytes {
            return Ok(Part { start, length, object: None, bytes });
        }
        let name = Vec::from_iter(owner.split('/').take(2)).join("/");
        let object = format!("{name}.{start}.{}", ac_os::new_id());
        self.objects.put(&object, bytes).await?;
        Ok(Part { start, length, object: Some(object), bytes: Bytes::new() })
    }

    pub(super) async fn read(&self, owner: &str, Range { start, end }: Range<u64>) -> Result<Read> {
        let name = owner.to_owned();
        let parts = self.store.read(move |db| db.parts(&name, start, end)).await?;
        let has_parts = !parts.is_empty();
        let fetch = async |part: Part| {
            let from = start.max(part.start);
            let range = from - part.start..end.min(part.end()) - part.start;
            let bytes = match &part.object {
                Some(object) => self.objects.read(object, part.length, range).await?,
                None => Some(part.bytes.slice(range.start as usize..range.end as usize)),
            };
            Result::<_>::Ok(bytes.map(|bytes| ((from - start) as usize, bytes)))
        };
        let fetches = Vec::from_iter(
            parts.into_iter().filter(|it| it.end() > start && start < end).map(fetch),
        );
        let pieces: Vec<_> = stream::iter(fetches).buffered(OBJECTS_AT_ONCE).try_collect().await?;
        let pieces = Vec::from_iter(pieces.into_iter().flatten());
        let missing = (end - start).saturating_sub(pieces.iter().map(|it| it.1.len() as u64).sum());
        if let ([(_, bytes)], 0) = (&*pieces, missing) {
            return Ok(Read { bytes: bytes.clone(), missing, has_parts });
        }
        let mut whole = BytesMut::zeroed((end - start) as usize);
        for (at, bytes) in pieces {
            whole[at..at + bytes.len()].copy_from_slice(&bytes);
        }
        Ok(Read { bytes: whole.freeze(), missing, has_parts })
    }

    /// Deletes objects, and returns those that are gone.
    pub(crate) async fn delete(&self, objects: Vec<String>) -> Result<Vec<String>> {
        let delete = async |object: String| self.objects.delete(&object).await.map(|()| object);
        stream::iter(Vec::from_iter(objects.into_iter().map(delete)))
            .buffer_unordered(OBJECTS_AT_ONCE)
            .try_collect()
            .await
    }

    /// Lists for removal the old objects that no part names.
    pub(super) async fn sweep(&self) -> Result<()> {
        for prefix in ["logs", "blobs"] {
            let mut batches = self.objects.list(prefix).try_chunks(SWEEP_BATCH);
            while let Some(batch) = batches.try_next().await.map_err(|error| error.1)? {
                let old = Vec::from_iter(
                    batch.into_iter().filter(|it| after(it.1, ORPHAN_AGE) < now()).map(|it| it.0),
                );
                if !old.is_empty() {
                    self.store.write(move |db| db.remove_unless_parts(&old)).await?;
                }
            }
        }
        Ok(())
    }
}
