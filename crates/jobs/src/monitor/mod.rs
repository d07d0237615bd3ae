//! The task that takes one job from the queue to its end, even if an earlier daemon launched it.
//!
//! It inspects the job's folder, has [`step`] choose what to do, does that, and repeats.

mod head_start;
mod inputs;
mod launch;
mod preflight;
mod sandbox;
mod step;
mod turn;

use std::{sync::Arc, time::Duration};

use ac_config::{Config, ConfigFile, Folders, masking};
use ac_journal::{
    Db, DiskState, Durability, InputMessage, InputQueue, JobFolder, Journal, JournalError, Outcome,
    Plan, Principal, segments, segments::Reader,
};
use ac_named_agents::{AgentJob, NamedAgents};
use ac_os::{blocking, describe, ipc, limits::Cgroup};
use ac_protocol::{
    ErrorCode, Fault, Id,
    files::Artifacts,
    job::{Job, Status},
};
use ac_supervisor::{
    control,
    control::{DesiredState, ReportedState, Stage},
    left_secrets,
};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

pub use self::head_start::HeadStart;
use self::step::{Known, Step, Unstarted};
use crate::{
    ConsoleLink, Snapshot,
    changes::{self, Changes, Diffs},
    manager::state,
    worktrees::WorktreeRecord,
};

/// The first wait is short, since a supervisor that does not answer is just starting or ending.
const MIN_BACKOFF: Duration = Duration::from_millis(2);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
const KILL_INTERVAL: Duration = Duration::from_millis(20);
/// A process that outlasts this many kills is stuck in the kernel, and dies when it comes out.
const MAX_KILL_ROUNDS: u32 = 500;
/// How much of a supervisor's stderr is quoted. An error takes one line, and a panic two.
const MAX_FAILURE_LINES: usize = 2;

pub struct JobMonitor {
    pub journal: Journal,
    pub config: Arc<ConfigFile>,
    pub folders: Arc<Folders>,
    pub named_agents: Arc<NamedAgents>,
    pub console: ConsoleLink,
    pub folder: JobFolder,
    pub pairing: Principal,
    /// `None` for a job that came with a copied journal. Only the original may run it.
    pub plan: Option<Plan>,
    pub snapshot: watch::Sender<Snapshot>,
    pub desired: watch::Receiver<DesiredState>,
    pub stage: watch::Sender<Stage>,
    /// Wakes the manager after a change to `stage`.
    pub stage_changed: Arc<Notify>,
    /// What the job's named agent may still spend today, if it has a daily budget.
    pub daily_budget_left: Option<u64>,
}

#[derive(Debug)]
pub struct Ending {
    pub outcome: Outcome,
    pub diff: Option<Diffs>,
    pub disk_bytes: u64,
    /// The job's folder gives this same ending after any crash, so it may be announced at once.
    pub is_durable: bool,
}

/// What came of one step.
enum Progress {
    Ended(Box<Ending>),
    /// Take the next step at once.
    Made,
    /// Back off before the next step.
    Stuck,
}

impl JobMonitor {
    /// Only a job that has just been accepted, and has not waited, may have a head start.
    pub async fn run(self, mut head_start: Option<HeadStart>) -> Ending {
        let mut failed_launches = Vec::new();
        let mut backoff = MIN_BACKOFF;
        let ending = loop {
            let step = self.take_step(&mut failed_launches, head_start.take());
            let progress = step.await.unwrap_or_else(|error| {
                tracing::warn!(job = %self.job_id(), "{}", describe(&error));
                Progress::Stuck
            });
            match progress {
                Progress::Ended(ending) => break *ending,
                Progress::Made => backoff = MIN_BACKOFF,
                Progress::Stuck => {
                    sleep(backoff).await;
                    backoff = (backoff * 2).min(MAX_BACKOFF);
                }
            }
        };
        tracing::debug!(status = %ending.outcome.status, "ended");
        if let Some(job) = self.named_agent_job(self.config.current()) {
            self.named_agents.finish(job, &ending.outcome).await;
        }
        ending
    }

