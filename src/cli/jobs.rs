//! `ac-agent jobs`: this machine's jobs, through the admin socket.

use std::{process::ExitCode, time::Duration};

use ac_config::{ConfigFile, Folders};
use ac_core_verbs::{RuntimeSession, SESSION};
use ac_protocol::{
    Id, coding,
    job::{self, Job, JobAnswer},
};
use ac_runtimes::Runtime;
use ac_terminal::{
    answer::{Answer, Decided},
    job_summary, note, out, output,
    output::Format,
    reports::print_cancelled,
    viewer::Viewer,
};
use ac_transport::admin::{AdminRequest, AdminResponse, Channel};
use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::local;

/// How long a follower waits for a daemon that is restarting.
const RESTART_TIMEOUT: Duration = Duration::from_secs(600);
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
        /// How many jobs to list [default: 100]
        #[arg(long)]
        limit: Option<u32>,
    },
    /// Show a job's status and details
    Show {
        /// The job's id
        job: Id,
    },
    /// Print a job's output, as far as the machine still has it
    Logs {
        /// The job's id
        job: Id,
        /// Keep printing until the job ends, and exit with the job's exit code
        #[arg(short, long)]
        follow: bool,
        /// Put its time before each line
        #[arg(long)]
        timestamps: bool,
    },
    /// Print a job's output until it ends, like `logs --follow`
    Follow {
        /// The job's id
        job: Id,
    },
    /// Stop a job and all of its processes
    Cancel {
        /// The job's id
        job: Id,
    },
    /// Let a waiting job run without a sandbox, on a machine that has none. Shows the job's command
    /// first
    Approve {
        /// The job's id
        job: Id,
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
    },
    /// Allow or deny a coding job's request for approval, or answer its question
    Answer(Answer),
    /// Go on with a conversation here, in its runtime's own terminal interface and with no sandbox
    Resume {
        /// The id of the conversation, or of one of its jobs
        job: Id,
    },
    /// Delete a job that has ended, and its output
    Delete {
        /// The job's id
        job: Id,
    },
}

#[derive(Deserialize)]
struct Listing {
    jobs: Vec<Job>,
}

impl Jobs {
    pub fn follows_a_job(&self) -> bool {
        matches!(self.action, Some(Action::Follow { .. } | Action::Logs { follow: true, .. }))
    }

    pub fn shows_a_log(&self) -> bool {
        matches!(self.action, Some(Action::Follow { .. } | Action::Logs { .. }))
    }

