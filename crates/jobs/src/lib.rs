//! Admission, the queue, and launching and re-adopting supervisors.
//!
//! One task, the [`table`], owns this state, and [`Jobs`] sends it commands. Each job that is past
//! the queue has a [`tender`] task, and [`retention`] and [`worktrees`] have one each.

mod caches;
mod changes;
mod handle;
mod launch;
mod manager;
mod monitor;
mod open;
mod retention;
mod sleep_inhibitor;
pub mod worktrees;

use std::{path::PathBuf, sync::Arc};

use ac_config::{ConfigFile, Folders};
use ac_journal::{
    JobFolder, Journal, JournalError, Phase, Plan, Principal, RequestIdentity, Scope,
};
use ac_named_agents::NamedAgents;
use ac_os::tree::JobTag;
use ac_protocol::{ErrorCode, Fault, Id, job::Job};
pub use changes::MAX_CONTENT_BYTES;
pub use handle::{JobHandle, Snapshot};
pub use manager::MIN_FREE_BYTES;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

use self::{manager::JobManager, open::OpenJobs, retention::JobGc};

/// Callers wait their turn beyond this many commands.
const COMMAND_QUEUE: usize = 64;

/// The way to the job table.
#[derive(Clone)]
pub struct Jobs {
    commands: mpsc::Sender<Command>,
    journal: Journal,
    open: OpenJobs,
    janitor: JobGc,
    live: watch::Sender<Option<Principal>>,
}

/// A job that has passed the gate.
#[derive(Debug)]
pub struct Admission {
    /// The request's receipt, which is recorded in one transaction with the job.
    pub identity: RequestIdentity,
    pub plan: Plan,
    pub label: String,
    pub repo: Option<String>,
    /// What it gets less of than was asked for.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Load {
    pub running: usize,
    pub queued: usize,
}

type Reply<T> = oneshot::Sender<Result<T, Fault>>;

enum Command {
    Admit(Box<Admission>, Reply<JobHandle>),
    Cancel(Scope, Id, Option<RequestIdentity>, Reply<Job>),
    Approve(Id, bool, Reply<Plan>),
    Find(Scope, Id, Reply<Option<JobHandle>>),

    Settle(Principal, Id, Reply<()>),
    /// These two only mark jobs as deleted, and give those whose files are to be removed.
    Delete(Scope, Id, Reply<(Job, JobTag)>),
    ClearFinished(Scope, Reply<Vec<JobTag>>),
    Load(Reply<Load>),
    UserOf(PathBuf, Reply<Option<Id>>),
}

impl Jobs {
    /// Takes up the journal's open jobs. The future does the work, and ends only if that fails.
    pub async fn open(
        journal: Journal,
        config: Arc<ConfigFile>,
        folders: &Folders,
        live: Option<Principal>,
        named_agents: Arc<NamedAgents>,
    ) -> Result<(Self, impl Future<Output = ()> + Send + use<>), JournalError> {
        caches::start(journal.clone(), config.clone());
        let (commands, inbox) = mpsc::channel(COMMAND_QUEUE);
        let live = watch::Sender::new(live);
        let table = JobManager::recover(
            journal.clone(),
            config,
            folders.clone().into(),
            live.subscribe(),
            named_agents,
        )
        .await?;

        let open = table.shared.clone();
        let janitor = table.janitor.clone();
        Ok((Self { commands, journal, open, janitor, live }, table.run(inbox)))
    }

    /// Names the one pairing whose jobs wait for acks. Other socket pairings lose their queued jobs.
    pub fn set_live_pairing(&self, pairing: Option<Principal>) {
        self.live.send_if_modified(|live| std::mem::replace(live, pairing.clone()) != pairing);
    }

    pub fn live_pairing(&self) -> watch::Receiver<Option<Principal>> {
        self.live.subscribe()
    }

    /// Durably accepts a job, or refuses it having recorded nothing.
    pub async fn admit(&self, admission: Admission) -> Result<JobHandle, Fault> {
        self.ask(|reply| Command::Admit(admission.into(), reply)).await
    }

    /// Asks a job to stop. With a `tombstone`, an unknown id is barred from ever starting.
    pub async fn cancel(
        &self,
        scope: Scope,
        id: Id,
        tombstone: Option<RequestIdentity>,
    ) -> Result<Job, Fault> {
        // The table may be waiting for a sync, so the job is told first and the record follows.
        if let Some(job) = self.find(scope.clone(), id.clone()).await?
            && !job.job().status.is_final()
        {
            job.stop().await;
        }
        self.ask(|reply| Command::Cancel(scope, id, tombstone, reply)).await
    }

    /// Gives what a job that awaits the owner's approval would run and, with `go`, lets it.
    pub async fn approve(&self, id: Id, go: bool) -> Result<Plan, Fault> {
        self.ask(|reply| Command::Approve(id, go, reply)).await
    }

    /// Finds a job, even a deleted one whose receipt is still kept.
    pub async fn find(&self, scope: Scope, id: Id) -> Result<Option<JobHandle>, Fault> {
        let key = (scope.clone(), id.clone());
        let Some(record) = self.journal.read(move |db| db.job(&key.0, &key.1)).await? else {
            return Ok(None);
        };
        match self.open.get(record.tag) {
            Some(job) => Ok(Some(job)),
            // It has just been accepted or has just ended, and only the table knows which.
            None if record.phase == Phase::Open => {
                self.ask(|reply| Command::Find(scope, id, reply)).await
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

    /// Says that the console wants no more of a job, whether it has everything or has given up.
    pub async fn settle(&self, pairing: Principal, id: Id) -> Result<(), Fault> {
        self.ask(|reply| Command::Settle(pairing, id, reply)).await
    }

    /// Removes a settled job and its output. Its receipt stays.
    pub async fn delete(&self, scope: Scope, id: Id) -> Result<Job, Fault> {
        let (job, tag) = self.ask(|reply| Command::Delete(scope, id, reply)).await?;
        self.janitor.remove_files(vec![tag]).await?;
        Ok(job)
    }

    /// Deletes every job that [`delete`](Self::delete) would, and counts them.
    pub async fn clear_finished(&self, scope: Scope) -> Result<usize, Fault> {
        let tags = self.ask(|reply| Command::ClearFinished(scope, reply)).await?;
        let count = tags.len();
        self.janitor.remove_files(tags).await?;
        Ok(count)
    }

    pub async fn load(&self) -> Result<Load, Fault> {
        self.ask(Command::Load).await
    }

    /// A job that has not ended, and works in this worktree.
    pub async fn user_of(&self, worktree: PathBuf) -> Result<Option<Id>, Fault> {
        self.ask(|reply| Command::UserOf(worktree, reply)).await
    }

    async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, Fault> {
        let (reply, answer) = oneshot::channel();
        if self.commands.send(command(reply)).await.is_ok()
            && let Ok(answer) = answer.await
        {
            return answer;
        }
        // The daemon is stopping. Whether the command took effect is for its successor to say.
        std::future::pending().await
    }
}

pub fn no_such_job() -> Fault {
    Fault::new(ErrorCode::NotFound, "no such job")
}
