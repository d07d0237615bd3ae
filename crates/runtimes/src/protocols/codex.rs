//! Codex's `app-server`.

use std::{collections::HashMap, process::Command};

use ac_config::VERSION;
use ac_protocol::{
    coding::{ApprovalKind, Approvals, Decision, Limit, Report, Session},
    job::Permission,
};
use serde_json::{Value, json};

use super::{
    rpc,
    rpc::{Incoming, Rpc},
};
use crate::{
    adapter,
    adapter::{
        Adapter, ApprovalRequest, Charge, Effect, Effects, Fields, MAX_SESSIONS, Probe,
        SessionConfig,
    },
    failure,
};

/// Notifications that say nothing of the work, or repeat what others say.
const IGNORED_PREFIXES: [&str; 12] = [
    "account/",
    "configWarning",
    "deprecationNotice",
    "hook/",
    "item/",
    "mcpServer/",
    "remoteControl/",
    "skills/",
    "thread/",
    "turn/diff/",
    "turn/started",
    "warning",
];

/// Past this many subagents, those so far are forgotten.
const MAX_THREADS: usize = 1024;
/// The same for edits that have begun and not ended.
const MAX_OPEN_EDITS: usize = 64;

pub struct Codex {
    config: SessionConfig,
    rpc: Rpc<Call>,
    thread: Option<String>,
    model: String,
    turn: Option<String>,
    /// A turn has ended since the last one was started.
    is_idle: bool,
    /// Follow-ups that came too late for their turn.
    late: Vec<String>,
    /// Those that have begun, by thread and id, since a request to change files does not name them.
    edits: HashMap<[String; 2], Value>,
    /// Some of the present message has come in pieces.
    has_streamed: bool,
    threads: HashMap<String, Thread>,
}

/// The job's own thread, or a subagent's.
#[derive(Default)]
struct Thread {
    /// If it is not the job's.
    model: Option<String>,
    /// Its tokens so far, as last reported.
    total: Value,
}

enum Call {
    Initialize,
    Models,
    Sessions,
    Roots,
    Start,
    Resume,
    Turn,
    Steer(String),
    Other,
}

impl Codex {
    pub fn new(config: SessionConfig) -> Self {
        Self {
            config,
            rpc: Rpc::new(),
            thread: None,
            model: String::new(),
            turn: None,
            is_idle: true,
            late: Vec::new(),
            edits: HashMap::new(),
            has_streamed: false,
            threads: HashMap::new(),
        }
    }

    fn begin(&mut self, session: Option<String>, out: &mut Effects) {
        let config = &self.config;
        // An approved command runs outside Codex's own sandbox. So if that is the only one, never
        // ask.
        let (sandbox, asks) = match config.permission {
            _ if !config.is_self_enforced() => {
                ("danger-full-access", config.approvals != Approvals::Auto)
            }
            Permission::ReadOnly => ("read-only", false),
            Permission::WorkspaceWrite | Permission::FullAccess => ("workspace-write", false),
        };
        // Left unsaid, Codex would trust the repository, and write that into the owner's settings.
        let trust = if config.is_trusted { "trusted" } else { "untrusted" };
        let mut overrides =
            json!({ "projects": { config.directory.to_string_lossy(): { "trust_level": trust } } });
        if config.is_offline {
            overrides["web_search"] = "disabled".into();
        }
        if config.is_self_enforced() && !config.extra_dirs.writable.is_empty() {
            let roots = config.extra_dirs.writable.iter().map(|folder| folder.to_string_lossy());
            overrides["sandbox_workspace_write.writable_roots"] = roots.collect();
        }
        // A confined job's copy of the settings has none of these.
        let off = config.mcp.iter().filter(|_| !config.is_confined).flat_map(|mcp| &mcp.off);
        for name in off {
            overrides[format!("mcp_servers.{name}.enabled")] = false.into();
        }
        let mut params = json!({
            "cwd": config.directory.to_string_lossy(),
            "sandbox": sandbox,
            "approvalPolicy": if asks { "untrusted" } else { "never" },
            "approvalsReviewer": "user",
            "model": config.model,
            "config": overrides,
            "developerInstructions": Some(&config.instructions).filter(|it| !it.is_empty()),
        });
        match session {
            Some(session) => {
                params["threadId"] = session.into();
                params["excludeTurns"] = true.into();
                self.rpc.call(Call::Resume, "thread/resume", params, out);
            }
            None => self.rpc.call(Call::Start, "thread/start", params, out),
        }
    }

