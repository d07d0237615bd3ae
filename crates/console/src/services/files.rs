//! Keeps the files that callers send to jobs, and the artifacts that machines send back.

use std::{
    convert::Infallible,
    fs, io,
    sync::Arc,
    time::{Duration, Instant},
};

use ac_blobs::{BlobStore, FetchError, Fetcher, IfStored, blob_of, is_mismatch};
use ac_console_api::{ArtifactList, BlobState, FilesState};
use ac_console_store::{Db, Error, JobRow, Result, Retention, Store, UPLOAD_AGE, crash_point, now};
use ac_os::thread::{background, blocking};
use ac_protocol::{
    Blob, ErrorCode, Id,
    fetch::{FetchBlob, MAX_FETCH_BYTES},
    files::{Artifacts, BlobRef, Manifest},
};
use bytes::Bytes;
use derive_new::new;
use futures_util::{Stream, stream};
use tokio::time::{sleep, timeout};

use super::{auth::Caller, changes::Changes};
use crate::http::body::Upload;

/// How often the folder is searched for what a crash has left.
const SWEEP_INTERVAL: Duration = Duration::from_secs(6 * 3600);
const PIECE_BYTES: usize = MAX_FETCH_BYTES as usize;
const DISK_RETRY: Duration = Duration::from_secs(2);

#[derive(new)]
pub struct Files {
    store: Store,
    changes: Arc<Changes>,
    blobs: BlobStore,
    retention: Retention,
}

impl Files {
    /// Takes a manifest, and says which of its blobs are still to be uploaded.
    pub async fn offer(&self, caller: &Caller, json: Vec<u8>) -> Result<FilesState> {
        let parse =
            move || Ok::<_, Error>((Arc::new(Manifest::parse(&json)?), blob_of(&*json)?, json));
        let (manifest, name, json) = blocking(parse).await?;
        let (listed, retention) = (manifest.clone(), self.retention);
        let add = move |db: Db| {
            db.add_upload(name, &listed, &retention, now())?;
            db.unproven_blobs(listed.blobs())
        };
        let unproven = self.store.write_unsynced(add).await?;
        self.changes.blobs_released.notify_one();
        let (blobs, sender) = (self.blobs.clone(), caller.name.clone());
        let find_missing = move || {
            let state =
                |blob| BlobState { blob, offset: blobs.received(blob, &sender), stored: false };
            let missing: Vec<_> =
                blobs.missing(&manifest).union(&unproven).copied().map(state).collect();
            if missing.is_empty() {
                blobs.add(&*json).and_then(|_| blobs.sync())?;
            }
            io::Result::Ok(missing)
        };
        let missing = blocking(find_missing).await?;
        if missing.is_empty() {
            self.store.write_unsynced(move |db| db.finish_upload(name, &retention, now())).await?;
            self.changes.blobs_released.notify_one();
        }
        Ok(FilesState { files: name, missing })
    }

    /// Takes a piece of a blob. One that starts elsewhere than the last has ended is passed over.
    pub async fn upload(
        &self,
        caller: &Caller,
        blob: BlobRef,
        offset: u64,
        mut piece: Upload,
    ) -> Result<BlobState> {
        let find = move |db: Db| Ok((db.is_offered(blob)?, db.unproven_blobs([blob])?.is_empty()));
        let (is_offered, is_proven) = self.store.read(find).await?;
        if !is_offered {
            let message = "no manifest has that blob; post its manifest to /api/files first";
            return Err(Error::refused(ErrorCode::NotFound, message));
        }
        let stored = BlobState { blob, offset: blob.size, stored: true };
        let if_stored = if is_proven { IfStored::Skip } else { IfStored::ReceiveAgain };
        let Some(mut partial) = self.blobs.receive(blob, &caller.name, if_stored).await? else {
            return Ok(stored);
        };
        let mut has_more = offset == partial.offset();
        while has_more {
            has_more = !piece.read_to(PIECE_BYTES).await?;
            let bytes = std::mem::take(&mut piece.bytes);
            let append = move || partial.append(&bytes).map(|()| partial);
            partial = blocking(append).await.map_err(refusal_of)?;
        }
        if !partial.is_whole() {
            return Ok(BlobState { blob, offset: partial.offset(), stored: false });
        }
        blocking(move || partial.finish()).await.map_err(refusal_of)?;
        self.store.write_unsynced(move |db| db.prove_blob(blob)).await.map(|()| stored)
    }

