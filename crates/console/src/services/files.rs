//! Keeps the files that callers send to jobs, and the artifacts that machines send back.

use std::{
    convert::Infallible,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use ac_blobs::{FetchError, Fetcher, IfStored, blob_of};
use ac_console_api::{ArtifactList, BlobState, FilesState};
use ac_console_cluster::changes::Task;
use ac_console_store::{
    Blobs, Db, Error, JobRow, LogStore, Result, Store, crash_point, now, remove_unneeded_files,
};
use ac_os::thread::blocking;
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

/// How often the storage is searched for what a crash has left.
const SWEEP_INTERVAL: Duration = Duration::from_secs(6 * 3600);
const PIECE_BYTES: usize = MAX_FETCH_BYTES as usize;
const DISK_RETRY: Duration = Duration::from_secs(2);

#[derive(new, Clone)]
pub struct Files {
    store: Store,
    changes: Arc<Changes>,
    blobs: Blobs,
    /// On replicas, the objects of blobs are removed like those of logs.
    logs: LogStore,
}

impl Files {
    /// The same, for work that must go through another store.
    pub fn with_store(&self, store: Store) -> Self {
        Self { store, ..self.clone() }
    }

    /// Takes a manifest, and says which of its blobs are still to be uploaded.
    pub async fn offer(&self, caller: &Caller, json: Vec<u8>) -> Result<FilesState> {
        let parse =
            move || Ok::<_, Error>((Arc::new(Manifest::parse(&json)?), blob_of(&*json)?, json));
        let (manifest, name, json) = blocking(parse).await?;
        let listed = manifest.clone();
        let add = move |db: Db| {
            db.add_upload(name, &listed, &db.retention()?, now())?;
            db.unproven_blobs(listed.blobs())
        };
        let unproven = self.store.write_unsynced(add).await?;
        self.changes.wake(Task::RemoveBlobs);
        let missing =
            Vec::from_iter(&self.blobs.missing(manifest.blobs().collect()).await? | &unproven);
        let offsets = self.blobs.received(missing.clone(), caller.name.clone()).await?;
        let missing =
            Vec::from_iter(missing.into_iter().zip(offsets).map(|(blob, offset)| BlobState {
                blob,
                offset,
                stored: false,
            }));
        if missing.is_empty() {
            self.blobs.add(name, json).await?;
            self.store
                .write_unsynced(move |db| db.finish_upload(name, &db.retention()?, now()))
                .await?;
            self.changes.wake(Task::RemoveBlobs);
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
            partial = partial.append(std::mem::take(&mut piece.bytes)).await?;
        }
        if partial.offset() < blob.size {
            return Ok(BlobState { blob, offset: partial.pause().await?, stored: false });
        }
        partial.finish().await?;
        self.store.write_unsynced(move |db| db.prove_blob(blob)).await.map(|()| stored)
    }

    /// Reads a part of a file for a machine whose work has that file.
    pub async fn serve(&self, machine: Id, fetch: &FetchBlob) -> Result<Blob> {
        let blob = fetch.blob;
        if !self.store.read(move |db| db.may_have_blob(&machine, blob)).await? {
            let message = "no job or schedule that this console has asked for has them";
            return Err(Error::refused(ErrorCode::NotFound, message));
        }
        ac_blobs::check_fetch(fetch)?;
        Ok(self.blobs.read(blob, fetch.offset, fetch.length as usize).await?.into())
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
                Err(error) if fetcher.is_closed() || matches!(error, FetchError::Disconnected) => {
                    return Err(io::Error::other(error).into());
                }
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
        let json = self.blobs.read(name, 0, name.size as usize).await?;
        Ok(ArtifactList {
            summary,
            entries: blocking(move || ac_blobs::parse_manifest(&json, name)).await?.entries,
        })
    }

    /// Streams one of a job's artifacts from an offset on.
    pub async fn read_artifact(
        &self,
        row: &JobRow,
        blob: BlobRef,
        offset: u64,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        self.check_kept(row, blob).await?;
        if offset > blob.size {
            return Err(Error::refused(ErrorCode::Invalid, "the offset is past the file's end"));
        }
        let next = move |(blobs, offset): (Blobs, u64)| async move {
            let length = (blob.size - offset).min(PIECE_BYTES as u64);
            if length == 0 {
                return Ok(None);
            }
            let bytes = blobs.read(blob, offset, length as usize).await?;
            Ok(Some((bytes, (blobs, offset + length))))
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
                self.changes.wake(Task::RemoveBlobs);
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
                    self.blobs.sweep(&self.store).await?;
                }
                while self.blobs.remove_unused(&self.store).await? {}
                remove_unneeded_files(&self.store, &self.logs).await
            };
            if let Err(error) = remove.await {
                tracing::error!("cannot remove old files: {error}");
            }
            let _ = timeout(SWEEP_INTERVAL, self.changes.woken(Task::RemoveBlobs)).await;
        }
    }

    async fn fetch_artifacts(
        &self,
        fetcher: &Fetcher,
        row: Arc<JobRow>,
        name: BlobRef,
    ) -> Result<Arc<Manifest>, FetchError> {
        let job = row.remote_id.clone();
        let sender = row.machine()?.to_string();
        let (manifest, json) = fetcher.manifest(&job, name).await?;
        let manifest = Arc::new(manifest);
        let listed = manifest.clone();
        let seq = row.seq;
        let add = move |db: Db| {
            db.add_artifacts(&row, name, &listed, &db.retention()?, now())?;
            db.machine(row.machine()?.as_str())
        };
        let machine = self.store.write_unsynced(add).await?;
        // Any operator can pair one of their own, and could name another machine's file by its digest.
        let if_stored = if machine.sharing.paired_by.is_some() {
            IfStored::ReceiveAgain
        } else {
            IfStored::Skip
        };
        self.changes.wake(Task::RemoveBlobs);
        self.blobs.add(name, json).await?;
        self.blobs.fetch(fetcher, &job, manifest.clone(), &sender, if_stored).await?;
        let complete = move |db: Db| db.complete_artifacts(seq, name);
        self.store.write_unsynced(complete).await?;
        Ok(manifest)
    }

    async fn check_kept(&self, row: &JobRow, blob: BlobRef) -> Result<()> {
        let seq = row.seq;
        if self.store.read(move |db| db.is_artifact(seq, blob)).await?
            && self.blobs.missing([blob].into()).await?.is_empty()
        {
            return Ok(());
        }
        let message = "the console does not have that artifact; its retention may have removed it";
        Err(Error::refused(ErrorCode::NotFound, message))
    }
}
