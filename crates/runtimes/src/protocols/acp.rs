//! The Agent Client Protocol, version 1.

use std::{collections::HashSet, process::Command, time::UNIX_EPOCH};

use ac_config::VERSION;
use ac_protocol::{
    coding::{ApprovalKind, Decision, Session, Usage},
    job::Permission,
};
use serde_json::{Value, json};

use super::{
    Protocol, rpc,
    rpc::{Incoming, Rpc},
};
use crate::{
    adapter,
    adapter::{Adapter, Ask, Charge, Effect, Effects, Fields, Probe, SessionConfig},
    failure,
};

const AUTHENTICATION_REQUIRED: i32 = -32000;
/// Enough of a turn's text to tell what went wrong.
const MAX_EXCUSE_BYTES: usize = 1024;
/// Tool calls that have had no result. Past this, the oldest are forgotten.
const MAX_OPEN_TOOLS: usize = 1024;

pub struct Acp {
    dialect: Protocol,
    brief: SessionConfig,
    rpc: Rpc<Call>,
    session: Option<String>,
    model: Option<String>,
    /// The session is being loaded, and this says whether any history has been replayed.
    replay: Option<bool>,
    /// There is no system prompt, so the instructions go before the next prompt.
    owes_instructions: bool,
    open_tools: HashSet<String>,
    said: String,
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
    pub fn new(dialect: Protocol, brief: SessionConfig) -> Self {
        Self {
            dialect,
            brief,
            rpc: Rpc::new(),
            session: None,
            model: None,
            replay: None,
            owes_instructions: true,
            open_tools: HashSet::new(),
            said: String::new(),
            total: Usage::default(),
        }
    }

    fn begin(&mut self, call: Call, out: &mut Effects) {
        let (method, session) = match call {
            Call::Load => ("session/load", self.brief.session.as_ref()),
            Call::Resume => ("session/resume", self.brief.session.as_ref()),
            _ => ("session/new", None),
        };
        self.replay = session.map(|_| false);
        let params = json!({ "sessionId": session, "cwd": self.brief.directory.to_string_lossy(), "mcpServers": [] });
        self.rpc.call(call, method, params, out);
    }

