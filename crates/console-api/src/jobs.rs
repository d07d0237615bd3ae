//! Requests, the jobs that they start, and placement by label.

use std::collections::{BTreeMap, BTreeSet};

use ac_protocol::{
    Id, Timestamp,
    job::{Job, JobSpec, Status},
    signing::Signature,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::MachineState;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobView {
    #[serde(flatten)]
    pub job: Job,
    /// Null, like the next two, for a job by label that has no machine.
    pub machine: Option<Id>,
    pub machine_name: Option<String>,
    pub machine_state: Option<MachineState>,
    /// Present while it waits in the console for a machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueView>,
    /// Until it is first sent: when the console stops waiting for a machine.
    pub wait_until: Option<Timestamp>,
    /// It waits in the console, for as long as that takes, until its machine has room.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// How many gaps its log has.
    pub gaps: u32,
    /// Who started it: a person's address, a token's name, or `ADDRESS/NAME` for a person's token.
    pub started_by: Option<String>,
    /// The named agent that it runs as.
    pub agent: Option<Id>,
    /// Retention has removed its log.
    pub log_expired: bool,
    /// The conversation that it is a turn or a command of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation_id: Option<Id>,
}

/// What a job in the console's queue waits for.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct QueueView {
    /// The labels that its machine must all have.
    pub labels: BTreeSet<String>,
    /// Why no machine has it yet. Lists leave this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// A verb for a machine. Sending the same id again finds the first request.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewRequest {
    pub id: Option<Id>,
    pub plugin: Option<Id>,
    pub verb: String,
    pub body: Option<Box<RawValue>>,
    /// How long it may wait for a machine that is offline or does not respond.
    pub wait_ms: Option<u64>,
    pub signature: Option<Signature>,
    /// Features that the machine must have, besides those that the console works out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<Id>,

    /// For `jobs.start` and `schedules.add`: a named agent, whose settings and skills are added to
    /// the job.
    pub agent: Option<Id>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequestView {
    pub id: Id,
    pub state: RequestState,
    pub wait_until: Option<Timestamp>,
    /// The machine's answer, or the console's refusal of a request that it never sent.
    pub answer: Option<Box<RawValue>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestState {
    Waiting,
    Sent,
    Answered,
}

/// A job for the first machine with some labels that can run it and has a free slot.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewDispatch {
    /// The job's id. With `all`, each job's is this, a dot and its machine's id.
    pub id: Option<Id>,
    pub plugin: Option<Id>,
    /// The labels that a machine must all have.
    #[serde(default)]
    pub labels: BTreeSet<String>,
    /// Run it on each such machine that is online, and not on one.
    #[serde(default)]
    pub all: bool,
    /// How long it may wait for a machine, up to 7 days. Without this it is refused unless some
    /// machine could run it now, and waits up to a day for a slot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_ms: Option<u64>,
    /// A named agent, whose settings and skills are added to the job.
    pub agent: Option<Id>,
    /// Features that the machine must have, besides those that the console works out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<Id>,
    /// In place of the job's `command`: a script for each machine's own shell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    #[schemars(with = "JobSpec")]
    pub job: Box<RawValue>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Dispatched {
    pub jobs: Vec<PlacedJob>,
    /// The machines that have the labels and did not get the job, with the reason.
    pub skipped: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Placement")]
pub struct PlacedJob {
    pub id: Id,
    /// Null if the job went into the queue.
    pub machine_name: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rerun {
    /// The new job's id.
    pub id: Option<Id>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancellation {
    /// At most 1000. If one is unknown, none is cancelled.
    pub jobs: Vec<Id>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobFilter {
    pub machine: Option<String>,
    pub status: Option<Status>,
    pub plugin: Option<Id>,
    /// Only the turns and commands of this conversation.
    pub conversation: Option<Id>,
    /// Only the jobs of the dispatch with `all` that has this id.
    pub run: Option<Id>,
    /// Only the jobs that were started by this label.
    pub label: Option<String>,
    /// Only the jobs that have not ended.
    #[serde(default)]
    pub unfinished: bool,
    /// A part of a job's id, command, prompt or repository.
    pub q: Option<String>,
    /// Only the jobs older than this one, for paging.
    pub before: Option<Id>,
    pub limit: Option<u32>,
    /// Only the jobs in which an approval awaits an answer.
    #[serde(default)]
    pub waiting: bool,
    /// For a person: leave out the jobs that other people started.
    #[serde(default)]
    pub mine: bool,
}

impl JobView {
    /// Its machine's name, or words that stand for none.
    pub fn machine_label(&self) -> &str {
        self.machine_name.as_deref().unwrap_or("no machine")
    }
}

/// The program and flag with which a machine of this operating system runs a script.
pub fn shell_of(os: &str) -> [&'static str; 2] {
    if os == "windows" { ["cmd", "/C"] } else { ["sh", "-c"] }
}

pub fn shell_command(os: &str, script: &str) -> Vec<String> {
    shell_of(os).into_iter().chain([script]).map(String::from).collect()
}
