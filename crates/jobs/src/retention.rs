//! Bounds the use of the disk, by removing old jobs, scratch folders and idempotency records.

use std::{fs, sync::Arc, time::Duration};

use ac_config::{ConfigFile, Retention};
use ac_journal::{
    Db, DiskState, Durability, EndedJob, JobFolder, JobRecord, Journal, JournalError, Phase,
    Principal, Workspace, segments,
};
use ac_os::{blocking, describe, ipc, thread::background, tree::JobTag};
use ac_protocol::Timestamp;
use ac_supervisor::{
    control,
    control::{DesiredState, ReportedState},
};
use tokio::sync::{Notify, watch};

use crate::sleep_or_pend;

/// The pause before a pass, so that a burst of ended jobs costs only one.
const PASS_DELAY: Duration = Duration::from_secs(1);
/// Lets a job's result reach its caller before the clean-up competes for the processor.
const SCRATCH_DELAY: Duration = Duration::from_millis(10);
/// The longest sleep while anything is kept. The timer stands still while a laptop sleeps.
const MAX_SLEEP: Duration = Duration::from_secs(3600);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(60);

/// Removes what is no longer needed, in the background. It sleeps until something is due.
#[derive(Clone)]
pub struct JobGc {
    journal: Journal,
    config: Arc<ConfigFile>,
    wake: Arc<Notify>,
}

impl JobGc {
    pub fn start(
        journal: Journal,
        config: Arc<ConfigFile>,
        live: watch::Receiver<Option<Principal>>,
    ) -> Self {
        let job_gc = Self { journal, config, wake: Arc::default() };
        tokio::spawn(job_gc.clone().run(live));
        job_gc
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }

    /// Removes an ended job's scratch folder.
    pub fn remove_scratch(&self, record: &JobRecord) {
        let folder = self.folder(record.tag);
        tokio::spawn(async move {
            tokio::time::sleep(SCRATCH_DELAY).await;
            background(move || report(folder.remove_scratch())).await;
        });
        self.wake();
    }

    /// Trims an acknowledged job's output to the tail that is kept, and removes its artifacts.
    pub fn trim_output(&self, record: &JobRecord) {
        let keep = self.config.current().jobs.keep_output.as_u64();
        if record.disk_bytes <= keep && record.job.artifacts.is_none() {
            return self.wake();
        }
        let this = self.clone();
        let tag = record.tag;
        let folder = self.folder(tag);
        let before = record.stream_end.saturating_sub(keep);
        let trim = move || {
            // What cannot be trimmed still counts towards the limit on disk.
            let _ = segments::trim(&folder.path(), before);
            let _ = ac_os::files::remove_tree(folder.artifacts().dir());
            segments::size(&folder.path()) + crate::changes::disk_bytes(&folder)
        };
        tokio::spawn(async move {
            let bytes = blocking(trim).await;
            let update = move |db: Db| db.set_disk_bytes(tag, bytes);
            report(this.journal.write(Durability::Lazy, update).await);
            this.wake();
        });
    }

    /// Durably marks jobs as deleted. Their files are still to be removed.
    pub async fn mark_deleted(&self, tags: Vec<JobTag>) -> Result<(), JournalError> {
        // Synced first: a job that looked open after a power cut, with no folder, would run again.
        let mark =
            move |db: Db| tags.into_iter().try_for_each(|tag| db.set_phase(tag, Phase::Deleted));
        self.journal.write(Durability::Synced, mark).await?;
        self.wake();
        Ok(())
    }

    /// Removes deleted jobs' files, even if the caller leaves, and returns the first failure.
    pub async fn remove_files(&self, tags: Vec<JobTag>) -> Result<(), JournalError> {
        let this = self.clone();
        let removal = tokio::spawn(async move {
            let mut result = Ok(());
            for folder in tags.into_iter().map(|tag| this.folder(tag)) {
                let removed = background(move || folder.remove()).await;
                result = result.and(removed.inspect_err(warn));
            }
            report(this.remove_persistent_workspaces().await);
            result
        });
        removal.await.unwrap_or(Ok(()))
    }

    /// Removes the persistent workspaces in which no job can be continued any more.
    async fn remove_persistent_workspaces(&self) -> Result<(), JournalError> {
        // Listed first, since a folder is made only after its job is recorded.
        let dir = Workspace::persistent_dir(self.journal.dir());
        let mut folders: Vec<_> =
            blocking(move || fs::read_dir(dir).into_iter().flatten().flatten().collect()).await;
        if !folders.is_empty() {
            let needed = self.journal.read(|db| db.persistent_workspaces()).await?;
            let tag = |folder: &fs::DirEntry| folder.file_name().to_str()?.parse().ok();
            folders.retain(|folder| tag(folder).is_some_and(|tag| !needed.contains(&tag)));
            // What cannot be removed is tried again with the next job's.
            for path in folders.iter().map(fs::DirEntry::path) {
                if let Err(error) = background(move || ac_os::files::remove_tree(&path)).await {
                    tracing::warn!("cannot clean up: {error}");
                }
            }
        }
        Ok(())
    }

