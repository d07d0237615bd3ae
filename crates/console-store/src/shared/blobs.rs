//! Blobs on replicas. The pieces of an upload can each arrive at another replica, so they are stored as
//! they come, under their sender. They become the blob once their digest has been checked.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use ac_blobs::{BlobStore, Hashing};
use ac_database::Durability;
use ac_os::{thread::blocking, token::TokenHash};
use ac_protocol::{ErrorCode, files::BlobRef};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::parts::{MAX_PART_BYTES, MIN_OBJECT_BYTES, OBJECTS_AT_ONCE, Parts};
use crate::{Db, Error, Part, Result, blobs::mismatch};

/// How many blobs one transaction adds.
const BATCH: usize = 256;

#[derive(Clone)]
pub struct SharedBlobs {
    pub(crate) parts: Arc<Parts>,
    /// Where artifacts are put together, until they are stored.
    pub(crate) scratch: PathBuf,
}

/// A blob that is arriving.
pub struct PartsUpload {
    parts: Arc<Parts>,
    blob: BlobRef,
    owner: String,
    saved: u64,
    unsaved: Vec<u8>,
}

impl SharedBlobs {
    pub async fn missing(&self, blobs: BTreeSet<BlobRef>) -> Result<BTreeSet<BlobRef>> {
        let owners = Vec::from_iter(blobs.iter().map(|&it| owner(it)));
        self.forget_if_lost(owners.clone()).await?;
        let ends = self.ends(owners).await?;
        Ok(blobs
            .into_iter()
            .zip(ends)
            .filter(|(blob, end)| *end != Some(blob.size))
            .map(|it| it.0)
            .collect())
    }

    pub async fn received(&self, blobs: &[BlobRef], sender: &str) -> Result<Vec<u64>> {
        let ends = self.ends(blobs.iter().map(|&it| upload_owner(it, sender)).collect()).await?;
        Ok(ends.into_iter().map(Option::unwrap_or_default).collect())
    }

    pub async fn receive(&self, blob: BlobRef, sender: &str) -> Result<PartsUpload> {
        let saved = self.received(&[blob], sender).await?.pop().unwrap_or(0);
        Ok(PartsUpload {
            parts: self.parts.clone(),
            blob,
            owner: upload_owner(blob, sender),
            saved,
            unsaved: Vec::new(),
        })
    }

    pub async fn add(&self, blob: BlobRef, content: Bytes) -> Result<()> {
        let part = self.parts.put(&owner(blob), 0, content, MIN_OBJECT_BYTES).await?;
        self.parts.store.write(move |db| add(db, blob, &[part])).await
    }

    /// Stores blobs that a folder has.
    pub async fn add_from(&self, folder: &BlobStore, blobs: BTreeSet<BlobRef>) -> Result<()> {
        let puts = Vec::from_iter(blobs.into_iter().map(|blob| self.put_from(folder, blob)));
        let mut batches = stream::iter(puts).buffer_unordered(OBJECTS_AT_ONCE).try_chunks(BATCH);
        while let Some(batch) = batches.try_next().await.map_err(|error| error.1)? {
            self.parts
                .store
                .write(move |db| batch.iter().try_for_each(|(blob, parts)| add(db, *blob, parts)))
                .await?;
        }
        Ok(())
    }

    pub async fn read(&self, blob: BlobRef, offset: u64, length: usize) -> Result<Bytes> {
        read(&self.parts, &owner(blob), offset, length).await
    }

    /// Takes a blob out, with what has been uploaded of it.
    pub fn discard(db: Db, blob: BlobRef) -> Result<()> {
        db.remove_parts(&owner(blob))
    }

    pub async fn sweep(&self) -> Result<()> {
        self.parts.sweep().await
    }

    /// A restored database can name objects that have been deleted since, and that must be stored again.
    async fn forget_if_lost(&self, owners: Vec<String>) -> Result<()> {
        let Parts { store, objects, .. } = &*self.parts;
        let if_lost = async |(owner, object): (String, String)| {
            objects.has(&object).await.map(|has| (!has).then_some(owner))
        };
        let named = store.read(move |db| db.objects_of(&owners)).await?;
        let checks = stream::iter(Vec::from_iter(named.into_iter().map(if_lost)));
        let found: Vec<_> = checks.buffer_unordered(OBJECTS_AT_ONCE).try_collect().await?;
        let lost = BTreeSet::from_iter(found.into_iter().flatten());
        if lost.is_empty() {
            return Ok(());
        }
        store.write(move |db| lost.iter().try_for_each(|owner| db.remove_parts(owner))).await
    }

