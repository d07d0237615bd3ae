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
    channel::TerminalSpec,
    coding::Approvals,
    job::{self, JobSpec, Permission},
};
use ac_terminal::{
    inputs::{InputOptions, PlaceOptions, RetryOptions},
    job_summary,
    limits::{AfterLimitOption, LimitOptions},
    note, out, output,
    output::Format,
};
use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use serde_json::value::to_raw_value;

use crate::{
    client::Client,
    conversations, follow,
    foreground::{DispatchReport, ForegroundRun},
    requests::{MachineRequest, REFUSAL_WAIT, RequestOptions, millis, required_features},
    terminal, upload,
};

const DEFAULT_CONTINUE_PROMPT: &str = "Continue where you left off.";

#[derive(Args)]
#[command(group(ArgGroup::new("work").required(true).multiple(true).args(["command", "runtime", "agent"])))]
#[command(override_usage = "ac-agent console run [OPTIONS] <MACHINE> -- <PROGRAM> [ARG]...
       ac-agent console run [OPTIONS] <MACHINE> --runtime <NAME> --prompt <TEXT>
       ac-agent console run [OPTIONS] <MACHINE> --agent <NAME> --prompt <TEXT>
       ac-agent console run [OPTIONS] --in <CONVERSATION> -- <PROGRAM> [ARG]...
       ac-agent console run [OPTIONS] --label <LABEL> [--all] ...")]
pub struct Run {
    /// The machine's name or id
    #[arg(required_unless_present_any = ["label", "all", "conversation"], conflicts_with_all = ["label", "all"])]
    machine: Option<String>,
    /// Instead of naming a machine, use the first one that has this label, can run the job and has
    /// a free slot
    #[arg(long, value_name = "LABEL", value_delimiter = ',', conflicts_with = "session")]
    label: Vec<String>,
    /// Run on every machine that matches --label (or on all), show each one's output in turn, and
    /// fail if any is skipped
    #[arg(long, conflicts_with_all = ["session", "wait", "download"])]
    all: bool,
    /// Run the program in this conversation's folder, between its turns, or in this job's worktree
    #[arg(long = "in", value_name = "CONVERSATION", requires = "command", conflicts_with_all = ["machine", "label", "all", "repo", "worktree", "runtime", "agent"])]
    conversation: Option<Id>,
    #[command(flatten)]
    request_options: RequestOptions,
    /// Run in the repository with this name, or in a clean checkout of this URL [default: a scratch
    /// folder]
    #[arg(long, value_name = "NAME")]
    repo: Option<String>,
    /// Give the job a branch and a git worktree of its own
    #[arg(long, requires = "repo")]
    worktree: bool,
    #[command(flatten)]
    place: PlaceOptions,
    #[command(flatten)]
    options: RunOptions,
    /// Give the program one pipe for stdout and stderr, which keeps their order
    #[arg(long, requires = "command")]
    merge_output: bool,
    /// Send this command's stdin to the program
    #[arg(short = 'i', long, requires = "command", conflicts_with_all = ["all", "detach"])]
    stdin: bool,
    /// Run the program in a terminal. Press Enter, ~ and . to detach from it
    #[arg(short = 't', long, requires = "command", conflicts_with_all = ["all", "merge_output", "timestamps", "download"])]
    tty: bool,
    /// The program to run and its arguments. They do not pass through a shell.
    #[arg(last = true, value_name = "PROGRAM", conflicts_with_all = ["runtime", "agent", "session", "key", "words", "system_prompt", "system_prompt_file", "model", "effort", "report"])]
    command: Vec<String>,
    /// Run this coding runtime, such as claude or codex
    #[arg(long, value_name = "NAME", requires = "words", help_heading = CODING_HEADING)]
    runtime: Option<String>,
    /// Run this named agent, with its skills and memory. Other flags override its saved settings.
    #[arg(long, value_name = "NAME", requires = "words", help_heading = CODING_HEADING)]
    agent: Option<Id>,
    /// Continue this session, which `console sessions` lists
    #[arg(long, value_name = "ID", requires = "repo", conflicts_with = "worktree", help_heading = CODING_HEADING)]
    session: Option<String>,
    /// Your own name for a conversation, such as a ticket's number. The job is the next turn of the
    /// conversation with this key, or begins it
    #[arg(long, value_name = "KEY", conflicts_with = "session", help_heading = CODING_HEADING)]
    key: Option<String>,
    #[command(flatten)]
    coding: CodingOptions,
}

