//! Bounds the disk: old jobs, their scratch folders and old receipts go.

use std::{fs, sync::Arc, time::Duration};

use ac_config::{ConfigFile, Retention};
use ac_journal::{
    Db, DiskState, Durability, JobFolder, JobRecord, Journal, JournalError, Phase, Principal,
    Workspace, segments,
};
use ac_os::{blocking, describe, ipc, thread::background, tree::JobTag};
use ac_protocol::Timestamp;
use ac_supervisor::{
    control,
    control::{DesiredState, ReportedState},
};
use tokio::sync::{Notify, watch};

/// A burst of endings costs one pass.
const PASS_DELAY: Duration = Duration::from_secs(1);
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
        let janitor = Self { journal, config, wake: Arc::default() };
        tokio::spawn(janitor.clone().run(live));
        janitor
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }

    /// Removes an ended job's scratch folder.
    pub fn tidy_after(&self, record: &JobRecord) {
        let folder = self.folder(record.tag);
        tokio::spawn(background(move || report(folder.remove_scratch())));
        self.wake();
    }

    /// Cuts a job whose output the console has down to the tail that is kept.
    pub fn shorten(&self, record: &JobRecord) {
        let keep = self.config.current().jobs.keep_output.as_u64();
        let (this, tag, before) =
            (self.clone(), record.tag, record.stream_end.saturating_sub(keep));
        let is_long = record.disk_bytes > keep;
        tokio::spawn(async move {
            if is_long {
                let dir = this.folder(tag).path();
                // What cannot be trimmed still counts towards the limit on disk.
                let bytes =
                    blocking(move || (segments::trim(&dir, before), segments::size(&dir)).1).await;
                report(
                    this.journal
                        .write(Durability::Lazy, move |db| db.set_disk_bytes(tag, bytes))
                        .await,
                );
            }
            this.wake();
        });
    }

    /// Takes jobs off the list for good. Their files are still to be removed.
    pub async fn mark_deleted(&self, tags: Vec<JobTag>) -> Result<(), JournalError> {
        // Synced first: a job that looked open after a power cut, with no folder, would run again.
        let mark =
            move |db: Db| tags.into_iter().try_for_each(|tag| db.set_phase(tag, Phase::Deleted));
        self.journal.write(Durability::Synced, mark).await?;
        self.wake();
        Ok(())
    }

    /// Removes all that it can of deleted jobs, even if the caller leaves, and gives the first failure.
    pub async fn remove_files(&self, tags: Vec<JobTag>) -> Result<(), JournalError> {
        let this = self.clone();
        let removal = tokio::spawn(async move {
            let mut result = Ok(());
            for folder in tags.into_iter().map(|tag| this.folder(tag)) {
                let removed = background(move || folder.remove()).await;
                result = result.and(removed.inspect_err(warn));
            }
            report(this.remove_kept_folders().await);
            result
        });
        removal.await.unwrap_or(Ok(()))
    }

    /// Removes those in which no job can be continued any more.
    async fn remove_kept_folders(&self) -> Result<(), JournalError> {
        // Listed first, since a folder is made only after its job is recorded.
        let dir = Workspace::kept_dir(self.journal.dir());
        let mut folders: Vec<_> =
            blocking(move || fs::read_dir(dir).into_iter().flatten().flatten().collect()).await;
        if !folders.is_empty() {
            let needed = self.journal.read(|db| db.kept_folders()).await?;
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
        tokio::spawn(async move { report(this.remove_strays().await) });
        loop {
            let pairing = live.borrow_and_update().clone();
            let due_in = self.pass(pairing).await.unwrap_or_else(|error| {
                report(Err(error));
                Some(MAX_SLEEP)
            });
            tokio::select! {
                () = tokio::time::sleep(due_in.unwrap_or_default().min(MAX_SLEEP)), if due_in.is_some() => {}
                () = self.wake.notified() => {}
                Ok(()) = live.changed() => {}
                Ok(()) = settings.changed() => {}
            }
            tokio::time::sleep(PASS_DELAY).await;
        }
    }

    /// Removes what is due, and says how long it is until more will be.
    async fn pass(&self, live: Option<Principal>) -> Result<Option<Duration>, JournalError> {
        let (limits, now) = (self.config.current().retention.clone(), ac_os::now());
        let job_cutoff = cutoff(now, limits.job_age);
        let mut kept = self.journal.read(move |db| db.expendable_jobs(live.as_ref())).await?;
        let expired = kept.split_off(count_kept(&kept, job_cutoff, &limits));
        if !expired.is_empty() {
            let tags: Vec<_> = expired.into_iter().map(|(tag, ..)| tag).collect();
            self.mark_deleted(tags.clone()).await?;
            // It has logged each failure, and the next start tries those again.
            let _ = self.remove_files(tags).await;
        }
        let receipt_cutoff = cutoff(now, limits.receipt_age);
        while self
            .journal
            .write(Durability::Lazy, move |db| {
                db.prune_receipts(receipt_cutoff, limits.max_receipts)
            })
            .await?
        {}
        let next_receipt =
            self.journal.read(move |db| db.next_receipt_date(receipt_cutoff)).await?;
        let waits = [
            kept.last().map(|(_, ended, _)| ended - job_cutoff),
            next_receipt.map(|date| date - receipt_cutoff),
        ];
        Ok(waits
            .into_iter()
            .flatten()
            .min()
            .map(|millis| Duration::from_millis(millis.unsigned_abs())))
    }

    /// Finishes the removals that a crash cut short.
    async fn remove_strays(&self) -> Result<(), JournalError> {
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
                Some(Phase::Ended | Phase::Settled) => folder.remove_scratch(),
                // It is slow to end, and the next start will remove it.
                None if matches!(folder.inspect()?, DiskState::Supervised) => Ok(()),
                Some(Phase::Deleted) | None => folder.remove(),
            };
            report(background(remove).await);
        }
        self.remove_kept_folders().await
    }

    fn folder(&self, tag: JobTag) -> JobFolder {
        JobFolder::new(self.journal.dir(), tag)
    }
}

/// Cancels the job in a folder, if one runs there, and waits for its supervisor to leave.
async fn cancel(folder: &JobFolder) {
    if let Ok(stream) = ipc::connect(&folder.path()).await {
        let (_, orders) = watch::channel(DesiredState { cancel: true, ..DesiredState::default() });
        let cancelled = control::exchange(stream, orders, |_: ReportedState| {});
        let _ = tokio::time::timeout(CANCEL_TIMEOUT, cancelled).await;
    }
}

/// How many of the jobs, last ended first, are within every limit.
fn count_kept(jobs: &[(JobTag, Timestamp, u64)], cutoff: Timestamp, limits: &Retention) -> usize {
    let mut total = 0;
    let within = |&&(_, ended, bytes): &&(JobTag, Timestamp, u64)| {
        total += bytes;
        ended > cutoff && total <= limits.max_disk.as_u64()
    };
    jobs.iter().take(limits.max_jobs as usize).take_while(within).count()
}

fn cutoff(now: Timestamp, age: Duration) -> Timestamp {
    now.saturating_sub(age.as_millis().try_into().unwrap_or(Timestamp::MAX))
}

fn report(result: Result<(), JournalError>) {
    result.as_ref().err().into_iter().for_each(warn);
}

fn warn(error: &JournalError) {
    tracing::warn!("cannot clean up: {}", describe(error));
}