    async fn take_step(
        &self,
        failed_launches: &mut Vec<Fault>,
        head_start: Option<HeadStart>,
    ) -> Result<Progress, JournalError> {
        let folder = self.folder.clone();
        let is_new = head_start.is_some();
        let (disk, output_bytes) = match is_new {
            true => (Ok(DiskState::Unstarted(None)), 0),
            false => blocking(move || (folder.inspect(), segments::size(&folder.path()))).await,
        };
        let known = Known {
            plan: self.plan.as_ref(),
            status: self.snapshot.borrow().job.status,
            is_cancelled: self.desired.borrow().cancel,
            failed_launches,
        };
        match step::next(disk?, &known) {
            Step::Launch(plan, lock) => {
                let (config, inputs) = match self.preflight(plan, is_new).await {
                    Ok(prepared) => prepared,
                    Err(reason) => return self.end_unstarted(reason).await,
                };
                drop(lock);
                if let Err(fault) = self.launch(&config, plan, inputs, head_start).await {
                    tracing::debug!(code = ?fault.code, "launch failed");
                    failed_launches.push(fault);
                    return Ok(Progress::Stuck);
                }
                if let Ok(stream) = ipc::connect(&self.folder.path()).await {
                    self.watch_supervisor(stream).await;
                }
                Ok(Progress::Made)
            }
            Step::Adopt => {
                let Ok(stream) = ipc::connect(&self.folder.path()).await else {
                    return Ok(Progress::Stuck);
                };
                tracing::debug!(tag = %self.folder.tag(), "adopted");
                self.watch_supervisor(stream).await;
                Ok(Progress::Made)
            }
            Step::EndUnstarted(reason, _lock) => self.end_unstarted(reason).await,
            Step::Finish(outcome) => Ok(self.finish(*outcome, output_bytes).await),
            Step::Interrupt => {
                let outcome = self.note_missed_follow_up(self.interrupt().await?).await;
                Ok(self.finish(outcome, output_bytes).await)
            }
        }
    }

    /// Exchanges state with the supervisor until it disconnects.
    async fn watch_supervisor(&self, stream: ipc::Stream) {
        control::exchange(stream, self.desired.clone(), |report| self.on_report(report)).await;
    }

    fn on_report(&self, report: ReportedState) {
        if let Some(stage) = report.stage
            && self.stage.send_replace(stage) != stage
        {
            self.stage_changed.notify_one();
        }
        self.snapshot.send_modify(|snapshot| {
            if state::apply_report(snapshot, report, ac_os::now()) {
                let journal = self.journal.clone();
                let tag = self.folder.tag();
                let job = snapshot.job.clone();
                // If this write is lost, the folder still shows that the job has started.
                let update = move |db: Db| db.update_open_job(tag, &job);
                tokio::spawn(async move { journal.write(Durability::Lazy, update).await });
            }
        });
    }

    /// Ends a job that has never run. The caller must hold the folder's lock, if there is one.
    async fn end_unstarted(&self, reason: Unstarted) -> Result<Progress, JournalError> {
        let outcome = match reason {
            Unstarted::Cancelled => Outcome::new(Status::Cancelled, None),
            Unstarted::Failed(mut fault) => {
                fault.message = masking::current().mask_text(&fault.message);
                Outcome::new(Status::Failed, Some(fault))
            }
        };
        let outcome = self.note_missed_follow_up(outcome).await;
        // With the folder gone, a supervisor from an earlier launch cannot start the job.
        let folder = self.folder.clone();
        blocking(move || folder.remove()).await?;
        if self.plan.as_ref().is_some_and(left_secrets::may_leave_secrets) {
            let folder = self.folder.clone();
            let release =
                move || ac_config::left_secrets::settle(folder.state(), folder.tag(), Vec::new());
            if let Err(error) = blocking(release).await {
                tracing::warn!("the job's secrets stay stored: {}", describe(&error));
            }
        }
        Ok(Progress::Ended(Ending { outcome, diff: None, disk_bytes: 0, is_durable: false }.into()))
    }

    /// Ends a job that has run, or may have.
    async fn finish(&self, outcome: Outcome, mut disk_bytes: u64) -> Progress {
        disk_bytes += outcome.artifacts.as_ref().map_or(0, |artifacts| artifacts.bytes);
        let diff = self.finish_workspace().await;
        if diff.is_some() {
            let folder = self.folder.clone();
            disk_bytes += blocking(move || changes::disk_bytes(&folder)).await;
        }
        Progress::Ended(Ending { outcome, diff, disk_bytes, is_durable: true }.into())
    }

    /// Records the last use of the job's worktree, and returns what the job changed.
    async fn finish_workspace(&self) -> Option<Diffs> {
        let config = self.config.current();
        let plan = self.plan.as_ref()?;
        if !plan.parameters.secrets.is_empty() {
            // It may have been an earlier daemon that gave the job its secrets.
            crate::recall_left_secrets(self.folders.state.clone()).await;
            masking::refresh(&config);
        }
        if let Some(worktree) = plan.workspace.worktree().cloned() {
            let state = self.folders.state.clone();
            let record_use = move || {
                let mut record = WorktreeRecord::load(&state, &worktree).ok()??;
                record.used_at = ac_os::now();
                record.save(&state).ok()
            };
            // If this fails, the worktree's retention counts from the job's start.
            blocking(record_use).await;
        }
        self.changes(&config, plan).diff().await
    }