#[derive(Args)]
pub struct Continue {
    /// The id of a conversation, or of one of its later turns. The new job keeps the settings of
    /// the turn that it continues, unless you give others.
    #[arg(value_name = "CONVERSATION")]
    job: Id,
    #[command(flatten)]
    request_options: RequestOptions,
    #[command(flatten)]
    options: RunOptions,
    #[command(flatten)]
    coding: CodingOptions,
}

#[derive(Args)]
struct RunOptions {
    /// Print the job's id and return, leaving the job running
    #[arg(long)]
    detach: bool,
    /// Stop the job after this long, such as 90s [default: set by the machine]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    limits: LimitOptions,
    /// How much the job may change: read_only, workspace_write or full_access [default: for a
    /// command, the most that the machine allows; for a runtime, read_only; with --in, or
    /// for a runtime with --worktree, workspace_write]
    #[arg(long, value_name = "P")]
    permission: Option<Permission>,
    /// Print a line of JSON for each event and one for the result. With --detach, print the id as
    /// JSON
    #[arg(long)]
    json: bool,
    /// Put its time before each line of output
    #[arg(long, conflicts_with = "detach")]
    timestamps: bool,
    #[command(flatten)]
    retries: RetryOptions,
    #[command(flatten)]
    inputs: InputOptions,
    /// Save the artifacts in this folder when the job has ended
    #[arg(
        long,
        value_name = "DIR",
        requires = "artifact",
        conflicts_with = "detach",
        help_heading = "Inputs and artifacts"
    )]
    download: Option<PathBuf>,
}

const CODING_HEADING: &str = "Coding runtimes";

#[derive(Args)]
#[command(next_help_heading = CODING_HEADING, group(ArgGroup::new("words").args(["prompt", "prompt_file"])))]
struct CodingOptions {
    /// What the runtime should do, or - to read the prompt from stdin
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Read the prompt from a file
    #[arg(long, value_name = "FILE")]
    prompt_file: Option<PathBuf>,
    /// Add this text to the runtime's system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system_prompt: Option<String>,
    /// Add this file's text to the runtime's system prompt
    #[arg(long, value_name = "FILE", conflicts_with = "system_prompt")]
    system_prompt_file: Option<PathBuf>,
    /// The model to use, as the runtime names it
    #[arg(long)]
    model: Option<String>,
    /// How much the model should reason, such as low or high
    #[arg(long)]
    effort: Option<String>,
    /// How to handle approvals: ask (wait for an answer), auto (allow tools and plans) or deny
    /// [default: ask at a terminal or with no sandbox, otherwise auto]
    #[arg(long, value_name = "MODE")]
    approvals: Option<Approvals>,
    /// Log only these kinds of event: prompt, text, reasoning, tool_call, tool_result, plan, final,
    /// unknown, stderr
    #[arg(long, value_name = "KIND,...", value_delimiter = ',')]
    report: Option<Vec<String>>,
    /// Stop the job once it has used more than this many tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Stop the job once it has cost more than this many US dollars
    #[arg(long, value_name = "USD", value_parser = micro_usd)]
    max_cost: Option<u64>,
    /// Stop the job once it makes more than this many tool calls
    #[arg(long, value_name = "N")]
    max_tool_calls: Option<u64>,
    #[command(flatten)]
    after_limit: AfterLimitOption,
}