    fn on_reply(&mut self, call: Call, reply: Result<&Value, &Value>, out: &mut Effects) {
        match (call, reply) {
            (Call::Initialize, Ok(_)) => {
                out.send(rpc::notification("initialized", json!({})));
                match self.config.probe {
                    Some(Probe::Models) => {
                        self.rpc.call(Call::Models, "model/list", json!({}), out)
                    }
                    Some(Probe::Sessions) => {
                        let params = json!({
                            "cwd": self.config.directory.to_string_lossy(),
                            "limit": MAX_SESSIONS,
                            "sortKey": "updated_at",
                            "sourceKinds": ["cli", "vscode", "exec", "appServer"],
                        });
                        self.rpc.call(Call::Sessions, "thread/list", params, out);
                    }
                    None => match &self.config.extra_dirs.root {
                        Some(root) => {
                            let params = json!({ "extraRoots": [root.to_string_lossy()] });
                            self.rpc.call(Call::Roots, "skills/extraRoots/set", params, out);
                        }
                        None => self.begin(self.config.session.clone(), out),
                    },
                }
            }
            // If this release lacks the method, its model still has the summary in its
            // instructions.
            (Call::Roots, _) => self.begin(self.config.session.clone(), out),
            (Call::Models, Ok(list)) => {
                out.push(Effect::Models(
                    list["data"].items().filter_map(|it| it["id"].owned()).collect(),
                ));
            }
            (Call::Sessions, Ok(list)) => {
                let session = |it: &Value| {
                    let title = it["name"].owned().unwrap_or_else(|| it["preview"].text().into());
                    let updated_at =
                        it["updatedAt"].as_i64().map(|seconds| seconds.saturating_mul(1000));
                    Session::new(it["id"].text().into(), title, updated_at)
                };
                out.push(Effect::Sessions(list["data"].items().map(session).collect()));
            }
            (Call::Resume, Err(error)) if error["message"].text().contains("no rollout found") => {
                self.begin(None, out);
            }
            (call @ (Call::Start | Call::Resume), Ok(opened)) => {
                let thread = opened["thread"]["id"].text();
                let resumed = matches!(call, Call::Resume);
                // A resumed thread ignores new instructions, unless they are added to its history.
                if resumed && !self.config.has_instructions && !self.config.instructions.is_empty()
                {
                    let content =
                        json!([{ "type": "input_text", "text": self.config.instructions }]);
                    let item =
                        json!({ "type": "message", "role": "developer", "content": content });
                    let params = json!({ "threadId": thread, "items": [item] });
                    self.rpc.call(Call::Other, "thread/inject_items", params, out);
                }
                self.thread = Some(thread.into());
                self.model = opened["model"].text().into();
                out.ready(
                    thread,
                    opened["model"].owned(),
                    self.config.session.as_ref().map(|_| resumed),
                );
            }
            (Call::Turn, Ok(started)) => self.turn = started["turn"]["id"].owned(),
            (Call::Steer(text), reply) => {
                if reply.is_err() {
                    self.late.push(text);
                }
                self.continue_or_finish(out);
            }
            (Call::Other, _) => {}
            (_, Err(error)) => out.fail(rpc::explain(error)),
        }
    }

    /// After a turn, starts another for the late follow-ups, or reports that every prompt is
    /// answered.
    fn continue_or_finish(&mut self, out: &mut Effects) {
        if !self.is_idle || self.rpc.awaits(|call| matches!(call, Call::Steer(_))) {
            return;
        }
        match &std::mem::take(&mut self.late)[..] {
            [] => out.push(Effect::Answered),
            late => self.prompt(&late.join("\n\n"), out),
        }
    }

    fn on_request(&self, id: &Value, method: &str, params: &Value) -> Option<ApprovalRequest> {
        let mut input = params.clone();
        let (kind, title) = match method {
            "item/commandExecution/requestApproval" => {
                (ApprovalKind::Tool, params["command"].text().into())
            }
            "item/fileChange/requestApproval" => {
                match self.edits.get(&item_key(params, &params["itemId"])) {
                    Some(item) => {
                        input.as_object_mut()?.insert("changes".into(), item["changes"].clone());
                        (ApprovalKind::Tool, format!("edit {}", paths(item)))
                    }
                    None => (ApprovalKind::Tool, "edit files that Codex has not named".into()),
                }
            }
            "item/tool/requestUserInput" => {
                (ApprovalKind::Question, adapter::questions(&params["questions"]))
            }
            "mcpServer/elicitation/request" => {
                (ApprovalKind::Tool, params["message"].text().into())
            }
            _ => return None,
        };
        Some(ApprovalRequest { key: id.clone(), method: method.into(), kind, title, input })
    }

