use derive_new::new;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Usage;
use crate::{Id, Timestamp};

/// An event of a coding job, the same for every runtime.
///
/// In a stream, the data of a kind that holds a string is that string's UTF-8, which may take
/// several events. That of any other kind is JSON, in one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", content = "data", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Report {
    /// The runtime has its session.
    Ready(Ready),
    /// The job's prompt, or a follow-up, as it is handed over.
    Prompt(String),
    /// More of what the model says.
    Text(String),
    /// More of what it thinks.
    Reasoning(String),
    /// It calls a tool.
    ToolCall(ToolCall),
    /// A tool's call has ended.
    ToolResult(ToolResult),
    /// Its plan, in place of any earlier one.
    Plan(Plan),
    /// The runtime asks before it goes on.
    Approval(Approval),
    /// What it was told. Each approval gets exactly one, unless its job is interrupted.
    Decision(Decision),
    /// What the model has taken since the last such event.
    Usage(Spend),
    /// How much of a provider's allowance is used, as the runtime reports it.
    Limit(Limit),
    /// The model said nothing in time, so the job has gone to the back of the queue.
    Retry(Retry),
    /// The answer to every prompt so far.
    Final(String),
    /// A message of the runtime's that has no meaning here.
    Unknown(Value),
}

/// See [`Report::Ready`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Ready {
    /// The runtime's own id for the conversation.
    pub session: String,
    /// The model, if the runtime has said.
    pub model: Option<String>,
    /// For a job that was to continue a session: whether the runtime really has its history.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed: Option<bool>,
}

/// See [`Report::ToolCall`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct ToolCall {
    /// Its result has the same.
    pub id: String,
    /// The runtime's name for the tool.
    pub name: String,
    /// A line for people, such as the command or the file.
    pub title: String,
    /// The tool's arguments, in the runtime's own form.
    pub input: Value,
}

/// See [`Report::ToolResult`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct ToolResult {
    /// The call's.
    pub id: String,
    /// What the tool gave.
    pub output: String,
    /// It failed, or was denied.
    pub failed: bool,
}

/// See [`Report::Plan`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Plan {
    /// In order.
    pub steps: Vec<Step>,
}

/// One step of a [`Plan`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Step {
    /// What is to be done.
    pub text: String,
    /// Such as `pending`, `in_progress` or `completed`.
    pub status: String,
}

/// See [`Report::Approval`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Approval {
    /// Unique within its job, and the same after any restart.
    pub id: Id,
    /// What is asked.
    pub kind: ApprovalKind,
    /// The command, the file, the question or the plan.
    pub title: String,
    /// The whole request, in the runtime's own form.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub input: Value,
    /// When it will be denied for want of an answer. Absent if it is decided at once.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
}

/// What an [`Approval`] asks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApprovalKind {
    /// Whether a tool may run.
    Tool,
    /// Something for a person to answer in words.
    Question,
    /// Whether to carry a plan out.
    Plan,
    /// A kind from a later version. It can be allowed or denied.
    #[serde(untagged)]
    Other(String),
}

/// See [`Report::Decision`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Decision {
    /// The approval's id.
    pub approval: Id,
    /// Whether it was allowed.
    pub allow: bool,
    /// Who or what decided.
    pub by: Decider,
    /// The reason for a denial, or a question's answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// Who or what made a [`Decision`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decider {
    /// A caller of `jobs.answer`.
    Console,
    /// The machine's owner, on the machine.
    Owner,
    /// The job's `approvals`.
    Rule,
    /// Allowing it could have taken the job past its permission.
    Ceiling,
    /// Nobody answered in time.
    Deadline,
    /// The runtime no longer asks, or the job is ending.
    Withdrawn,
    /// One from a later version.
    #[serde(untagged)]
    Other(String),
}

/// See [`Report::Usage`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Spend {
    /// By the machine's clock.
    pub at: Timestamp,
    /// Empty if the runtime has not said.
    pub model: String,
    /// What was taken.
    #[serde(flatten)]
    pub usage: Usage,
}

/// See [`Report::Limit`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Limit {
    /// By the machine's clock.
    pub at: Timestamp,
    /// The allowance, such as `five_hour`.
    pub name: String,
    /// How much of it is used.
    pub used_percent: Option<u32>,
    /// When it is renewed.
    pub resets_at: Option<Timestamp>,
}

/// See [`Report::Retry`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Retry {
    /// 1 for the first retry.
    pub number: u8,
    /// What went wrong with the attempt before it.
    pub cause: String,
}

impl Report {
    /// The kinds whose data is text.
    pub const TEXT_KINDS: [&str; 4] = ["prompt", "text", "reasoning", "final"];
    /// The kinds that a job's `report` chooses among. It gets the others in any case.
    pub const OPTIONAL_KINDS: [&str; 9] = [
        "prompt",
        "text",
        "reasoning",
        "tool_call",
        "tool_result",
        "plan",
        "final",
        "unknown",
        "stderr",
    ];

    /// The kind of its event.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Ready(_) => "ready",
            Self::Prompt(_) => "prompt",
            Self::Text(_) => "text",
            Self::Reasoning(_) => "reasoning",
            Self::ToolCall(_) => "tool_call",
            Self::ToolResult(_) => "tool_result",
            Self::Plan(_) => "plan",
            Self::Approval(_) => "approval",
            Self::Decision(_) => "decision",
            Self::Usage(_) => "usage",
            Self::Limit(_) => "limit",
            Self::Retry(_) => "retry",
            Self::Final(_) => "final",
            Self::Unknown(_) => "unknown",
        }
    }

    /// Reads an event, if it is of a kind that this version knows.
    pub fn from_event(kind: &str, data: &[u8]) -> Option<Self> {
        let data = if Self::TEXT_KINDS.contains(&kind) {
            String::from_utf8_lossy(data).into()
        } else {
            serde_json::from_slice::<Value>(data).ok()?
        };
        serde_json::from_value(json!({ "kind": kind, "data": data })).ok()
    }
}
