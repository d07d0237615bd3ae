//! The tokens and money that coding jobs have used.

use ac_protocol::coding::{Limit, Usage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The tokens and money that coding jobs have used.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Ledger")]
pub struct UsageReport {
    pub rows: Vec<UsageRow>,
    pub total: Usage,
    /// The provider limits that each runtime last reported.
    pub limits: Vec<LimitRow>,
}

/// One group's usage. Only the dimensions that were asked for are set. A job with no repository has
/// an empty `repo`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    /// The named agent, or else the runtime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The person who started the job, or else the token. It is empty for a schedule's job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub person: Option<String>,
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
    Agent,
    Runtime,
    Model,
    Person,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LimitRow {
    pub machine: String,
    pub runtime: String,
    #[serde(flatten)]
    pub limit: Limit,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UsageQuery {
    /// Dimensions, with commas between them.
    pub by: Option<String>,
    /// The first day.
    pub since: Option<String>,
    pub machine: Option<String>,
}
