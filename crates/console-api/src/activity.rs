//! The audit log, which the API calls "activity": who did what, and how it turned out.

use ac_protocol::{ErrorCode, Id, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An entry of the audit log: one thing that someone did.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Action")]
pub struct AuditEntry {
    /// Increases with each entry.
    pub seq: i64,
    pub at: Timestamp,
    /// A person's address, a token's name, or `ADDRESS/NAME` for a person's token.
    pub who: String,
    /// The IP address that it was done from. Only whoever did it and the console's owners see this.
    pub address: Option<String>,
    /// Such as `machine.revoked`, or a verb.
    pub what: String,
    pub machine: Option<Id>,
    pub machine_name: Option<String>,
    pub job: Option<Id>,
    pub detail: String,
    #[serde(default)]
    pub subject: Subject,
    /// What became of a verb. The console's own actions have none, since they are listed once done.
    pub outcome: Option<Outcome>,
}

/// The fields of a verb's input that say what it was about.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Subject {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Outcome {
    /// The machine has not answered yet.
    Waiting,
    Done {
        /// What came of it, where that varies.
        note: Option<String>,
    },
    /// It was refused, or did not do what was asked.
    Failed { code: ErrorCode, message: String },
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditFilter {
    pub who: Option<String>,
    /// A machine's name or id.
    pub machine: Option<String>,
    pub job: Option<Id>,
    pub kind: Option<ActivityKind>,
    /// Only those with a lower `seq`, for paging.
    pub before: Option<i64>,
    pub limit: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ActivityKind {
    /// Starting, steering and cancelling jobs, and their schedules.
    Jobs,
    /// Pairing, changing, draining, upgrading and removing machines.
    Machines,
    /// Sign-ins, people, tokens and grants.
    Access,
    Waiting,
    Failed,
}
