//! The one owner of the open jobs and their queue.

mod admission;
mod approval;
mod queue;

mod slots;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use ac_config::{Config, ConfigFile, Folders, masking};
use ac_journal::{
    Db, Durability, JobFolder, JobRecord, Journal, JournalError, Phase, Principal, RequestIdentity,
    Scope, audit::Audit,
};
use ac_named_agents::NamedAgents;
use ac_net::webhooks;
use ac_os::{describe, tree::JobTag};
use ac_protocol::{
    ErrorCode, Fault, Id,
    job::{Job, Status},
};
use ac_supervisor::control::{DesiredState, Stage};
pub use admission::MIN_FREE_BYTES;
use serde_json::json;
use tokio::{
    sync::{Notify, mpsc, watch},
    task::JoinSet,
    time::Instant,
};

use self::slots::SlotRequest;
use crate::{
    Command, JobHandle, Load, Snapshot, monitor::Ending, no_such_job, open::OpenJobs,
    retention::JobGc, sleep_inhibitor::SleepInhibitor, worktrees::WorktreeGc,
};

/// How often to try again to record an ending.
const RECORD_RETRY: Duration = Duration::from_secs(1);

pub struct JobManager {
    journal: Journal,
    config: Arc<ConfigFile>,
    folders: Arc<Folders>,
    live: watch::Receiver<Option<Principal>>,
    named_agents: Arc<NamedAgents>,
    pub janitor: JobGc,
    /// The handles of the jobs in `open`.
    pub shared: OpenJobs,
    sweeper: Arc<Notify>,
    /// Every job whose ending is not in the database yet.
    open: HashMap<JobTag, Entry>,
    queue: VecDeque<JobTag>,
    /// When the next coding runtime may start.
    gate_opens: Instant,
    restaged: Arc<Notify>,

    tenders: JoinSet<(JobTag, Ending)>,
    unrecorded: VecDeque<(JobTag, Ending)>,
}

struct Entry {
    record: JobRecord,
    snapshot: watch::Sender<Snapshot>,
    orders: watch::Sender<DesiredState>,
    settled: bool,
    seat: SlotRequest,
    /// While it has a tender.
    stage: Option<watch::Receiver<Stage>>,
}

impl JobManager {
    pub async fn recover(
        journal: Journal,
        config: Arc<ConfigFile>,
        folders: Arc<Folders>,
        live: watch::Receiver<Option<Principal>>,
        named_agents: Arc<NamedAgents>,
    ) -> Result<Self, JournalError> {
        let records = journal.read(|db| db.open_jobs()).await?;
        let mut table = Self {
            janitor: JobGc::start(journal.clone(), config.clone(), live.clone()),
            sweeper: WorktreeGc::start(journal.clone(), config.clone(), folders.clone()),
            gate_opens: Instant::now(),
            restaged: Arc::default(),
            shared: OpenJobs::default(),
            journal,
            config,
            folders,
            live,
            named_agents,
            open: HashMap::new(),
            queue: VecDeque::new(),
            tenders: JoinSet::new(),
            unrecorded: VecDeque::new(),
        };
        for record in records {
            // A job with a folder had its turn before, whatever the limit on running jobs is now.
            let had_turn =
                record.job.status == Status::Running || table.folder(record.tag).path().exists();
            let (tag, skips_queue) =
                (record.tag, had_turn || record.cancel_requested || record.inherited);
            table.enqueue(record);
            if skips_queue {
                table.tend(tag);
            }
        }
        table.follow_live_pairing();
        Ok(table)
    }

