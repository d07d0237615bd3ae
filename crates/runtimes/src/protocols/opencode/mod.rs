//! OpenCode's server. Its `run` cannot be asked for approval, and its `acp` counts only the tokens
//! of a turn's last request.
//!
//! [`http`] presents the server as JSON-RPC: a method is a verb and a path, and an event is a
//! notification.

pub mod http;

use std::{collections::HashMap, process::Command};

use ac_protocol::{
    coding::{ApprovalKind, Approvals, Decision, Session},
    job::Permission,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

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

/// Events that say nothing of the work, or repeat what others say.
const IGNORED_PREFIXES: [&str; 12] = [
    "catalog.",
    "file.",
    "installation.",
    "integration.",
    "lsp.",
    "message.",
    "plugin.",
    "project.",
    "reference.",
    "server.",
    "session.",
    "vcs.",
];
const SETTINGS_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
/// Past this many parts and messages in one turn, those so far are forgotten.
const MAX_REMEMBERED: usize = 100_000;

pub struct OpenCode {
    config: SessionConfig,
    rpc: Rpc<Call>,
    session: Option<String>,
    is_busy: bool,
    /// The model has ended this turn itself.
    has_concluded: bool,
    /// The model of each of this turn's replies, by message.
    models: HashMap<String, String>,
    parts: HashMap<String, Part>,
}

enum Call {
    Models,
    Sessions,
    /// The two that find the model and its price, for a job with a budget in dollars.
    Settings,
    Prices,
    Find,
    Create,
    Prompt,
    /// A round trip that gives an error which follows the turn's end time to arrive.
    Pause,
    Other,
}

/// What has been reported of a part of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Text { bytes: usize, is_reasoning: bool },
    Running,
    Finished,
}

impl OpenCode {
    pub fn new(config: SessionConfig) -> Self {
        Self {
            config,
            rpc: Rpc::new(),
            session: None,
            is_busy: false,
            has_concluded: false,
            models: HashMap::new(),
            parts: HashMap::new(),
        }
    }

    fn permissions(&self) -> Map<String, Value> {
        let config = &self.config;
        let changing = match config.permission {
            Permission::ReadOnly if config.is_self_enforced() => Some("deny"),
            _ => (config.approvals != Approvals::Auto).then_some("ask"),
        };
        let fetching = if config.is_offline { Some("deny") } else { changing };
        let rules = [
            ("bash", changing),
            ("edit", changing),
            ("webfetch", fetching),
            ("websearch", fetching),
        ];
        rules.into_iter().filter_map(|(tool, action)| Some((tool.into(), action?.into()))).collect()
    }

    /// A session's rules come after those of a trusted repository's settings.
    fn rules(&self) -> Value {
        let rule = |(tool, action)| json!({ "permission": tool, "pattern": "*", "action": action });
        if self.config.is_trusted {
            self.permissions().into_iter().map(rule).collect()
        } else {
            json!([])
        }
    }

    fn create(&mut self, out: &mut Effects) {
        // With no title, it would spend a request on making one up.
        let params = json!({ "title": "ac-agent job", "permission": self.rules() });
        self.rpc.call(Call::Create, "POST /session", params, out);
    }

    fn on_connected(&mut self, out: &mut Effects) {
        let (call, path) = match (self.config.probe, &self.config.session) {
            (Some(Probe::Models), _) => (Call::Models, "config/providers".into()),
            (Some(Probe::Sessions), _) => {
                let directory = escape(&self.config.directory.to_string_lossy());
                (
                    Call::Sessions,
                    format!("session?roots=true&limit={MAX_SESSIONS}&directory={directory}"),
                )
            }
            (None, _) if self.config.needs_price => (Call::Settings, "config".into()),
            (None, Some(session)) => (Call::Find, format!("session/{}", escape(session))),
            (None, None) => return self.create(out),
        };
        self.rpc.call(call, &format!("GET /{path}"), Value::Null, out);
    }

