//! `ac-agent schedule`: managing schedules through the admin socket.

use std::time::Duration;

use ac_config::Folders;
use ac_journal::{
    input_store,
    schedules::{Firing, FiringOutcome, ScheduleExpr, ScheduleView},
};
use ac_protocol::{
    Id,
    job::{JobSpec, Permission},
};
use ac_terminal::{
    inputs::{InputOptions, PlaceOptions, RetryOptions},
    limits::{AfterLimitOption, LimitOptions},
    note, out, output,
    output::Format,
};
use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, Subcommand};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::local;

#[derive(Args)]
pub struct Schedule {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Add a schedule, or replace the one of the same id
    Add(Box<Add>),
    /// List the schedules of every pairing (the default)
    List,
    /// Show a schedule and its recent firings
    Show(ScheduleRef),
    /// Remove a schedule. A job that it has already started keeps running
    Remove(ScheduleRef),
    /// Pause a schedule, so that it starts no jobs
    Pause(ScheduleRef),
    /// Resume a paused schedule
    Resume(ScheduleRef),
    /// Run a schedule's job once now, and print the job's id
    Run {
        #[command(flatten)]
        schedule: ScheduleRef,
        /// An id for this run. Repeating the command with the same id starts no second job
        #[arg(long, value_name = "ID")]
        run_id: Option<Id>,
    },
}

#[derive(Args, Serialize)]
struct ScheduleRef {
    /// The schedule's id
    #[arg(value_name = "SCHEDULE")]
    id: Id,
    /// The pairing that owns the schedule, from the PAIRING column of `list`. Needed only if
    /// several pairings use this id
    #[arg(long)]
    pairing: Option<String>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("when").required(true).multiple(true))]
#[command(group = ArgGroup::new("what").required(true))]
struct Add {
    /// The schedule's id [default: a random one]
    #[arg(long)]
    id: Option<Id>,
    /// A name to show for the schedule [default: its id]
    #[arg(long)]
    name: Option<String>,
    /// Run at this interval, such as 15m
    #[arg(long, group = "when", value_name = "DURATION", value_parser = humantime::parse_duration)]
    every: Option<Duration>,
    /// Run each day at this time
    #[arg(long, group = "when", value_name = "HH:MM")]
    daily: Option<String>,
    /// Run at the times of a cron expression, such as "0 9 * * MON-FRI"
    #[arg(long, group = "when", value_name = "LINE")]
    cron: Option<String>,
    /// Run once at this time, such as 2030-01-31T09:30. With --every, the time of the first run
    #[arg(long, group = "when", value_name = "TIME")]
    at: Option<String>,
    /// The time zone of those times, such as Europe/Berlin [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// Keep the schedule and its jobs on this machine, and report them to no console
    #[arg(long)]
    local: bool,
    /// Add the schedule paused
    #[arg(long)]
    paused: bool,
    /// The repository to run in, by its name or its URL [default: a scratch folder]
    #[arg(long, value_name = "NAME")]
    repo: Option<String>,
    /// Give each job a branch and a worktree of its own
    #[arg(long, requires = "repo")]
    worktree: bool,
    /// How long each job may run, such as 90s
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    limits: LimitOptions,
    /// The jobs' permission: read_only, workspace_write or full_access [default: the policy's
    /// max_permission for a command, and for a runtime read_only, or workspace_write
    /// with --worktree]
    #[arg(long, value_name = "P")]
    permission: Option<Permission>,
    /// A coding runtime to run, in place of a program
    #[arg(long, group = "what", value_name = "NAME", requires = "prompt")]
    runtime: Option<String>,
    /// The runtime's prompt
    #[arg(long, value_name = "TEXT", conflicts_with = "command")]
    prompt: Option<String>,
    /// The runtime's model
    #[arg(long, conflicts_with = "command")]
    model: Option<String>,
    #[command(flatten)]
    after_limit: AfterLimitOption,
    #[command(flatten)]
    retries: RetryOptions,
    #[command(flatten)]
    place: PlaceOptions,
    #[command(flatten)]
    inputs: InputOptions,
    /// The program and its arguments
    #[arg(last = true, group = "what", value_name = "PROGRAM")]
    command: Vec<String>,
}

#[derive(Deserialize)]
struct ScheduleAnswer {
    schedule: ScheduleView,
    warning: Option<String>,
}

#[derive(Deserialize)]
struct Listing {
    schedules: Vec<ScheduleView>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    run_id: Id,
    job: Id,
    firing: Option<Firing>,
}

