//! The commands that [`Jobs`](crate::Jobs) sends to the manager, and their handlers.

use std::path::{Path, PathBuf};

use ac_config::Config;
use ac_journal::{
    Db, Durability, JobRecord, JournalError, Phase, Plan, Principal, RequestIdentity, Scope,
    audit::Audit,
};
use ac_os::tree::JobTag;
use ac_protocol::{ErrorCode, Fault, Id, job::Job};
use serde_json::json;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::{
    JobManager, OpenJob,
    admission::{self, Capacity, Decision, Stored},
    limits,
    state::{self, ResultAck},
    turns,
};
use crate::{Admission, Intake, JobHandle, Load, monitor::HeadStart, no_such_job, request_span};

pub type Reply<T> = oneshot::Sender<Result<T, Fault>>;

/// Each command belongs to the method of [`Jobs`](crate::Jobs) with a like name.
///
/// `Delete` and `ClearFinished` only mark jobs as deleted. Their caller removes the files.
pub enum Command {
    Admit { admission: Box<Admission>, reply: Reply<JobHandle> },
    Cancel { scope: Scope, id: Id, tombstone: Option<RequestIdentity>, reply: Reply<Job> },
    Approve { id: Id, commit: bool, reply: Reply<Plan> },
    Find { scope: Scope, id: Id, reply: Reply<Option<JobHandle>> },
    AckResult { pairing: Principal, id: Id, reply: Reply<()> },
    Delete { scope: Scope, id: Id, reply: Reply<(Job, JobTag)> },
    ClearFinished { scope: Scope, reply: Reply<Vec<JobTag>> },
    Load { reply: Reply<Load> },
    JobInWorktree { worktree: PathBuf, reply: Reply<Option<Id>> },
}

impl JobManager {
    pub(super) async fn handle(&mut self, command: Command) {
        match command {
            Command::Admit { admission, reply } => {
                let span = request_span(&admission.identity.key.id);
                send(reply, self.admit(*admission).instrument(span).await);
            }
            Command::Cancel { scope, id, tombstone, reply } => {
                send(reply, self.cancel(scope, id, tombstone).await);
            }
            Command::Approve { id, commit, reply } => send(reply, self.approve(&id, commit)),
            Command::Find { scope, id, reply } => send(reply, self.find(scope, id).await),
            Command::AckResult { pairing, id, reply } => {
                send(reply, self.ack_result(&pairing, id).await);
            }
            Command::Delete { scope, id, reply } => send(reply, self.delete(scope, id).await),
            Command::ClearFinished { scope, reply } => {
                send(reply, self.clear_finished(scope).await)
            }
            Command::Load { reply } => send(reply, Ok(self.queue.load())),
            Command::JobInWorktree { worktree, reply } => {
                send(reply, Ok(self.job_in_worktree(&worktree)));
            }
        }
    }

    async fn admit(&mut self, mut admission: Admission) -> Result<JobHandle, Fault> {
        let config = self.config.current();
        limits::settle(&mut admission, config.policy.ceilings())?;
        // The supervisor loads while the job is being recorded.
        let Load { running, queued } = self.queue.load();
        let has_slot = queued == 0 && running < config.jobs.max_running.get();
        let mut head_start = has_slot.then(|| HeadStart::begin(&self.folders));
        let key = admission.identity.key.clone();
        // A request that names the job to continue has only inherited its key.
        let coding = admission.plan.coding().filter(|it| it.continues.is_none());
        let session_key = coding.and_then(|it| it.session_key.clone());
        let read = move |db: Db| {
            let own = Scope { plugin: Some(key.plugin.clone()), ..Scope::of(&key.pairing) };
            Ok(Stored {
                keyed: session_key.map_or(Ok(Vec::new()), |it| db.jobs_with_key(&own, &it))?,
                existing: db.job(&Scope::of(&key.pairing), &key.id)?,
                backlog: db.backlog(&key.pairing)?,
                schedule: db.schedule_of_request(&key)?,
            })
        };
        let stored = self.journal.read(read).await?;
        follow_key(&mut admission, &stored.keyed);
        let job = match self.decide_admission(&config, &admission, stored)? {
            Decision::Accept(job) => *job,
            Decision::AlreadyCancelled(tombstone) => return Ok(self.job_handle(*tombstone)),
        };
        let is_consoles = admission.identity.key.pairing.is_link();
        if is_consoles && *self.intake.borrow() == Intake::Closed {
            let message = "this machine takes one job, and has had it";
            return Err(Fault::new(ErrorCode::Draining, message));
        }
        tracing::debug!("admitted");
        ac_os::crash_point("admitting");
        let Admission { identity, plan, .. } = admission;
        let record = JobRecord::new(identity.key.pairing.clone(), Phase::Open, job, Some(plan));
        head_start.iter_mut().for_each(|it| it.add_sandbox(&config, &self.folders, &record));
        let superseded = self.superseded_by(&record);
        let record = self.insert(record, identity, superseded.clone()).await?;
        superseded.into_iter().for_each(|tag| self.cancel_open_job(tag));
        if is_consoles && *self.intake.borrow() == Intake::One {
            self.intake.send_replace(Intake::Closed);
        }
        ac_os::crash_point("accepted");
        tracing::info!(job = %record.job.id, "accepted");
        self.head_start = head_start.map(|it| (record.tag, it));
        self.enqueue(record.clone());
        if !self.is_live(&record.pairing) {
            // The machine may have left this console since the request arrived.
            self.apply_live_pairing();
        }
        Ok(self.job_handle(record))
    }

