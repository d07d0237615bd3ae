//! The files that jobs are sent and that they make, in a folder or on the shared storage.

use std::{collections::BTreeSet, fs, io, sync::Arc, time::Duration};

use ac_blobs::{BlobStore, FetchError, Fetcher, IfStored, PartialBlob, is_mismatch};
use ac_os::thread::{background, blocking};
use ac_protocol::{
    ErrorCode, Id,
    files::{BlobRef, Manifest},
};
use bytes::Bytes;

use crate::{
    Db, Error, Result, Store, UPLOAD_AGE,
    shared::{PartsUpload, SharedBlobs},
};

const OUTAGE_RETRY: Duration = Duration::from_secs(2);

/// What these store is durable when they return.
#[derive(Clone)]
pub enum Blobs {
    Folder(BlobStore),
    Shared(SharedBlobs),
}

/// A blob that is arriving from one sender.
pub enum BlobUpload {
    File(Box<PartialBlob>),
    Parts(PartsUpload),
}

impl Blobs {
    /// Those of some blobs that are not stored.
    pub async fn missing(&self, mut blobs: BTreeSet<BlobRef>) -> Result<BTreeSet<BlobRef>> {
        match self.clone() {
            Self::Folder(folder) => {
                Ok(blocking(move || blobs.extract_if(.., |&it| !folder.has(it)).collect()).await)
            }
            Self::Shared(shared) => shared.missing(blobs).await,
        }
    }

    /// How much of each blob a sender has delivered so far.
    pub async fn received(&self, blobs: Vec<BlobRef>, sender: String) -> Result<Vec<u64>> {
        match self.clone() {
            Self::Folder(folder) => Ok(blocking(move || {
                blobs.into_iter().map(|it| folder.received(it, &sender)).collect()
            })
            .await),
            Self::Shared(shared) => shared.received(&blobs, &sender).await,
        }
    }

    /// `blob` must be the content's name.
    pub async fn add(&self, blob: BlobRef, content: Vec<u8>) -> Result<()> {
        match self.clone() {
            Self::Folder(folder) => {
                Ok(blocking(move || folder.add(&*content).and_then(|_| folder.sync())).await?)
            }
            Self::Shared(shared) => shared.add(blob, content.into()).await,
        }
    }

    /// Begins or resumes a blob, or gives `None` if it is skipped.
    pub async fn receive(
        &self,
        blob: BlobRef,
        sender: &str,
        if_stored: IfStored,
    ) -> Result<Option<BlobUpload>> {
        Ok(match self {
            Self::Folder(folder) => {
                folder.receive(blob, sender, if_stored).await?.map(|it| BlobUpload::File(it.into()))
            }
            Self::Shared(shared)
                if if_stored == IfStored::Skip
                    && shared.missing([blob].into()).await?.is_empty() =>
            {
                None
            }
            Self::Shared(shared) => Some(BlobUpload::Parts(shared.receive(blob, sender).await?)),
        })
    }

    /// Fetches the files of a job's manifest from its machine, which `sender` names.
    pub async fn fetch(
        &self,
        fetcher: &Fetcher,
        job: &Id,
        manifest: Arc<Manifest>,
        sender: &str,
        if_stored: IfStored,
    ) -> Result<(), FetchError> {
        let shared = match self {
            Self::Folder(folder) => {
                return fetcher.fill(folder, job, manifest, sender, if_stored).await;
            }
            Self::Shared(shared) => shared,
        };
        let mut wanted = BTreeSet::from_iter(manifest.blobs());
        let missing = shared.missing(wanted.clone()).await?;
        if if_stored == IfStored::Skip {
            wanted.clone_from(&missing);
        }
        let scratch = blocking({
            let dir = shared.scratch.clone();
            move || tempfile::tempdir_in(dir)
        });
        let scratch = scratch.await?;
        let folder = BlobStore::new(scratch.path().into());
        fetcher.download_all(&folder, job, wanted, sender, if_stored).await?;
        let added = loop {
            match shared.add_from(&folder, missing.clone()).await {
                // Here, so that an outage does not cost the machine another download each time.
                Err(error @ Error::Unavailable { .. }) if !fetcher.is_closed() => {
                    tracing::warn!("cannot store a job's artifacts yet: {error}");
                    tokio::time::sleep(OUTAGE_RETRY).await;
                }
                added => break added,
            }
        };
        background(move || drop(scratch)).await;
        Ok(added?)
    }

