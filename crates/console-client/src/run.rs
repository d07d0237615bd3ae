//! `console run` and `console continue`: starting a job.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, Instant},
};

use ac_console_api::{Dispatched, JobView, NewDispatch, PlacedJob};
use ac_protocol::{
    Id,
    coding::Approvals,
    job::{self, JobSpec, Permission},
};
use ac_terminal::{note, out, output, output::Format, watch};
use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use serde_json::value::to_raw_value;

use crate::{
    attend::{Attendance, Fleet},
    client::Client,
    requests::{Delivery, REFUSAL_WAIT, Target, millis, required_features},
};

const FOR_ONE_MACHINE: [&str; 2] = ["session", "wait"];
const GO_ON: &str = "Continue where you left off.";

#[derive(Args)]
#[command(group(ArgGroup::new("work").required(true).multiple(true).args(["command", "runtime", "agent"])))]
#[command(override_usage = "ac-agent console run [OPTIONS] <MACHINE> -- <PROGRAM> [ARG]...
       ac-agent console run [OPTIONS] <MACHINE> --runtime <NAME> --prompt <TEXT>
       ac-agent console run [OPTIONS] <MACHINE> --agent <NAME> --prompt <TEXT>
       ac-agent console run [OPTIONS] --label <LABEL> [--all] ...")]
pub struct Run {
    /// Its name or id
    #[arg(required_unless_present_any = ["label", "all"], conflicts_with_all = ["label", "all"])]
    machine: Option<String>,
    /// Instead: the least busy online machine that has this label and can run the job
    #[arg(long, value_name = "LABEL", value_delimiter = ',', conflicts_with_all = FOR_ONE_MACHINE)]
    label: Vec<String>,
    /// Run it on every such machine, show their output one after another, and fail if one is left out
    #[arg(long, conflicts_with_all = FOR_ONE_MACHINE)]
    all: bool,
    #[command(flatten)]
    delivery: Delivery,
    /// Run in this repository [default: a scratch folder]
    #[arg(long, value_name = "NAME")]
    repo: Option<String>,
    /// Give the job a branch and a git worktree of its own
    #[arg(long, requires = "repo")]
    worktree: bool,
    #[command(flatten)]
    terms: Terms,
    /// Give the program one pipe for stdout and stderr, which keeps their order
    #[arg(long, requires = "command")]
    merge_output: bool,
    /// The program and its arguments. No shell reads them.
    #[arg(last = true, value_name = "PROGRAM", conflicts_with_all = ["runtime", "agent", "session", "words", "system_prompt", "system_prompt_file", "model", "effort", "report"])]
    command: Vec<String>,
    /// A coding runtime that the machine offers, such as claude or codex
    #[arg(long, value_name = "NAME", requires = "words", help_heading = HEADING)]
    runtime: Option<String>,
    /// A named agent, with its skills and memory. Other flags override what is saved.
    #[arg(long, value_name = "NAME", requires = "words", help_heading = HEADING)]
    agent: Option<Id>,
    /// Go on with one of the sessions that `console sessions` lists
    #[arg(long, value_name = "ID", requires = "repo", conflicts_with = "worktree", help_heading = HEADING)]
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
    /// Print JSON: the id with --detach, and else a line for each event and one for the result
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
    pub async fn run(mut self, client: &mut Client) -> Result<ExitCode> {
        let mut spec = self.brief.spec()?;
        spec.command = self.command;
        spec.repo = self.repo;
        spec.worktree = self.worktree;
        spec.session = self.session;
        spec.merge_output = self.merge_output;
        spec.runtime = self.runtime.map(|name| name.trim().to_lowercase());
        if spec.command.is_empty() && self.terms.has_keyboard() {
            spec.approvals.get_or_insert(Approvals::Ask);
            if self.terms.permission.is_none() && self.agent.is_none() {
                note!("this job is read-only; --permission workspace_write would let it edit");
            }
        }
        let Some(machine) = self.machine else {
            ensure!(
                self.delivery.sign_key.is_none(),
                "a signature is for one machine; name one, or drop --sign-key and AC_CONSOLE_SIGN_KEY"
            );
            let spec = self.terms.bind(spec);
            let job = to_raw_value(&spec)?;
            let new = NewDispatch {
                id: Some(self.delivery.id()),
                plugin: self.delivery.plugin.clone(),
                requires: required_features(job::START, &job),
                labels: self.label.into_iter().collect(),
                all: self.all,
                agent: self.agent,
                job,
            };
            return self.terms.dispatch(client, &new, &spec, self.delivery).await;
        };
        self.terms
            .start(client, Target { machine, delivery: self.delivery }, spec, self.agent)
            .await
    }
}

