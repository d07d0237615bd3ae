//! The input of `jobs.start`.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Permission;
use crate::{
    Id,
    agents::{AgentSettings, NamedAgent},
    channel::{self, TerminalSpec},
    coding::{Approvals, Budget},
    files::BlobRef,
    is_default,
    resources::ResourceLimits,
};

/// What to run. The job takes the id of the request that carries this.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobSpec {
    /// A program and its arguments, run with no shell. Give this, `runtime` or `continues`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// One of the coding runtimes that the agent offers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
    /// The runtime's prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// The repository to run in: a name, or a URL that the machine's policy allows. Without one, the
    /// job gets a scratch folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    /// A commit, branch or tag of `repo`. The job gets a clean checkout of it, or with `worktree` a
    /// branch that starts there.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The folder to start in, from the top of the job's folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// Variables to set, as far as the machine's policy allows. They are stored, so give no secret here.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// The names of the console's secrets, which the job gets as variables.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub secrets: BTreeSet<String>,
    /// The manifest of the files to put in the job's folder first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<BlobRef>,
    /// Patterns such as `dist/**/*.whl`, from the top of the job's folder, for the files to collect
    /// at its end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<String>,
    /// How long the job may run, counted from its launch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    /// What the job may touch. The machine lowers it to its own ceiling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permission: Option<Permission>,
    /// Give the job a branch and a git worktree of its own in `repo`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worktree: bool,
    /// Give a command one pipe for both of its outputs, which keeps their order. All of it is `stdout`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merge_output: bool,
    /// Give a command the input that a client sends over a channel.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stdin: bool,
    /// Run a command in a terminal, which a client reaches over a channel. What it shows is not
    /// part of the job's stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminal: Option<TerminalSpec>,
    /// Limits on its memory, CPU time and processes. The machine lowers each to its own ceiling,
    /// and refuses one that it cannot enforce.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: ResourceLimits,
    /// The named agent whose skills and memory a runtime gets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<NamedAgent>,
    /// That agent's variables and limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_settings: Option<AgentSettings>,
    /// Added to the runtime's own system prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_prompt: Option<String>,
    /// The model, as the runtime names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How hard the model is to think, such as `low` or `high`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    /// `auto` by default in a sandbox, and `ask` outside one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approvals: Option<Approvals>,
    /// Which of `prompt`, `text`, `reasoning`, `tool_call`, `tool_result`, `plan`, `final`, `unknown`
    /// and `stderr` to report. By default it is all but `stderr`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Vec<String>>,
    /// An ended job whose session, folder and settings to go on with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continues: Option<Id>,
    /// For a command: a job in whose worktree or conversation's folder to run, between its turns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_folder_of: Option<Id>,
    /// The caller's own name for a conversation. The job is the next turn of the last one that has
    /// this key and the same `agent`, `runtime`, `repo` and `worktree`, or else begins one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_key: Option<String>,
    /// How many times in a row, up to 10, the machine starts the next turn by itself when a
    /// provider's limit that stopped the job resets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continue_after_limit: Option<u8>,
    /// One of the runtime's own sessions in `repo` to go on with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// For a command: how many further attempts, up to 10, to make after a failure. For a runtime:
    /// how often to queue again, up to 2, if the model says nothing in time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u8,
    /// Also retry a command whose outcome is unknown, which may then run twice.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry_unknown: bool,
    /// Limits on what the model may take.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Budget,
}

impl JobSpec {
    /// The fields that not every agent knows, each with the feature that a request which has it
    /// must name in `requires`.
    pub const FEATURES: &[(&str, &str)] = &[
        ("mergeOutput", Self::MERGE_OUTPUT),
        ("limits", Self::RESOURCE_LIMITS),
        ("agentSettings", Self::AGENT_SETTINGS),
        ("inFolderOf", Self::CONVERSATIONS),
        ("sessionKey", Self::CONVERSATIONS),
        ("continueAfterLimit", Self::CONVERSATIONS),
        ("ref", Self::INPUTS),
        ("cwd", Self::INPUTS),
        ("env", Self::INPUTS),
        ("secrets", Self::INPUTS),
        ("files", Self::INPUTS),
        ("artifacts", Self::INPUTS),
        ("retryUnknown", Self::INPUTS),
        ("stdin", channel::FEATURE),
        ("terminal", channel::FEATURE),
    ];
    /// The feature that a job's variables, folder, commit, files, secrets and artifacts need.
    pub const INPUTS: &str = "job_inputs";
    /// The feature that [`merge_output`](Self::merge_output) needs.
    pub const MERGE_OUTPUT: &str = "merge_output";
    /// The feature that [`limits`](Self::limits) needs.
    pub const RESOURCE_LIMITS: &str = "resource_limits";
    /// The feature that [`agent_settings`](Self::agent_settings) needs.
    pub const AGENT_SETTINGS: &str = "agent_settings";
    /// The feature that [`in_folder_of`](Self::in_folder_of), [`session_key`](Self::session_key) and
    /// [`continue_after_limit`](Self::continue_after_limit) need.
    pub const CONVERSATIONS: &str = "conversations";
    /// The most that [`continue_after_limit`](Self::continue_after_limit) may be.
    pub const MAX_CONTINUES_AFTER_LIMIT: u8 = 10;

    /// Labels are listed by the hundred, and a prompt can be a whole document.
    const MAX_LABEL_CHARS: usize = 200;

    /// A short line that says what this runs. A command's words are quoted as for a POSIX shell.
    pub fn label(&self) -> String {
        let command: Vec<_> = self.command.iter().map(|word| quoted(word)).collect();
        let words = command.iter().chain(&self.runtime).chain(&self.prompt);
        let mut text = words
            .flat_map(|word| " ".chars().chain(word.chars()))
            .skip(1)
            .map(|c| if c.is_control() { ' ' } else { c });
        let mut label: String = text.by_ref().take(Self::MAX_LABEL_CHARS).collect();
        label.extend(text.next().map(|_| '…'));
        label
    }
}

/// Quotes a word that a shell would split or expand. The `***` of a masked secret needs no quotes.
fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "%+,-./:=@_".contains(c);
    if !word.is_empty() && word.split("***").all(|part| part.chars().all(is_plain)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