impl Run {
    pub async fn run(mut self, client: &mut Client) -> Result<ExitCode> {
        let mut spec = self.coding.spec()?;
        spec.command = self.command;
        spec.repo = self.repo;
        spec.worktree = self.worktree;
        self.place.apply_to(&mut spec);
        spec.session = self.session;
        spec.session_key = self.key;
        spec.merge_output = self.merge_output;
        // As with ssh and docker, -it is the same as -t.
        spec.stdin = self.stdin && !self.tty;
        spec.terminal =
            self.tty.then(|| TerminalSpec::new(ac_os::terminal::size(), self.options.detach));
        ensure!(
            !self.tty || self.options.detach || !self.options.json,
            "a terminal cannot be shown as JSON; drop -t or --json"
        );
        if !spec.command.is_empty() && !spec.has_channel() && ac_os::terminal::has_piped_input() {
            note!("the job does not get this command's input; add -i to send it");
        }
        spec.runtime = self.runtime.map(|name| name.trim().to_lowercase());
        if spec.command.is_empty() && self.options.is_interactive() {
            spec.approvals.get_or_insert(Approvals::Ask);
            if self.options.permission.is_none() && self.agent.is_none() && !spec.worktree {
                note!("this job is read-only; --permission workspace_write would let it edit");
            }
        }
        if let Some(id) = &self.conversation {
            self.machine = conversations::place_in(client, id, &mut spec).await?.machine_name;
        }
        let Some(machine) = self.machine else {
            ensure!(
                self.request_options.sign_key.is_none(),
                "a signature is for one machine; name one, or drop --sign-key and AC_CONSOLE_SIGN_KEY"
            );
            let spec = self.options.complete(client, spec).await?;
            let job = to_raw_value(&spec)?;
            let new = NewDispatch {
                id: Some(self.request_options.id()),
                plugin: self.request_options.plugin.clone(),
                requires: required_features(job::START, &job),
                labels: self.label.into_iter().collect(),
                all: self.all,
                wait_ms: self.request_options.wait.map(millis),
                agent: self.agent,
                script: None,
                job,
            };
            return self.options.dispatch(client, &new, &spec, self.request_options).await;
        };
        self.options
            .start(
                client,
                MachineRequest { machine, request_options: self.request_options },
                spec,
                self.agent,
            )
            .await
    }
}

impl Continue {
    pub async fn run(self, client: &mut Client) -> Result<ExitCode> {
        let JobView { job, machine_name, .. } = self.earlier(client).await?;
        let machine_name = machine_name.context("no machine has taken that job")?;
        let mut spec = self.coding.spec()?;
        let has_history = job
            .conversation
            .as_ref()
            .is_none_or(|it| it.session.is_some() || it.continues.is_some());
        ensure!(
            spec.prompt.is_some() || has_history || !job.status.is_final(),
            "job {} ended before its model had the prompt; give that again with --prompt",
            job.id
        );
        spec.prompt.get_or_insert_with(|| DEFAULT_CONTINUE_PROMPT.into());
        if self.request_options.sign_key.is_some() {
            note!("signing for the turn after job {} on {machine_name}", job.id);
        }
        spec.continues = Some(job.id);
        spec.repo = job.repo;
        spec.runtime = job.conversation.map(|it| it.runtime);
        self.options
            .start(
                client,
                MachineRequest { machine: machine_name, request_options: self.request_options },
                spec,
                None,
            )
            .await
    }

    /// Finds the turn to continue. A repeated `--id` must name the same one as it did at first, though
    /// the conversation has gone on since.
    async fn earlier(&self, client: &mut Client) -> Result<JobView> {
        let latest = conversations::resolve(client, &self.job, conversations::latest_turn).await?;
        if let Some(id) = &self.request_options.id
            && latest.conversation_id == Some(client.job(&self.job).await?.job.id)
            && let Some(repeated) = client.find::<JobView>(&format!("jobs/{id}")).await?
            && repeated.conversation_id == latest.conversation_id
            && let Some(earlier) = repeated.job.conversation.and_then(|it| it.continues)
        {
            return client.get(&format!("jobs/{earlier}")).await;
        }
        Ok(latest)
    }
}

impl RunOptions {
    fn is_interactive(&self) -> bool {
        !self.detach && !self.json && output::has_terminal() && io::stderr().is_terminal()
    }

    /// Adds these options to a job, and sends the console its files.
    async fn complete(&self, client: &mut Client, mut spec: JobSpec) -> Result<JobSpec> {
        spec.timeout_ms = self.timeout.map(millis);
        spec.permission = self.permission;
        spec.limits = self.limits.into();
        self.retries.apply_to(&mut spec);
        if let Some(files) = self.inputs.apply_to(&mut spec)? {
            spec.files = Some(upload::send(&mut Client::later(), &files).await?);
            // The console closes a connection that has been idle for long.
            *client = Client::later();
        }
        Ok(spec)
    }

