//! Asks the other end of one connection for blobs and secrets.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ac_os::blocking;
use ac_protocol::{
    Blob, ErrorCode, Fault, Frame, Id,
    fetch::{FetchBlob, FetchSecret, Fetched, MAX_FETCH_BYTES, MAX_OPEN_FETCHES},
    files::{BlobRef, MAX_MANIFEST_BYTES, Manifest},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::{BlobStore, IfStored, blob_of, hashing, is_mismatch};

/// The bytes that may be asked for and not yet written. They bound the memory that fetching takes.
const WINDOW_BYTES: u32 = 4 << 20;
/// What the smallest fetch counts as, so that the window bounds the number of fetches too.
const MIN_WEIGHT: u32 = WINDOW_BYTES / MAX_OPEN_FETCHES as u32;
const PARTS_AT_ONCE: usize = (WINDOW_BYTES / MAX_FETCH_BYTES) as usize;
const BUSY_DELAY: Duration = Duration::from_millis(200);

/// Clones share one connection's window.
#[derive(Clone)]
pub struct Fetcher(Arc<Shared>);

struct Shared {
    send: Box<dyn Fn(Frame) + Send + Sync>,
    /// `None` once the connection has ended.
    open: Mutex<Option<HashMap<Id, OpenFetch>>>,
    window: Arc<Semaphore>,
}

/// It keeps its place in the window until it is answered, even if nobody waits for it any more.
struct OpenFetch {
    reply: oneshot::Sender<(Fetched, OwnedSemaphorePermit)>,
    permit: OwnedSemaphorePermit,
}

#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    /// The next connection can go on from where this one stopped.
    #[error("the connection was lost")]
    Disconnected,
    /// Trying again will not help.
    #[error(transparent)]
    Refused(#[from] Fault),
    #[error("the disk failed: {0}")]
    Disk(io::Error),
}

impl Fetcher {
    /// `send` queues a frame. It never has more than [`MAX_OPEN_FETCHES`] unanswered.
    pub fn new(send: impl Fn(Frame) + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared {
            send: Box::new(send),
            open: Mutex::new(Some(HashMap::new())),
            window: Semaphore::new(WINDOW_BYTES as usize).into(),
        }))
    }

    pub fn awaits(&self, id: &Id) -> bool {
        self.open().as_ref().is_some_and(|open| open.contains_key(id))
    }

    pub fn handle(&self, fetched: Fetched) {
        let open = self.open().as_mut().and_then(|open| open.remove(&fetched.id));
        if let Some(OpenFetch { reply, permit }) = open {
            let _ = reply.send((fetched, permit));
        }
    }

    /// Fails every fetch, now and later.
    pub fn close(&self) {
        self.0.window.close();
        self.open().take();
    }

    pub fn is_closed(&self) -> bool {
        self.0.window.is_closed()
    }

    pub async fn secret(&self, job: &Id, name: &str) -> Result<String, FetchError> {
        let frame = |id| Frame::FetchSecret(FetchSecret::new(id, job.clone(), name.into()));
        let (value, _) = self.ask(0, frame).await?;
        let value = String::from_utf8(value.to_vec()).ok().filter(|it| !it.contains('\0'));
        Ok(value.ok_or_else(|| Fault::new(ErrorCode::Invalid, "its value is not text"))?)
    }

    /// Fetches and checks a manifest, and stores nothing. Returns its JSON too.
    pub async fn manifest(
        &self,
        job: &Id,
        blob: BlobRef,
    ) -> Result<(Manifest, Vec<u8>), FetchError> {
        if blob.size > MAX_MANIFEST_BYTES as u64 {
            return Err(Fault::new(ErrorCode::TooLarge, "the list of files is too long").into());
        }
        let mut json = Vec::new();
        let mut parts = pin!(self.parts(job, blob, 0));
        while let Some((part, _)) = parts.try_next().await? {
            json.extend_from_slice(&part);
        }
        blocking(move || {
            hashing::check(blob_of(&*json)?, blob)?;
            Ok((Manifest::parse(&json)?, json))
        })
        .await
    }

    /// Fetches the files of a manifest that a store lacks, and makes them durable. `sender` names
    /// the other end.
    pub async fn fill(
        &self,
        store: &BlobStore,
        job: &Id,
        manifest: Arc<Manifest>,
        sender: &str,
        if_stored: IfStored,
    ) -> Result<(), FetchError> {
        let own = store.clone();
        let missing = match if_stored {
            IfStored::Skip => blocking(move || own.missing(&manifest)).await,
            IfStored::ReceiveAgain => manifest.blobs().collect(),
        };
        self.download_all(store, job, missing, sender, if_stored).await
    }

    /// The same, for just these blobs.
    pub async fn download_all(
        &self,
        store: &BlobStore,
        job: &Id,
        missing: BTreeSet<BlobRef>,
        sender: &str,
        if_stored: IfStored,
    ) -> Result<(), FetchError> {
        let download = |blob| async move {
            // What a power cut has left of an earlier transfer can be damaged.
            match self.download(store, job, blob, sender, if_stored).await {
                Err(FetchError::Refused(fault)) if fault.code == ErrorCode::Conflict => {
                    self.download(store, job, blob, sender, if_stored).await
                }
                downloaded => downloaded,
            }
        };
        stream::iter(missing).map(Ok).try_for_each_concurrent(MAX_OPEN_FETCHES, download).await?;
        let store = store.clone();
        Ok(blocking(move || store.sync()).await?)
    }

    async fn download(
        &self,
        store: &BlobStore,
        job: &Id,
        blob: BlobRef,
        sender: &str,
        if_stored: IfStored,
    ) -> Result<(), FetchError> {
        let Some(mut partial) = store.receive(blob, sender, if_stored).await? else {
            return Ok(());
        };
        let mut parts = pin!(self.parts(job, blob, partial.offset()));
        while let Some((part, permit)) = parts.try_next().await? {
            partial = blocking(move || partial.append(&part).map(|()| partial)).await?;
            drop(permit);
        }
        Ok(blocking(move || partial.finish()).await?)
    }

    /// A blob's parts from an offset on, each with its place in the window.
    fn parts(
        &self,
        job: &Id,
        blob: BlobRef,
        from: u64,
    ) -> impl stream::Stream<Item = Result<(Blob, OwnedSemaphorePermit), FetchError>> {
        let part = move |offset: u64| async move {
            let length = (blob.size - offset).min(MAX_FETCH_BYTES.into()) as u32;
            let frame =
                |id| Frame::FetchBlob(FetchBlob::new(id, job.clone(), blob, offset, length));
            let (bytes, permit) = self.ask(length, frame).await?;
            if bytes.len() != length as usize {
                return Err(hashing::mismatch().into());
            }
            Ok((bytes, permit))
        };
        let offsets = (from..blob.size).step_by(MAX_FETCH_BYTES as usize);
        stream::iter(offsets).map(part).buffered(PARTS_AT_ONCE)
    }

    async fn ask(
        &self,
        length: u32,
        frame: impl Fn(Id) -> Frame,
    ) -> Result<(Blob, OwnedSemaphorePermit), FetchError> {
        // Tokio's budget for a task could otherwise let a later part take the window first.
        let permit = self.0.window.clone().acquire_many_owned(length.max(MIN_WEIGHT));
        let permit = tokio::task::coop::unconstrained(permit).await;
        let mut permit = permit.map_err(|_| FetchError::Disconnected)?;
        loop {
            let id = ac_os::new_id();
            let (reply, answer) = oneshot::channel();
            let fetch = OpenFetch { reply, permit };
            self.open().as_mut().ok_or(FetchError::Disconnected)?.insert(id.clone(), fetch);
            (self.0.send)(frame(id));
            let fetched;
            (fetched, permit) = answer.await.map_err(|_| FetchError::Disconnected)?;
            match fetched.error {
                None => return Ok((fetched.body, permit)),
                Some(fault) if fault.code == ErrorCode::Busy => {
                    tokio::time::sleep(BUSY_DELAY).await
                }
                Some(fault) => return Err(fault.into()),
            }
        }
    }

    fn open(&self) -> MutexGuard<'_, Option<HashMap<Id, OpenFetch>>> {
        self.0.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl From<io::Error> for FetchError {
    fn from(error: io::Error) -> Self {
        if is_mismatch(&error) {
            let message = "a file's content does not match its digest";
            return Self::Refused(Fault::new(ErrorCode::Conflict, message));
        }
        Self::Disk(error)
    }
}