    /// The turns that await a limit's reset in the conversation that a new turn goes on with.
    fn superseded_by(&self, new: &JobRecord) -> Vec<JobTag> {
        let is_superseded = |job: &&OpenJob| {
            new.job.conversation.is_some()
                && job.snapshot.borrow().job.awaits_reset()
                && job.record.pairing == new.pairing
                && job.record.conversation() == new.conversation()
        };
        self.open.values().filter(is_superseded).map(|job| job.record.tag).collect()
    }

    fn decide_admission(
        &self,
        config: &Config,
        admission: &Admission,
        stored: Stored,
    ) -> Result<Decision, Fault> {
        let free_bytes = ac_os::files::free_space(self.journal.dir()).ok();
        let open: Vec<_> =
            self.open.values().map(|job| (job.snapshot.borrow(), &job.record)).collect();
        let capacity = Capacity {
            limits: &config.jobs,
            retention: &config.retention,
            load: self.queue.load(),
            free_bytes,
            open: open.iter().map(|(snapshot, record)| (&snapshot.job, *record)).collect(),
        };
        admission::decide(admission, stored, &capacity, ac_os::now())
    }

    async fn cancel(
        &mut self,
        scope: Scope,
        id: Id,
        tombstone: Option<RequestIdentity>,
    ) -> Result<Job, Fault> {
        let Some(record) = self.record(scope, id.clone()).await? else {
            return self.insert_tombstone(id, tombstone.ok_or_else(no_such_job)?).await;
        };
        let tag = record.tag;
        if let Some(job) = self.handles.get(tag) {
            job.stop().await;
            let recorded =
                self.journal.write(Durability::Synced, move |db| db.request_cancel(tag)).await;
            // A supervisor remembers its own cancel, so a full disk cannot stop that one.
            if self.queue.is_waiting(tag) {
                recorded?;
            }
            self.cancel_open_job(tag);
        }
        Ok(self.job_handle(record).job())
    }

    async fn insert_tombstone(&self, id: Id, identity: RequestIdentity) -> Result<Job, Fault> {
        // The id may belong to a job that this caller cannot see.
        if self.record(Scope::of(&identity.key.pairing), id).await?.is_some() {
            return Err(no_such_job());
        }
        self.job_gc.wake();
        Ok(self.insert(JobRecord::tombstone(&identity.key), identity, Vec::new()).await?.job)
    }

    fn approve(&mut self, id: &Id, commit: bool) -> Result<Plan, Fault> {
        let not_found = || Fault::new(ErrorCode::NotFound, "no job of that id awaits approval");
        let job = self
            .queue
            .awaiting_approval()
            .filter_map(|tag| self.open.get(&tag))
            .find(|job| job.record.job.id == *id)
            .ok_or_else(not_found)?;
        let plan = job.record.plan.clone().ok_or_else(not_found)?;
        if commit {
            // This is not stored, so the owner is asked again if the daemon restarts first.
            self.queue.approve(job.record.tag);
            job.snapshot.send_modify(|snapshot| snapshot.job.awaiting_approval = false);
            Audit::of(self.journal.dir())
                .record("job.approved", json!({ "job": id, "command": plan.command }));
        }
        Ok(plan)
    }

