//! Claude Code's `stream-json`.

use std::{path::PathBuf, process::Command};

use ac_logins::McpServers;
use ac_protocol::coding::{ApprovalKind, Decision, Limit, Report};
use serde_json::{Map, Value, json};

use crate::{
    adapter,
    adapter::{Adapter, ApprovalRequest, Charge, Effect, Effects, Fields, SessionConfig},
    checkout, failure,
};

/// Without the last, a repository's own allow rules, hooks and servers would apply.
const FLAGS: [&str; 9] = [
    "--print",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--verbose",
    "--include-partial-messages",
    "--replay-user-messages",
    "--permission-prompt-tool=stdio",
    "--permission-mode=default",
    "--setting-sources=user",
];
const OPENING: &str = "open";

pub struct Claude {
    config: SessionConfig,
    is_open: bool,
    session: Option<String>,
    /// How many prompts it has not echoed yet. One that arrives in the middle of a turn may join
    /// that turn.
    unechoed: usize,
    has_echoed: bool,
    /// The message that is being streamed, with its usage so far.
    streaming: Value,
    /// Its own name for what went wrong with the model.
    error: String,
}

impl Claude {
    pub fn new(config: SessionConfig) -> Self {
        Self {
            config,
            is_open: false,
            session: None,
            unechoed: 0,
            has_echoed: false,
            streaming: Value::Null,
            error: String::new(),
        }
    }

    fn on_opened(&mut self, response: &Value, out: &mut Effects) {
        if response["subtype"] != "success" {
            return out.fail(response["error"].text());
        }
        self.is_open = true;
        let models = response["response"]["models"].items().filter_map(|it| it["value"].owned());
        out.push(Effect::Models(models.collect()));
    }

    fn on_request(message: Value, out: &mut Effects) {
        let key = message["request_id"].clone();
        let request = &message["request"];
        if request["subtype"] != "can_use_tool" {
            let response = json!({ "subtype": "error", "request_id": key, "error": "this client does not offer that" });
            out.send(json!({ "type": "control_response", "response": response }));
            return out.unknown(message);
        }
        let tool = request["tool_name"].text();
        let input = request["input"].clone();
        let (kind, title) = match tool {
            "AskUserQuestion" => (ApprovalKind::Question, adapter::questions(&input["questions"])),
            "ExitPlanMode" => (ApprovalKind::Plan, input["plan"].text().into()),
            _ => (
                ApprovalKind::Tool,
                format!("{tool} {}", adapter::subject(&input).unwrap_or_else(|| input.to_string())),
            ),
        };
        out.push(Effect::ApprovalRequested(ApprovalRequest {
            key,
            method: tool.into(),
            kind,
            title,
            input,
        }));
    }

    fn on_system(&mut self, message: Value, out: &mut Effects) {
        match message["subtype"].text() {
            // It is repeated for each turn, and names another session after `/clear`.
            "init" if self.session.as_deref() == message["session_id"].as_str() => {}
            "init" => {
                let session = message["session_id"].text();
                let is_first = self.session.replace(session.into()).is_none();
                let resumed = self
                    .config
                    .session
                    .as_ref()
                    .filter(|_| is_first)
                    .map(|wanted| wanted == session);
                out.ready(session, message["model"].owned(), resumed);
            }
            "api_retry" if message["error_status"] == 401 => {
                out.push(Effect::Unauthorized("the provider refused its login or key".into()));
            }
            "api_retry" => {
                let delay = message["retry_delay_ms"].as_f64().unwrap_or_default() as i64;
                out.push(failure::of_retry(
                    ac_os::now().saturating_add(delay),
                    message["error"].text(),
                ));
            }
            "hook_response" if message["outcome"] == "error" => out.push(Effect::Notice(format!(
                "claude's hook {} failed: {:.300}",
                message["hook_name"].text(),
                message["stderr"].text().trim()
            ))),
            "hook_started" | "hook_progress" | "hook_response" => {}
            "status" | "task_started" | "task_progress" | "task_updated" | "task_notification" => {}
            _ => out.unknown(message),
        }
    }

    fn on_stream(&mut self, event: &Value, out: &mut Effects) {
        out.push(Effect::Alive);
        match (event["type"].text(), event["delta"]["type"].text()) {
            ("message_start", _) => {
                self.streaming = event["message"].clone();
                out.push(Effect::NewMessage);
            }
            (_, "text_delta") => out.text(event["delta"]["text"].text()),
            (_, "thinking_delta") => out.reasoning(event["delta"]["thinking"].text()),
            ("message_delta", _) => {
                let tokens = [
                    "input_tokens",
                    "output_tokens",
                    "cache_read_input_tokens",
                    "cache_creation_input_tokens",
                ]
                .map(|key| event["usage"][key].count().max(self.streaming["usage"][key].count()));
                let long_cache =
                    |usage: &Value| usage["cache_creation"]["ephemeral_1h_input_tokens"].count();
                out.push(Effect::Usage(Charge {
                    long_cache_tokens: long_cache(&event["usage"])
                        .max(long_cache(&self.streaming["usage"])),
                    ..Charge::of_request(self.streaming["model"].text(), tokens)
                }));
            }
            _ => {}
        }
    }

