//! Sees one job from the queue to its end, whether or not an earlier daemon launched it.

use std::{sync::Arc, time::Duration};

use ac_config::{Config, ConfigFile, Confinement, Folders, masking};
use ac_git::Catalog;
use ac_journal::{
    DiskState, Durability, InputMessage, InputQueue, JobFolder, Journal, JournalError, Outcome,
    Plan, Principal, segments, segments::Reader,
};
use ac_named_agents::{AgentJob, LaunchExtras, NamedAgents};
use ac_os::{blocking, describe, ipc};
use ac_protocol::{
    ErrorCode, Fault,
    coding::Diff,
    job::{Job, Status},
};
use ac_runtimes::Runtime;
use ac_supervisor::{
    Launch, control,
    control::{DesiredState, ReportedState, Stage},
};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use crate::{Snapshot, changes::Changes, launch, worktrees, worktrees::Record};

/// A launch can fail by chance, as when a signal for the daemon's group catches it undetached.
const MAX_LAUNCHES: usize = 3;
/// A supervisor that holds its lock and does not answer is just starting or just ending.
const FIRST_RETRY: Duration = Duration::from_millis(2);
const LAST_RETRY: Duration = Duration::from_secs(5);
const SWEEP_INTERVAL: Duration = Duration::from_millis(20);
/// A process that outlasts these sweeps is stuck in the kernel, and dies when it comes out.
const MAX_SWEEPS: u32 = 500;

/// An error takes one line, and a panic two before its backtrace.
const MAX_FAILURE_LINES: usize = 2;

pub struct JobMonitor {
    pub journal: Journal,
    pub config: Arc<ConfigFile>,
    pub folders: Arc<Folders>,
    pub named_agents: Arc<NamedAgents>,
    pub folder: JobFolder,
    pub pairing: Principal,
    /// `None` for a job that a copied journal inherited, which is the original's to run.
    pub plan: Option<Plan>,
    pub snapshot: watch::Sender<Snapshot>,
    pub orders: watch::Receiver<DesiredState>,

    pub stage: watch::Sender<Stage>,
    /// Tells the table that the stage has changed.
    pub restaged: Arc<Notify>,
}

#[derive(Debug)]
pub struct Ending {
    pub outcome: Outcome,
    pub diff: Option<Diff>,
    pub disk_bytes: u64,
    /// The job's folder gives this same ending after any crash, so it may be announced at once.
    pub is_durable: bool,
}

impl JobMonitor {
    pub async fn run(self) -> Ending {
        let (mut failed_launches, mut retry) = (Vec::new(), FIRST_RETRY);
        loop {
            match self.step(&mut failed_launches).await {
                Ok(Step::Ended(ending)) => {
                    if let Some(job) = self.fitting(self.config.current()) {
                        self.named_agents.finish(job, &ending.outcome).await;
                    }
                    return *ending;
                }
                Ok(Step::Progressed) => retry = FIRST_RETRY,
                stuck => {
                    if let Err(error) = stuck {
                        tracing::warn!(job = %self.snapshot.borrow().job.id, "{}", describe(&error));
                    }
                    sleep(retry).await;
                    retry = (retry * 2).min(LAST_RETRY);
                }
            }
        }
    }

