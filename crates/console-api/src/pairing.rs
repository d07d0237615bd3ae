//! Pairing requests, their approval, and enrolment tokens.

use std::collections::BTreeSet;

use ac_protocol::{Id, Timestamp, job::Permission};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A machine that awaits approval.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Applicant")]
pub struct PairingRequest {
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
#[schemars(rename = "Approval")]
pub struct PairingApproval {
    /// What to grant the plugin `console`. Without it: all that the machine allows, less `withhold`.
    pub grant: Option<Vec<String>>,
    /// What not to grant it. A replaced machine loses these.
    pub withhold: Vec<String>,
    /// The id or name of a machine to replace.
    pub replace: Option<String>,
    /// Add a new machine even if this one was paired before.
    pub as_new: bool,
    /// Labels to add to the machine.
    pub labels: BTreeSet<String>,
    /// Add the machine for the whole console. Without this, a machine that a person approves is
    /// private to them. A token that belongs to no person, and an enrolment token, always share.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct NewEnrolment {
    pub approval: PairingApproval,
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