    fn on_assistant(&mut self, line: &Value, out: &mut Effects) {
        let message = &line["message"];
        if let Some(error) = line["error"].owned() {
            self.error = error;
            return;
        }
        // A subagent's words come back as its tool's result.
        let is_new = message["id"] != self.streaming["id"] && line["parent_tool_use_id"].is_null();
        for block in message["content"].items() {
            match block["type"].text() {
                "text" if is_new => {
                    out.push(Effect::NewMessage);
                    out.text(block["text"].text());
                }
                "thinking" if is_new => out.reasoning(block["thinking"].text()),
                "tool_use" => {
                    let name = block["name"].text();
                    let input = &block["input"];
                    out.tool_call(
                        &block["id"],
                        name,
                        adapter::subject(input).unwrap_or_default(),
                        input,
                    );
                    if name == "TodoWrite" {
                        out.plan(&input["todos"], "content");
                    }
                }
                _ => {}
            }
        }
    }

    fn on_user(&mut self, line: &Value, out: &mut Effects) {
        if line["isReplay"] == true {
            self.unechoed = self.unechoed.saturating_sub(1);
            self.has_echoed = true;
        }
        for block in line["message"]["content"].items().filter(|it| it["type"] == "tool_result") {
            let content = &block["content"];
            let parts =
                || content.items().map(|it| it["text"].text()).collect::<Vec<_>>().join("\n");
            out.tool_result(
                &block["tool_use_id"],
                content.owned().unwrap_or_else(parts),
                block["is_error"] == true,
            );
        }
    }

    fn on_result(&mut self, result: &Value, out: &mut Effects) {
        let errors = result["errors"].items().map(Fields::text).collect::<Vec<_>>().join("; ");
        if self.session.is_none() && errors.starts_with("No conversation found") {
            return out.push(Effect::SessionMissing);
        }
        // Its other totals go back to the start of the session, even across a resume.
        let totals = result["model_usage_since_last_result"].as_object().into_iter().flatten();
        let charge = |(model, total): (&String, &Value)| {
            let tokens =
                ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"];
            let charge = Charge::of_request(model, tokens.map(|key| total[key].count()));
            Charge { cost: total["costUSD"].as_f64(), ..charge }
        };
        out.push(Effect::TurnTotals(totals.map(charge).collect()));
        // A slash command is not echoed.
        if !std::mem::take(&mut self.has_echoed) {
            self.unechoed = self.unechoed.saturating_sub(1);
        }
        // A failure's subtype can be `success`.
        if result["is_error"] == true || result["subtype"] != "success" {
            let status = match &*self.error {
                "authentication_failed" => Some(401),
                "billing_error" | "rate_limit" => Some(429),
                _ => result["api_error_status"].as_u64(),
            };
            out.push(failure::of_model(status, &result["result"].owned().unwrap_or(errors)));
        } else if self.unechoed == 0 {
            out.push(Effect::Answered);
        }
    }
}

