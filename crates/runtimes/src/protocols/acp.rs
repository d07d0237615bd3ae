//! The Agent Client Protocol, version 1.

use std::{collections::HashMap, process::Command};

use ac_config::VERSION;
use ac_protocol::coding::{ApprovalKind, Decision, Session, Usage};
use serde_json::{Value, json};

use super::{
    Protocol, rpc,
    rpc::{Incoming, Rpc},
};
use crate::{
    adapter,
    adapter::{Adapter, ApprovalRequest, Charge, Effect, Effects, Fields, Probe, SessionConfig},
    failure,
};

const AUTHENTICATION_REQUIRED: i32 = -32000;
/// How much of a turn's text is kept to recognise an error in it.
const MAX_TURN_TEXT_BYTES: usize = 1024;
/// The most tool calls to track in one turn. Past this, the finished ones are forgotten.
const MAX_TOOLS: usize = 1024;

pub struct Acp {
    protocol: Protocol,
    config: SessionConfig,
    rpc: Rpc<Call>,
    session: Option<String>,
    model: Option<String>,
    /// `Some` while the session is being loaded: whether any history has been replayed.
    replay: Option<bool>,
    /// There is no system prompt, so the instructions go before the next prompt.
    owes_instructions: bool,
    /// This turn's tool calls, and whether each awaits its result.
    tools: HashMap<String, bool>,
    /// The newest call's id and input, since Kimi's request for approval lacks the input.
    last_input: (Value, Value),
    turn_text: String,
    total: Usage,
}

enum Call {
    Initialize,
    Sessions,
    New,
    Load,
    Resume,
    Choose,
    Prompt,
}

impl Acp {
    pub fn new(protocol: Protocol, config: SessionConfig) -> Self {
        Self {
            protocol,
            config,
            rpc: Rpc::new(),
            session: None,
            model: None,
            replay: None,
            owes_instructions: true,
            tools: HashMap::new(),
            last_input: Default::default(),
            turn_text: String::new(),
            total: Usage::default(),
        }
    }

    fn begin(&mut self, call: Call, out: &mut Effects) {
        let (method, session) = match call {
            Call::Load => ("session/load", self.config.session.as_ref()),
            Call::Resume => ("session/resume", self.config.session.as_ref()),
            _ => ("session/new", None),
        };
        self.replay = session.map(|_| false);
        let params = json!({ "sessionId": session, "cwd": self.config.directory.to_string_lossy(), "mcpServers": [] });
        self.rpc.call(call, method, params, out);
    }

    fn on_initialized(&mut self, capabilities: &Value, out: &mut Effects) {
        let has = |what: &str| capabilities["sessionCapabilities"][what].is_object();
        match (self.config.probe, &self.config.session) {
            (Some(Probe::Sessions), _) if has("list") => {
                let params = json!({ "cwd": self.config.directory.to_string_lossy() });
                self.rpc.call(Call::Sessions, "session/list", params, out);
            }
            (Some(Probe::Sessions), _) => out.fail("it cannot list its sessions"),
            // Only a load shows, by what it replays, that the history is there.
            (_, Some(_)) if capabilities["loadSession"] == true => self.begin(Call::Load, out),
            (_, Some(_)) if has("resume") => self.begin(Call::Resume, out),
            _ => self.begin(Call::New, out),
        }
    }

