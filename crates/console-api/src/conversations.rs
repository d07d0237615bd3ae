//! Conversations: a coding job, the turns that continue it, and the commands run in its folder.

use ac_protocol::{
    Id, Timestamp,
    coding::{DiffScope, Usage, Worktree},
    job::{JobSpec, Permission, Status},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::MachineState;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConversationView {
    /// The id of its first job.
    pub id: Id,
    /// The start of its first prompt.
    pub title: String,
    /// That of its oldest unfinished job, or else of its latest turn.
    pub status: Status,
    pub machine: Id,
    pub machine_name: String,
    pub machine_state: MachineState,
    pub plugin: Id,
    pub runtime: Option<String>,
    pub agent: Option<Id>,
    /// The caller's own name for it.
    pub session_key: Option<String>,
    pub repo: Option<String>,
    pub worktree: Option<Worktree>,
    /// How many turns have started. Commands do not count.
    pub turns: u32,
    /// The sum of all its turns, including one that is running.
    pub usage: Usage,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// The job that a new turn continues: the last turn that has ended, or else the first.
    pub latest_turn: Id,
    /// What it has changed in total.
    pub changes: Option<ConversationChanges>,
    pub pull_request: Option<PullRequest>,
    /// The turn that starts by itself when a provider's limit resets. Cancel it like any job.
    pub next_turn: Option<NextTurn>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConversationChanges {
    /// The last turn or command that has a diff.
    pub job: Id,
    pub file_count: u64,
    pub added: u64,
    pub removed: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PullRequest {
    pub url: String,
    /// Only the branch was pushed, and `url` leads to the page that opens a pull request for it.
    pub needs_opening: bool,
    /// A job has changed files since the branch was pushed.
    pub is_behind: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NextTurn {
    pub job: Id,
    pub starts_at: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ConversationDetails {
    #[serde(flatten)]
    pub conversation: ConversationView,
    /// Its last 100 turns and commands, oldest first. `GET /jobs?conversation=ID` has all.
    pub jobs: Vec<ConversationJob>,
}

/// A turn or a command.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConversationJob {
    pub id: Id,
    /// The start of its prompt or command.
    pub title: String,
    pub status: Status,
    pub permission: Option<Permission>,
    pub created_at: Timestamp,
    /// Only a turn that its machine has accepted has this.
    pub usage: Option<Usage>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConversationFilter {
    pub machine: Option<String>,
    pub agent: Option<Id>,
    /// Only those that were last added to before this one, for paging.
    pub before: Option<Id>,
    pub limit: Option<u32>,
    /// For a person: leave out the conversations that other people began.
    #[serde(default)]
    pub mine: bool,
}

/// A further turn, or a command to run in the conversation's folder.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewConversationJob {
    /// The new job's id. Sending the same one again finds that job.
    pub id: Option<Id>,
    /// A `prompt` or a `command`, and any settings that differ.
    #[schemars(with = "JobSpec")]
    pub job: Box<RawValue>,
}

/// Opens a conversation's pull request, or pushes its latest changes to it.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct NewPullRequest {
    /// The request's id.
    pub id: Option<Id>,
    /// The job whose diff the caller has read. If the conversation has a later one, this is refused.
    pub shown: Option<Id>,
    pub title: Option<String>,
    /// By default it is the latest turn's answer.
    pub body: Option<String>,
    pub base: Option<String>,
    pub draft: bool,
    /// Also publish the machine owner's own unpushed commits, if the branch has any.
    pub include_unpushed: bool,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DiffQuery {
    pub scope: DiffScope,
}
