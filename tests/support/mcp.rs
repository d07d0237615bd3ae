//! An MCP client that sends exactly what a test says, and so can speak each dialect badly too.

use std::io::{BufRead, BufReader, Read};

use serde_json::{Value, json};

use super::{Agent, WAIT_TIMEOUT, assert_has};

#[derive(Clone)]
pub struct McpClient {
    pub url: String,
    pub headers: Vec<(String, String)>,
}

pub struct Reply {
    pub status: u16,
    headers: ureq::http::HeaderMap,
    pub events: Events,
}

pub struct Events(BufReader<ureq::BodyReader<'static>>);

#[derive(Debug)]
pub struct ToolResult {
    pub text: String,
    pub is_error: bool,
}

impl Agent {
    /// What `token add --json` prints.
    pub fn add_token(&self, name: &str, flags: &[&str]) -> Value {
        self.run(&[&["token", "add", name, "--json"], flags].concat()).ok().json()
    }
}

impl McpClient {
    pub fn at(url: &Value) -> Self {
        Self { url: url.as_str().unwrap().into(), headers: Vec::new() }
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((name.into(), value.into()));
        client
    }

    pub fn replacing(&self, old: &str, new: &str) -> Self {
        Self { url: self.url.replace(old, new), ..self.clone() }
    }

    pub fn send(&self, method: &str, body: &str) -> Reply {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.accept("").timeout_global(Some(WAIT_TIMEOUT)).build().new_agent();
        let mut request = ureq::http::Request::builder().method(method).uri(&self.url);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let response = match method {
            "POST" => {
                agent.run(request.header("content-type", "application/json").body(body).unwrap())
            }
            _ => agent.run(request.body(()).unwrap()),
        };
        let (head, body) = response.unwrap().into_parts();
        let events = Events(BufReader::new(body.into_reader()));
        Reply { status: head.status.as_u16(), headers: head.headers, events }
    }

    pub fn request(&self, method: &str, params: Value) -> Reply {
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        self.send("POST", &message.to_string())
    }

    pub fn notify(&self, method: &str, params: Value) -> u16 {
        let message = json!({ "jsonrpc": "2.0", "method": method, "params": params });
        self.send("POST", &message.to_string()).status
    }

    pub fn initialize(&self, version: &str) -> Reply {
        let client = json!({ "name": "test", "version": "1" });
        let params =
            json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": client });
        self.request("initialize", params)
    }

    /// This client, in a session of its own.
    pub fn in_session(&self) -> Self {
        let reply = self.initialize("2025-06-18");
        let client = self.with("mcp-session-id", reply.header("mcp-session-id").unwrap());
        assert_eq!(client.notify("notifications/initialized", json!({})), 202);
        client
    }

    pub fn tools(&self) -> Vec<Value> {
        let mut listed = self.request("tools/list", json!({})).events.message();
        serde_json::from_value(listed["result"]["tools"].take()).unwrap()
    }

    pub fn has_tool(&self, name: &str) -> bool {
        self.tools().iter().any(|tool| tool["name"] == name)
    }

    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> ToolResult {
        let mut reply = self.request("tools/call", json!({ "name": tool, "arguments": arguments }));
        assert_eq!(reply.status, 200);
        ToolResult::of(&reply.events.message())
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(mut self) -> String {
        let mut text = String::new();
        self.events.0.read_to_string(&mut text).unwrap();
        text
    }
}

impl Events {
    /// The name and the data of the next event, or `None` once the stream has ended.
    pub fn next(&mut self) -> Option<(String, String)> {
        let mut name = "message".to_owned();
        for line in self.0.by_ref().lines() {
            match line.ok()?.split_once(": ") {
                Some(("event", value)) => name = value.into(),
                Some(("data", data)) => return Some((name, data.into())),
                _ => {}
            }
        }
        None
    }

    #[track_caller]
    pub fn message(&mut self) -> Value {
        let (name, data) = self.next().unwrap();
        assert_eq!(name, "message");
        serde_json::from_str(&data).unwrap()
    }
}

impl ToolResult {
    #[track_caller]
    pub fn of(message: &Value) -> Self {
        let result = &message["result"];
        assert_eq!(result["content"].as_array().map(Vec::len), Some(1), "{message}");
        let text = result["content"][0]["text"].as_str().unwrap().into();
        Self { text, is_error: result["isError"] == true }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert!(!self.is_error, "{}", self.text);
        self.text
    }

    #[track_caller]
    pub fn fails(self, saying: &str) {
        assert!(self.is_error, "{}", self.text);
        assert_has(self.text, saying);
    }

    /// The fields on its last line.
    #[track_caller]
    pub fn fields(&self) -> Value {
        serde_json::from_str(self.text.lines().last().unwrap()).unwrap()
    }
}
