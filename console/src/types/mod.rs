//! The bodies of the HTTP API.

mod access;
mod agents;
mod usage;

pub use access::*;
pub use agents::*;
pub use usage::*;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use ac_protocol::{
    Id, Timestamp,
    frame::{AuditHead, Offer},
    job::{Job, JobSpec, Permission},
    signing::Signature,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub id: Id,
    pub name: String,
    pub online: bool,
    pub revoked: bool,
    #[serde(flatten)]
    pub profile: Profile,
    pub grants: BTreeMap<Id, BTreeSet<String>>,
    pub paired_at: Timestamp,
    /// When it last connected or disconnected.
    pub last_seen_at: Option<Timestamp>,
    /// What a job can pick it by. Only the console sets these.
    pub labels: BTreeSet<String>,
    pub load: Load,
    /// Why its last connection ended, or was refused.
    pub last_error: Option<LastError>,
}

/// This console's unfinished jobs on a machine.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    pub running: u32,
    /// Pending or queued.
    pub waiting: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LastError {
    pub at: Timestamp,
    pub message: String,
}

/// What is absent stays as it is.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct MachineChange {
    pub name: Option<String>,
    /// In place of those that it has.
    pub labels: Option<BTreeSet<String>>,
    pub add_labels: BTreeSet<String>,
    pub remove_labels: BTreeSet<String>,
}

/// What a machine last said of itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Profile {
    pub hostname: String,
    pub os: String,
    pub arch: String,
    pub version: String,
    pub offer: Offer,
    pub audit: Option<Audit>,
}

/// The newest entry of a machine's audit log. Once one has been `lost`, that stays.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Audit {
    pub journal: Id,
    #[serde(flatten)]
    pub head: AuditHead,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobView {
    #[serde(flatten)]
    pub job: Job,
    pub machine: Id,
    pub machine_name: String,
    pub machine_state: MachineState,
    /// Until it is first sent: when the console stops waiting for the machine.
    pub wait_until: Option<Timestamp>,
    /// It waits in the console, for as long as that takes, until its machine has room.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// How many gaps its log has.
    pub gaps: u32,
    /// The name of the token that started it.
    pub started_by: Option<String>,
    /// The named agent that it runs as.
    pub agent: Option<Id>,
    /// Retention has removed its log.
    pub log_expired: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MachineState {
    Online,
    Offline,
    Revoked,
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

    /// For `jobs.start`: a named agent, whose settings and skills are added to the body.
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

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GrantChange {
    pub plugin: Option<Id>,
    pub add: Vec<String>,
    pub remove: Vec<String>,
}

/// A machine that awaits approval.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Applicant {
    pub user_code: String,
    pub name: String,
    pub os: String,
    /// Where its request came from.
    pub address: String,
    pub capabilities: Vec<String>,
    pub max_permission: Option<Permission>,
    /// The machine that it has proved to be, which it replaces unless the approver says otherwise.
    pub previous: Option<Id>,
    pub expires_at: Timestamp,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Approval {
    /// What to grant the plugin `console`. Without it: all that the machine allows, less `withhold`.
    pub grant: Option<Vec<String>>,
    pub withhold: Vec<String>,
    /// The id or name of a machine to replace.
    pub replace: Option<String>,
    /// Add a new machine even if this one was paired before.
    pub as_new: bool,
    /// Added to those that it has.
    pub labels: BTreeSet<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct NewEnrolment {
    pub approval: Approval,
    pub lifetime_ms: Option<u64>,
    /// How many machines it enrols. By default it is one.
    pub uses: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Enrolment {
    pub token: String,
    pub expires_at: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoginLink {
    pub url: String,
    pub expires_at: Timestamp,
}

/// Where a legacy console reaches a machine: its own port if it has one, and else a path.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RelayAddress {
    pub url: String,
    /// Of the certificate that the console serves there, if it serves TLS.
    pub fingerprint: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RelayPort {
    /// `None` closes it.
    pub listen: Option<SocketAddr>,
}

/// A job for whichever online machines have some labels and can run it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewDispatch {
    /// The job's id. With `all`, each job's is this, a dot and its machine's id.
    pub id: Option<Id>,
    pub plugin: Option<Id>,
    /// A machine must have all of them.
    #[serde(default)]
    pub labels: BTreeSet<String>,
    /// Run it on each such machine, and not on the least busy one.
    #[serde(default)]
    pub all: bool,
    /// A named agent, whose settings and skills are added to the job.
    pub agent: Option<Id>,
    /// Features that the machine must have, besides those that the console works out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<Id>,
    #[schemars(with = "JobSpec")]
    pub job: Box<RawValue>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Dispatched {
    pub jobs: Vec<Placement>,
    /// The machines that have the labels and did not get the job, with the reason.
    pub skipped: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub id: Id,
    pub machine_name: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rerun {
    /// The new job's.
    pub id: Option<Id>,
}

/// A place that is told of approvals and of jobs' ends.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewNotifier {
    pub name: Id,
    pub kind: NotifierKind,
    /// `https`, or `http` on loopback. For ntfy it is the topic's.
    pub url: String,
    /// What a webhook is signed with, or ntfy's access token.
    pub secret: Option<String>,
    /// Such as `approval`, `job.failed` or `job.*`. By default it is all.
    #[serde(default)]
    pub events: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NotifierKind {
    Webhook,
    Ntfy,
}

/// The rest of its URL is often a secret, and is never given out.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notifier {
    pub name: Id,
    pub kind: NotifierKind,
    pub host: String,
    pub events: Vec<String>,
    /// Why its last delivery failed, if it did.
    pub last_error: Option<String>,
}

/// How many things an action affected.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Count {
    pub count: usize,
}

impl Machine {
    /// One word for a listing.
    pub fn state(&self) -> &'static str {
        match (self.revoked, self.online) {
            (true, _) => "revoked",
            (false, true) => "online",
            (false, false) => "offline",
        }
    }
}