    /// Handles a notification, and returns whether it is a known one.
    fn on_notification(&mut self, method: &str, params: &Value, out: &mut Effects) -> bool {
        // A subagent has a thread of its own, of which only the tools and the tokens count.
        let is_ours = params["threadId"].as_str() == self.thread.as_deref();
        match method {
            "item/agentMessage/delta" if is_ours => {
                self.has_streamed = true;
                out.text(params["delta"].text());
            }
            "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" if is_ours => {
                out.reasoning(params["delta"].text());
            }
            "item/started" => self.on_item_started(params, is_ours, out),
            "item/completed" => self.on_item_completed(params, is_ours, out),
            "turn/plan/updated" => out.plan(&params["plan"], "step"),
            "thread/tokenUsage/updated" => self.on_usage(params, is_ours, out),
            "thread/started" => {
                self.note_model(&params["thread"]["id"], &params["thread"]["model"])
            }
            "account/rateLimits/updated" => {
                let windows = ["primary", "secondary"].map(|key| limit(&params["rateLimits"][key]));
                windows.into_iter().flatten().for_each(|limit| out.report(Report::Limit(limit)));
            }
            "serverRequest/resolved" => out.push(Effect::Withdrawn(params["requestId"].clone())),
            "error" if params["willRetry"] != true => {}
            "error" if status(&params["error"]) == Some(401) => {
                out.push(Effect::Unauthorized(params["error"]["message"].text().into()));
            }
            "error" => out.push(Effect::Notice(format!(
                "codex is trying again: {}",
                params["error"]["message"].text()
            ))),
            "turn/completed" if !is_ours => {}
            "turn/completed" if params["turn"]["status"] == "completed" => {
                self.is_idle = true;
                self.continue_or_finish(out);
            }
            "turn/completed" => out.push(failed(&params["turn"]["error"])),
            _ => return IGNORED_PREFIXES.iter().any(|start| method.starts_with(start)),
        }
        true
    }

    fn on_usage(&mut self, params: &Value, is_ours: bool, out: &mut Effects) {
        let usage = &params["tokenUsage"];
        // A resume repeats the last report of an earlier turn, and a failed request repeats any.
        let is_earlier = is_ours && params["turnId"].as_str() != self.turn.as_deref();
        let own_model = self.model.clone();
        let thread = self.thread(&params["threadId"]);
        let before = std::mem::replace(&mut thread.total, usage["total"].clone());
        if is_earlier || before == usage["total"] {
            return;
        }
        let [input, output, read, written] =
            ["inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens"]
                .map(|key| usage["last"][key].count());
        let fresh = input.saturating_sub(read).saturating_sub(written);
        let model = thread.model.as_ref().unwrap_or(&own_model);
        out.push(Effect::Usage(Charge::of_request(model, [fresh, output, read, written])));
    }

    fn note_model(&mut self, thread: &Value, model: &Value) {
        if let Some(model) = model.owned().filter(|_| thread.as_str() != self.thread.as_deref()) {
            self.thread(thread).model = Some(model);
        }
    }

    fn thread(&mut self, id: &Value) -> &mut Thread {
        if self.threads.len() > MAX_THREADS {
            self.threads.clear();
        }
        self.threads.entry(id.text().into()).or_default()
    }

    fn on_item_started(&mut self, params: &Value, is_ours: bool, out: &mut Effects) {
        let item = &params["item"];
        let (name, title) = match item["type"].text() {
            "agentMessage" if is_ours => {
                self.has_streamed = false;
                return out.push(Effect::NewMessage);
            }
            "reasoning" => return out.push(Effect::Alive),
            _ if !is_tool(item) => return,
            "commandExecution" => ("shell", item["command"].text().into()),
            "fileChange" => {
                if self.edits.len() >= MAX_OPEN_EDITS {
                    self.edits.clear();
                }
                self.edits.insert(item_key(params, &item["id"]), item.clone());
                ("edit", paths(item))
            }
            kind => {
                (item["tool"].as_str().unwrap_or(kind), adapter::subject(item).unwrap_or_default())
            }
        };
        out.tool_call(&item["id"], name, title, item);
    }

    fn on_item_completed(&mut self, params: &Value, is_ours: bool, out: &mut Effects) {
        let item = &params["item"];
        self.edits.remove(&item_key(params, &item["id"]));
        for subagent in item["receiverThreadIds"].items().chain(item.get("agentThreadId")) {
            self.note_model(subagent, &item["model"]);
        }
        if is_tool(item) {
            let outputs = [
                &item["aggregatedOutput"],
                &item["error"]["message"],
                &item["result"]["content"][0]["text"],
            ];
            let failed = matches!(item["status"].text(), "failed" | "declined");
            out.tool_result(
                &item["id"],
                outputs.into_iter().find_map(Fields::owned).unwrap_or_default(),
                failed,
            );
        } else if is_ours && item["type"] == "agentMessage" && !self.has_streamed {
            out.text(item["text"].text());
        } else if !matches!(item["type"].text(), "agentMessage" | "userMessage" | "reasoning") {
            out.unknown(item.clone());
        }
    }
}

