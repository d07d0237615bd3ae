//! What every dialect is turned into.

use std::{path::PathBuf, process::Command};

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

/// Speaks one dialect. It is opened once, and then given every message in order.
pub trait Adapter: Send {
    /// Adds the arguments and variables that the job calls for.
    fn configure(&self, _: &mut Command) {}

    fn open(&mut self, out: &mut Effects);

    fn receive(&mut self, message: Value, out: &mut Effects);

    /// Whether a prompt given now is sure to be answered.
    fn takes_prompt(&self) -> bool;

    fn prompt(&mut self, text: &str, out: &mut Effects);

    fn decide(&mut self, ask: &Ask, decision: &Decision, out: &mut Effects);

    /// Whether a denial takes its reason to the model.
    fn passes_reasons(&self) -> bool {
        false
    }

    /// Asks the runtime to end its turn.
    fn interrupt(&mut self, out: &mut Effects);
}

/// What a runtime is started for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SessionConfig {
    pub directory: PathBuf,
    /// Added to its own system prompt.
    pub instructions: String,
    /// The session to resume has had these very instructions.
    pub is_briefed: bool,
    pub annex: ExtraDirs,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub session: Option<String>,
    pub permission: Permission,
    pub approvals: Approvals,
    /// Our sandbox holds it to its permission.
    pub is_confined: bool,
    /// Only its model is to be reached.
    pub is_offline: bool,
    /// The repository's hooks may run.
    pub is_trusted: bool,
    /// It is started only to be asked this.
    pub inquiry: Option<Probe>,
}

/// What a runtime is pointed to outside its own folder.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ExtraDirs {
    /// It may read these without asking, as far as its sandbox lets it.
    pub folders: Vec<PathBuf>,
    /// These are opened to writing in whichever sandbox holds it.
    pub writable: Vec<PathBuf>,
    /// For Claude Code to load.
    pub plugin: Option<PathBuf>,
    /// For Codex to search.
    pub root: Option<PathBuf>,
    /// What those two hold, in words, for a runtime that would not tell its model.
    pub summary: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Probe {
    Models,
    Sessions,
}

#[derive(Debug, Default)]
pub struct Effects(pub Vec<Effect>);

#[derive(Debug)]
pub enum Effect {
    Send(Value),
    Report(Report),
    Notice(String),
    /// The model has sent something that is not reported.
    Alive,
    /// The text that follows is apart from the text before it.
    NewMessage,
    Ask(Ask),
    /// The runtime no longer waits for the [`Ask`] of this key.
    Withdrawn(Value),
    /// Tokens not told of before.
    Spent(Charge),
    /// All that a turn took, what has been told of included.
    Settled(Vec<Charge>),
    /// Every prompt so far is answered.
    Answered,
    Failed(Fault),
    /// It lacks the session, and must be started again without.
    SessionMissing,
    Models(Vec<String>),
    Sessions(Vec<Session>),
}

/// A runtime's request for approval.
#[derive(Debug, Clone)]
pub struct Ask {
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
}

/// Reads a runtime's JSON, in which anything may be missing.
pub trait Fields {
    fn text(&self) -> &str;
    fn owned(&self) -> Option<String>;
    fn count(&self) -> u64;
    fn items(&self) -> std::slice::Iter<'_, Value>;
}

impl SessionConfig {
    /// It must be denied every tool but those that read files.
    pub fn may_only_read(&self) -> bool {
        self.is_on_its_honour() && self.permission == Permission::ReadOnly
    }

    /// Nothing but the runtime's own restraint holds it to its permission.
    pub fn is_on_its_honour(&self) -> bool {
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

    /// `key` names a step's text.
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

    /// A failure of the runtime's own, and not of its model.
    pub fn fail(&mut self, message: impl Into<String>) {
        self.push(Effect::Failed(Fault::new(ErrorCode::Failed, message)));
    }
}

impl Charge {
    /// One request, from its tokens read afresh, written, read from the cache and written to it.
    pub fn of_request(model: &str, tokens: [u64; 4]) -> Self {
        let mut usage = Usage::default();
        usage.requests = 1;
        [
            usage.input_tokens,
            usage.output_tokens,
            usage.cache_read_tokens,
            usage.cache_write_tokens,
        ] = tokens;
        Self { model: model.into(), usage, cost: None }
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
    const TELLING: [&str; 9] = [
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
    TELLING.iter().find_map(|key| input[key].owned())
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

/// Each question with its own line of the answer or, if the lines do not match, with all of it.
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
