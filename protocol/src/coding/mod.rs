//! Jobs that run a coding agent: how they are steered, what they report, and what they leave.

mod report;
mod usage;

use std::{fmt, str::FromStr};

use derive_new::new;
pub use report::{
    Approval, ApprovalKind, Decider, Decision, Limit, Plan, Ready, Report, Retry, Spend, Step,
    ToolCall, ToolResult,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use usage::{Budget, Usage};

use crate::{Blob, ErrorCode, Fault, Id, Timestamp, is_default};

/// The verb that gives a job another prompt. It takes a [`FollowUp`].
pub const SEND: &str = "jobs.send";
/// The verb that decides an [`Approval`]. It takes a [`Verdict`].
pub const ANSWER: &str = "jobs.answer";
/// The verb that gives an ended job's patch, as [`Content`]. It takes a [`DiffRequest`].
pub const DIFF: &str = "jobs.diff";
/// The verb that gives a file from a job's folder, as [`Content`].
pub const ARTIFACT: &str = "jobs.artifact";
/// The verb that commits a job's worktree, pushes its branch and opens a pull request.
pub const PUBLISH: &str = "jobs.publish";

/// What becomes of a runtime's requests for approval. None of these widens the job's permission.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Approvals {
    /// Each waits for `jobs.answer`.
    Ask,
    /// Tools and plans are allowed, and a question is told that nobody is there.
    Auto,
    /// Each is denied.
    Deny,
}

/// How far a coding job has come.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Conversation {
    /// The runtime's name.
    pub runtime: String,
    /// What becomes of its requests for approval.
    pub approvals: Approvals,
    /// The job that this one continues.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continues: Option<Id>,
    /// The model, as the runtime names it.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The runtime's own id for the conversation.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// For a job that was to continue a session: whether the runtime really had its history.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed: Option<bool>,
    /// The approvals that await an answer. Only their events have their `input`.
    #[new(default)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<Approval>,
    /// How often it has gone back to the queue.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u8,
    /// The sum of its `usage` events.
    #[new(default)]
    #[serde(default)]
    pub usage: Usage,
    /// It has ended, and its runtime may not have had a follow-up that the machine accepted.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub missed_follow_up: bool,
    /// Once it has ended: its last final answer, cut to 16 KiB.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    /// The answer was cut. The `final` event has more.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub answer_truncated: bool,
}

/// A job's own checkout.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Worktree {
    /// Where it is on the machine.
    pub path: String,
    /// Its own branch.
    pub branch: String,
    /// The commit that the branch began at.
    pub base: String,
}

/// Where a diff begins. It always ends where its job left the working tree.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DiffScope {
    /// At the worktree's base. With no worktree, at the start of the conversation's first turn.
    #[default]
    Total,
    /// At the start of this job.
    Turn,
}

/// The input of `jobs.diff`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DiffRequest {
    /// The job.
    pub id: Id,
    /// By default it is `total`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<DiffScope>,
}

impl DiffRequest {
    /// The fields that not every agent knows, each with its feature.
    pub const FEATURES: &[(&str, &str)] = &[("scope", Self::SCOPE)];
    /// The feature that [`scope`](Self::scope) needs.
    pub const SCOPE: &str = "diff_scope";

    /// Leaves out the default scope, so that every agent takes a request for the total.
    pub fn new(id: Id, scope: DiffScope) -> Self {
        Self { id, scope: Some(scope).filter(|it| *it != DiffScope::Total) }
    }
}

/// What has changed within a [`DiffScope`], untracked files and submodules' files included.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Diff {
    /// How many files changed.
    pub file_count: u64,
    /// Lines added.
    pub added: u64,
    /// Lines removed.
    pub removed: u64,
    /// The first 100 files.
    pub files: Vec<FileChange>,
    /// What the patch lacks: binary files when it holds a secret, and inner repositories that git cannot read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// Why there is no patch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// One file of a [`Diff`]. A binary file has no lines.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct FileChange {
    /// From the top of the checkout.
    pub path: String,
    /// Lines added.
    pub added: u64,
    /// Lines removed.
    pub removed: u64,
}

/// The input of `jobs.send`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct FollowUp {
    /// The job.
    pub id: Id,
    /// What to tell its model.
    pub text: String,
}

/// The input of `jobs.answer`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Verdict {
    /// The job.
    pub id: Id,
    /// One of the job's approvals.
    pub approval: Id,
    /// Whether to allow it. To answer a question, allow it and give `text`.
    pub allow: bool,
    /// The reason for a denial, or a question's answer: a line for each question, if it has several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// A patch or a file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Content {
    /// Its bytes, in base64.
    pub data: Blob,
    /// A secret in it was masked, so it is not exactly what is on the machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub masked: bool,
}

/// A conversation in a runtime's own records, which a job can continue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Session {
    /// What a job's `session` names it by.
    pub id: String,
    /// Its title, or the start of its first prompt.
    pub title: String,
    /// When it last changed.
    pub updated_at: Option<Timestamp>,
}

/// The answer of `sessions.list`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Sessions {
    /// Newest first.
    pub sessions: Vec<Session>,
}

/// A coding runtime.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Runtime {
    /// What a job's `runtime` names it by.
    pub name: String,
    /// As its program prints it.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// What it lists for a job's `model`. It may take others.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub models: Vec<String>,
    /// Why it cannot be run.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

/// The answer of `runtimes.list`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Runtimes {
    /// Sorted by name.
    pub runtimes: Vec<Runtime>,
}

impl Approvals {
    /// The name used on the wire.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ask => "ask",
            Self::Auto => "auto",
            Self::Deny => "deny",
        }
    }
}

impl FromStr for Approvals {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let is_it = |mode: &Self| mode.as_str().eq_ignore_ascii_case(text.trim());
        let refusal =
            || Fault::new(ErrorCode::Invalid, format!("{text:?} is not ask, auto or deny"));
        [Self::Ask, Self::Auto, Self::Deny].into_iter().find(is_it).ok_or_else(refusal)
    }
}

impl fmt::Display for Approvals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