    pub async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        let mut settings = self.config.subscribe();
        let (mut vigil, restaged) = (None, self.restaged.clone());
        loop {
            let config = settings.borrow_and_update().clone();
            let next_start = self.advance(&config.jobs);
            let overdue = self.next_overdue();
            let is_needed = !self.tenders.is_empty() && config.jobs.keep_awake;
            vigil = is_needed.then(|| vigil.unwrap_or_else(SleepInhibitor::begin));
            tokio::select! {
                biased;
                Ok(()) = self.live.changed() => self.follow_live_pairing(),
                Some(ended) = self.tenders.join_next() => match ended {
                    Ok((tag, ending)) => self.end(tag, ending).await,
                    // The journal is intact, so the next daemon can do better than this one.
                    Err(error) => return tracing::error!("a job's tender failed: {error}"),
                },
                () = restaged.notified() => self.requeue_parked(),
                () = tokio::time::sleep_until(next_start.unwrap_or(self.gate_opens)), if next_start.is_some() => {}
                Some(command) = commands.recv() => self.obey(command).await,
                Ok(()) = settings.changed() => {}

                () = tokio::time::sleep(RECORD_RETRY), if !self.unrecorded.is_empty() => self.record_endings().await,
                () = tokio::time::sleep(overdue.map_or(Duration::ZERO, |(_, left)| left)), if overdue.is_some() => overdue.into_iter().for_each(|(tag, _)| self.order_cancel(tag)),
                else => return,
            }
        }
    }

    async fn obey(&mut self, command: Command) {
        // A caller that has left needs no answer.
        match command {
            Command::Admit(admission, reply) => drop(reply.send(self.admit(*admission).await)),
            Command::Cancel(scope, id, tombstone, reply) => {
                drop(reply.send(self.cancel(scope, id, tombstone).await))
            }
            Command::Approve(id, go, reply) => drop(reply.send(self.approve(&id, go))),
            Command::Find(scope, id, reply) => {
                let found = self.record(scope, id).await;
                drop(reply.send(found.map(|record| record.map(|record| self.handle(record)))));
            }

            Command::Settle(pairing, id, reply) => {
                drop(reply.send(self.settle(&pairing, id).await));
            }
            Command::Delete(scope, id, reply) => drop(reply.send(self.delete(scope, id).await)),
            Command::ClearFinished(scope, reply) => {
                drop(reply.send(self.clear_finished(scope).await))
            }
            Command::Load(reply) => drop(reply.send(Ok(self.load()))),
            Command::UserOf(worktree, reply) => {
                let is_there = |entry: &&Entry| {
                    entry.record.plan.as_ref().and_then(|plan| plan.place.working_tree())
                        == Some(&worktree)
                };
                drop(reply.send(Ok(
                    self.open.values().find(is_there).map(|entry| entry.record.job.id.clone()),
                )));
            }
        }
    }

    fn load(&self) -> Load {
        Load { running: self.taken().running, queued: self.queue.len() }
    }

    async fn cancel(
        &mut self,
        scope: Scope,
        id: Id,
        tombstone: Option<RequestIdentity>,
    ) -> Result<Job, Fault> {
        let Some(record) = self.record(scope, id.clone()).await? else {
            let identity = tombstone.ok_or_else(no_such_job)?;
            if self.record(Scope::of(&identity.key.pairing), id.clone()).await?.is_some() {
                return Err(no_such_job());
            }
            self.janitor.wake();
            return Ok(self.insert(JobRecord::tombstone(&identity.key), identity).await?.job);
        };
        let tag = record.tag;
        if let Some(job) = self.shared.get(tag) {
            job.stop().await;
            let recorded =
                self.journal.write(Durability::Synced, move |db| db.request_cancel(tag)).await;
            // A supervisor remembers its own cancel, so a full disk cannot stop that one.
            if self.queue.contains(&tag) {
                recorded?;
            }
            self.order_cancel(tag);
        }
        Ok(self.handle(record).job())
    }

    async fn settle(&mut self, pairing: &Principal, id: Id) -> Result<(), Fault> {
        ac_os::crash_point("ack-received");
        let Some(record) = self.record(Scope::of(pairing), id).await? else { return Ok(()) };
        let tag = record.tag;
        if let Some(entry) = self.open.get_mut(&tag) {
            entry.settled = true;
            entry.orders.send_modify(|orders| orders.wait_for_acks = false);
        } else if record.phase == Phase::Ended {
            self.journal
                .write(Durability::Lazy, move |db| db.set_phase(tag, Phase::Settled))
                .await?;
            self.janitor.shorten(&record);
        }
        ac_os::crash_point("ack-recorded");
        Ok(())
    }

    async fn delete(&mut self, scope: Scope, id: Id) -> Result<(Job, JobTag), Fault> {
        let record = self.record(scope, id).await?.ok_or_else(no_such_job)?;
        let refusal = match record.phase {
            Phase::Open => "the job has not ended; cancel it first",
            Phase::Ended if self.is_live(&record.pairing) => {
                "the console does not have the job's result yet"
            }
            Phase::Ended | Phase::Settled | Phase::Deleted => {
                self.janitor.mark_deleted(vec![record.tag]).await?;
                return Ok((record.job, record.tag));
            }
        };
        Err(Fault::new(ErrorCode::Conflict, refusal))
    }

    async fn clear_finished(&self, scope: Scope) -> Result<Vec<JobTag>, Fault> {
        let live = self.live.borrow().clone();
        let finished = self.journal.read(move |db| db.finished_jobs(&scope, live.as_ref())).await?;
        self.janitor.mark_deleted(finished.clone()).await?;
        Ok(finished)
    }

    async fn end(&mut self, tag: JobTag, ending: Ending) {
        ac_os::crash_point("end-seen");
        // A job can end while it waits for a retry.
        self.queue.retain(|&queued| queued != tag);
        if let Some(entry) = self.open.get_mut(&tag) {
            entry.stage = None;
            if ending.is_durable {
                entry.snapshot.send_replace(entry.ended(&ending));
            }
        }
        self.unrecorded.push_back((tag, ending));
        self.record_endings().await;
    }

    async fn record_endings(&mut self) {
        while let Some((tag, ending)) = self.unrecorded.front()
            && let Some(entry) = self.open.get(tag)
        {
            let snapshot = entry.ended(ending);
            let record = JobRecord {
                phase: if entry.settled { Phase::Settled } else { Phase::Ended },
                job: snapshot.job.clone(),
                stream_end: snapshot.stream_end,
                disk_bytes: ending.disk_bytes,
                ..entry.record.clone()
            };
            let durability = if ending.is_durable { Durability::Lazy } else { Durability::Synced };
            let record = match self
                .journal
                .write(durability, move |db| db.end_job(&record).map(|()| record))
                .await
            {
                Ok(record) => record,
                Err(error) => {
                    return tracing::warn!("cannot record a job's end yet: {}", describe(&error));
                }
            };
            ac_os::crash_point("end-recorded");
            report_end(&self.config.current(), &Audit::of(self.journal.dir()), &record.job);
            entry.snapshot.send_replace(snapshot);
            self.janitor.tidy_after(&record);
            record.job.worktree.inspect(|_| self.sweeper.notify_one());
            self.open.remove(&record.tag);
            self.shared.remove(record.tag);
            self.unrecorded.pop_front();
        }
    }

    /// Makes only the live pairing's jobs wait for acks, and drops a former console's queued jobs.
    fn follow_live_pairing(&mut self) {
        let mut orphans = Vec::new();
        for (tag, entry) in &self.open {
            let live = self.is_live(&entry.record.pairing);
            let wait = live && !entry.settled;
            entry.orders.send_if_modified(|orders| {
                std::mem::replace(&mut orders.wait_for_acks, wait) != wait
            });
            if !live && entry.record.pairing.is_link() && self.queue.contains(tag) {
                orphans.push(*tag);
            }
        }
        for tag in orphans {
            self.order_cancel(tag);
        }
    }

    fn order_cancel(&mut self, tag: JobTag) {
        if let Some(entry) = self.open.get(&tag) {
            entry.orders.send_modify(|orders| orders.cancel = true);
            self.tend(tag);
        }
    }

    async fn insert(
        &self,
        record: JobRecord,
        identity: RequestIdentity,
    ) -> Result<JobRecord, JournalError> {
        let insert = move |db: Db| {
            db.begin(&identity, true)?;
            db.insert_job(&record).map(|()| record)
        };
        self.journal.write(Durability::Synced, insert).await
    }

    async fn record(&self, scope: Scope, id: Id) -> Result<Option<JobRecord>, Fault> {
        Ok(self.journal.read(move |db| db.job(&scope, &id)).await?)
    }

    fn handle(&self, record: JobRecord) -> JobHandle {
        let open = self.shared.get(record.tag);
        open.unwrap_or_else(|| JobHandle::of_ended(self.folder(record.tag), record))
    }

    fn folder(&self, tag: JobTag) -> JobFolder {
        JobFolder::new(self.journal.dir(), tag)
    }

    fn is_live(&self, pairing: &Principal) -> bool {
        self.live.borrow().as_ref() == Some(pairing)
    }
}

impl Entry {
    fn ended(&self, Ending { outcome, diff, .. }: &Ending) -> Snapshot {
        let mut job = self.snapshot.borrow().job.clone();
        job.status = outcome.status;
        job.started_at = outcome.started_at.or(job.started_at);
        job.ended_at = Some(outcome.ended_at);
        (job.exit_code, job.masked, job.awaiting_approval) =
            (outcome.exit_code, outcome.masked, false);
        job.signal.clone_from(&outcome.signal);
        job.error.clone_from(&outcome.error);
        (job.diff, job.blocked_by) = (diff.clone().map(Box::new), None);
        job.conversation = outcome.conversation.clone().or(job.conversation);
        job.conversation.iter_mut().for_each(|conversation| conversation.waiting.clear());
        Snapshot { job, stream_end: outcome.stream_end }
    }
}

fn report_end(config: &Config, audit: &Audit, job: &Job) {
    let Job { id, status, exit_code, error, .. } = job;
    tracing::info!(job = %id, "{status}");
    let event = format!("job.{status}");
    audit.record(&event, json!({ "job": id, "exitCode": exit_code, "error": error }));
    webhooks::notify(config, &event, || {
        let mut job = json!(job);
        masking::current().mask_json(&mut job);
        job
    });
}