    /// Reads a part of a file for a machine whose work has that file.
    pub async fn serve(&self, machine: Id, fetch: &FetchBlob) -> Result<Blob> {
        let blob = fetch.blob;
        if !self.store.read(move |db| db.may_have_blob(&machine, blob)).await? {
            let message = "no job or schedule that this console has asked for has them";
            return Err(Error::refused(ErrorCode::NotFound, message));
        }
        Ok(self.blobs.serve(fetch).await?)
    }

    /// Fetches and durably stores the artifacts of a job whose result has come. If they can never be
    /// had, `artifacts` says so afterwards. An error means that the next connection must try again.
    pub async fn collect(
        &self,
        fetcher: &Fetcher,
        seq: i64,
        artifacts: &mut Artifacts,
    ) -> Result<()> {
        let Some(name) = artifacts.manifest else { return Ok(()) };
        let row = Arc::new(self.store.read(move |db| db.job_by_seq(seq)).await?);
        let refusal = loop {
            match self.fetch_artifacts(fetcher, row.clone(), name).await {
                Ok(manifest) => {
                    artifacts.count = manifest.entries.len() as u64;
                    artifacts.bytes = manifest.bytes();
                    crash_point("artifacts-stored");
                    return Ok(());
                }
                Err(FetchError::Refused(fault)) => break fault,
                Err(error) if fetcher.is_closed() => return Err(io::Error::other(error).into()),
                // The machine keeps them, and a full disk may get room again.
                Err(error) => tracing::error!("cannot store a job's artifacts yet: {error}"),
            }
            sleep(DISK_RETRY).await;
        };
        self.store.write_unsynced(move |db| db.drop_artifacts(seq)).await?;
        let unmatched = std::mem::take(&mut artifacts.unmatched);
        *artifacts =
            Artifacts::lost(format!("the console has no artifacts: {:.300}", refusal.message));
        artifacts.unmatched = unmatched;
        Ok(())
    }

    pub async fn artifacts(&self, row: &JobRow) -> Result<ArtifactList> {
        let job = &row.view.job;
        if !job.status.is_final() {
            let message =
                format!("job {} has not ended; `ac-agent console wait` waits for that", job.id);
            return Err(Error::refused(ErrorCode::Conflict, message));
        }
        let summary = job.artifacts.as_deref().cloned().unwrap_or_default();
        let Some(name) = summary.manifest else {
            return Ok(ArtifactList { summary, entries: Vec::new() });
        };
        self.check_kept(row, name).await?;
        let blobs = self.blobs.clone();
        Ok(ArtifactList { summary, entries: blocking(move || blobs.manifest(name)).await?.entries })
    }

    /// Streams one of a job's artifacts from an offset on.
    pub async fn read_artifact(
        &self,
        row: &JobRow,
        blob: BlobRef,
        offset: u64,
    ) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>> {
        self.check_kept(row, blob).await?;
        if offset > blob.size {
            return Err(Error::refused(ErrorCode::Invalid, "the offset is past the file's end"));
        }
        let next = move |(blobs, offset): (BlobStore, u64)| async move {
            let length = (blob.size - offset).min(PIECE_BYTES as u64);
            if length == 0 {
                return Ok(None);
            }
            let own = blobs.clone();
            let bytes = blocking(move || own.read(blob, offset, length as usize)).await?;
            Ok(Some((bytes.into(), (blobs, offset + length))))
        };
        Ok(stream::try_unfold((self.blobs.clone(), offset), next))
    }

    /// Lets go of the files and secrets of the jobs that ended before `cutoff`.
    pub async fn release_old(&self, cutoff: i64) -> Result<()> {
        loop {
            let jobs = self.store.read(move |db| db.old_users(cutoff)).await?;
            let is_last = jobs.is_empty();
            let release = move |db: Db| {
                jobs.into_iter().try_for_each(|job| db.release_uses(job))?;
                if is_last { db.delete_unused_manifests(now()) } else { Ok(()) }
            };
            self.store.write_unsynced(release).await?;
            if is_last {
                self.changes.blobs_released.notify_one();
                return Ok(());
            }
        }
    }