    /// Acts on what the folder shows, which is the only witness of whether the job has run.
    async fn step(&self, failed_launches: &mut Vec<Fault>) -> Result<Step, JournalError> {
        let folder = self.folder.clone();
        let (condition, disk_bytes) =
            blocking(move || (folder.inspect(), segments::size(&folder.path()))).await;
        let seen_running = self.snapshot.borrow().job.status == Status::Running;
        let outcome = match (condition?, &self.plan) {
            (DiskState::Finished(outcome), _) => *outcome,
            (DiskState::Supervised, _) => return Ok(self.attend().await),
            (DiskState::Unstarted(lock), Some(plan)) if !seen_running => {
                let config = match self.prepare(plan, failed_launches).await {
                    Ok(config) => config,
                    Err(outcome) => {
                        let outcome = self.with_missed_mail(*outcome).await;
                        // With the folder gone, a supervisor from an earlier launch cannot start it.
                        let folder = self.folder.clone();
                        blocking(move || folder.remove()).await?;
                        return Ok(Step::Ended(Box::new(Ending {
                            outcome,
                            diff: None,
                            disk_bytes: 0,
                            is_durable: false,
                        })));
                    }
                };
                drop(lock);
                return Ok(match self.launch(&config, plan).await {
                    Ok(()) => {
                        self.attend().await;
                        Step::Progressed
                    }
                    Err(fault) => {
                        failed_launches.push(fault);
                        Step::Stuck
                    }
                });
            }
            (DiskState::Unstarted(_) | DiskState::Abandoned, _) => {
                self.with_missed_mail(self.interrupt().await?).await
            }
        };
        let diff = self.leave_place().await;
        let patch = diff.as_ref().and_then(|_| self.folder.patch().metadata().ok());
        let disk_bytes = disk_bytes + patch.map_or(0, |patch| patch.len());
        Ok(Step::Ended(Box::new(Ending { outcome, diff, disk_bytes, is_durable: true })))
    }

    /// Gets a job that has not started ready to, and gives the one version of the settings that it
    /// was checked against and is to be launched under. An error is why it never will start.
    async fn prepare(
        &self,
        plan: &Plan,
        failed_launches: &[Fault],
    ) -> Result<Arc<Config>, Box<Outcome>> {
        let failed = |mut fault: Fault| {
            fault.message = masking::current().mask_text(&fault.message);
            Box::new(Outcome::new(Status::Failed, Some(fault)))
        };
        let check_not_cancelled = || {
            let is_cancelled = self.orders.borrow().cancel;
            if is_cancelled { Err(Box::new(Outcome::new(Status::Cancelled, None))) } else { Ok(()) }
        };
        check_not_cancelled()?;
        if let Some(fault) = failed_launches.get(MAX_LAUNCHES - 1) {
            return Err(failed(fault.clone()));
        }
        let before = self.config.settled().await;
        let mut orders = self.orders.clone();
        let cancelled = async move { orders.wait_for(|orders| orders.cancel).await.is_ok() };
        tokio::select! {
            entered = self.enter_place(&before, plan) => entered.map_err(failed)?,
            true = cancelled => check_not_cancelled()?,
        }
        // That can have taken a while.
        let config = self.config.settled().await;
        if !Arc::ptr_eq(&config, &before) {
            self.check_still_allowed(&config, plan).await.map_err(failed)?;
        }
        check_not_cancelled().map(|()| config)
    }

    /// Checks that the job may still run, and readies the place that it works in.
    async fn enter_place(&self, config: &Arc<Config>, plan: &Plan) -> Result<(), Fault> {
        self.check_still_allowed(config, plan).await?;
        let id = self.snapshot.borrow().job.id.clone();
        if let Some(linked) = plan.place.worktree() {
            worktrees::prepare(config, &self.folders, linked, &id).await?;
        }
        if let Some(assignment) = plan.assignment() {
            let runtime =
                Runtime { name: assignment.runtime.clone(), command: plan.command.clone() };
            ac_os::environment::settled().await;
            check_session(config, &runtime, plan).await?;
            if plan.confinement == Confinement::Sandbox {
                ac_runtimes::initialize(&runtime, config).await;
            }
        }
        self.changes(config, plan).begin().await;
        Ok(())
    }

    /// For a job whose supervisor cannot say whether it had its follow-ups.
    async fn with_missed_mail(&self, mut outcome: Outcome) -> Outcome {
        outcome.conversation =
            outcome.conversation.or_else(|| self.snapshot.borrow().job.conversation.clone());
        if let Some(conversation) = &mut outcome.conversation {
            let folder = self.folder.clone();
            let has_any = move || {
                InputQueue::open(&folder).is_ok_and(|it| {
                    it.messages().iter().any(|it| matches!(it, InputMessage::FollowUp(_)))
                })
            };
            conversation.missed_follow_up = blocking(has_any).await;
        }
        outcome
    }