    fn on_reply(&mut self, call: Call, reply: Result<&Value, &Value>, out: &mut Effects) {
        match (call, reply) {
            (Call::Models, Ok(config)) => {
                let models = config["providers"].items().flat_map(|provider| {
                    let names = provider["models"].as_object().into_iter().flat_map(Map::keys);
                    names.map(|name| format!("{}/{name}", provider["id"].text()))
                });
                out.push(Effect::Models(models.collect()));
            }
            (Call::Sessions, Ok(list)) => {
                let session = |it: &Value| {
                    Session::new(
                        it["id"].text().into(),
                        it["title"].text().into(),
                        it["time"]["updated"].as_i64(),
                    )
                };
                out.push(Effect::Sessions(list.items().map(session).collect()));
            }
            (Call::Settings, Ok(settings)) => {
                self.config.model = self.config.model.take().or(settings["model"].owned());
                self.rpc.call(Call::Prices, "GET /config/providers", Value::Null, out);
            }
            (Call::Prices, Ok(config)) => {
                let named = self.config.model.as_deref().and_then(|it| it.split_once('/'));
                let (provider, model) = named.unwrap_or_default();
                let provider = config["providers"].items().find(|it| it["id"] == provider);
                if provider
                    .is_some_and(|it| it["models"][model]["cost"]["output"].as_f64() > Some(0.0))
                {
                    out.push(Effect::HasPrice);
                }
                self.config.needs_price = false;
                self.on_connected(out);
            }
            (Call::Find, Err(error)) if error["code"] == 404 => self.create(out),
            (call @ (Call::Find | Call::Create), Ok(session)) => {
                let id = session["id"].text();
                let resumed = matches!(call, Call::Find);
                if resumed && self.config.is_trusted {
                    let method = format!("PATCH /session/{}", escape(id));
                    self.rpc.call(
                        Call::Prompt,
                        &method,
                        json!({ "permission": self.rules() }),
                        out,
                    );
                }
                self.session = Some(id.into());
                out.ready(
                    id,
                    self.config.model.clone(),
                    self.config.session.as_ref().map(|_| resumed),
                );
            }
            (Call::Pause, _) => out.fail("opencode ended its turn without an answer"),
            (Call::Prompt, Ok(_)) | (Call::Other, _) => {}
            (_, Err(error)) => out.fail(rpc::explain(error)),
        }
    }

    /// Handles an event, and returns whether it is a known one.
    fn on_event(&mut self, name: &str, event: &Value, out: &mut Effects) -> bool {
        // A subagent has a session of its own, of which only the tools, requests and tokens count.
        let is_ours = event["sessionID"].as_str() == self.session.as_deref();
        let request = |kind, title| {
            Effect::ApprovalRequested(ApprovalRequest {
                key: event["id"].clone(),
                method: name.into(),
                kind,
                title,
                input: event.clone(),
            })
        };
        if self.models.len() + self.parts.len() > MAX_REMEMBERED {
            self.models.clear();
            self.parts.clear();
        }
        match name {
            "server.connected" => self.on_connected(out),
            "message.updated" if event["info"]["role"] == "assistant" => {
                let [id, provider, model] =
                    ["id", "providerID", "modelID"].map(|key| event["info"][key].text());
                self.models.insert(id.into(), format!("{provider}/{model}"));
            }
            "message.part.updated" => self.on_part(&event["part"], is_ours, out),
            "message.part.delta" => {
                self.on_text(event["partID"].text(), event["delta"].text(), out)
            }
            "todo.updated" => out.plan(&event["todos"], "content"),
            "permission.asked" => {
                let patterns =
                    || event["patterns"].items().map(Fields::text).collect::<Vec<_>>().join(", ");
                let subject = adapter::subject(&event["metadata"]).unwrap_or_else(patterns);
                out.push(request(
                    ApprovalKind::Tool,
                    format!("{} {subject}", event["permission"].text()),
                ));
            }
            "question.asked" => {
                out.push(request(ApprovalKind::Question, adapter::questions(&event["questions"])))
            }
            "permission.replied" | "question.replied" | "question.rejected" => {
                out.push(Effect::Withdrawn(event["requestID"].clone()));
            }
            "session.status" if event["status"]["type"] == "retry" => {
                let retry_at = event["status"]["next"].as_f64().unwrap_or_default() as i64;
                out.push(failure::of_retry(retry_at, event["status"]["message"].text()));
            }
            // It compacts the session and goes on.
            "session.error" if event["error"]["name"] == "ContextOverflowError" => {}
            "session.error" if is_ours => {
                let name = event["error"]["name"].text();
                let data = &event["error"]["data"];
                let status =
                    data["statusCode"].as_u64().or((name == "ProviderAuthError").then_some(401));
                out.push(failure::of_model(status, data["message"].as_str().unwrap_or(name)));
            }
            "session.idle" if is_ours && self.is_busy && !self.has_concluded => {
                self.rpc.call(Call::Pause, "GET /session/status", Value::Null, out);
            }
            "session.idle" if is_ours && std::mem::take(&mut self.is_busy) => {
                self.models.clear();
                self.parts.clear();
                out.push(Effect::Answered);
            }
            _ => return IGNORED_PREFIXES.iter().any(|start| name.starts_with(start)),
        }
        true
    }

