//! The interface that every runtime protocol is translated to.

use std::{path::PathBuf, process::Command};

use ac_logins::McpServers;
use ac_protocol::{
    ErrorCode, Fault,
    coding::{
        ApprovalKind, Approvals, Decision, Plan, Ready, Report, Session, Step, ToolCall,
        ToolResult, Usage,
    },
    job::Permission,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const MAX_SESSIONS: usize = 200;

/// Speaks one protocol. It is opened once, and then given every message in order.
pub trait Adapter: Send {
    /// Adds the arguments and variables that the job calls for.
    fn configure(&self, _: &mut Command) {}

    fn open(&mut self, out: &mut Effects);

    fn receive(&mut self, message: Value, out: &mut Effects);

    /// Whether a prompt given now is sure to be answered.
    fn takes_prompt(&self) -> bool;

    fn prompt(&mut self, text: &str, out: &mut Effects);

    fn decide(&mut self, request: &ApprovalRequest, decision: &Decision, out: &mut Effects);

    /// Whether the protocol can pass a denial's reason to the model.
    fn passes_reasons(&self) -> bool {
        false
    }

    /// Asks the runtime to end its turn.
    fn interrupt(&mut self, out: &mut Effects);
}

/// The settings of one run of a runtime. They are serialised for the job's supervisor, which may be
/// of another version.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SessionConfig {
    pub directory: PathBuf,
    /// Appended to the runtime's own system prompt.
    pub instructions: String,
    /// The session to resume already has these same instructions.
    #[serde(rename = "is_briefed")]
    pub has_instructions: bool,
    #[serde(rename = "annex")]
    pub extra_dirs: ExtraDirs,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub session: Option<String>,
    pub permission: Permission,
    pub approvals: Approvals,
    /// Our sandbox enforces the permission.
    pub is_confined: bool,
    /// The runtime may use the network only to reach its model.
    pub is_offline: bool,
    /// The repository's hooks may run.
    pub is_trusted: bool,
    /// Which of the owner's MCP servers it may use. With `None`, it may use all.
    #[serde(default)]
    pub mcp: Option<McpServers>,
    /// The job has a budget in dollars.
    #[serde(default)]
    pub needs_price: bool,
    /// The runtime is started only to answer this query.
    #[serde(rename = "inquiry")]
    pub probe: Option<Probe>,
}

impl SessionConfig {
    /// A new session that may only read, with the runtime's own defaults.
    pub(crate) fn read_only(directory: PathBuf) -> Self {
        Self {
            directory,
            instructions: String::new(),
            has_instructions: false,
            extra_dirs: ExtraDirs::default(),
            model: None,
            effort: None,
            session: None,
            permission: Permission::ReadOnly,
            approvals: Approvals::Deny,
            is_confined: false,
            is_offline: false,
            is_trusted: false,
            mcp: None,
            needs_price: false,
            probe: None,
        }
    }
}

/// The folders that a runtime is given besides its working directory.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ExtraDirs {
    /// Folders that it may read without asking, as far as its sandbox allows.
    pub folders: Vec<PathBuf>,
    /// Folders that it may write, in our sandbox or in its own.
    pub writable: Vec<PathBuf>,
    /// A plugin folder for Claude Code to load.
    pub plugin: Option<PathBuf>,
    /// A folder of skills for Codex to search.
    pub root: Option<PathBuf>,
    /// A description of `plugin` and `root`, for a runtime that would not tell its model about
    /// them.
    pub summary: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Probe {
    Models,
    Sessions,
}

#[derive(Debug, Default)]
pub struct Effects(pub Vec<Effect>);

/// What an adapter asks its session to do, or tells it.
#[derive(Debug)]
pub enum Effect {
    Send(Value),
    Report(Report),
    Notice(String),
    /// The model has sent something that is not reported.
    Alive,
    /// The text that follows begins a new message.
    NewMessage,
    ApprovalRequested(ApprovalRequest),
    /// The runtime no longer waits for the [`ApprovalRequest`] of this key.
    Withdrawn(Value),
    /// Tokens that have not been reported before.
    Usage(Charge),
    /// A turn's total usage, including what was reported already.
    TurnTotals(Vec<Charge>),
    /// Every prompt so far is answered.
    Answered,
    Failed(Fault),
    /// The runtime does not have the session to resume, and must be restarted without it.
    SessionMissing,
    /// The runtime knows the price of the model that it is about to name as ready.
    HasPrice,
    /// The provider has refused the login, and the runtime is trying again.
    Unauthorized(String),
    Models(Vec<String>),
    Sessions(Vec<Session>),
}

/// A runtime's request for approval.
#[derive(Debug, Clone)]
pub struct ApprovalRequest {
    /// The runtime's own id for it.
    pub key: Value,
    /// The runtime's own name for this sort of request.
    pub method: String,
    pub kind: ApprovalKind,
    pub title: String,
    pub input: Value,
}

#[derive(Debug)]
pub struct Charge {
    pub model: String,
    pub usage: Usage,
    /// In US dollars, as the runtime reckons it.
    pub cost: Option<f64>,
    /// The part of the cache writes that went to the dearer, one-hour cache.
    pub long_cache_tokens: u64,
}