    /// Gives what the job changed.
    async fn leave_place(&self) -> Option<Diff> {
        let (config, plan) = (self.config.current(), self.plan.as_ref()?);
        if let Some(linked) = plan.place.worktree().cloned() {
            let state = self.folders.state.clone();
            let note_use = move || {
                let mut record = Record::load(&state, &linked).ok()??;
                record.used_at = ac_os::now();
                record.save(&state).ok()
            };
            // Failing this, its retention counts from the job's start.
            blocking(note_use).await;
        }
        self.changes(&config, plan).conclude().await
    }

    fn changes<'a>(&'a self, config: &'a Config, plan: &'a Plan) -> Changes<'a> {
        Changes { config, folders: &self.folders, job: &self.folder, plan }
    }

    /// The owner may have changed the policy, or withdrawn the checkout, while the job waited.
    async fn check_still_allowed(&self, config: &Arc<Config>, plan: &Plan) -> Result<(), Fault> {
        let config = config.clone();
        let repo = self.snapshot.borrow().job.repo.clone();
        ac_journal::check_again(&config, plan)?;
        launch::check_token(&self.folders, &self.pairing, plan)?;
        let Some(name) = repo else { return Ok(()) };
        let found = blocking(move || Catalog::scan(&config).find(&name)).await;
        if found.as_ref().map(|repo| &*repo.path) != plan.place.checkout() {
            return Err(Fault::new(
                ErrorCode::NotFound,
                "the job's repository was removed while it waited",
            ));
        }
        Ok(())
    }

    /// `None` unless the job runs as a named agent.
    fn fitting(&self, config: Arc<Config>) -> Option<AgentJob<'_>> {
        let plan = self.plan.as_ref()?;
        Some(AgentJob {
            spec: plan.assignment()?.agent.as_ref()?,
            config,
            pairing: &self.pairing,
            tag: self.folder.tag(),
            plan,
            is_scheduled: self.snapshot.borrow().job.schedule.is_some(),
        })
    }

    async fn launch(&self, config: &Arc<Config>, plan: &Plan) -> Result<(), Fault> {
        ac_os::environment::settled().await;
        let extras = match self.fitting(config.clone()) {
            Some(job) => self.named_agents.prepare(job).await?,
            None => LaunchExtras::default(),
        };
        let settings = &config.jobs;
        let (state, directory) = (&self.folders.state, plan.place.directory(&self.folder));
        if plan.assignment().is_some() && plan.place.working_tree().is_none() {
            // A runtime files its sessions under the folder's real path, which only one that exists has.
            let _ = ac_os::files::create_private_dir(&directory);
        }
        let quarters = plan.work.runtime().map(|name| {
            Runtime::quarters(name, config, state, &ac_os::paths::real_path(&directory))
                .with(&extras.readable, &extras.annex.writable)
        });
        let sandbox = launch::sandbox(config, &self.folders, &self.folder, plan).await?;
        let Job { repo, warnings, .. } = self.snapshot.borrow().job.clone();
        // Made before the orders are read, so that a cancel is in them or can leave its mark here.
        let folder = self.folder.clone();
        blocking(move || folder.create()).await?;
        ac_os::crash_point("folder-created");
        let launch = Launch {
            tag: self.folder.tag(),
            plan: plan.clone(),
            environment: config
                .job_environment()
                .into_iter()
                .chain(extras.variables.clone())
                .collect(),
            secrets: masking::refresh(config).values().clone(),
            dialogue: launch::dialogue(
                config,
                &self.folder,
                plan,
                repo.as_deref(),
                sandbox.as_ref(),
                &extras,
            ),
            notices: [warnings, extras.notices].concat(),
            sandbox,
            quarters,
            setup: setup(config, plan).unwrap_or_default(),
            orders: *self.orders.borrow(),
            cancel_grace: settings.cancel_grace,
            max_unacknowledged: settings.max_unacknowledged.as_u64(),
            keep_output: settings.keep_output.as_u64(),
        };
        launch.start(&self.folder).await?;
        ac_os::crash_point("launched");
        Ok(())
    }

    /// Stays connected to the supervisor until it leaves.
    async fn attend(&self) -> Step {
        let Ok(stream) = ipc::connect(&self.folder.path()).await else { return Step::Stuck };
        // A supervisor speaks only after it has marked its job as started.
        let heard = |progress: ReportedState| {
            if progress.stage.is_some_and(|stage| self.stage.send_replace(stage) != stage) {
                self.restaged.notify_one();
            }
            self.snapshot.send_modify(|snapshot| {
                snapshot.stream_end = progress.stream_end;
                snapshot.job.conversation =
                    progress.conversation.or(snapshot.job.conversation.take());
                if snapshot.job.status == Status::Queued {
                    snapshot.job.status = Status::Running;
                    snapshot.job.started_at = Some(ac_os::now());
                    let (journal, tag, job) =
                        (self.journal.clone(), self.folder.tag(), snapshot.job.clone());
                    // If this is lost, the folder still shows that the job has started.
                    tokio::spawn(async move {
                        journal
                            .write(Durability::Lazy, move |db| db.update_open_job(tag, &job))
                            .await
                    });
                }
            });
        };
        control::exchange(stream, self.orders.clone(), heard).await;
        Step::Progressed
    }

    /// What a supervisor that left no result said as it ended, if it said anything.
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
        tracing::error!(job = %self.snapshot.borrow().job.id, "its supervisor {cause}");
        Some(cause)
    }

    /// Ends what the job left running, and only then gives up on it.
    async fn interrupt(&self) -> Result<Outcome, JournalError> {
        let tag = self.folder.tag();
        let cause = if self.plan.is_some() {
            for _ in 0..MAX_SWEEPS {
                if blocking(move || tag.sweep()).await.is_ok_and(|killed| killed == 0) {
                    break;
                }
                sleep(SWEEP_INTERVAL).await;
            }
            let cause = self.supervisor_failure().await;
            let cause = cause.as_deref().unwrap_or("was killed, or the machine restarted");
            format!("the job's supervisor {cause}; the job will not be run again")
        } else {
            "this agent's state folder is a copy, and only the original knows what became of the job".into()
        };
        let reader = Reader::new(self.folder.path());
        let stream_end = blocking(move || reader.find_end()).await?;
        let told =
            self.snapshot.borrow().job.conversation.clone().filter(|it| it.session.is_some());
        Ok(Outcome {
            stream_end,
            conversation: told.or_else(|| self.folder.conversation().map(Box::new)),
            ..Outcome::new(Status::Interrupted, Some(Fault::new(ErrorCode::Interrupted, cause)))
        })
    }
}

/// The set-up command, for a job that may write in a worktree where no work has begun.
fn setup(config: &Config, plan: &Plan) -> Option<Vec<String>> {
    let is_fresh = plan.assignment().is_none_or(|assignment| assignment.session.is_none());
    let linked = plan.place.worktree().filter(|_| is_fresh && plan.written_tree().is_some())?;
    Some(config.worktrees.get(&linked.repo)?.setup.clone())
}

/// A session that a caller names must be one of this repository's, or it would give others away.
async fn check_session(config: &Config, runtime: &Runtime, plan: &Plan) -> Result<(), Fault> {
    let named = plan.assignment().filter(|it| it.is_unchecked).and_then(|it| it.session.as_ref());
    let Some((session, checkout)) = named.zip(plan.place.checkout()) else { return Ok(()) };
    if ac_runtimes::sessions(runtime, config, checkout).await?.iter().any(|it| it.id == *session) {
        return Ok(());
    }
    let message = format!(
        "{} has no session {session} in this repository; `ac-agent console sessions` lists them",
        runtime.name
    );
    Err(Fault::new(ErrorCode::NotFound, message))
}

enum Step {
    Ended(Box<Ending>),
    /// Look again at once.
    Progressed,
    /// Look again in a while.
    Stuck,
}
