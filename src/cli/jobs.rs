use std::{process::ExitCode, time::Duration};

use ac_protocol::{
    Id,
    job::{self, Job, JobAnswer},
};
use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    local,
    output::{self, Format},
    watch,
};
use crate::{
    config::Folders,
    doors::local::{Ask, Channel, Told},
};

/// How long a follower waits for an agent that is restarting.
const RESTART_PATIENCE: Duration = Duration::from_secs(600);
const DEFAULT_LISTED: u32 = 100;
const RECONNECT_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Jobs {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// List the newest jobs (the default)
    List {
        /// How many [default: 100]
        #[arg(long)]
        limit: Option<u32>,
    },
    /// Show one job
    Show { job: Id },
    /// Print the output that the machine still holds of a job
    Logs {
        job: Id,
        /// Go on until the job ends, and exit with its code
        #[arg(short, long)]
        follow: bool,
    },
    /// The same as `logs --follow`
    Follow { job: Id },
    /// Stop a job and all of its processes
    Cancel { job: Id },
    /// Remove an ended job and its output
    Delete { job: Id },
}

#[derive(Deserialize)]
struct Listing {
    jobs: Vec<Job>,
}

impl Jobs {
    pub fn follows_a_job(&self) -> bool {
        matches!(self.action, Some(Action::Follow { .. } | Action::Logs { follow: true, .. }))
    }

    pub async fn run(self, folders: &Folders) -> Result<ExitCode> {
        let act = async |verb, id| {
            local::call(folders, verb, json!({ "id": id })).await.map(|it: JobAnswer| it.job)
        };
        match self.action.unwrap_or(Action::List { limit: None }) {
            Action::List { limit } => {
                let Listing { jobs } = local::call(
                    folders,
                    "jobs.list",
                    json!({ "limit": limit.unwrap_or(DEFAULT_LISTED) }),
                )
                .await?;
                let rows = [watch::COLUMNS.map(String::from)]
                    .into_iter()
                    .chain(jobs.iter().map(watch::row));
                self.format.print(&jobs, |_| output::table(rows))?;
            }
            Action::Show { job } => self
                .format
                .print(&act("jobs.get", job).await?, |job| output::table(watch::details(job)))?,
            Action::Logs { job, follow: false } => drop(stream(folders, job, false).await?),
            Action::Logs { job, follow: true } | Action::Follow { job } => {
                return Ok(watch::conclude(&stream(folders, job, true).await?).into());
            }
            Action::Cancel { job } => {
                self.format.print(&act(job::CANCEL, job).await?, say_cancelled)?
            }
            Action::Delete { job } => self
                .format
                .print(&act("jobs.delete", job).await?, |job| out!("Deleted {}.", job.id))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn say_cancelled(job: &Job) -> Result<()> {
    if job.status.is_final() {
        out!("Job {} has ended: {}.", job.id, job.status)
    } else {
        out!("Job {} is being cancelled.", job.id)
    }
}

async fn stream(folders: &Folders, job: Id, follow: bool) -> Result<Job> {
    let (mut offset, mut give_up_at) = (0, Instant::now());
    loop {
        if let Ok(mut channel) =
            Channel::ask(&folders.state, &Ask::Stream { job: job.clone(), offset, follow }).await
        {
            while let Ok(told) = channel.receive().await {
                match told {
                    Told::Events { events, end } => {
                        events.iter().try_for_each(|event| {
                            watch::show_event(event.kind.as_str().as_bytes(), &event.data)
                        })?;
                        offset = end;
                    }
                    Told::Job(job) => return Ok(*job),
                    Told::Refusal(fault) => bail!(fault),
                    Told::Status(_) | Told::Environment(_) | Told::Body(_) => {}
                }
            }
            note!("the agent has stopped; the job goes on, and this waits for the agent to return");
            give_up_at = Instant::now() + RESTART_PATIENCE;
        } else if Instant::now() >= give_up_at {
            bail!(local::not_running(folders));
        }
        sleep(RECONNECT_INTERVAL).await;
    }
}
