//! Commands that list, show and rerun jobs, and print their logs.

use std::process::ExitCode;

use ac_console_api::{JobView, Rerun};
use ac_protocol::Id;
use ac_terminal::{job_summary, out, output, output::Format, viewer::Viewer};
use anyhow::Result;
use clap::{Args, Subcommand};

use crate::{
    client::{Client, query},
    follow,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List jobs, newest first
    Jobs {
        #[command(flatten)]
        filter: Filter,
        /// List only jobs that are older than this job
        #[arg(long, value_name = "JOB")]
        before: Option<String>,
        /// The most jobs to list
        #[arg(long, default_value_t = 50)]
        limit: u32,
        #[command(flatten)]
        format: Format,
    },
    /// Show a job's status and details
    Job {
        /// The job's id
        job: Id,
        #[command(flatten)]
        format: Format,
    },
    /// Run a job again on the same machine, and print the new job's id
    Rerun {
        /// The id of the job to repeat
        job: Id,
        /// An id for the new job [default: random]
        #[arg(long)]
        id: Option<Id>,
        #[command(flatten)]
        format: Format,
    },
    /// Print a job's output
    Logs {
        /// The job's id
        job: Id,
        /// Keep printing until the job ends, and exit with its code
        #[arg(short, long)]
        follow: bool,
        /// Put its time before each line
        #[arg(long)]
        timestamps: bool,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct Filter {
    /// Only the jobs of the machine with this name or id
    #[arg(long)]
    machine: Option<String>,
    /// Only jobs with this status, such as running or failed
    #[arg(long)]
    status: Option<String>,
    /// Only jobs with this text in their id, command, prompt or repository
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only jobs that were started with these labels, which commas separate
    #[arg(long)]
    label: Option<String>,
}

impl Filter {
    pub fn query(&self) -> String {
        query([
            ("machine", self.machine.clone()),
            ("status", self.status.as_ref().map(|it| it.to_lowercase().replace('-', "_"))),
            ("q", self.search.clone()),
            ("label", self.label.clone()),
        ])
    }

    /// A blank text often comes from an unset variable, and would match every job.
    pub fn has_blank(&self) -> bool {
        let texts = [&self.search, &self.label].into_iter().flatten();
        texts.map(|text| text.replace(',', "")).any(|text| text.trim().is_empty())
    }
}

impl Command {
    pub async fn run(self, client: &mut Client) -> Result<ExitCode> {
        match self {
            Self::Jobs { filter, before, limit, format } => {
                let filter = format!("{}&{}", filter.query(), query([("before", before)]));
                format.print(
                    &client.get::<Vec<JobView>>(&format!("jobs?limit={limit}&{filter}")).await?,
                    |jobs| list(jobs),
                )?;
            }
            Self::Job { job, format } => {
                format.print(&client.get(&format!("jobs/{job}")).await?, show)?
            }
            Self::Rerun { job, id, format } => {
                let view: JobView =
                    client.post(&format!("jobs/{job}/rerun"), &Rerun { id }).await?;
                format.print(&view, |view| out!("{}", view.job.id))?;
            }
            Self::Logs { job, follow, timestamps, format } => {
                let viewer = Viewer::new(format, None).with_timestamps(timestamps);
                let code = if follow {
                    follow::until_ended(client, &job, viewer, None).await?.code
                } else {
                    follow::so_far(client, &job, viewer).await?
                };
                return Ok(code.into());
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn list(jobs: &[JobView]) -> Result<()> {
    let with_machine = |[id, status, exit, created, command]: [String; 5], machine: &str| {
        [id, machine.into(), status, exit, created, command]
    };
    let rows = jobs.iter().map(|view| {
        with_machine(job_summary::row(&view.job), view.machine_name.as_deref().unwrap_or("-"))
    });
    output::table(
        [with_machine(job_summary::COLUMNS.map(String::from), "MACHINE")].into_iter().chain(rows),
    )
}

fn show(view: &JobView) -> Result<()> {
    let extras = [
        ("machine", view.machine_name.clone()),
        ("conversation", view.conversation_id.as_ref().map(Id::to_string)),
        ("agent", view.agent.as_ref().map(Id::to_string)),
        ("by", view.started_by.clone()),
        ("note", follow::wait_reason(view)),
        ("gaps", (view.gaps > 0).then(|| view.gaps.to_string())),
    ];
    output::table(
        job_summary::details(&view.job)
            .chain(extras.into_iter().filter_map(|(name, value)| Some([name.into(), value?]))),
    )
}