    fn on_initialized(&mut self, can: &Value, out: &mut Effects) {
        let has = |what: &str| can["sessionCapabilities"][what].is_object();
        match (self.brief.inquiry, &self.brief.session) {
            (Some(Probe::Sessions), _) if has("list") => {
                let params = json!({ "cwd": self.brief.directory.to_string_lossy() });
                self.rpc.call(Call::Sessions, "session/list", params, out);
            }
            (Some(Probe::Sessions), _) => out.fail("it cannot list its sessions"),
            // Only a load shows, by what it replays, that the history is there.
            (_, Some(_)) if can["loadSession"] == true => self.begin(Call::Load, out),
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
            if resumed { self.brief.session.clone() } else { opened["sessionId"].owned() };
        let Some(session) = session else { return out.fail("it gave its session no id") };
        for (category, value) in
            [("model", &self.brief.model), ("thought_level", &self.brief.effort)]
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
        self.model = self.brief.model.clone().or(current);
        self.owes_instructions = !(resumed && self.brief.is_briefed);
        out.ready(&session, self.model.clone(), self.brief.session.as_ref().map(|_| resumed));
        self.session = Some(session);
    }

    fn on_reply(&mut self, call: Call, reply: Result<&Value, &Value>, out: &mut Effects) {
        match (call, reply) {
            (_, Err(error)) if error["code"] == AUTHENTICATION_REQUIRED => {
                out.push(failure::of_model(Some(401), &rpc::explain(error)));
            }
            (Call::Initialize, Ok(agent)) => self.on_initialized(&agent["agentCapabilities"], out),
            (Call::Sessions, Ok(list)) => {
                let here = |it: &&Value| self.brief.directory.as_os_str() == it["cwd"].text();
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
        let (usage, said) = (&turn["usage"], std::mem::take(&mut self.said));
        let tokens = ["inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens"];
        let mut charge = Charge::of_request(
            self.model.as_deref().unwrap_or_default(),
            tokens.map(|key| usage[key].count()),
        );
        if self.dialect == Protocol::Hermes {
            // Its input includes what was cached.
            charge.usage.input_tokens =
                charge.usage.input_tokens.saturating_sub(charge.usage.cache_read_tokens);
            charge.usage = charge.usage.above(self.total);
            self.total += charge.usage;
            charge.usage.requests = 1;
        }
        let took_nothing = charge.usage.tokens() == 0;
        if !took_nothing {
            out.push(Effect::Spent(charge));
        }
        let is_excuse =
            self.dialect == Protocol::Hermes && (took_nothing || is_hermes_error(&said));
        out.push(match turn["stopReason"].text() {
            "end_turn" if is_excuse => failure::of_model(None, &said),
            "end_turn" => Effect::Answered,
            reason => failure::of_model(None, &format!("the model stopped early: {reason}")),
        });
    }

    fn on_update(&mut self, update: &Value, out: &mut Effects) {
        let (kind, text) = (update["sessionUpdate"].text(), update["content"]["text"].text());
        if let Some(has_replayed) = &mut self.replay {
            *has_replayed |= kind.ends_with("message_chunk");
            return;
        }
        match kind {
            "agent_message_chunk" => {
                let room = MAX_EXCUSE_BYTES.saturating_sub(self.said.len());
                self.said.push_str(&text[..text.floor_char_boundary(room)]);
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

    fn on_tool(&mut self, tool: &Value, out: &mut Effects) {
        let id = &tool["toolCallId"];
        if self.open_tools.len() >= MAX_OPEN_TOOLS {
            self.open_tools.clear();
        }
        if tool["sessionUpdate"] == "tool_call" && self.open_tools.insert(id.text().into()) {
            self.said.clear();
            let name = tool["kind"].as_str().unwrap_or("other");
            out.tool_call(id, name, tool["title"].text().into(), &tool["rawInput"]);
        }
        if matches!(tool["status"].text(), "completed" | "failed")
            && self.open_tools.remove(id.text())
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
        if self.dialect == Protocol::DeepseekHarness {
            let mode = match self.brief.permission {
                _ if !self.brief.is_on_its_honour() => "danger-full-access",
                Permission::ReadOnly => "read-only",
                Permission::WorkspaceWrite | Permission::FullAccess => "workspace-write",
            };
            command.env("DSH_PERMISSION_MODE", mode);
        }
    }

    fn open(&mut self, out: &mut Effects) {
        let client = json!({ "name": "ac-agent", "version": VERSION });
        let params =
            json!({ "protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client });
        self.rpc.call(Call::Initialize, "initialize", params, out);
    }

    fn receive(&mut self, message: Value, out: &mut Effects) {
        match self.rpc.sort(&message) {
            Incoming::Reply(call, reply) => self.on_reply(call, reply, out),
            Incoming::Request { id, method: method @ "session/request_permission", params } => {
                let tool = &params["toolCall"];
                let kind = if tool["kind"] == "switch_mode" {
                    ApprovalKind::Plan
                } else {
                    ApprovalKind::Tool
                };
                let title = tool["title"]
                    .owned()
                    .or_else(|| adapter::subject(&tool["rawInput"]))
                    .unwrap_or_default();
                out.push(Effect::Ask(Ask {
                    key: id.clone(),
                    method: method.into(),
                    kind,
                    title,
                    input: params.clone(),
                }));
            }
            Incoming::Request { .. } => rpc::refuse(&message, out),
            Incoming::Notification { method: "session/update", params } => {
                self.on_update(&params["update"], out)
            }
            Incoming::Notification { .. } | Incoming::Other => out.unknown(message),
        }
    }

    /// Agents differ on what a prompt in the middle of a turn means, so it waits for the end.
    fn takes_prompt(&self) -> bool {
        self.session.is_some() && !self.rpc.awaits(|_| true)
    }

    fn prompt(&mut self, text: &str, out: &mut Effects) {
        let instructions = &self.brief.instructions;
        let first = (std::mem::take(&mut self.owes_instructions) && !instructions.is_empty())
            .then(|| format!("<instructions>\n{instructions}\n</instructions>\n\n"));
        let block = json!({ "type": "text", "text": first.unwrap_or_default() + text });
        self.rpc.call(
            Call::Prompt,
            "session/prompt",
            json!({ "sessionId": self.session, "prompt": [block] }),
            out,
        );
    }

    fn decide(&mut self, ask: &Ask, decision: &Decision, out: &mut Effects) {
        // Never one that lasts: an answer is for one request.
        let kind = if decision.allow { "allow_once" } else { "reject_once" };
        let outcome = match ask.input["options"].items().find(|option| option["kind"] == kind) {
            Some(option) => json!({ "outcome": "selected", "optionId": option["optionId"] }),
            None => json!({ "outcome": "cancelled" }),
        };
        out.send(rpc::reply(&ask.key, json!({ "outcome": outcome })));
    }

    fn interrupt(&mut self, out: &mut Effects) {
        out.send(rpc::notification("session/cancel", json!({ "sessionId": self.session })));
    }
}

/// A request that fails after others of the turn have worked leaves only these words to tell by.
fn is_hermes_error(said: &str) -> bool {
    let has_status = |rest: &str| {
        rest.split_once(':').is_some_and(|(code, _)| matches!(code.parse(), Ok(400..600u16)))
    };
    said.strip_prefix("HTTP ").is_some_and(has_status) || said.starts_with("API call failed after ")
}

fn session(listed: &Value) -> Session {
    let time = humantime::parse_rfc3339_weak(listed["updatedAt"].text().trim_end_matches("+00:00"));
    let updated_at = time
        .ok()
        .and_then(|time| time.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok());
    Session::new(listed["sessionId"].text().into(), listed["title"].text().into(), updated_at)
}
