//! `extension.toml`. `docs/extensions.md` explains each key.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::Duration,
};

use ac_config::{HostPattern, optional_duration, parse_toml};
use ac_journal::schedules::ScheduleExpr;
use ac_os::describe;
use ac_protocol::{Fault, Id, Timestamp};
use ac_verb::{invalid, new_job};
use serde::Deserialize;
use serde_json::{Map, Value};

pub const FILE: &str = "extension.toml";
const MAX_NAME_BYTES: usize = 24;
const MAX_SCHEDULES: usize = 20;
const MAX_RUNS: usize = 100;
const DEFAULT_IDLE: Duration = Duration::from_secs(300);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// An extension's settings. An unknown key is refused, since it may be a mistyped restriction.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    #[serde(default)]
    pub description: String,
    pub command: Vec<String>,
    /// The names of further variables that the server may have.
    #[serde(default)]
    pub env: Vec<String>,
    #[serde(default)]
    pub variables: BTreeMap<String, String>,
    /// What the server may use, beside what any `workspace_write` job may.
    #[serde(default)]
    pub readable: Vec<PathBuf>,
    #[serde(default)]
    pub writable: Vec<PathBuf>,
    #[serde(default)]
    pub local_network: Vec<HostPattern>,
    /// The server runs with no sandbox.
    #[serde(default)]
    pub full_access: bool,
    #[serde(default, deserialize_with = "optional_duration")]
    idle: Option<Duration>,
    #[serde(default, deserialize_with = "optional_duration")]
    timeout: Option<Duration>,
    #[serde(default)]
    pub per_conversation: bool,
    #[serde(default)]
    pub only_listed: bool,
    #[serde(default)]
    pub tools: BTreeMap<String, ToolRules>,
    #[serde(default)]
    pub memory: Hooks,
    #[serde(default)]
    pub schedules: Vec<Schedule>,
    #[serde(default)]
    pub runs: Vec<ExtraRun>,
}

/// What the manifest says of one tool.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolRules {
    /// The server's own name for it, if that differs.
    pub from: Option<String>,
    pub read_only: bool,
    pub replay_safe: bool,
    /// The only arguments that a caller may give.
    pub arguments: Option<Vec<String>>,
    /// The arguments that must be HTTP or HTTPS URLs.
    pub urls: Vec<String>,
}

/// The tools to call around a named agent's job, by the server's own names for them.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hooks {
    pub recall: Option<String>,
    pub capture: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    pub id: Id,
    pub tool: Option<String>,
    #[serde(default)]
    pub input: Map<String, Value>,
    /// The input of `jobs.start`, in the place of a tool.
    pub job: Option<Map<String, Value>>,
    #[serde(default, deserialize_with = "optional_duration")]
    every: Option<Duration>,
    daily: Option<String>,
    cron: Option<String>,
    time_zone: Option<String>,
    #[serde(default)]
    pub paused: bool,
    /// Its jobs go to the paired console, under that console's grants.
    #[serde(default)]
    pub report: bool,
}

/// One extra run of a schedule, outside its timetable.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExtraRun {
    pub id: Id,
    pub schedule: Id,
    at: String,
}

impl Manifest {
    /// Parses and checks a manifest. `path` is used only in messages.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Fault> {
        let manifest: Self = parse_toml(path, text).map_err(|error| invalid(describe(&error)))?;
        manifest.check().map_err(|why| invalid(format!("{}: {why}", path.display())))?;
        Ok(manifest)
    }

    pub fn idle(&self) -> Duration {
        self.idle.unwrap_or(DEFAULT_IDLE)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Checks the schedules' jobs, before a manifest is trusted. In a manifest that is already
    /// trusted, a bad job disables only its schedule.
    pub fn check_jobs(&self) -> Result<(), String> {
        self.schedules.iter().try_for_each(|Schedule { id, job, .. }| {
            let Some(job) = job.clone() else { return Ok(()) };
            new_job::check_job_spec(Value::from(job).to_string().as_bytes())
                .map_err(|fault| format!("schedule {id}: `job`: {fault}"))
        })
    }

    fn check(&self) -> Result<(), String> {
        if self.command.first().is_none_or(|program| program.trim().is_empty()) {
            return Err("`command` needs a program, and then its arguments".into());
        } else if self.schedules.len() > MAX_SCHEDULES || self.runs.len() > MAX_RUNS {
            return Err(format!("it may have {MAX_SCHEDULES} schedules and {MAX_RUNS} runs"));
        }
        let mut paths = self.readable.iter().chain(&self.writable);
        if let Some(path) = paths.find(|path| !ac_config::expand_home(path).is_absolute()) {
            return Err(format!("{path:?} is not an absolute path"));
        }
        let mut schedules = BTreeSet::new();
        let mut runs = BTreeSet::new();
        for schedule @ Schedule { id, .. } in &self.schedules {
            schedule.check().map_err(|why| format!("schedule {id}: {why}"))?;
            if !schedules.insert(id) {
                return Err(format!("two schedules have the id {id}"));
            }
        }
        for run @ ExtraRun { id, schedule, .. } in &self.runs {
            let why = if !runs.insert(id) {
                "another has the same id"
            } else if !schedules.contains(schedule) {
                "it names no schedule of this manifest"
            } else if run.due().is_none() {
                "`at` is \"now\", or a time with its offset such as \"2030-01-31T09:30Z\""
            } else {
                continue;
            };
            return Err(format!("run {id}: {why}"));
        }
        Ok(())
    }
}

impl Schedule {
    /// The extension's name and this id together must fit in the id of the agent's schedule.
    const MAX_ID_BYTES: usize = 64;

    pub fn expr(&self) -> ScheduleExpr {
        ScheduleExpr {
            every_ms: self.every.map(|every| every.as_millis() as u64),
            daily: self.daily.clone(),
            cron: self.cron.clone(),
            at: None,
            time_zone: self.time_zone.clone(),
        }
    }

    fn check(&self) -> Result<(), String> {
        if self.every.is_none() && self.daily.is_none() && self.cron.is_none() {
            return Err("give one of `every`, `daily` and `cron`".into());
        } else if self.id.as_str().len() > Self::MAX_ID_BYTES {
            return Err(format!("its id may have {} characters", Self::MAX_ID_BYTES));
        }
        self.expr().timetable().map_err(|error| error.to_string())?;
        match (&self.tool, &self.job) {
            (Some(_), None) | (None, Some(_)) => Ok(()),
            _ => Err("give either `tool` or `job`".into()),
        }
    }
}

impl ExtraRun {
    /// Returns when the run is due, or `None` if `at` cannot be parsed.
    pub fn due(&self) -> Option<Timestamp> {
        match self.at.trim() {
            now if now.eq_ignore_ascii_case("now") => Some(0),
            time => time.parse().ok().map(jiff::Timestamp::as_millisecond),
        }
    }
}

/// Validates and normalises an extension's name, so that it is safe in a path, a verb and a tool's
/// name.
pub fn name(text: &str) -> Result<String, Fault> {
    let name = text.trim().to_ascii_lowercase();
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_plain && name.len() <= MAX_NAME_BYTES {
        return Ok(name);
    }
    Err(invalid(format!(
        "{text:.64?} is not an extension's name: a letter, and up to {MAX_NAME_BYTES} letters, digits, `-` and `_` in all"
    )))
}