    fn on_session(&mut self, opened: &Value, resumed: bool, out: &mut Effects) {
        let option =
            |category: &str| opened["configOptions"].items().find(|it| it["category"] == category);
        let listed = opened["models"]["availableModels"].items().map(|it| &it["modelId"]);
        let offered =
            option("model").into_iter().flat_map(|it| it["options"].items()).map(|it| &it["value"]);
        out.push(Effect::Models(listed.chain(offered).filter_map(Fields::owned).collect()));

        let session =
            if resumed { self.config.session.clone() } else { opened["sessionId"].owned() };
        let Some(session) = session else { return out.fail("it gave its session no id") };
        for (category, value) in
            [("model", &self.config.model), ("thought_level", &self.config.effort)]
        {
            match (option(category), value) {
                (_, None) => {}
                (Some(option), Some(value)) => {
                    let params =
                        json!({ "sessionId": session, "configId": option["id"], "value": value });
                    self.rpc.call(Call::Choose, "session/set_config_option", params, out);
                }
                (None, Some(model)) if category == "model" => {
                    let params = json!({ "sessionId": session, "modelId": model });
                    self.rpc.call(Call::Choose, "session/set_model", params, out);
                }
                (None, Some(_)) => {
                    out.push(Effect::Notice("this runtime has no setting for effort".into()))
                }
            }
        }
        let current = opened["models"]["currentModelId"]
            .owned()
            .or_else(|| option("model")?["currentValue"].owned());
        self.model = self.config.model.clone().or(current);
        self.owes_instructions = !(resumed && self.config.has_instructions);
        out.ready(&session, self.model.clone(), self.config.session.as_ref().map(|_| resumed));
        self.session = Some(session);
    }

    fn on_reply(&mut self, call: Call, reply: Result<&Value, &Value>, out: &mut Effects) {
        match (call, reply) {
            (_, Err(error)) if error["code"] == AUTHENTICATION_REQUIRED => {
                out.push(failure::of_model(Some(401), &rpc::explain(error)));
            }
            (Call::Initialize, Ok(agent)) => self.on_initialized(&agent["agentCapabilities"], out),
            (Call::Sessions, Ok(list)) => {
                let here = |it: &&Value| self.config.directory.as_os_str() == it["cwd"].text();
                out.push(Effect::Sessions(
                    list["sessions"].items().filter(here).map(session).collect(),
                ));
            }
            (Call::New, Ok(opened)) => self.on_session(opened, false, out),
            (call @ (Call::Load | Call::Resume), reply) => {
                match (reply, self.replay.take(), call) {
                    (Ok(opened), Some(true), _) | (Ok(opened), _, Call::Resume) => {
                        self.on_session(opened, true, out)
                    }
                    _ => self.begin(Call::New, out),
                }
            }
            (Call::Choose, Ok(_)) => {}
            (Call::Prompt, Ok(turn)) => self.on_turn_ended(turn, out),
            (Call::New | Call::Choose | Call::Prompt, Err(error)) => {
                out.push(failure::of_model(None, &rpc::explain(error)));
            }
            (Call::Initialize | Call::Sessions, Err(error)) => out.fail(rpc::explain(error)),
        }
    }

    fn on_turn_ended(&mut self, turn: &Value, out: &mut Effects) {
        let usage = &turn["usage"];
        let turn_text = std::mem::take(&mut self.turn_text);
        let tokens = ["inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens"];
        let mut charge = Charge::of_request(
            self.model.as_deref().unwrap_or_default(),
            tokens.map(|key| usage[key].count()),
        );
        if self.protocol == Protocol::Hermes {
            // Its input includes what was cached.
            charge.usage.input_tokens =
                charge.usage.input_tokens.saturating_sub(charge.usage.cache_read_tokens);
            charge.usage = charge.usage.above(self.total);
            self.total += charge.usage;
            charge.usage.requests = 1;
        }
        self.tools.clear();
        let used_no_tokens = charge.usage.tokens() == 0;
        // Gemini CLI chooses among models by itself, and counts each here.
        let by_model = turn["_meta"]["quota"]["model_usage"].items().map(|it| {
            let [input, output] =
                ["input_tokens", "output_tokens"].map(|key| it["token_count"][key].count());
            Charge::of_request(it["model"].text(), [input, output, 0, 0])
        });
        let mut charges: Vec<_> = by_model.collect();
        let is_failure = match self.protocol {
            Protocol::Hermes => used_no_tokens || is_hermes_error(&turn_text),
            // Kimi reports nothing of a failed request, and just ends its turn.
            _ => used_no_tokens && charges.is_empty() && turn_text.is_empty(),
        };
        match &mut charges[..] {
            [] if used_no_tokens && is_failure => {}
            [] => charges.push(charge),
            [only] if !used_no_tokens => only.usage = charge.usage,
            _ => {}
        }
        charges.into_iter().for_each(|charge| out.push(Effect::Usage(charge)));
        out.push(match turn["stopReason"].text() {
            "end_turn" if is_failure => failure::of_model(None, &turn_text),
            "end_turn" => Effect::Answered,
            reason => failure::of_model(None, &format!("the model stopped early: {reason}")),
        });
    }