impl Adapter for Claude {
    fn configure(&self, command: &mut Command) {
        let SessionConfig { directory, model, effort, session, extra_dirs, .. } = &self.config;
        command.args(FLAGS).arg("--add-dir").arg(directory).args(&extra_dirs.folders);
        if let Some(plugin) = &extra_dirs.plugin {
            command.arg("--plugin-dir").arg(plugin);
        }
        for (flag, value) in [("model", model), ("effort", effort), ("resume", session)] {
            command.args(value.as_ref().map(|value| format!("--{flag}={value}")));
        }
        if session.is_some() {
            command.arg("--system-prompt-snapshot=off");
        }
        if self.config.may_only_read() {
            command.arg("--tools=Read,Glob,Grep");
        }
        if self.config.is_offline {
            command.arg("--disallowedTools=WebFetch,WebSearch");
        }
        let mut settings = Map::new();
        if self.config.is_confined {
            // Its own sandbox cannot start inside ours.
            settings.insert("sandbox".into(), json!({ "enabled": false }));
        }
        if let Some(mcp) = &self.config.mcp {
            settings.extend([mcp_setting(mcp)]);
            command.env("ENABLE_CLAUDEAI_MCP_SERVERS", mcp.has_connectors.to_string());
        }
        if self.config.is_trusted {
            let text = checkout::read(directory, ".claude/settings.json").unwrap_or_default();
            let mut own: Map<_, _> = serde_json::from_str(&text).unwrap_or_default();
            settings.extend(own.remove_entry("hooks"));
        }
        if !extra_dirs.folders.is_empty() {
            // A CLAUDE.md there would reach the model unmasked, and past every cap.
            let all_below = |folder: &PathBuf| format!("{}/**", folder.display());
            settings.insert(
                "claudeMdExcludes".into(),
                extra_dirs.folders.iter().map(all_below).collect(),
            );
        }
        if !settings.is_empty() {
            command.arg(format!("--settings={}", Value::Object(settings)));
        }
        // With these, CLAUDE.md is read all the same, and a prompt's result comes after all its work.
        command.env("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", "1");
        command.env("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
    }

    fn open(&mut self, out: &mut Effects) {
        let request =
            json!({ "subtype": "initialize", "appendSystemPrompt": self.config.instructions });
        out.send(json!({ "type": "control_request", "request_id": OPENING, "request": request }));
    }

    fn receive(&mut self, message: Value, out: &mut Effects) {
        match message["type"].text() {
            "control_response" if message["response"]["request_id"] == OPENING => {
                self.on_opened(&message["response"], out);
            }
            "control_request" => Self::on_request(message, out),
            "control_cancel_request" => out.push(Effect::Withdrawn(message["request_id"].clone())),
            "system" => self.on_system(message, out),
            "stream_event" if message["parent_tool_use_id"].is_null() => {
                self.on_stream(&message["event"], out);
            }
            "assistant" => self.on_assistant(&message, out),
            "user" => self.on_user(&message, out),
            "result" => self.on_result(&message, out),
            "rate_limit_event" => report_limits(&message["rate_limit_info"], out),
            "control_response" | "keep_alive" | "stream_event" | "tool_progress" => {}
            _ => out.unknown(message),
        }
    }

    fn takes_prompt(&self) -> bool {
        self.is_open
    }

    fn prompt(&mut self, text: &str, out: &mut Effects) {
        self.unechoed += 1;
        out.send(json!({ "type": "user", "message": { "role": "user", "content": text } }));
    }

    fn decide(&mut self, request: &ApprovalRequest, decision: &Decision, out: &mut Effects) {
        let mut input = request.input.clone();
        if let (ApprovalKind::Question, Some(fields)) = (&request.kind, input.as_object_mut()) {
            let answers = adapter::answers(&request.input["questions"], decision);
            let answers = answers.map(|(question, answer)| (question["question"].text(), answer));
            fields.insert("answers".into(), answers.collect());
        }
        let verdict = if decision.allow {
            json!({ "behavior": "allow", "updatedInput": input })
        } else {
            json!({ "behavior": "deny", "message": adapter::reason(decision) })
        };
        let response =
            json!({ "subtype": "success", "request_id": request.key, "response": verdict });
        out.send(json!({ "type": "control_response", "response": response }));
    }

    fn passes_reasons(&self) -> bool {
        true
    }

    fn interrupt(&mut self, out: &mut Effects) {
        let request = json!({ "subtype": "interrupt" });
        out.send(json!({ "type": "control_request", "request_id": "stop", "request": request }));
    }
}

/// A list of the allowed servers also keeps out those of plugins, but it cannot name a connector.
fn mcp_setting(mcp: &McpServers) -> (String, Value) {
    let (setting, names) = match mcp.has_connectors {
        true => ("deniedMcpServers", &mcp.off),
        false => ("allowedMcpServers", &mcp.on),
    };
    let is_plain =
        |name: &&String| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let entries = names.iter().filter(is_plain).map(|name| json!({ "serverName": name }));
    (setting.into(), entries.collect())
}

/// Reports each of a subscription's windows. The one that is named at the top may not be among them.
fn report_limits(info: &Value, out: &mut Effects) {
    let mut windows = info["unifiedWindows"].as_object().cloned().unwrap_or_default();
    if let Some(name) = info["rateLimitType"].owned() {
        let window = windows.entry(name).or_insert_with(|| info.clone());
        if info["status"] == "rejected" && info["isUsingOverage"] != true && window.is_object() {
            window["utilization"] = 1.into();
        }
    }
    for (name, window) in windows {
        let used = window["utilization"].as_f64().map(|part| (part * 100.0).round() as u32);
        let resets_at = window["resetsAt"].as_i64().map(|seconds| seconds.saturating_mul(1000));
        out.report(Report::Limit(Limit::new(ac_os::now(), name, used, resets_at)));
    }
}
