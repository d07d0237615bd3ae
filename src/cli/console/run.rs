//! `console run` and `console continue`: starting a job, and staying with it.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use ac_console::types::JobView;
use ac_protocol::{
    Id,
    coding::Approvals,
    job::{self, JobSpec, Permission},
};
use anyhow::{Context, Result, anyhow};
use clap::{ArgGroup, Args};
use tokio::sync::watch::channel;

use super::{
    client::Client,
    follow, jobs, keyboard,
    requests::{Delivery, Target, millis},
};
use crate::{
    cli::{
        output::{self, Closed, Format},
        watch,
    },
    os::host::StopSignals,
};

/// As a shell reports a program whose reader has left.
const READER_LEFT: u8 = 141;
const GO_ON: &str = "Continue where you left off.";

#[derive(Args)]
#[command(group(ArgGroup::new("work").required(true).args(["command", "runtime"])))]
#[command(override_usage = "ac-agent console run [OPTIONS] <MACHINE> -- <PROGRAM> [ARG]...
       ac-agent console run [OPTIONS] <MACHINE> --runtime <NAME> --prompt <TEXT>")]
pub struct Run {
    #[command(flatten)]
    target: Target,
    /// Run in this repository [default: a scratch folder]
    #[arg(long, value_name = "NAME")]
    repo: Option<String>,
    /// Give the job a branch and a git worktree of its own
    #[arg(long, requires = "repo")]
    worktree: bool,
    #[command(flatten)]
    terms: Terms,
    /// The program and its arguments. No shell reads them.
    #[arg(last = true, value_name = "PROGRAM", conflicts_with_all = ["words", "system_prompt", "system_prompt_file", "model", "effort", "report"])]
    command: Vec<String>,
    /// A coding runtime that the machine offers, such as claude or codex
    #[arg(long, value_name = "NAME", requires = "words", help_heading = HEADING)]
    runtime: Option<String>,
    /// Go on with one of the sessions that `console sessions` lists
    #[arg(long, value_name = "ID", requires_all = ["runtime", "repo"], conflicts_with = "worktree", help_heading = HEADING)]
    session: Option<String>,
    #[command(flatten)]
    brief: Brief,
}

#[derive(Args)]
pub struct Continue {
    /// A coding job that has ended. What is not given here stays as it was there.
    job: Id,
    #[command(flatten)]
    delivery: Delivery,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    brief: Brief,
}

#[derive(Args)]
struct Terms {
    /// Print the job's id and leave it running
    #[arg(long)]
    detach: bool,
    /// End the job after this long, such as 90s [default: the machine's]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// read_only, workspace_write or full_access [default: the machine's ceiling for a command, and read_only for a runtime]
    #[arg(long, value_name = "P")]
    permission: Option<Permission>,
    /// Print JSON: the id with --detach, and else a line for each event
    #[arg(long)]
    json: bool,
}

const HEADING: &str = "Coding runtimes";

#[derive(Args)]
#[command(next_help_heading = HEADING, group(ArgGroup::new("words").args(["prompt", "prompt_file"])))]
struct Brief {
    /// What to do, or - to read that from stdin
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Read the prompt from a file
    #[arg(long, value_name = "FILE")]
    prompt_file: Option<PathBuf>,
    /// Add this to the runtime's system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system_prompt: Option<String>,
    /// Read the system prompt from a file
    #[arg(long, value_name = "FILE", conflicts_with = "system_prompt")]
    system_prompt_file: Option<PathBuf>,
    /// As the runtime names it
    #[arg(long)]
    model: Option<String>,
    /// Such as low or high
    #[arg(long)]
    effort: Option<String>,
    /// ask, auto or deny [default: ask at a terminal or with no sandbox, and else auto]
    #[arg(long, value_name = "MODE")]
    approvals: Option<Approvals>,
    /// Keep only these of prompt, text, reasoning, tool_call, tool_result, plan, final, unknown and stderr
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    report: Option<Vec<String>>,
    /// Queue again, up to twice, if the model says nothing in time
    #[arg(long, value_name = "N")]
    retries: Option<u8>,
    /// End the job once it has taken more tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// End the job once it has cost more
    #[arg(long, value_name = "USD", value_parser = micro_usd)]
    max_cost: Option<u64>,
    /// End the job once it calls more tools
    #[arg(long, value_name = "N")]
    max_tool_calls: Option<u64>,
}