impl Schedule {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        let act = async |verb, input| {
            let ScheduleAnswer { schedule, warning } = local::call(folders, verb, input).await?;
            if let Some(why) = warning {
                note!("with the current settings, its jobs will be refused: {why}");
            }
            anyhow::Ok(schedule)
        };
        let format = self.format;
        match self.action.unwrap_or(Action::List) {
            Action::Add(add) => {
                format.print(&act("schedules.add", add.input(folders)?).await?, say_next)
            }
            Action::List => {
                let Listing { schedules } =
                    local::call(folders, "schedules.list", json!({})).await?;
                let heads = ["ID", "NAME", "WHEN", "NEXT", "PAIRING", "LAST"];
                format.print(&schedules, |all| {
                    output::table_with_headings(heads, all.iter().map(row))
                })
            }
            Action::Show(schedule) => {
                format.print(&act("schedules.get", json!(schedule)).await?, show)
            }
            Action::Remove(schedule) => format
                .print(&act("schedules.remove", json!(schedule)).await?, |it| {
                    out!("Removed {}.", it.id)
                }),
            Action::Pause(schedule) => {
                format.print(&act("schedules.pause", json!(schedule)).await?, say_next)
            }
            Action::Resume(schedule) => {
                format.print(&act("schedules.resume", json!(schedule)).await?, say_next)
            }
            Action::Run { schedule: ScheduleRef { id, pairing }, run_id } => {
                let input = json!({ "id": id, "pairing": pairing, "runId": run_id });
                let run: Run = local::call(folders, "schedules.run", input).await?;
                if run.firing.is_none() {
                    note!("it will start when the schedule's last job has ended");
                }
                format.print(&run, |run| out!("{}", run.job))
            }
        }
    }
}

impl Add {
    fn input(self, folders: &Folders) -> Result<serde_json::Value> {
        let millis = |span: Duration| span.as_millis().try_into().unwrap_or(u64::MAX);
        let Self { daily, cron, at, time_zone, .. } = self;
        let when = ScheduleExpr { every_ms: self.every.map(millis), daily, cron, at, time_zone };
        let mut job = JobSpec::default();
        job.command = self.command;
        job.runtime = self.runtime;
        job.prompt = self.prompt;
        job.repo = self.repo;
        job.worktree = self.worktree;
        job.model = self.model;
        job.continue_after_limit = self.after_limit.continue_after_limit;
        job.timeout_ms = self.timeout.map(millis);
        job.permission = self.permission;
        job.limits = self.limits.into();
        self.retries.apply_to(&mut job);
        self.place.apply_to(&mut job);
        let upload = self.inputs.apply_to(&mut job)?;
        ensure!(
            job.secrets.is_empty(),
            "a console gives its secrets only to the schedules that it has added; add this one on its page or with `ac-agent console call MACHINE schedules.add`"
        );
        job.files = upload.map(|it| it.store(&input_store(&folders.state))).transpose()?;
        Ok(json!({
            "id": self.id, "name": self.name, "when": when, "body": job,
            "paused": self.paused.then_some(true), "local": self.local,
        }))
    }
}

fn say_next(ScheduleView { id, next_at, paused, .. }: &ScheduleView) -> Result<()> {
    match next_at {
        Some(at) => out!("Schedule {id} runs next at {}.", output::time(*at)),
        None if *paused => out!("Schedule {id} is paused."),
        None => out!("Schedule {id} has had its only run."),
    }
}

fn row(schedule: &ScheduleView) -> [String; 6] {
    let ScheduleView { id, name, timetable, pairing, history, .. } = schedule;
    let last = history.first().map(|firing| output::one_line(&outcome(firing))).unwrap_or_default();
    [id.to_string(), name.clone(), timetable.clone(), next(schedule), pairing.clone(), last]
}

fn show(schedule: &ScheduleView) -> Result<()> {
    let facts = [
        ("id", schedule.id.to_string()),
        ("name", schedule.name.clone()),
        ("pairing", format!("{}, plugin {}", schedule.pairing, schedule.plugin)),
        ("runs", format!("{} {}", schedule.verb, json!(schedule.body))),
        ("when", schedule.timetable.clone()),
        ("next", next(schedule)),
    ];
    let waiting = schedule.waiting_runs.iter().map(|run| ["waiting".into(), format!("run {run}")]);
    let firings = schedule.history.iter().map(|it| [output::time(it.due_at), outcome(it)]);
    let facts = facts.into_iter().map(|(label, value)| [label.into(), value]);
    output::table(facts.chain(waiting).chain(firings))
}

fn next(schedule: &ScheduleView) -> String {
    let none = if schedule.paused { "paused" } else { "never" };
    schedule.next_at.map_or(none.into(), output::time)
}

fn outcome(Firing { outcome, job, status, error, .. }: &Firing) -> String {
    let job = job.as_ref().map_or("", Id::as_str);
    match outcome {
        FiringOutcome::Started => {
            format!("{} {job}", status.map_or("started", |status| status.as_str()))
        }
        FiringOutcome::Overlap => format!("skipped, since {job} had not ended"),
        FiringOutcome::Missed => "missed".into(),
        FiringOutcome::Refused => {
            format!("refused: {}", error.as_ref().map_or("", |it| &it.message))
        }
    }
}