    fn on_part(&mut self, part: &Value, is_ours: bool, out: &mut Effects) {
        let Some(model) = self.models.get(part["messageID"].text()) else { return };
        let id = part["id"].text();
        let state = &part["state"];
        let known = self.parts.get(id).copied();
        match part["type"].text() {
            kind @ ("text" | "reasoning") if is_ours => {
                if known.is_none() {
                    out.push(Effect::NewMessage);
                    self.parts.insert(
                        id.into(),
                        Part::Text { bytes: 0, is_reasoning: kind == "reasoning" },
                    );
                }
                let reported = if let Some(Part::Text { bytes, .. }) = known { bytes } else { 0 };
                self.on_text(id, part["text"].text().get(reported..).unwrap_or_default(), out);
            }
            "tool" if state["status"] == "pending" => out.push(Effect::Alive),
            _ if known == Some(Part::Finished) => {}
            "tool" => {
                let call = &part["callID"];
                let input = &state["input"];
                if known.is_none() {
                    out.tool_call(
                        call,
                        part["tool"].text(),
                        adapter::subject(input).unwrap_or_default(),
                        input,
                    );
                }
                let is_running = state["status"] == "running";
                if !is_running {
                    let output = state["output"].owned().or_else(|| state["error"].owned());
                    let failed =
                        state["status"] == "error" || state["metadata"]["exit"].count() != 0;
                    out.tool_result(call, output.unwrap_or_default(), failed);
                }
                self.parts
                    .insert(id.into(), if is_running { Part::Running } else { Part::Finished });
            }
            "step-finish" => {
                self.has_concluded |= is_ours && part["reason"] != "tool-calls";
                let tokens = &part["tokens"];
                let cache = &tokens["cache"];
                let output = tokens["output"].count().saturating_add(tokens["reasoning"].count());
                let charge = Charge::of_request(
                    model,
                    [
                        tokens["input"].count(),
                        output,
                        cache["read"].count(),
                        cache["write"].count(),
                    ],
                );
                // It says 0 for a model whose price it does not know.
                out.push(Effect::Usage(Charge {
                    cost: part["cost"].as_f64().filter(|&it| it > 0.0),
                    ..charge
                }));
                self.parts.insert(id.into(), Part::Finished);
            }
            _ => {}
        }
    }

    fn on_text(&mut self, part: &str, more: &str, out: &mut Effects) {
        if let Some(Part::Text { bytes, is_reasoning }) = self.parts.get_mut(part) {
            *bytes += more.len();
            if *is_reasoning { out.reasoning(more) } else { out.text(more) }
        }
    }