    /// Deletes the blobs that no manifest has any more. Never returns.
    pub async fn run_removal(&self) -> Infallible {
        let mut swept_at = None;
        loop {
            let is_sweep_due = swept_at.is_none_or(|at: Instant| at.elapsed() >= SWEEP_INTERVAL);
            let remove = async {
                if is_sweep_due {
                    swept_at = Some(Instant::now());
                    self.sweep().await?;
                }
                self.remove_unused().await
            };
            if let Err(error) = remove.await {
                tracing::error!("cannot remove old files: {error}");
            }
            let _ = timeout(SWEEP_INTERVAL, self.changes.blobs_released.notified()).await;
        }
    }

    async fn fetch_artifacts(
        &self,
        fetcher: &Fetcher,
        row: Arc<JobRow>,
        name: BlobRef,
    ) -> Result<Arc<Manifest>, FetchError> {
        let job = row.remote_id.clone();
        let sender = row.machine().map_err(fetch_error)?.to_string();
        let (manifest, json) = fetcher.manifest(&job, name).await?;
        let manifest = Arc::new(manifest);
        let (listed, retention) = (manifest.clone(), self.retention);
        let seq = row.seq;
        let add = move |db: Db| {
            db.add_artifacts(&row, name, &listed, &retention, now())?;
            db.machine(row.machine()?.as_str())
        };
        let machine = self.store.write_unsynced(add).await.map_err(fetch_error)?;
        // Any operator can pair one of their own, and could name another machine's file by its digest.
        let if_stored = if machine.sharing.paired_by.is_some() {
            IfStored::ReceiveAgain
        } else {
            IfStored::Skip
        };
        self.changes.blobs_released.notify_one();
        let blobs = self.blobs.clone();
        blocking(move || blobs.add(&*json)).await?;
        fetcher.fill(&self.blobs, &job, manifest.clone(), &sender, if_stored).await?;
        let complete = move |db: Db| db.complete_artifacts(seq, name);
        self.store.write_unsynced(complete).await.map_err(fetch_error).map(|()| manifest)
    }

    async fn check_kept(&self, row: &JobRow, blob: BlobRef) -> Result<()> {
        let (seq, blobs) = (row.seq, self.blobs.clone());
        if self.store.read(move |db| Ok(db.is_artifact(seq, blob)? && blobs.has(blob))).await? {
            return Ok(());
        }
        let message = "the console does not have that artifact; its retention may have removed it";
        Err(Error::refused(ErrorCode::NotFound, message))
    }

    async fn remove_unused(&self) -> Result<()> {
        loop {
            let blobs = self.blobs.clone();
            // With an fsync, or a power cut could bring back a manifest whose files are gone.
            let discarded = self.store.write(move |db| db.discard_unused_blobs(&blobs)).await?;
            if discarded.is_empty() {
                return Ok(());
            }
            // What cannot be deleted now is left to the sweep.
            background(move || discarded.iter().for_each(|path| drop(fs::remove_file(path)))).await;
        }
    }

    /// Deletes abandoned parts of blobs, and lists the blobs that the database does not know.
    async fn sweep(&self) -> Result<()> {
        let blobs = self.blobs.clone();
        let find = move |db: Db| {
            let mut unknown = Vec::new();
            for file in blobs.files() {
                match file.blob {
                    Some(blob) if !db.wants_blob(blob)? => unknown.push(blob),
                    None if file.used_at.elapsed().is_ok_and(|age| age > UPLOAD_AGE) => {
                        fs::remove_file(file.path)?;
                    }
                    _ => {}
                }
            }
            Ok(unknown)
        };
        let unknown = self.store.read(find).await?;
        self.store
            .write_unsynced(move |db| unknown.into_iter().try_for_each(|it| db.note_blob(it)))
            .await
    }
}

fn refusal_of(error: io::Error) -> Error {
    if is_mismatch(&error) {
        return Error::refused(
            ErrorCode::Invalid,
            "the content does not match its digest and size",
        );
    }
    error.into()
}

fn fetch_error(error: Error) -> FetchError {
    match error {
        Error::Refused(fault) => FetchError::Refused(fault),
        other => FetchError::Disk(io::Error::other(other)),
    }
}