impl Run {
    pub async fn run(self, client: &mut Client) -> Result<ExitCode> {
        let mut spec = self.brief.spec()?;
        (spec.command, spec.repo, spec.worktree, spec.session) =
            (self.command, self.repo, self.worktree, self.session);
        spec.runtime = self.runtime.map(|name| name.trim().to_lowercase());
        if spec.runtime.is_some() && self.terms.has_keyboard() {
            spec.approvals.get_or_insert(Approvals::Ask);
            if self.terms.permission.is_none() {
                note!("this job is read-only; --permission workspace_write would let it edit");
            }
        }
        self.terms.start(client, self.target, spec).await
    }
}

impl Continue {
    pub async fn run(self, client: &mut Client) -> Result<ExitCode> {
        let JobView { job, machine_name, .. } = client.get(&format!("jobs/{}", self.job)).await?;
        let mut spec = self.brief.spec()?;
        spec.prompt.get_or_insert_with(|| GO_ON.into());
        (spec.continues, spec.repo, spec.runtime) =
            (Some(job.id), job.repo, job.conversation.map(|it| it.runtime));
        self.terms
            .start(client, Target { machine: machine_name, delivery: self.delivery }, spec)
            .await
    }
}

impl Terms {
    fn has_keyboard(&self) -> bool {
        !self.detach && !self.json && output::has_terminal() && io::stderr().is_terminal()
    }

    async fn start(
        self,
        client: &mut Client,
        mut target: Target,
        mut spec: JobSpec,
    ) -> Result<ExitCode> {
        (spec.timeout_ms, spec.permission) = (self.timeout.map(millis), self.permission);
        let format = Format { json: self.json };
        let view =
            target.submit(client, job::START, serde_json::value::to_raw_value(&spec)?).await?;
        if self.detach {
            return target.detach(client, view, format).await.map(|()| ExitCode::SUCCESS);
        }
        let id = view.id;
        let cancel = async || {
            jobs::cancel(&mut Client::connect().await?, &id).await.context("cannot cancel the job")
        };
        let mut stop = StopSignals::listen()?;
        let interruptions = async {
            stop.recv().await;
            note!("cancelling job {id}; interrupt again to stop waiting");
            cancel().await?;
            stop.recv().await;
            anyhow::Ok(watch::CANCELLED)
        };
        let (is_steered, (waiting, asked)) =
            (spec.command.is_empty() && self.has_keyboard(), channel(None));
        let code = tokio::select! {
            ended = follow::until_ended(client, &id, format, is_steered.then_some(waiting)) => ended.map(|job| watch::conclude(&job)),
            never = keyboard::steer(&target, &id, asked), if is_steered => match never {},
            code = interruptions => code,
        };
        match code {
            Ok(code) => Ok(code.into()),
            // As over ssh, `yes | head` must end the `yes`.
            Err(error) if error.is::<Closed>() => cancel().await.map(|_| READER_LEFT.into()),
            Err(error) => {
                Err(anyhow!("{error:#}; to look again, run `ac-agent console logs {id} --follow`"))
            }
        }
    }
}

impl Brief {
    fn spec(self) -> Result<JobSpec> {
        let mut spec = JobSpec::default();
        spec.prompt =
            self.prompt_file.as_deref().map(read).or(self.prompt.map(text_or_stdin)).transpose()?;
        spec.system_prompt =
            self.system_prompt_file.as_deref().map(read).transpose()?.or(self.system_prompt);
        (spec.model, spec.effort, spec.approvals) = (self.model, self.effort, self.approvals);
        spec.report =
            self.report.map(|kinds| kinds.iter().map(|kind| kind.trim().to_lowercase()).collect());
        spec.retries = self.retries.unwrap_or_default();
        (spec.budget.tokens, spec.budget.micro_usd, spec.budget.tool_calls) =
            (self.max_tokens, self.max_cost, self.max_tool_calls);
        Ok(spec)
    }
}

pub fn text_or_stdin(text: String) -> Result<String> {
    if text != "-" {
        return Ok(text);
    }
    io::read_to_string(io::stdin()).map(without_bom).context("cannot read stdin as UTF-8 text")
}

fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path)
        .map(without_bom)
        .with_context(|| format!("cannot read {} as UTF-8 text", path.display()))
}

fn without_bom(text: String) -> String {
    text.trim_start_matches('\u{feff}').into()
}

fn micro_usd(text: &str) -> Result<u64, &'static str> {
    let dollars = text.trim().trim_start_matches('$').parse::<f64>().ok();
    let dollars = dollars
        .filter(|it| it.is_finite() && *it >= 0.0)
        .ok_or("give an amount in US dollars, such as 2.50")?;
    Ok((dollars * 1e6).round() as u64)
}
