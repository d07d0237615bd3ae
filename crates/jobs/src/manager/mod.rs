//! The task that owns the open jobs and their queue.
//!
//! [`admission`], [`budgets`], [`queue`], [`retries`], [`slots`], [`state`] and [`turns`] make the decisions, and
//! do no I/O. This module, [`commands`] and [`endings`] drive them: they read the journal, the clock
//! and the disk, and act on the result.

mod admission;
mod budgets;
pub mod commands;
mod endings;
#[cfg(test)]
pub mod fixtures;
mod limits;
mod queue;
mod retries;
mod slots;
mod start_gate;
pub mod state;
mod turns;

use std::{
    collections::{HashMap, VecDeque},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use ac_config::{ConfigFile, Folders, JobSettings};
use ac_journal::{JobFolder, JobRecord, Journal, JournalError, Plan, Principal, day_of};
use ac_named_agents::NamedAgents;
use ac_os::tree::JobTag;
use ac_protocol::Id;
use ac_supervisor::control::{DesiredState, Stage};
pub use admission::MIN_FREE_BYTES;
use tokio::{
    sync::{Notify, broadcast, mpsc, watch},
    task::JoinSet,
    time::Instant,
};
use tracing::Instrument;

use self::{
    budgets::Spending,
    commands::Command,
    endings::UnrecordedEnd,
    queue::{Queue, Start},
    slots::QueueDecision,
    start_gate::StartGate,
    state::ResultAck,
};
use crate::{
    ConsoleLink, Intake, JobHandle, Snapshot,
    monitor::{Ending, HeadStart, JobMonitor},
    open::OpenJobs,
    request_span,
    retention::JobGc,
    sleep_inhibitor::SleepInhibitor,
    sleep_or_pend,
    worktrees::WorktreeGc,
};

/// How often to retry recording a job's end.
const RECORD_RETRY: Duration = Duration::from_secs(1);
/// Timers stand still while a laptop sleeps, so a wait for a time of day reads the clock this often.
const CLOCK_INTERVAL: Duration = Duration::from_secs(30);
/// A listener that falls further behind lists the jobs instead.
const MAX_ANNOUNCEMENTS: usize = 64;

pub struct JobManager {
    journal: Journal,
    config: Arc<ConfigFile>,
    folders: Arc<Folders>,
    /// The pairing with the current console.
    live: watch::Receiver<Option<Principal>>,
    named_agents: Arc<NamedAgents>,
    pub console: ConsoleLink,
    pub intake: watch::Sender<Intake>,
    pub job_gc: JobGc,
    wake_worktree_gc: Arc<Notify>,
    /// Every job whose end is not in the database yet.
    open: HashMap<JobTag, OpenJob>,
    /// The handles of the jobs in `open`.
    pub handles: OpenJobs,
    queue: Queue,
    start_gate: StartGate,
    /// For the job that has just been accepted, if it starts at once.
    head_start: Option<(JobTag, HeadStart)>,
    pub announcements: broadcast::Sender<(Principal, Id)>,
    monitors: JoinSet<(JobTag, Ending)>,
    stage_changed: Arc<Notify>,
    /// The ends that are still to be written to the database, oldest first.
    unrecorded: VecDeque<UnrecordedEnd>,
}

/// An open job's record, and the channels to its monitor and its handles.
struct OpenJob {
    record: JobRecord,
    ack: ResultAck,
    snapshot: watch::Sender<Snapshot>,
    desired: watch::Sender<DesiredState>,
    stage: watch::Sender<Stage>,
}

impl JobManager {
    /// Takes over the jobs that the journal has as open.
    pub async fn recover(
        journal: Journal,
        config: Arc<ConfigFile>,
        folders: Arc<Folders>,
        live: watch::Receiver<Option<Principal>>,
        named_agents: Arc<NamedAgents>,
    ) -> Result<Self, JournalError> {
        let day = day_of(ac_os::now());
        let (records, totals) =
            journal.read(move |db| Ok((db.open_jobs()?, db.spending(day)?))).await?;
        let mut manager = Self {
            start_gate: StartGate::new(&folders),
            head_start: None,
            announcements: broadcast::Sender::new(MAX_ANNOUNCEMENTS),
            job_gc: JobGc::start(journal.clone(), config.clone(), live.clone()),
            wake_worktree_gc: WorktreeGc::start(journal.clone(), config.clone(), folders.clone()),
            journal,
            config,
            folders,
            live,
            named_agents,
            console: ConsoleLink::default(),
            intake: watch::Sender::default(),
            open: HashMap::new(),
            handles: OpenJobs::default(),
            queue: Queue::new(Instant::now()),
            monitors: JoinSet::new(),
            stage_changed: Arc::default(),
            unrecorded: VecDeque::new(),
        };
        manager.queue.spending = Spending { day, totals };
        for record in records {
            let tag = record.tag;
            let has_folder = manager.folder(tag).path().exists();
            let skips_queue = state::skips_queue_at_recovery(&record, has_folder);
            manager.enqueue(record);
            if skips_queue {
                manager.skip_queue(tag);
            }
        }
        manager.apply_live_pairing();
        Ok(manager)
    }

    /// Runs the manager. It returns only if a monitor panics.
    pub async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        let mut settings = self.config.subscribe();
        let stage_changed = self.stage_changed.clone();
        let mut sleep_inhibitor = None;
        loop {
            let config = settings.borrow_and_update().clone();
            let next_due = self.release_deferred_jobs();
            let next_start = self.start_due_jobs(&config.jobs);
            if config.jobs.keep_awake && !self.monitors.is_empty() {
                sleep_inhibitor.get_or_insert_with(SleepInhibitor::begin);
            } else {
                drop(sleep_inhibitor.take());
            }
            let next_record = (!self.unrecorded.is_empty()).then_some(RECORD_RETRY);
            let approval_timeout = self.queue.next_approval_timeout(ac_os::now());
            tokio::select! {
                biased;
                Ok(()) = self.live.changed() => self.apply_live_pairing(),
                Some(ended) = self.monitors.join_next() => match ended {
                    Ok((tag, ending)) => self.end(tag, ending).await,
                    // The journal is intact, so the next daemon can recover the job.
                    Err(error) => return tracing::error!("a job's monitor failed: {error}"),
                },
                () = stage_changed.notified() => self.read_stages(),
                () = sleep_or_pend(next_start) => {}
                () = sleep_or_pend(next_due) => {}
                Some(command) = commands.recv() => self.handle(command).await,
                Ok(()) = settings.changed() => {}
                () = sleep_or_pend(next_record) => self.record_endings().await,
                tag = timed_out(approval_timeout) => self.cancel_open_job(tag),
            }
        }
    }

    fn enqueue(&mut self, record: JobRecord) {
        tracing::debug!(parent: &request_span(&record.job.id), "queued");
        let ack = ResultAck::initial(&record.pairing);
        let desired = watch::Sender::new(DesiredState {
            wait_for_acks: ack.waits_for_acks(self.is_live(&record.pairing)),
            cancel: record.cancel_requested,
            ..DesiredState::default()
        });
        let snapshot = watch::Sender::new(Snapshot { job: record.job.clone(), stream_end: 0 });
        let plan = record.plan.as_ref();
        let folder = self.folder(record.tag);
        self.handles.add(JobHandle::new(folder, plan, snapshot.subscribe(), desired.clone()));
        self.queue.push(&record, plan.and_then(real_written_tree));
        let stage = watch::Sender::new(Stage::Starting);
        self.open.insert(record.tag, OpenJob { record, ack, snapshot, desired, stage });
    }

    /// Lets the turns whose limit has reset into the queue. Returns when to look again.
    fn release_deferred_jobs(&mut self) -> Option<Duration> {
        let now = ac_os::now();
        for job in self.queue.release_due(now).iter().filter_map(|tag| self.open.get(tag)) {
            job.snapshot.send_modify(|snapshot| snapshot.job.starts_at = None);
        }
        self.queue.next_due().map(|due| crate::elapsed(now, due).min(CLOCK_INTERVAL))
    }

    /// Starts every job that may start. Returns the wait until the next, if only time holds it up.
    fn start_due_jobs(&mut self, limits: &JobSettings) -> Option<Duration> {
        let now = Instant::now();
        self.queue.spending.set_day(day_of(ac_os::now()));
        self.start_gate.retain(|tag| self.queue.is_starting(tag));
        while let Some((tag, start)) =
            self.queue.start_next(limits, now, |tag| self.start_gate.enter(tag, limits))
        {
            self.start(tag, start);
        }
        self.head_start = None;
        let mut wait = None;
        for (tag, decision) in self.queue.decisions(limits, now) {
            let mut blocker = None;
            match decision {
                QueueDecision::Behind(job) => blocker = Some(job),
                QueueDecision::At(time) => wait = Some(time - now),
                QueueDecision::Now | QueueDecision::Later => {}
            }
            if let Some(job) = self.open.get(&tag)
                && job.snapshot.borrow().job.blocked_by != blocker
            {
                job.snapshot.send_modify(|snapshot| snapshot.job.blocked_by = blocker);
            }
        }
        wait
    }

    fn skip_queue(&mut self, tag: JobTag) {
        if let Some(start) = self.queue.skip(tag) {
            self.start(tag, start);
        }
    }

    fn start(&mut self, tag: JobTag, start: Start) {
        let Some(job) = self.open.get(&tag) else { return };
        job.snapshot.send_if_modified(|Snapshot { job, .. }| {
            let showed_a_wait = job.awaiting_approval || job.blocked_by.is_some();
            job.awaiting_approval = false;
            job.blocked_by = None;
            showed_a_wait
        });
        let span = request_span(&job.record.job.id);
        if let Start::GrantRetry(retry) = start {
            tracing::debug!(parent: &span, retry, "retry granted");
            job.desired.send_modify(|desired| desired.retries_granted = retry);
            return;
        }
        let monitor = JobMonitor {
            journal: self.journal.clone(),
            config: self.config.clone(),
            folders: self.folders.clone(),
            named_agents: self.named_agents.clone(),
            console: self.console.clone(),
            folder: self.folder(tag),
            pairing: job.record.pairing.clone(),
            plan: if job.record.inherited { None } else { job.record.plan.clone() },
            snapshot: job.snapshot.clone(),
            desired: job.desired.subscribe(),
            stage: job.stage.clone(),
            stage_changed: self.stage_changed.clone(),
            daily_budget_left: self.queue.budget_left(tag),
        };
        let head_start = self.head_start.take_if(|it| it.0 == tag).map(|it| it.1);
        self.monitors.spawn(async move { (tag, monitor.run(head_start).await) }.instrument(span));
    }

    fn read_stages(&mut self) {
        for (tag, job) in &self.open {
            self.queue.report(*tag, *job.stage.borrow());
        }
    }

    /// Cancels a job. One that waits leaves the queue, since only its monitor can end it.
    fn cancel_open_job(&mut self, tag: JobTag) {
        if let Some(job) = self.open.get(&tag) {
            job.desired.send_modify(|desired| desired.cancel = true);
            self.skip_queue(tag);
        }
    }

    /// Makes only the live pairing's jobs wait for acks, and cancels a former console's queued
    /// jobs.
    fn apply_live_pairing(&mut self) {
        let mut orphans = Vec::new();
        for (&tag, job) in &self.open {
            let is_live = self.is_live(&job.record.pairing);
            let wait = job.ack.waits_for_acks(is_live);
            if job.desired.borrow().wait_for_acks != wait {
                job.desired.send_modify(|desired| desired.wait_for_acks = wait);
            }
            if !is_live && job.record.pairing.is_link() && self.queue.is_waiting(tag) {
                orphans.push(tag);
            }
        }
        for tag in orphans {
            self.cancel_open_job(tag);
        }
    }

    fn folder(&self, tag: JobTag) -> JobFolder {
        JobFolder::new(self.journal.dir(), tag)
    }

    fn is_live(&self, pairing: &Principal) -> bool {
        self.live.borrow().as_ref() == Some(pairing)
    }
}

/// Resolves the working tree that a job may change, so that two names for one tree compare equal.
fn real_written_tree(plan: &Plan) -> Option<PathBuf> {
    let tree = plan.written_tree()?;
    // A worktree may not exist yet, and is always named by the same path.
    Some(if plan.workspace.worktree().is_some() {
        tree.into()
    } else {
        ac_os::paths::real_path(tree)
    })
}

/// Returns the job once its time is up. Without a job this never returns.
async fn timed_out(timeout: Option<(JobTag, Duration)>) -> JobTag {
    let Some((tag, left)) = timeout else { return std::future::pending().await };
    tokio::time::sleep(left).await;
    tag
}