    fn on_update(&mut self, update: &Value, out: &mut Effects) {
        let kind = update["sessionUpdate"].text();
        let text = update["content"]["text"].text();
        if let Some(has_replayed) = &mut self.replay {
            *has_replayed |= kind.ends_with("message_chunk");
            return;
        }
        match kind {
            "agent_message_chunk" => {
                let room = MAX_TURN_TEXT_BYTES.saturating_sub(self.turn_text.len());
                self.turn_text.push_str(&text[..text.floor_char_boundary(room)]);
                out.text(text);
            }
            "agent_thought_chunk" => out.reasoning(text),
            "tool_call" | "tool_call_update" => self.on_tool(update, out),
            "plan" => out.plan(&update["entries"], "content"),
            "available_commands_update"
            | "config_option_update"
            | "current_mode_update"
            | "session_info_update"
            | "usage_update"
            | "user_message_chunk" => {}
            _ => out.unknown(update.clone()),
        }
    }

    /// Reports a tool call at its first mention. Gemini CLI never announces one that needs approval.
    fn open_tool(&mut self, tool: &Value, out: &mut Effects) {
        let id = &tool["toolCallId"];
        if self.tools.len() >= MAX_TOOLS {
            self.tools = self.tools.drain().filter(|it| it.1).take(MAX_TOOLS / 2).collect();
        }
        // Some runtimes use an id again once its call has finished.
        let is_new = match self.tools.get(id.text()) {
            Some(is_open) => !is_open && tool["sessionUpdate"] == "tool_call",
            None => true,
        };
        if is_new {
            self.tools.insert(id.text().into(), true);
            self.turn_text.clear();
            let name = tool["kind"].as_str().unwrap_or("other");
            let input = input_of(tool);
            out.tool_call(id, name, title_of(tool, &input), &input);
        }
    }

    fn on_tool(&mut self, tool: &Value, out: &mut Effects) {
        let id = &tool["toolCallId"];
        self.open_tool(tool, out);
        if let input @ Value::Object(_) = input_of(tool) {
            self.last_input = (id.clone(), input);
        }
        if matches!(tool["status"].text(), "completed" | "failed")
            && self.tools.insert(id.text().into(), false) == Some(true)
        {
            let parts = tool["content"]
                .items()
                .filter_map(|it| it["content"]["text"].owned().or_else(|| it["path"].owned()));
            let output =
                tool["rawOutput"].owned().unwrap_or_else(|| parts.collect::<Vec<_>>().join("\n"));
            out.tool_result(id, output, tool["status"] == "failed");
        }
    }
}

impl Adapter for Acp {
    fn configure(&self, command: &mut Command) {
        if let Some(mcp) = self.config.mcp.as_ref().filter(|_| self.protocol == Protocol::Gemini) {
            // An empty list would allow all, so it begins with a name that no server has.
            let names = ["-"].into_iter().chain(mcp.on.iter().map(String::as_str));
            command.args(names.map(|name| format!("--allowed-mcp-server-names={name}")));
        }
    }

