//! Sees one job from the queue to its end, whether or not an earlier daemon launched it.

use std::{sync::Arc, time::Duration};

use ac_protocol::{ErrorCode, Fault, job::Status};
use tokio::{sync::watch, time::sleep};

use super::Snapshot;
use crate::{
    config::{ConfigFile, EXEC_CLAUDE, describe},
    git::Catalog,
    journal::{
        Condition, Durability, JobFolder, Journal, JournalError, Outcome, Plan, Work, blocking,
        segments::{self, Reader},
    },
    os::{self, ipc},
    supervisor::{
        Launch, Standby,
        control::{self, Orders, Progress},
    },
};

/// A launch can fail by chance, as when a signal for the daemon's group catches it undetached.
const MAX_LAUNCHES: usize = 3;
/// A supervisor that holds its lock and does not answer is just starting or just ending.
const FIRST_RETRY: Duration = Duration::from_millis(2);
const LAST_RETRY: Duration = Duration::from_secs(5);
const SWEEP_INTERVAL: Duration = Duration::from_millis(20);
/// A process that outlasts these sweeps is stuck in the kernel, and dies when it comes out.
const MAX_SWEEPS: u32 = 500;

pub struct Tender {
    pub journal: Journal,
    pub config: Arc<ConfigFile>,
    pub folder: JobFolder,
    /// `None` for a job that a copied journal inherited, which is the original's to run.
    pub plan: Option<Plan>,
    pub snapshot: watch::Sender<Snapshot>,
    pub orders: watch::Receiver<Orders>,
    pub standby: Option<Standby>,
}

#[derive(Debug)]
pub struct Ending {
    pub outcome: Outcome,
    pub disk_bytes: u64,
    /// The job's folder gives this same ending after any crash, so it may be announced at once.
    pub is_durable: bool,
}

impl Tender {
    pub async fn run(mut self) -> Ending {
        let (mut failed_launches, mut retry) = (Vec::new(), FIRST_RETRY);
        loop {
            match self.step(&mut failed_launches).await {
                Ok(Step::Ended(ending)) => return *ending,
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
    async fn step(&mut self, failed_launches: &mut Vec<Fault>) -> Result<Step, JournalError> {
        let (folder, standby) = (self.folder.clone(), self.standby.take());
        let (condition, disk_bytes) = match standby {
            // Only a job that has just been accepted has one.
            Some(_) => (Ok(Condition::Unstarted(None)), 0),
            None => blocking(move || (folder.inspect(), segments::size(&folder.path()))).await,
        };
        let seen_running = self.snapshot.borrow().job.status == Status::Running;
        let outcome = match (condition?, &self.plan) {
            (Condition::Finished(outcome), _) => outcome,
            (Condition::Supervised, _) => return Ok(self.attend().await),
            (Condition::Unstarted(lock), Some(plan)) if !seen_running => {
                if let Some(outcome) = self.obstacle(plan, failed_launches).await {
                    // With the folder gone, a supervisor from an earlier launch cannot start it.
                    let folder = self.folder.clone();
                    blocking(move || folder.remove()).await?;
                    return Ok(Step::Ended(Box::new(Ending {
                        outcome,
                        disk_bytes: 0,
                        is_durable: false,
                    })));
                }
                drop(lock);
                return Ok(match self.launch(plan, standby).await {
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
            (Condition::Unstarted(_) | Condition::Abandoned, _) => self.interrupt().await?,
        };
        Ok(Step::Ended(Box::new(Ending { outcome, disk_bytes, is_durable: true })))
    }

    /// Why a job that has not started never will.
    async fn obstacle(&self, plan: &Plan, failed_launches: &[Fault]) -> Option<Outcome> {
        if self.orders.borrow().cancel {
            return Some(Outcome::new(Status::Cancelled, None));
        }
        let refusal = self.check_still_allowed(plan).await.err();
        let fault = refusal.or_else(|| failed_launches.get(MAX_LAUNCHES - 1).cloned())?;
        Some(Outcome::new(Status::Failed, Some(fault)))
    }

    /// The owner may have changed the policy, or withdrawn the checkout, while the job waited.
    async fn check_still_allowed(&self, plan: &Plan) -> Result<(), Fault> {
        let (config, repo) = (self.config.current(), self.snapshot.borrow().job.repo.clone());
        match plan.work {
            Work::Command => drop(config.policy.permit_command(Some(plan.permission))?),
            Work::Claude { rest_pairing } => {
                config.policy.check(EXEC_CLAUDE)?;
                if plan.permission > config.policy.claude_ceiling(rest_pairing) {
                    return Err(Fault::new(
                        ErrorCode::Policy,
                        "the machine's ceiling was lowered while the job waited",
                    ));
                }
            }
        }
        let Some(name) = repo else { return Ok(()) };
        let found = blocking(move || Catalog::scan(&config).find(&name)).await;
        if found.map(|repo| repo.path) != plan.directory {
            return Err(Fault::new(
                ErrorCode::NotFound,
                "the job's repository was removed while it waited",
            ));
        }
        Ok(())
    }

    async fn launch(&self, plan: &Plan, standby: Option<Standby>) -> Result<(), Fault> {
        os::environment::settled().await;
        let config = self.config.current();
        let settings = &config.jobs;
        let launch = Launch {
            tag: self.folder.tag(),
            plan: plan.clone(),
            environment: config.job_environment(),
            orders: *self.orders.borrow(),
            cancel_grace: settings.cancel_grace,
            max_unacknowledged: settings.max_unacknowledged.as_u64(),
            keep_output: settings.keep_output.as_u64(),
        };
        standby.map_or_else(|| Standby::spawn(&self.folder), Ok)?.launch(&launch).await?;
        os::crash_point("launched");
        Ok(())
    }

    /// Stays connected to the supervisor until it leaves.
    async fn attend(&self) -> Step {
        let Ok(stream) = ipc::connect(&self.folder.path()).await else { return Step::Stuck };
        // A supervisor speaks only after it has marked its job as started.
        let heard = |progress: Progress| {
            self.snapshot.send_modify(|snapshot| {
                snapshot.stream_end = progress.stream_end;
                if snapshot.job.status == Status::Queued {
                    snapshot.job.status = Status::Running;
                    snapshot.job.started_at = Some(os::now());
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
            "the job's supervisor was killed, or the machine restarted; the job will not be run again"
        } else {
            "this agent's state folder is a copy, and only the original knows what became of the job"
        };
        let reader = Reader::new(self.folder.path());
        let stream_end = blocking(move || reader.find_end()).await?;
        Ok(Outcome {
            stream_end,
            ..Outcome::new(Status::Interrupted, Some(Fault::new(ErrorCode::Interrupted, cause)))
        })
    }
}

enum Step {
    Ended(Box<Ending>),
    /// Look again at once.
    Progressed,
    /// Look again in a while.
    Stuck,
}