    async fn put_from(&self, folder: &BlobStore, blob: BlobRef) -> Result<(BlobRef, Vec<Part>)> {
        let mut parts = Vec::new();
        for start in (0..blob.size.max(1)).step_by(MAX_PART_BYTES) {
            let (folder, length) = (folder.clone(), (blob.size - start).min(MAX_PART_BYTES as u64));
            let bytes = blocking(move || folder.read(blob, start, length as usize)).await?;
            parts.push(self.parts.put(&owner(blob), start, bytes.into(), MIN_OBJECT_BYTES).await?);
        }
        Ok((blob, parts))
    }

    async fn ends(&self, owners: Vec<String>) -> Result<Vec<Option<u64>>> {
        self.parts.store.read(move |db| db.ends_of_parts(&owners)).await
    }
}

impl PartsUpload {
    pub fn offset(&self) -> u64 {
        self.saved + self.unsaved.len() as u64
    }

    pub async fn append(&mut self, bytes: Vec<u8>) -> Result<()> {
        if self.offset() + bytes.len() as u64 > self.blob.size {
            return Err(mismatch());
        }
        self.unsaved.extend(bytes);
        if self.unsaved.len() >= MAX_PART_BYTES { self.save().await } else { Ok(()) }
    }

    /// Stores what has come so far, so that any replica can go on from there.
    pub async fn save(&mut self) -> Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let (owner, start, blob) = (self.owner.clone(), self.saved, self.blob);
        let part = self
            .parts
            .put(&owner, start, std::mem::take(&mut self.unsaved).into(), MIN_OBJECT_BYTES)
            .await?;
        let add = move |db: Db| {
            // A request that was given up for lost may have stored the same piece meanwhile.
            let end = |db: Db| {
                db.ends_of_parts(std::slice::from_ref(&owner)).map(|it| it[0].unwrap_or(0))
            };
            if db.wants_blob(blob)? && end(db)? == start {
                db.add_part(&owner, &part)?;
            }
            end(db)
        };
        self.saved = self.parts.store.write_own_rows(Durability::Synced, add).await?;
        Ok(())
    }

    /// Checks the whole blob, and stores it. After a mismatch the next upload starts anew.
    pub async fn finish(mut self) -> Result<()> {
        let (blob, upload) = (self.blob, self.owner.clone());
        let last = Bytes::from(std::mem::take(&mut self.unsaved));
        let is_right = digest(&self.parts, &upload, self.saved, last.clone()).await? == blob;
        if !is_right {
            self.parts.store.write(move |db| db.remove_parts(&upload)).await?;
            return Err(mismatch());
        }
        let part = self.parts.put(&upload, self.saved, last, MIN_OBJECT_BYTES).await?;
        let finish = move |db: Db| {
            let ends = db.ends_of_parts(&[owner(blob), upload.clone()])?;
            if ends[0].is_some() || !db.wants_blob(blob)? {
                return db.remove_parts(&upload);
            } else if ends[1].unwrap_or(0) != part.start {
                return Err(Error::unavailable("the upload", "another request has changed it"));
            }
            db.add_part(&upload, &part).and_then(|_| db.move_parts(&upload, &owner(blob)))
        };
        self.parts.store.write(finish).await
    }
}

/// The name that an owner's first `length` bytes, and then `last`, have as a blob.
pub(super) async fn digest(
    parts: &Parts,
    owner: &str,
    length: u64,
    last: Bytes,
) -> Result<BlobRef> {
    let mut hasher = Hashing::new(io::sink());
    for start in (0..length).step_by(MAX_PART_BYTES) {
        let bytes =
            parts.read(owner, start..length.min(start + MAX_PART_BYTES as u64)).await?.bytes;
        hasher = blocking(move || hasher.write_all(&bytes).map(|()| hasher)).await?;
    }
    Ok(blocking(move || hasher.write_all(&last).map(|()| hasher.blob())).await?)
}

async fn read(parts: &Parts, owner: &str, offset: u64, length: usize) -> Result<Bytes> {
    let read = parts.read(owner, offset..offset + length as u64).await?;
    if read.missing > 0 {
        return Err(Error::refused(ErrorCode::NotFound, "the file is gone"));
    }
    Ok(read.bytes)
}

/// Does nothing if the blob is stored, or is no longer wanted.
fn add(db: Db, blob: BlobRef, parts: &[Part]) -> Result<()> {
    let owner = owner(blob);
    let is_migrating = || db.console_id().map(|it| it.is_none());
    if db.ends_of_parts(std::slice::from_ref(&owner))?[0].is_some()
        || !(db.wants_blob(blob)? || is_migrating()?)
    {
        return db
            .remove_unless_parts(&Vec::from_iter(parts.iter().filter_map(|it| it.object.clone())));
    }
    parts.iter().try_for_each(|part| db.add_part(&owner, part).map(drop))
}

pub(super) fn owner(blob: BlobRef) -> String {
    format!("blobs/{blob}")
}

fn upload_owner(blob: BlobRef, sender: &str) -> String {
    format!("{}/{}", owner(blob), hex::encode(&TokenHash::of(sender).0[..8]))
}