    fn open(&mut self, out: &mut Effects) {
        let client = json!({ "name": "ac-agent", "version": VERSION });
        let params =
            json!({ "protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client });
        self.rpc.call(Call::Initialize, "initialize", params, out);
    }

    fn receive(&mut self, message: Value, out: &mut Effects) {
        match self.rpc.classify(&message) {
            Incoming::Reply(call, reply) => self.on_reply(call, reply, out),
            Incoming::Request { id, method: method @ "session/request_permission", params } => {
                let tool = &params["toolCall"];
                // Hermes gives its requests ids that no call has.
                if self.protocol != Protocol::Hermes {
                    self.open_tool(tool, out);
                }
                let kind = if tool["kind"] == "switch_mode" {
                    ApprovalKind::Plan
                } else {
                    ApprovalKind::Tool
                };
                let (last, last_input) = &self.last_input;
                let mut input = params.clone();
                let mut title = title_of(tool, &tool["rawInput"]);
                if tool["rawInput"].is_null() && tool.is_object() && tool["toolCallId"] == *last {
                    title = title_of(tool, last_input);
                    input["toolCall"]["rawInput"] = last_input.clone();
                }
                out.push(Effect::ApprovalRequested(ApprovalRequest {
                    key: id.clone(),
                    method: method.into(),
                    kind,
                    title,
                    input,
                }));
            }
            Incoming::Request { .. } => rpc::refuse(&message, out),
            Incoming::Notification { method: "session/update", params } => {
                self.on_update(&params["update"], out)
            }
            Incoming::Notification { .. } | Incoming::Other => out.unknown(message),
        }
    }

    /// Runtimes differ on what a prompt in the middle of a turn means, so a prompt waits for the
    /// turn's end.
    fn takes_prompt(&self) -> bool {
        self.session.is_some() && !self.rpc.awaits(|_| true)
    }

    fn prompt(&mut self, text: &str, out: &mut Effects) {
        let instructions = &self.config.instructions;
        let owes_instructions = std::mem::take(&mut self.owes_instructions);
        let text = if owes_instructions && !instructions.is_empty() {
            format!("<instructions>\n{instructions}\n</instructions>\n\n{text}")
        } else {
            text.to_owned()
        };
        let block = json!({ "type": "text", "text": text });
        self.rpc.call(
            Call::Prompt,
            "session/prompt",
            json!({ "sessionId": self.session, "prompt": [block] }),
            out,
        );
    }

    fn decide(&mut self, request: &ApprovalRequest, decision: &Decision, out: &mut Effects) {
        // Never choose an "always" option: an answer is for one request.
        let kind = if decision.allow { "allow_once" } else { "reject_once" };
        let outcome = match request.input["options"].items().find(|option| option["kind"] == kind) {
            Some(option) => json!({ "outcome": "selected", "optionId": option["optionId"] }),
            None => json!({ "outcome": "cancelled" }),
        };
        out.send(rpc::reply(&request.key, json!({ "outcome": outcome })));
    }

    fn interrupt(&mut self, out: &mut Effects) {
        out.send(rpc::notification("session/cancel", json!({ "sessionId": self.session })));
    }
}

/// Until a call has begun to run, Kimi gives its input only as the text of its content.
fn input_of(tool: &Value) -> Value {
    let in_content = || serde_json::from_str(tool["content"][0]["content"]["text"].text()).ok();
    tool.get("rawInput").cloned().or_else(in_content).unwrap_or_default()
}

/// A title that is only the tool's name gets what the tool works on.
fn title_of(tool: &Value, input: &Value) -> String {
    let title = tool["title"].text();
    match adapter::subject(input).filter(|subject| !title.contains(' ') && subject != title) {
        Some(subject) => format!("{title} {subject}").trim_start().into(),
        None => title.into(),
    }
}

/// Recognises an error in Hermes's text. If earlier requests of the turn worked, nothing else shows
/// it.
fn is_hermes_error(turn_text: &str) -> bool {
    let has_status = |rest: &str| {
        rest.split_once(':').is_some_and(|(code, _)| matches!(code.parse(), Ok(400..600u16)))
    };
    turn_text.strip_prefix("HTTP ").is_some_and(has_status)
        || turn_text.starts_with("API call failed after ")
}

fn session(listed: &Value) -> Session {
    let time = humantime::parse_rfc3339_weak(listed["updatedAt"].text().trim_end_matches("+00:00"));
    let updated_at = time.ok().map(ac_protocol::timestamp);
    Session::new(listed["sessionId"].text().into(), listed["title"].text().into(), updated_at)
}
