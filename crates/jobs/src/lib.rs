//! Admits jobs, queues them, launches their supervisors, and adopts those after a restart.
//!
//! [`Jobs`] is the entry point. The background tasks are:
//! - the `manager`, which owns the open jobs and the queue, and takes commands from [`Jobs`];
//! - one `monitor` for each job that has left the queue;
//! - four garbage collectors: for ended jobs (`retention`), [`worktrees`], sandboxes' `homes`, and the
//!   [`cache`] of files and mirrors;
//! - the `sleep_inhibitor`, while a job runs.

pub mod cache;
mod changes;
mod checkouts;
mod console;
mod handle;
mod homes;
mod manager;
mod monitor;
mod open;
mod retention;
mod sleep_inhibitor;
pub mod worktrees;

use std::{path::PathBuf, sync::Arc, time::Duration};

use ac_config::{ConfigFile, Folders, left_secrets, masking};
use ac_journal::{
    JobFolder, Journal, JournalError, Phase, Plan, Principal, RequestIdentity, Scope,
};
use ac_named_agents::NamedAgents;
use ac_protocol::{ErrorCode, Fault, Id, Timestamp, job::Job};
pub use changes::{MAX_CONTENT_BYTES, SnapshotStore};
pub use console::ConsoleLink;
pub use handle::{JobHandle, Snapshot};
pub use manager::MIN_FREE_BYTES;
use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, mpsc, oneshot, watch};

use self::{
    manager::{
        JobManager,
        commands::{Command, Reply},
    },
    open::OpenJobs,
    retention::JobGc,
};

/// Callers wait while the manager has this many commands queued.
const COMMAND_QUEUE: usize = 64;
const RECALL_TIMEOUT: Duration = Duration::from_secs(30);

/// A handle to the job manager.
#[derive(Clone)]
pub struct Jobs {
    commands: mpsc::Sender<Command>,
    journal: Journal,
    open: OpenJobs,
    job_gc: JobGc,
    live: watch::Sender<Option<Principal>>,
    announcements: broadcast::Sender<(Principal, Id)>,
    console: ConsoleLink,
    intake: watch::Sender<Intake>,
}

/// How many more of a console's jobs the machine takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Intake {
    #[default]
    Any,
    /// The next one closes it.
    One,
    Closed,
}

/// An authorised request to start a job.
#[derive(Debug)]
pub struct Admission {
    /// Becomes the request's idempotency record, in the same transaction as the job.
    pub identity: RequestIdentity,
    pub plan: Plan,
    pub label: String,
    pub repo: Option<String>,
    /// Tells the caller where the job gets less than was asked for.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Load {
    pub running: usize,
    pub queued: usize,
}

async fn recall_left_secrets(state: PathBuf) {
    if let Err(error) = ac_os::blocking(move || left_secrets::recall(&state)).await {
        tracing::warn!("secrets that jobs have left may go unmasked: {}", ac_os::describe(&error));
    }
}

impl Jobs {
    /// Recovers the journal's open jobs. The future runs the manager, and ends only if that fails.
    pub async fn open(
        journal: Journal,
        config: Arc<ConfigFile>,
        folders: &Folders,
        live: Option<Principal>,
        named_agents: Arc<NamedAgents>,
    ) -> Result<(Self, impl Future<Output = ()> + Send + use<>), JournalError> {
        recall_left_secrets(folders.state.clone()).await;
        homes::start(journal.clone(), config.clone());
        cache::start(journal.clone(), config.clone());
        let (commands, inbox) = mpsc::channel(COMMAND_QUEUE);
        let live = watch::Sender::new(live);
        let manager = JobManager::recover(
            journal.clone(),
            config,
            folders.clone().into(),
            live.subscribe(),
            named_agents,
        )
        .await?;

        let jobs = Self {
            commands,
            journal,
            open: manager.handles.clone(),
            job_gc: manager.job_gc.clone(),
            live,
            announcements: manager.announcements.clone(),
            console: manager.console.clone(),
            intake: manager.intake.clone(),
        };
        Ok((jobs, manager.run(inbox)))
    }

    pub fn console(&self) -> &ConsoleLink {
        &self.console
    }

    pub fn intake(&self) -> &watch::Sender<Intake> {
        &self.intake
    }

    /// Has an ended job's secrets masked in its own results from the next refresh on. After a restart,
    /// only those that it has left in a tree are known. One that the console no longer gives is passed over.
    pub async fn recall_secrets(
        &self,
        pairing: &Principal,
        job: &Id,
        plan: &Plan,
    ) -> Result<(), Fault> {
        for name in plan.parameters.secrets.iter().filter(|it| !masking::knows_job_secret(it)) {
            let recalled =
                tokio::time::timeout(RECALL_TIMEOUT, self.console.secret(pairing, job, plan, name));
            let silent =
                || Fault::new(ErrorCode::Busy, "the console did not send the job's secrets");
            let _refused = recalled.await.map_err(|_| silent())?;
        }
        Ok(())
    }

    /// Sets the one pairing whose jobs wait for acks. Other consoles' queued jobs are cancelled.
    pub fn set_live_pairing(&self, pairing: Option<Principal>) {
        self.live.send_if_modified(|live| std::mem::replace(live, pairing.clone()) != pairing);
    }