impl Adapter for Codex {
    fn configure(&self, command: &mut Command) {
        if self.config.mcp.as_ref().is_some_and(|mcp| !mcp.has_connectors) {
            command.args(["-c", "features.apps=false", "-c", "features.plugins=false"]);
        }
    }

    fn open(&mut self, out: &mut Effects) {
        let params = json!({ "clientInfo": { "name": "ac-agent", "version": VERSION } });
        self.rpc.call(Call::Initialize, "initialize", params, out);
    }

    fn receive(&mut self, message: Value, out: &mut Effects) {
        match self.rpc.classify(&message) {
            Incoming::Reply(call, reply) => self.on_reply(call, reply, out),
            Incoming::Request { id, method, params } => match self.on_request(id, method, params) {
                Some(request) => out.push(Effect::ApprovalRequested(request)),
                None => rpc::refuse(&message, out),
            },
            Incoming::Notification { method, params }
                if self.on_notification(method, params, out) => {}
            Incoming::Notification { .. } | Incoming::Other => out.unknown(message),
        }
    }

    fn takes_prompt(&self) -> bool {
        self.thread.is_some() && !self.rpc.awaits(|call| matches!(call, Call::Turn | Call::Other))
    }

    fn prompt(&mut self, text: &str, out: &mut Effects) {
        let mut params =
            json!({ "threadId": self.thread, "input": [{ "type": "text", "text": text }] });
        if std::mem::take(&mut self.is_idle) {
            params["effort"] = json!(self.config.effort);
            self.rpc.call(Call::Turn, "turn/start", params, out);
        } else {
            params["expectedTurnId"] = json!(self.turn);
            self.rpc.call(Call::Steer(text.into()), "turn/steer", params, out);
        }
    }

    fn decide(&mut self, request: &ApprovalRequest, decision: &Decision, out: &mut Effects) {
        let verdict = if decision.allow { "accept" } else { "decline" };
        let result = match &*request.method {
            "item/tool/requestUserInput" => {
                let answers = adapter::answers(&request.input["questions"], decision);
                let answers = answers
                    .map(|(question, text)| (question["id"].text(), json!({ "answers": [text] })));
                json!({ "answers": answers.collect::<Value>() })
            }
            "mcpServer/elicitation/request" => {
                json!({ "action": verdict, "content": decision.allow.then(|| json!({})) })
            }
            _ => json!({ "decision": verdict }),
        };
        out.send(rpc::reply(&request.key, result));
    }

    fn interrupt(&mut self, out: &mut Effects) {
        let params = json!({ "threadId": self.thread, "turnId": self.turn });
        self.rpc.call(Call::Other, "turn/interrupt", params, out);
    }
}

fn is_tool(item: &Value) -> bool {
    let kind = item["type"].text();
    kind.ends_with("ToolCall")
        || matches!(kind, "commandExecution" | "fileChange" | "imageView" | "webSearch")
}

fn item_key(params: &Value, id: &Value) -> [String; 2] {
    [&params["threadId"], id].map(|it| it.text().into())
}

fn paths(item: &Value) -> String {
    item["changes"].items().map(|change| change["path"].text()).collect::<Vec<_>>().join(", ")
}

fn limit(window: &Value) -> Option<Limit> {
    let name = format!("{}_minutes", window["windowDurationMins"].as_u64()?);
    let used = window["usedPercent"].as_f64().map(|percent| percent.round() as u32);
    let resets_at = window["resetsAt"].as_i64().map(|seconds| seconds.saturating_mul(1000));
    Some(Limit::new(ac_os::now(), name, used, resets_at))
}

fn failed(error: &Value) -> Effect {
    let parts =
        [&error["message"], &error["additionalDetails"]].into_iter().filter_map(Fields::owned);
    failure::of_model(status(error), &parts.collect::<Vec<_>>().join(": "))
}

fn status(error: &Value) -> Option<u64> {
    match &error["codexErrorInfo"] {
        Value::Object(info) => info.values().find_map(|it| it["httpStatusCode"].as_u64()),
        info if info == "unauthorized" => Some(401),
        info => matches!(info.text(), "usageLimitExceeded" | "rateLimitExceeded").then_some(429),
    }
}