    pub async fn read(&self, blob: BlobRef, offset: u64, length: usize) -> Result<Bytes> {
        match self.clone() {
            Self::Folder(folder) => match blocking(move || folder.read(blob, offset, length)).await
            {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    Err(Error::refused(ErrorCode::NotFound, "the file is gone"))
                }
                bytes => Ok(bytes?.into()),
            },
            Self::Shared(shared) => shared.read(blob, offset, length).await,
        }
    }

    /// Takes out some of the blobs that no manifest has, and returns whether there were any. That is a
    /// part of a transaction, so that no upload can count on one meanwhile.
    pub async fn remove_unused(&self, store: &Store) -> Result<bool> {
        let own = self.clone();
        let discard = move |db: Db| {
            let (unused, mut files) = (db.forget_unused_blobs()?, Vec::new());
            for &blob in &unused {
                match &own {
                    Self::Folder(folder) => files.push(folder.discard(blob)?),
                    Self::Shared(_) => SharedBlobs::discard(db, blob)?,
                }
            }
            Ok((!unused.is_empty(), files))
        };
        // With an fsync, or a power cut could bring back a manifest whose files are gone.
        let (has_removed, files) = store.write(discard).await?;
        // What cannot be deleted now is left to the sweep.
        background(move || files.iter().for_each(|path| drop(fs::remove_file(path)))).await;
        Ok(has_removed)
    }

    /// Finds what a crash has left, and deletes it or lists it for removal.
    pub async fn sweep(&self, store: &Store) -> Result<()> {
        let folder = match self.clone() {
            Self::Folder(folder) => folder,
            Self::Shared(shared) => return shared.sweep().await,
        };
        let find = move |db: Db| {
            let mut unknown = Vec::new();
            for file in folder.files() {
                match file.blob {
                    Some(blob) if !db.wants_blob(blob)? => unknown.push(blob),
                    None if file.used_at.elapsed().is_ok_and(|age| age > UPLOAD_AGE) => {
                        fs::remove_file(file.path)?
                    }
                    _ => {}
                }
            }
            Ok(unknown)
        };
        let unknown = store.read(find).await?;
        store
            .write_unsynced(move |db| unknown.into_iter().try_for_each(|it| db.note_blob(it)))
            .await
    }
}

impl BlobUpload {
    /// Where the next bytes go.
    pub fn offset(&self) -> u64 {
        match self {
            Self::File(file) => file.offset(),
            Self::Parts(parts) => parts.offset(),
        }
    }

    pub async fn append(self, bytes: Vec<u8>) -> Result<Self> {
        match self {
            Self::File(mut file) => {
                blocking(move || file.append(&bytes).map(|()| Self::File(file)))
                    .await
                    .map_err(refusal_of)
            }
            Self::Parts(mut parts) => parts.append(bytes).await.map(|()| Self::Parts(parts)),
        }
    }

    /// Keeps what has come for a later request, and returns the offset from which that goes on.
    pub async fn pause(mut self) -> Result<u64> {
        if let Self::Parts(parts) = &mut self {
            parts.save().await?;
        }
        Ok(self.offset())
    }

    /// Checks the whole blob, and stores it. After a mismatch the next upload starts anew.
    pub async fn finish(self) -> Result<()> {
        match self {
            Self::File(file) => blocking(move || file.finish()).await.map_err(refusal_of),
            Self::Parts(parts) => parts.finish().await,
        }
    }
}

impl From<Error> for FetchError {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(fault) if fault.code != ErrorCode::Replaced => Self::Refused(fault),
            Error::Refused(_) => Self::Disconnected,
            other => Self::Disk(io::Error::other(other)),
        }
    }
}

pub(crate) fn mismatch() -> Error {
    Error::refused(ErrorCode::Invalid, "the content does not match its digest and size")
}

fn refusal_of(error: io::Error) -> Error {
    if is_mismatch(&error) { mismatch() } else { error.into() }
}