/// Reads a runtime's JSON, in which anything may be missing.
pub trait Fields {
    fn text(&self) -> &str;
    fn owned(&self) -> Option<String>;
    fn count(&self) -> u64;
    fn items(&self) -> std::slice::Iter<'_, Value>;
}

impl SessionConfig {
    /// Whether the runtime must be denied every tool except those that read files.
    pub fn may_only_read(&self) -> bool {
        self.is_self_enforced() && self.permission == Permission::ReadOnly
    }

    /// Whether only the runtime itself enforces the permission, because our sandbox does not.
    pub fn is_self_enforced(&self) -> bool {
        !self.is_confined && self.permission < Permission::FullAccess
    }
}

impl Effects {
    pub fn push(&mut self, effect: Effect) {
        self.0.push(effect);
    }

    pub fn send(&mut self, message: Value) {
        self.push(Effect::Send(message));
    }

    pub fn report(&mut self, report: Report) {
        self.push(Effect::Report(report));
    }

    pub fn ready(&mut self, session: &str, model: Option<String>, resumed: Option<bool>) {
        let mut ready = Ready::new(session.into(), model);
        ready.resumed = resumed;
        self.report(Report::Ready(ready));
    }

    pub fn text(&mut self, text: &str) {
        self.report(Report::Text(text.into()));
    }

    pub fn reasoning(&mut self, text: &str) {
        self.report(Report::Reasoning(text.into()));
    }

    pub fn tool_call(&mut self, id: &Value, name: &str, title: String, input: &Value) {
        let call = ToolCall::new(id.text().into(), name.into(), title, input.clone());
        self.report(Report::ToolCall(call));
    }

    pub fn tool_result(&mut self, id: &Value, output: String, failed: bool) {
        self.report(Report::ToolResult(ToolResult::new(id.text().into(), output, failed)));
    }

    /// Reports a plan. `key` is the field that holds each step's text.
    pub fn plan(&mut self, steps: &Value, key: &str) {
        let step = |step: &Value| {
            Step::new(
                step[key].text().into(),
                step["status"].text().replace("inProgress", "in_progress"),
            )
        };
        self.report(Report::Plan(Plan::new(steps.items().map(step).collect())));
    }

    pub fn unknown(&mut self, message: Value) {
        self.report(Report::Unknown(message));
    }

    /// Reports a failure of the runtime itself, and not of its model.
    pub fn fail(&mut self, message: impl Into<String>) {
        self.push(Effect::Failed(Fault::new(ErrorCode::Failed, message)));
    }
}

impl Charge {
    /// The charge for one request. `tokens` are: uncached input, output, cache reads and cache
    /// writes.
    pub fn of_request(model: &str, tokens: [u64; 4]) -> Self {
        let [input, output, cache_read, cache_write] = tokens;
        let mut usage = Usage::default();
        usage.requests = 1;
        usage.input_tokens = input;
        usage.output_tokens = output;
        usage.cache_read_tokens = cache_read;
        usage.cache_write_tokens = cache_write;
        Self { model: model.into(), usage, cost: None, long_cache_tokens: 0 }
    }
}

impl Fields for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn owned(&self) -> Option<String> {
        Some(self.text().to_owned()).filter(|text| !text.is_empty())
    }

    fn count(&self) -> u64 {
        self.as_u64().unwrap_or_default()
    }

    fn items(&self) -> std::slice::Iter<'_, Value> {
        self.as_array().map(Vec::as_slice).unwrap_or_default().iter()
    }
}

/// What a tool works on, from the arguments that tools commonly have.
pub fn subject(input: &Value) -> Option<String> {
    const SUBJECT_KEYS: [&str; 9] = [
        "command",
        "file_path",
        "filePath",
        "notebook_path",
        "pattern",
        "url",
        "query",
        "path",
        "description",
    ];
    SUBJECT_KEYS.iter().find_map(|key| input[key].owned())
}

/// The questions in a request, a line each with their choices.
pub fn questions(list: &Value) -> String {
    let line = |question: &Value| {
        let choices: Vec<_> = question["options"].items().map(|it| it["label"].text()).collect();
        match &choices[..] {
            [] => question["question"].text().to_owned(),
            _ => format!("{} ({})", question["question"].text(), choices.join(" / ")),
        }
    };
    list.items().map(line).collect::<Vec<_>>().join("\n")
}

/// Pairs each question with its own line of the answer or, if the line count differs, with the
/// whole answer.
pub fn answers<'a>(
    list: &'a Value,
    decision: &'a Decision,
) -> impl Iterator<Item = (&'a Value, &'a str)> {
    let text = decision.text.as_deref().unwrap_or_default();
    let has_a_line_each = text.lines().count() == list.items().len();
    list.items().zip(text.lines().filter(move |_| has_a_line_each).chain(std::iter::repeat(text)))
}

/// What the model is told of a denial.
pub fn reason(decision: &Decision) -> &str {
    decision.text.as_deref().unwrap_or("The user denied this.")
}
