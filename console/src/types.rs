//! The bodies of the HTTP API.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use ac_protocol::{
    Id, Timestamp,
    coding::{Limit, Usage},
    frame::{AuditHead, Offer},
    job::{Job, Permission},
    signing::Signature,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Debug, Clone, Serialize, Deserialize)]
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
}

/// What a machine last said of itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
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
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Audit {
    pub journal: Id,
    #[serde(flatten)]
    pub head: AuditHead,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobView {
    #[serde(flatten)]
    pub job: Job,
    pub machine: Id,
    pub machine_name: String,
    pub machine_state: MachineState,
    /// Until it is first sent: when the console stops waiting for the machine.
    pub wait_until: Option<Timestamp>,
    /// How many gaps its log has.
    pub gaps: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MachineState {
    Online,
    Offline,
    Revoked,
}

/// A verb for a machine. Sending the same id again finds the first request.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewRequest {
    pub id: Option<Id>,
    pub plugin: Option<Id>,
    pub verb: String,
    pub body: Option<Box<RawValue>>,
    /// How long it may wait for an offline machine.
    pub wait_ms: Option<u64>,
    pub signature: Option<Signature>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestView {
    pub id: Id,
    pub state: RequestState,
    pub wait_until: Option<Timestamp>,
    /// The machine's answer, or the console's refusal of a request that it never sent.
    pub answer: Option<Box<RawValue>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestState {
    Waiting,
    Sent,
    Answered,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GrantChange {
    pub plugin: Option<Id>,
    pub add: Vec<String>,
    pub remove: Vec<String>,
}

/// A machine that awaits approval.
#[derive(Debug, Clone, Serialize, Deserialize)]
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

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Approval {
    /// What to grant the plugin `console`. Without it: all that the machine allows, less `withhold`.
    pub grant: Option<Vec<String>>,
    pub withhold: Vec<String>,
    /// The id or name of a machine to replace.
    pub replace: Option<String>,
    /// Add a new machine even if this one was paired before.
    pub as_new: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct NewEnrolment {
    pub approval: Approval,
    pub lifetime_ms: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Enrolment {
    pub token: String,
    pub expires_at: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoginLink {
    pub url: String,
    pub expires_at: Timestamp,
}

/// Where a legacy console reaches a machine: its own port if it has one, and else a path.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RelayAddress {
    pub url: String,
    /// Of the certificate that the console serves there, if it serves TLS.
    pub fingerprint: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RelayPort {
    /// `None` closes it.
    pub listen: Option<SocketAddr>,
}

/// What models have taken.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ledger {
    pub rows: Vec<UsageRow>,
    pub total: Usage,
    /// The last that each runtime has reported of its provider's allowances.
    pub limits: Vec<LimitRow>,
}

/// It has the dimensions that were asked for. A job with no repository has an empty `repo`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UsageRow {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(flatten)]
    pub usage: Usage,
}

/// In the order of a [`UsageRow`]'s fields.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dimension {
    Day,
    Machine,
    Repo,
    Runtime,
    Model,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LimitRow {
    pub machine: String,
    pub runtime: String,
    #[serde(flatten)]
    pub limit: Limit,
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
