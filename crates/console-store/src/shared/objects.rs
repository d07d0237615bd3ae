//! The object store, and a cache of what was lately read from it or written to it.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use object_store::{Error::NotFound, ObjectStore, ObjectStoreExt, PutPayload};

use crate::Result;

/// A reader mostly goes on from where it was, so a request fetches this much.
const READ_AHEAD: u64 = 4 << 20;
const MAX_CACHED_BYTES: usize = 48 << 20;
const MAX_CACHED_PIECES: usize = 512;

pub struct Objects {
    store: Arc<dyn ObjectStore>,
    /// Oldest first. It has only objects that never change.
    cache: Mutex<VecDeque<Piece>>,
}

struct Piece {
    object: String,
    start: u64,
    bytes: Bytes,
}

impl Objects {
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self { store, cache: Mutex::default() }
    }

    /// It is durable once this returns.
    pub async fn put(&self, object: &str, bytes: Bytes) -> Result<()> {
        self.store.put(&object.into(), PutPayload::from_bytes(bytes)).await?;
        Ok(())
    }

    pub async fn find(&self, object: &str) -> Result<Option<Bytes>> {
        if_found(async { self.store.get(&object.into()).await?.bytes().await }.await)
    }

    pub async fn has(&self, object: &str) -> Result<bool> {
        Ok(if_found(self.store.head(&object.into()).await)?.is_some())
    }

    /// Reads a range of an object that never changes, and that has `length` bytes.
    pub async fn read(
        &self,
        object: &str,
        length: u64,
        range: Range<u64>,
    ) -> Result<Option<Bytes>> {
        if let Some(bytes) = self.cache().iter().rev().find_map(|it| it.slice(object, &range)) {
            return Ok(Some(bytes));
        }
        let ahead = range.start..length.min(range.end.max(range.start + READ_AHEAD));
        let Some(bytes) = if_found(self.store.get_range(&object.into(), ahead).await)? else {
            return Ok(None);
        };
        self.remember(object, range.start, bytes.clone());
        Ok(Piece { object: object.into(), start: range.start, bytes }.slice(object, &range))
    }

    pub fn remember(&self, object: &str, start: u64, bytes: Bytes) {
        let mut cache = self.cache();
        cache.push_back(Piece { object: object.into(), start, bytes });
        while cache.len() > MAX_CACHED_PIECES
            || cache.iter().map(|it| it.bytes.len()).sum::<usize>() > MAX_CACHED_BYTES
        {
            cache.pop_front();
        }
    }

    pub async fn delete(&self, object: &str) -> Result<()> {
        if_found(self.store.delete(&object.into()).await).map(drop)
    }

    /// The objects under a prefix, each with when it was written, in milliseconds.
    pub fn list(&self, prefix: &str) -> BoxStream<'static, Result<(String, i64)>> {
        let objects = self.store.list(Some(&prefix.into()));
        objects
            .map_ok(|it| (it.location.into(), it.last_modified.timestamp_millis()))
            .err_into()
            .boxed()
    }

    fn cache(&self) -> MutexGuard<'_, VecDeque<Piece>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Piece {
    fn slice(&self, object: &str, range: &Range<u64>) -> Option<Bytes> {
        let (start, end) =
            (range.start.checked_sub(self.start)? as usize, (range.end - self.start) as usize);
        (self.object == object && end <= self.bytes.len()).then(|| self.bytes.slice(start..end))
    }
}

fn if_found<T>(outcome: object_store::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(NotFound { .. }) => Ok(None),
        other => Ok(Some(other?)),
    }
}