    pub async fn run(self, folders: &Folders) -> Result<ExitCode> {
        let act = async |verb, id| {
            local::call(folders, verb, json!({ "id": id })).await.map(|it: JobAnswer| it.job)
        };
        let viewer = Viewer::new(self.format, None);
        match self.action.unwrap_or(Action::List { limit: None }) {
            Action::List { limit } => {
                let Listing { jobs } = local::call(
                    folders,
                    "jobs.list",
                    json!({ "limit": limit.unwrap_or(DEFAULT_LISTED) }),
                )
                .await?;
                let rows = [job_summary::COLUMNS.map(String::from)]
                    .into_iter()
                    .chain(jobs.iter().map(job_summary::row));
                self.format.print(&jobs, |_| output::table(rows))?;
            }
            Action::Show { job } => self.format.print(&act("jobs.get", job).await?, |job| {
                output::table(job_summary::details(job))
            })?,
            Action::Logs { job, follow, timestamps } => {
                return stream(folders, job, follow, viewer.with_timestamps(timestamps)).await;
            }
            Action::Follow { job } => return stream(folders, job, true, viewer).await,
            Action::Cancel { job } => {
                self.format.print(&act(job::CANCEL, job).await?, print_cancelled)?
            }
            Action::Approve { job, yes } => approve(folders, &job, yes, self.format).await?,
            Action::Answer(answer) => {
                let job = act("jobs.get", answer.job.clone()).await?;
                let decided =
                    local::call(folders, coding::ANSWER, json!(answer.verdict(&job)?)).await?;
                self.format.print(&decided, Decided::print)?;
            }
            Action::Resume { job } => return resume(folders, &job).await,
            Action::Delete { job } => self
                .format
                .print(&act("jobs.delete", job).await?, |job| out!("Deleted {}.", job.id))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn approve(folders: &Folders, job: &Id, yes: bool, format: Format) -> Result<()> {
    let call = async |dry_run: bool| {
        local::call::<Value>(folders, "jobs.approve", json!({ "id": job, "dryRun": dry_run })).await
    };
    let plan = call(true).await?;
    note!(
        "job {job} would run this unconfined, in {}:",
        plan["directory"].as_str().unwrap_or("a scratch folder")
    );
    // Escaped, so that no character can hide or reorder the others.
    let words = plan["command"].as_array().into_iter().flatten().filter_map(Value::as_str);
    note!("  {}", words.map(|word| format!("{word:?}")).collect::<Vec<_>>().join(" "));
    for prompt in plan["prompts"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        note!("  with the prompt {prompt:?}");
    }
    for (name, value) in plan["env"].as_object().into_iter().flatten() {
        note!("  with the variable {name}={:?}", value.as_str().unwrap_or_default());
    }
    let others = [
        ("secrets", "with these of the console's secrets as variables:"),
        ("checkout", "in a clean checkout of"),
        ("cwd", "starting in"),
        ("files", "with files from the console, which you cannot see yet:"),
        ("artifacts", "and would send back the files that match"),
    ];
    for (field, words) in others {
        if !plan[field].is_null() && plan[field] != json!([]) {
            note!("  {words} {}", plan[field]);
        }
    }
    if plan["interactive"] == true {
        note!("  with any input that its caller then types or sends, which you cannot see");
    }
    ensure!(
        yes || output::confirm("Run it?"),
        "it was not approved; add --yes, or end it with `ac-agent jobs cancel {job}`"
    );
    format.print(&call(false).await?, |_| out!("Approved {job}."))
}

async fn resume(folders: &Folders, job: &Id) -> Result<ExitCode> {
    let RuntimeSession { runtime, session, directory, is_trusted, auto_run_files } =
        local::call(folders, SESSION, json!({ "id": job })).await?;
    let config = ConfigFile::open(folders.config_file())?.current();
    let command =
        Runtime::find(&config, &runtime)?.resume_command(&config, &directory, &session, is_trusted);
    let command = command.with_context(|| {
        format!("this agent does not know {runtime}'s terminal interface; the session is {session}, in {}", directory.display())
    })?;
    note!("resuming in {}, with no sandbox", directory.display());
    if !auto_run_files.is_empty() {
        note!(
            "the conversation has changed files that tools run by themselves: {auto_run_files:?}"
        );
        ensure!(output::confirm("Go on?"), "it was not resumed; read those files first");
    }
    Err(ac_os::process::exec(command)).with_context(|| format!("cannot start {runtime}"))
}

async fn stream(folders: &Folders, job: Id, follow: bool, mut viewer: Viewer) -> Result<ExitCode> {
    let mut offset = 0;
    let mut give_up_at = Instant::now();
    loop {
        if let Ok(mut channel) =
            Channel::ask(&folders.state, &AdminRequest::Stream { job: job.clone(), offset, follow })
                .await
        {
            while let Ok(response) = channel.receive().await {
                match response {
                    AdminResponse::Events { events, end } => {
                        events.iter().try_for_each(|event| {
                            viewer.show(event.kind.as_str().as_bytes(), &event.data)
                        })?;
                        offset = end;
                    }
                    AdminResponse::Job(job) if follow => return Ok(viewer.finish(&job)?.into()),
                    AdminResponse::Job(job) => {
                        return Ok(viewer.finish_without_waiting(&job)?.into());
                    }
                    AdminResponse::Refusal(fault) => bail!(fault),
                    AdminResponse::Status(_)
                    | AdminResponse::Environment(_)
                    | AdminResponse::Body(_) => {}
                }
            }
            note!("the agent has stopped; the job goes on, and this waits for the agent to return");
            give_up_at = Instant::now() + RESTART_TIMEOUT;
        } else if Instant::now() >= give_up_at {
            bail!(local::not_running(folders));
        }
        sleep(RECONNECT_INTERVAL).await;
    }
}