impl Continue {
    pub async fn run(self, client: &mut Client) -> Result<ExitCode> {
        let JobView { job, machine_name, .. } = client.get(&format!("jobs/{}", self.job)).await?;
        let mut spec = self.brief.spec()?;
        let has_history = job
            .conversation
            .as_ref()
            .is_none_or(|it| it.session.is_some() || it.continues.is_some());
        ensure!(
            spec.prompt.is_some() || has_history || !job.status.is_final(),
            "job {} ended before its model had the prompt; give that again with --prompt",
            job.id
        );
        spec.prompt.get_or_insert_with(|| GO_ON.into());
        spec.continues = Some(job.id);
        spec.repo = job.repo;
        spec.runtime = job.conversation.map(|it| it.runtime);
        self.terms
            .start(client, Target { machine: machine_name, delivery: self.delivery }, spec, None)
            .await
    }
}

impl Terms {
    fn has_keyboard(&self) -> bool {
        !self.detach && !self.json && output::has_terminal() && io::stderr().is_terminal()
    }

    fn bind(&self, mut spec: JobSpec) -> JobSpec {
        spec.timeout_ms = self.timeout.map(millis);
        spec.permission = self.permission;
        spec
    }

    async fn start(
        self,
        client: &mut Client,
        mut target: Target,
        spec: JobSpec,
        agent: Option<Id>,
    ) -> Result<ExitCode> {
        let spec = self.bind(spec);
        let view = target.start_job(client, &spec, agent).await?;
        if self.detach {
            return target
                .detach(client, view, Format { json: self.json })
                .await
                .map(|()| ExitCode::SUCCESS);
        }
        self.attendance(vec![(view.id, target)], &spec).run(client).await
    }

    async fn dispatch(
        self,
        client: &mut Client,
        new: &NewDispatch,
        spec: &JobSpec,
        delivery: Delivery,
    ) -> Result<ExitCode> {
        let placed: Dispatched =
            client.persist(async |client| client.post("dispatches", new).await).await?;
        let skipped = if new.all { placed.skipped.clone() } else { BTreeMap::new() };
        skipped.iter().for_each(|(name, reason)| note!("skipping {name}, which {reason}"));
        let format = Format { json: self.json };
        let way = |job: &PlacedJob| {
            (
                job.id.clone(),
                Target { machine: job.machine_name.clone(), delivery: delivery.clone() },
            )
        };
        let jobs: Vec<_> = placed.jobs.iter().map(way).collect();
        if !self.detach {
            let fleet = Some(Fleet { skipped, is_summed_up: new.all });
            return Attendance { fleet, ..self.attendance(jobs, spec) }.run(client).await;
        }
        format.print(&placed, |it| it.jobs.iter().try_for_each(|job| out!("{}", job.id)))?;
        let mut is_whole = skipped.is_empty();
        let until = Instant::now() + REFUSAL_WAIT;
        for (id, target) in jobs {
            let wait = until.saturating_duration_since(Instant::now());
            if let Err(refusal) = target.check_start(client, &id, wait).await {
                note!("{}: {refusal:#}", target.machine);
                is_whole = false;
            }
        }
        Ok(if is_whole { ExitCode::SUCCESS } else { watch::NO_RESULT.into() })
    }

    fn attendance(&self, jobs: Vec<(Id, Target)>, spec: &JobSpec) -> Attendance {
        let is_steered = jobs.len() == 1 && spec.command.is_empty() && self.has_keyboard();
        Attendance { jobs, fleet: None, is_steered, format: Format { json: self.json } }
    }
}

impl Brief {
    fn spec(self) -> Result<JobSpec> {
        let mut spec = JobSpec::default();
        spec.prompt =
            self.prompt_file.as_deref().map(read).or(self.prompt.map(text_or_stdin)).transpose()?;
        spec.system_prompt =
            self.system_prompt_file.as_deref().map(read).transpose()?.or(self.system_prompt);
        spec.model = self.model;
        spec.effort = self.effort;
        spec.approvals = self.approvals;
        spec.report =
            self.report.map(|kinds| kinds.iter().map(|kind| kind.trim().to_lowercase()).collect());
        spec.retries = self.retries.unwrap_or_default();
        spec.budget.tokens = self.max_tokens;
        spec.budget.micro_usd = self.max_cost;
        spec.budget.tool_calls = self.max_tool_calls;
        Ok(spec)
    }
}

pub fn text_or_stdin(text: String) -> Result<String> {
    if text != "-" {
        return Ok(text);
    }
    io::read_to_string(io::stdin()).map(without_bom).context("cannot read stdin as UTF-8 text")
}

pub fn read(path: &Path) -> Result<String> {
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
