//! The secrets that the console gives to jobs. No route returns a value.

use std::collections::BTreeSet;

use ac_protocol::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Secret {
    /// The variable that a job finds it in.
    pub name: String,
    /// The labels that a machine must all have to get it.
    pub labels: BTreeSet<String>,
    pub set_at: Timestamp,
    pub set_by: String,
}

/// Adds a secret, or replaces the value of one.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSecret {
    pub name: String,
    /// From 8 bytes to 16 KiB, which is what can be masked.
    pub value: String,
    /// If this is absent, a secret that is replaced keeps its labels.
    pub labels: Option<BTreeSet<String>>,
}