    async fn run(self, mut live: watch::Receiver<Option<Principal>>) {
        let mut settings = self.config.subscribe();
        let this = self.clone();
        tokio::spawn(async move { report(this.remove_leftovers().await) });
        loop {
            let pairing = live.borrow_and_update().clone();
            let due_in = self.pass(pairing).await.unwrap_or_else(|error| {
                report(Err(error));
                Some(MAX_SLEEP)
            });
            tokio::select! {
                () = sleep_or_pend(due_in.map(|wait| wait.min(MAX_SLEEP))) => {}
                () = self.wake.notified() => {}
                Ok(()) = live.changed() => {}
                Ok(()) = settings.changed() => {}
            }
            tokio::time::sleep(PASS_DELAY).await;
        }
    }

    /// Removes what is due, and says how long it is until more will be.
    async fn pass(&self, live: Option<Principal>) -> Result<Option<Duration>, JournalError> {
        let limits = self.config.current().retention.clone();
        let now = ac_os::now();
        let job_cutoff = cutoff(now, limits.job_age);
        let mut kept = self.journal.read(move |db| db.deletable_jobs(live.as_ref())).await?;
        let expired = kept.split_off(count_kept(&kept, job_cutoff, &limits));
        if !expired.is_empty() {
            let tags: Vec<_> = expired.into_iter().map(|job| job.tag).collect();
            self.mark_deleted(tags.clone()).await?;
            // It has logged each failure, and the next start tries those again.
            let _ = self.remove_files(tags).await;
        }
        let record_cutoff = cutoff(now, limits.receipt_age);
        let max_records = limits.max_receipts;
        let prune = move |db: Db| db.prune_idempotency_records(record_cutoff, max_records);
        while self.journal.write(Durability::Lazy, prune).await? {}
        let next_record =
            self.journal.read(move |db| db.next_idempotency_record_date(record_cutoff)).await?;
        let waits = [
            kept.last().map(|job| job.ended_at - job_cutoff),
            next_record.map(|date| date - record_cutoff),
        ];
        Ok(waits
            .into_iter()
            .flatten()
            .min()
            .map(|millis| Duration::from_millis(millis.unsigned_abs())))
    }

    /// Finishes the removals that a crash cut short.
    async fn remove_leftovers(&self) -> Result<(), JournalError> {
        let state = self.journal.dir().to_owned();
        for folder in blocking(move || JobFolder::all(&state)).await {
            let tag = folder.tag();
            let phase = self.journal.read(move |db| db.phase_of(tag)).await?;
            if phase.is_none() {
                // The database was lost while this job ran, so nobody else can ever stop it.
                cancel(&folder).await;
            }
            let remove = move || match phase {
                Some(Phase::Open) => Ok(()),
                Some(Phase::Ended | Phase::Acked) => folder.remove_scratch(),
                // It is slow to end, and the next start will remove it.
                None if matches!(folder.inspect()?, DiskState::Supervised) => Ok(()),
                Some(Phase::Deleted) | None => folder.remove(),
            };
            report(background(remove).await);
        }
        self.remove_persistent_workspaces().await
    }

    fn folder(&self, tag: JobTag) -> JobFolder {
        JobFolder::new(self.journal.dir(), tag)
    }
}

/// Cancels the job in a folder, if one runs there, and waits for its supervisor to leave.
async fn cancel(folder: &JobFolder) {
    if let Ok(stream) = ipc::connect(&folder.path()).await {
        let (_, desired) = watch::channel(DesiredState { cancel: true, ..DesiredState::default() });
        let cancelled = control::exchange(stream, desired, |_: ReportedState| {});
        let _ = tokio::time::timeout(CANCEL_TIMEOUT, cancelled).await;
    }
}

/// Counts how many of the jobs, last ended first, are within every limit.
fn count_kept(jobs: &[EndedJob], cutoff: Timestamp, limits: &Retention) -> usize {
    let mut total = 0;
    let is_within = |job: &&EndedJob| {
        total += job.disk_bytes;
        job.ended_at > cutoff && total <= limits.max_disk.as_u64()
    };
    jobs.iter().take(limits.max_jobs as usize).take_while(is_within).count()
}

fn cutoff(now: Timestamp, age: Duration) -> Timestamp {
    now.saturating_sub(age.as_millis().try_into().unwrap_or(Timestamp::MAX))
}

fn report(result: Result<(), JournalError>) {
    if let Err(error) = result {
        warn(&error);
    }
}

fn warn(error: &JournalError) {
    tracing::warn!("cannot clean up: {}", describe(error));
}