    pub fn live_pairing(&self) -> watch::Receiver<Option<Principal>> {
        self.live.subscribe()
    }

    /// The channel that tells of each new job whose events will follow no answer.
    pub fn announcements(&self) -> &broadcast::Sender<(Principal, Id)> {
        &self.announcements
    }

    /// Durably accepts a job, or refuses it and records nothing.
    pub async fn admit(&self, admission: Admission) -> Result<JobHandle, Fault> {
        self.ask(|reply| Command::Admit { admission: admission.into(), reply }).await
    }

    /// Asks a job to stop. With a `tombstone`, a job that has not arrived yet will never start.
    pub async fn cancel(
        &self,
        scope: Scope,
        id: Id,
        tombstone: Option<RequestIdentity>,
    ) -> Result<Job, Fault> {
        // The manager may be waiting for an fsync, so the job is told first and the record follows.
        if let Some(job) = self.find(scope.clone(), id.clone()).await?
            && !job.job().status.is_final()
        {
            job.stop().await;
        }
        self.ask(|reply| Command::Cancel { scope, id, tombstone, reply }).await
    }

    /// Returns the plan of a job that awaits the owner's approval. With `commit`, approves it too.
    pub async fn approve(&self, id: Id, commit: bool) -> Result<Plan, Fault> {
        self.ask(|reply| Command::Approve { id, commit, reply }).await
    }

    /// Finds a job, even a deleted one whose idempotency record is still kept.
    pub async fn find(&self, scope: Scope, id: Id) -> Result<Option<JobHandle>, Fault> {
        let read = {
            let scope = scope.clone();
            let id = id.clone();
            self.journal.read(move |db| db.job(&scope, &id))
        };
        let Some(record) = read.await? else {
            return Ok(None);
        };
        match self.open.get(record.tag) {
            Some(job) => Ok(Some(job)),
            // It has just been accepted or has just ended, and only the manager knows which.
            None if record.phase == Phase::Open => {
                self.ask(|reply| Command::Find { scope, id, reply }).await
            }
            None => Ok(Some(JobHandle::of_ended(
                JobFolder::new(self.journal.dir(), record.tag),
                record,
            ))),
        }
    }

    /// As [`find`](Self::find), where the job must exist.
    pub async fn get(&self, scope: Scope, id: Id) -> Result<JobHandle, Fault> {
        self.find(scope, id).await?.ok_or_else(no_such_job)
    }

    /// The newest jobs, newest first.
    pub async fn list(&self, scope: Scope, limit: u32) -> Result<Vec<Job>, Fault> {
        let stored = self.journal.read(move |db| db.recent_jobs(&scope, limit)).await?;
        let current = |(tag, job)| self.open.get(tag).map_or(job, |open| open.job());
        Ok(stored.into_iter().map(current).collect())
    }

    /// Records that the console needs no more of a job, because it has the result or has given up.
    pub async fn ack_result(&self, pairing: Principal, id: Id) -> Result<(), Fault> {
        self.ask(|reply| Command::AckResult { pairing, id, reply }).await
    }

    /// Removes an ended job and its output. Its idempotency record stays.
    pub async fn delete(&self, scope: Scope, id: Id) -> Result<Job, Fault> {
        let (job, tag) = self.ask(|reply| Command::Delete { scope, id, reply }).await?;
        self.job_gc.remove_files(vec![tag]).await?;
        Ok(job)
    }

    /// Deletes every job that [`delete`](Self::delete) would, and counts them.
    pub async fn clear_finished(&self, scope: Scope) -> Result<usize, Fault> {
        let tags = self.ask(|reply| Command::ClearFinished { scope, reply }).await?;
        let count = tags.len();
        self.job_gc.remove_files(tags).await?;
        Ok(count)
    }

    pub async fn load(&self) -> Result<Load, Fault> {
        self.ask(|reply| Command::Load { reply }).await
    }

    /// Finds an open job that works in this worktree.
    pub async fn job_in_worktree(&self, worktree: PathBuf) -> Result<Option<Id>, Fault> {
        self.ask(|reply| Command::JobInWorktree { worktree, reply }).await
    }

    async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, Fault> {
        let (reply, answer) = oneshot::channel();
        if self.commands.send(command(reply)).await.is_ok()
            && let Ok(answer) = answer.await
        {
            return answer;
        }
        // The daemon is stopping. Only the next one can say whether the command took effect.
        std::future::pending().await
    }
}

pub fn no_such_job() -> Fault {
    Fault::new(ErrorCode::NotFound, "no such job")
}

/// Returns the span that all of one job's events share. A job's id is its request's id.
fn request_span(id: &Id) -> tracing::Span {
    // The manager can start one job while it handles another's request, so this has no parent.
    tracing::info_span!(parent: None, "request", id = %id)
}

/// Sleeps for the duration, or for ever if there is none.
async fn sleep_or_pend(duration: Option<Duration>) {
    match duration {
        Some(duration) => tokio::time::sleep(duration).await,
        None => std::future::pending().await,
    }
}

/// Returns the time between two readings of the wall clock, or zero if the clock has gone back.
fn elapsed(since: Timestamp, now: Timestamp) -> Duration {
    Duration::from_millis(now.saturating_sub(since).try_into().unwrap_or(0))
}