    fn post(&mut self, call: Call, [kind, id, action]: [&str; 3], body: Value, out: &mut Effects) {
        self.rpc.call(call, &format!("POST /{kind}/{}/{action}", escape(id)), body, out);
    }
}

impl Adapter for OpenCode {
    fn configure(&self, command: &mut Command) {
        command.args(["--hostname=127.0.0.1", "--port=0"]).env("PWD", &self.config.directory);
        command.env("OPENCODE_PERMISSION", Value::Object(self.permissions()).to_string());
        let mut changes = Map::new();
        if self.config.is_confined {
            // Its snapshots would go with the job's own folder.
            changes.insert("snapshot".into(), false.into());
        } else if let Some(mcp) = &self.config.mcp {
            let off = mcp.off.iter().map(|name| (name, json!({ "enabled": false })));
            changes.insert("mcp".into(), off.collect());
        }
        let given = command.get_envs().find(|(name, _)| *name == SETTINGS_VARIABLE);
        let own = given.map_or_else(
            || std::env::var_os(SETTINGS_VARIABLE),
            |(_, value)| value.map(Into::into),
        );
        let own = serde_json::from_str::<Map<_, _>>(&own.unwrap_or("{}".into()).to_string_lossy());
        if let Some(mut settings) = own.ok().filter(|_| !changes.is_empty()) {
            settings.extend(changes);
            command.env(SETTINGS_VARIABLE, Value::Object(settings).to_string());
        }
        if !self.config.is_trusted {
            command.env("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
        }
    }

    /// The server speaks first.
    fn open(&mut self, _: &mut Effects) {}

    fn receive(&mut self, message: Value, out: &mut Effects) {
        match self.rpc.classify(&message) {
            Incoming::Reply(call, reply) => self.on_reply(call, reply, out),
            Incoming::Notification { method, params } if self.on_event(method, params, out) => {}
            Incoming::Request { .. } | Incoming::Notification { .. } | Incoming::Other => {
                out.unknown(message)
            }
        }
    }

    /// A prompt that arrives just as a turn ends is never answered, so it waits for the end.
    fn takes_prompt(&self) -> bool {
        self.session.is_some() && !self.is_busy
    }

    fn prompt(&mut self, text: &str, out: &mut Effects) {
        let SessionConfig { instructions, model, effort, .. } = &self.config;
        let model = match model.as_ref().map(|name| name.split_once('/')) {
            Some(None) => {
                return out.push(failure::of_model(
                    Some(400),
                    "opencode names a model as provider/model",
                ));
            }
            named => named
                .flatten()
                .map(|(provider, model)| json!({ "providerID": provider, "modelID": model })),
        };
        let body = json!({ "parts": [{ "type": "text", "text": text }], "system": instructions, "model": model, "variant": effort });
        self.is_busy = true;
        self.has_concluded = false;
        let session = self.session.clone().unwrap_or_default();
        self.post(Call::Prompt, ["session", &session, "prompt_async"], body, out);
    }

    fn decide(&mut self, request: &ApprovalRequest, decision: &Decision, out: &mut Effects) {
        let (kind, body) = if request.kind == ApprovalKind::Question {
            // A rejected question would end the turn with no answer.
            let answers = adapter::answers(&request.input["questions"], decision)
                .map(|(_, text)| json!([text]));
            ("question", json!({ "answers": answers.collect::<Value>() }))
        } else if decision.allow {
            ("permission", json!({ "reply": "once" }))
        } else {
            // So would a rejection with no message.
            ("permission", json!({ "reply": "reject", "message": adapter::reason(decision) }))
        };
        self.post(Call::Other, [kind, request.key.text(), "reply"], body, out);
    }

    fn passes_reasons(&self) -> bool {
        true
    }

    fn interrupt(&mut self, out: &mut Effects) {
        let session = self.session.clone().unwrap_or_default();
        self.post(Call::Other, ["session", &session, "abort"], json!({}), out);
    }
}

fn escape(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_');
    utf8_percent_encode(text, ESCAPED).to_string()
}