    async fn find(&self, scope: Scope, id: Id) -> Result<Option<JobHandle>, Fault> {
        Ok(self.record(scope, id).await?.map(|record| self.job_handle(record)))
    }

    async fn ack_result(&mut self, pairing: &Principal, id: Id) -> Result<(), Fault> {
        ac_os::crash_point("ack-received");
        let Some(record) = self.record(Scope::of(pairing), id).await? else { return Ok(()) };
        let tag = record.tag;
        if let Some(job) = self.open.get_mut(&tag) {
            job.ack = ResultAck::NotAwaited;
            job.desired.send_modify(|desired| desired.wait_for_acks = false);
        } else if record.phase == Phase::Ended {
            self.journal.write(Durability::Lazy, move |db| db.set_phase(tag, Phase::Acked)).await?;
            self.job_gc.trim_output(&record);
        }
        ac_os::crash_point("ack-recorded");
        tracing::debug!(parent: &request_span(&record.job.id), "acknowledged");
        Ok(())
    }

    async fn delete(&self, scope: Scope, id: Id) -> Result<(Job, JobTag), Fault> {
        let record = self.record(scope, id).await?.ok_or_else(no_such_job)?;
        state::check_deletable(record.phase, self.is_live(&record.pairing))?;
        self.job_gc.mark_deleted(vec![record.tag]).await?;
        Ok((record.job, record.tag))
    }

    async fn clear_finished(&self, scope: Scope) -> Result<Vec<JobTag>, Fault> {
        let live = self.live.borrow().clone();
        let finished = self.journal.read(move |db| db.finished_jobs(&scope, live.as_ref())).await?;
        self.job_gc.mark_deleted(finished.clone()).await?;
        Ok(finished)
    }

    fn job_in_worktree(&self, worktree: &Path) -> Option<Id> {
        let works_there = |plan: &Plan| plan.workspace.working_tree() == Some(worktree);
        let mut active = self.open.values().filter(|job| !job.snapshot.borrow().job.awaits_reset());
        let job = active.find(|job| job.record.plan.as_ref().is_some_and(works_there))?;
        Some(job.record.job.id.clone())
    }

    /// Stores a job and its request's idempotency record, and cancels the jobs that it supersedes,
    /// in one synced transaction.
    async fn insert(
        &self,
        record: JobRecord,
        identity: RequestIdentity,
        superseded: Vec<JobTag>,
    ) -> Result<JobRecord, JournalError> {
        let insert = move |db: Db| {
            db.begin(&identity, true)?;
            db.insert_job(&record)?;
            superseded.into_iter().try_for_each(|tag| db.request_cancel(tag))?;
            Ok(record)
        };
        self.journal.write(Durability::Synced, insert).await
    }

    async fn record(&self, scope: Scope, id: Id) -> Result<Option<JobRecord>, Fault> {
        Ok(self.journal.read(move |db| db.job(&scope, &id)).await?)
    }

    fn job_handle(&self, record: JobRecord) -> JobHandle {
        let open = self.handles.get(record.tag);
        open.unwrap_or_else(|| JobHandle::of_ended(self.folder(record.tag), record))
    }
}

/// Makes a job the next turn of the conversation that its key names, if there is one. Only the
/// manager can do this, since two requests with a new key may be planned at the same time.
fn follow_key(admission: &mut Admission, keyed: &[JobRecord]) {
    let Some(earlier) = turns::last_with_key(&admission.plan, keyed) else { return };
    let worktree = earlier.plan.as_ref().and_then(|plan| plan.workspace.worktree());
    if earlier.job.started_at.is_some() && worktree.is_some_and(|it| !it.path().exists()) {
        let warning = "the worktree of this key's conversation is gone, so a new one begins";
        admission.warnings.push(warning.into());
    } else {
        turns::follow(&mut admission.plan, earlier);
    }
}

fn send<T>(reply: Reply<T>, result: Result<T, Fault>) {
    // A caller that has left needs no answer.
    let _ = reply.send(result);
}