    /// Kills what a job without a supervisor left running, and returns its `interrupted` outcome.
    async fn interrupt(&self) -> Result<Outcome, JournalError> {
        let mut summary = ac_sandbox::Summary::default();
        let message = if self.plan.is_some() {
            let session = self.folder.temporary();
            let _paused = ac_runtimes::pause_refreshes(&session).await;
            self.kill_leftovers().await;
            summary = blocking(move || {
                let mut summary = ac_sandbox::finish_abandoned(&session);
                summary.notices.extend(ac_runtimes::save_sessions(&session));
                summary
            })
            .await;
            summary.notices.extend(self.settle_secrets().await);
            let cause = self.supervisor_failure().await;
            let cause = cause.as_deref().unwrap_or("was killed, or the machine restarted");
            format!("the job's supervisor {cause}; the job will not be run again")
        } else {
            "this agent's state folder is a copy, and only the original knows what became of the job".into()
        };
        let secrets = masking::current();
        let notes = summary.git_error.iter().chain(&summary.notices);
        let message =
            notes.fold(message, |message, note| message + "; " + &secrets.mask_text(note));
        summary.hosts.iter_mut().for_each(|it| it.host = secrets.mask_text(&it.host));
        summary.auto_run_files.iter_mut().for_each(|it| *it = secrets.mask_text(it));
        let reader = Reader::new(self.folder.path());
        let stream_end = blocking(move || reader.find_end()).await?;
        let reported =
            self.snapshot.borrow().job.conversation.clone().filter(|it| it.session.is_some());
        let has_patterns = self.plan.as_ref().is_some_and(|it| !it.parameters.artifacts.is_empty());
        let lost = "no artifacts were collected, since the job was interrupted";
        Ok(Outcome {
            stream_end,
            artifacts: has_patterns.then(|| Artifacts::lost(lost.into()).into()),
            hosts: summary.hosts,
            auto_run_files: summary.auto_run_files,
            conversation: reported.or_else(|| self.folder.conversation().map(Box::new)),
            ..Outcome::new(Status::Interrupted, Some(Fault::new(ErrorCode::Interrupted, message)))
        })
    }

    /// Does what the supervisor would have.
    async fn settle_secrets(&self) -> Vec<String> {
        let Some(plan) = self.plan.clone().filter(left_secrets::may_leave_secrets) else {
            return Vec::new();
        };
        let Job { created_at, started_at, .. } = self.snapshot.borrow().job.clone();
        let folder = self.folder.clone();
        blocking(move || left_secrets::settle(&folder, &plan, started_at.unwrap_or(created_at)))
            .await
    }

    async fn kill_leftovers(&self) {
        let tag = self.folder.tag();
        for _ in 0..MAX_KILL_ROUNDS {
            let is_swept = move || tag.sweep().is_ok_and(|killed| killed == 0);
            if blocking(move || is_swept() && Cgroup::remove(tag).is_ok()).await {
                break;
            }
            sleep(KILL_INTERVAL).await;
        }
    }

    /// Quotes the stderr of a supervisor that left no result, if it wrote any.
    async fn supervisor_failure(&self) -> Option<String> {
        let log = self.folder.supervisor_log();
        let text = blocking(move || std::fs::read_to_string(log)).await.ok()?;
        let text = masking::current().mask_text(&text);
        let lines: Vec<_> =
            text.lines().filter(|line| !line.is_empty()).take(MAX_FAILURE_LINES).collect();
        if lines.is_empty() {
            return None;
        }
        let cause = format!("failed ({})", lines.join(" ").trim_start_matches("ac-agent: "));
        tracing::error!(job = %self.job_id(), "its supervisor {cause}");
        Some(cause)
    }

    /// Counts any follow-up as missed, since no supervisor can say that it was delivered.
    async fn note_missed_follow_up(&self, mut outcome: Outcome) -> Outcome {
        if outcome.conversation.is_none() {
            outcome.conversation = self.snapshot.borrow().job.conversation.clone();
        }
        if let Some(conversation) = &mut outcome.conversation {
            let folder = self.folder.clone();
            let has_follow_up = move || {
                InputQueue::open(&folder)
                    .is_ok_and(|queue| queue.messages().iter().any(InputMessage::is_follow_up))
            };
            conversation.missed_follow_up = blocking(has_follow_up).await;
        }
        outcome
    }

    /// Returns `None` unless the job runs as a named agent.
    fn named_agent_job(&self, config: Arc<Config>) -> Option<AgentJob<'_>> {
        let plan = self.plan.as_ref()?;
        Some(AgentJob {
            spec: plan.coding()?.agent.as_ref()?,
            config,
            pairing: &self.pairing,
            tag: self.folder.tag(),
            plan,
            is_scheduled: self.snapshot.borrow().job.schedule.is_some(),
        })
    }

    fn changes<'a>(&'a self, config: &'a Config, plan: &'a Plan) -> Changes<'a> {
        Changes { config, folders: &self.folders, job: &self.folder, plan }
    }

    fn job_id(&self) -> Id {
        self.snapshot.borrow().job.id.clone()
    }
}