    async fn start(
        self,
        client: &mut Client,
        mut request: MachineRequest,
        spec: JobSpec,
        agent: Option<Id>,
    ) -> Result<ExitCode> {
        let spec = self.complete(client, spec).await?;
        if self.detach {
            let view = request.start_job(client, &spec, agent).await?;
            request.detach(client, view, Format { json: self.json }).await?;
            return Ok(ExitCode::SUCCESS);
        }
        if spec.terminal.is_some() {
            let id = request.start_job(client, &spec, agent).await?.id;
            return terminal::show_new(client, &id, &request.request_options).await;
        }
        let id = request.start_job_to_follow(client, &spec, agent, self.timestamps).await?;
        let job = PlacedJob { id, machine_name: Some(request.machine) };
        self.foreground_run(vec![job], &spec, request.request_options).run(client).await
    }

    async fn dispatch(
        self,
        client: &mut Client,
        new: &NewDispatch,
        spec: &JobSpec,
        request_options: RequestOptions,
    ) -> Result<ExitCode> {
        let placed: Dispatched =
            client.with_retries(async |client| client.post("dispatches", new).await).await?;
        let skipped = if new.all { placed.skipped.clone() } else { BTreeMap::new() };
        for (name, reason) in &skipped {
            note!("skipping {name}, which {reason}");
        }
        let format = Format { json: self.json };
        if let ([job], Some(_), false) = (&placed.jobs[..], spec.terminal, self.detach) {
            return terminal::show_new(client, &job.id, &request_options).await;
        } else if !self.detach {
            let dispatch = Some(DispatchReport { skipped, prints_summary: new.all });
            let run = self.foreground_run(placed.jobs, spec, request_options);
            return ForegroundRun { dispatch, ..run }.run(client).await;
        }
        format.print(&placed, |it| it.jobs.iter().try_for_each(|job| out!("{}", job.id)))?;
        let mut all_started = skipped.is_empty();
        let until = Instant::now() + REFUSAL_WAIT;
        for PlacedJob { id, machine_name } in placed.jobs {
            let Some(machine) = machine_name else {
                let view = client.get(&format!("jobs/{id}")).await.ok();
                view.as_ref().and_then(follow::wait_reason).inspect(|reason| note!("{reason}"));
                continue;
            };
            let request = MachineRequest { machine, request_options: request_options.clone() };
            let wait = until.saturating_duration_since(Instant::now());
            if let Err(refusal) = request.check_start(client, &id, wait).await {
                // A job that its machine has given back waits for another.
                let view = client.get::<JobView>(&format!("jobs/{id}")).await;
                if view.is_ok_and(|view| view.job.error.is_none()) {
                    continue;
                }
                note!("{}: {refusal:#}", request.machine);
                all_started = false;
            }
        }
        Ok(if all_started { ExitCode::SUCCESS } else { job_summary::NO_RESULT.into() })
    }

    fn foreground_run(
        &self,
        jobs: Vec<PlacedJob>,
        spec: &JobSpec,
        request_options: RequestOptions,
    ) -> ForegroundRun {
        ForegroundRun {
            is_interactive: jobs.len() == 1 && spec.command.is_empty() && self.is_interactive(),
            has_stdin: spec.stdin,
            jobs,
            request_options,
            dispatch: None,
            format: Format { json: self.json },
            timestamps: self.timestamps,
            download: self.download.clone(),
        }
    }
}

impl CodingOptions {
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
        spec.budget.tokens = self.max_tokens;
        spec.budget.micro_usd = self.max_cost;
        spec.budget.tool_calls = self.max_tool_calls;
        spec.continue_after_limit = self.after_limit.continue_after_limit;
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

pub fn micro_usd(text: &str) -> Result<u64, &'static str> {
    let dollars = text.trim().trim_start_matches('$').parse::<f64>().ok();
    let dollars = dollars
        .filter(|it| it.is_finite() && *it >= 0.0)
        .ok_or("give an amount in US dollars, such as 2.50")?;
    Ok((dollars * 1e6).round() as u64)
}
