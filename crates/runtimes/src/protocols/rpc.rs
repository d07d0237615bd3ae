//! The client's side of JSON-RPC.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::adapter::{Effects, Fields};

const METHOD_NOT_FOUND: i32 = -32601;

/// Remembers what each request that awaits its reply was for.
pub struct Rpc<Purpose> {
    sent: u64,
    open: BTreeMap<u64, Purpose>,
}

pub enum Incoming<'a, Purpose> {
    Reply(Purpose, Result<&'a Value, &'a Value>),
    Request { id: &'a Value, method: &'a str, params: &'a Value },
    Notification { method: &'a str, params: &'a Value },
    Other,
}

impl<Purpose> Rpc<Purpose> {
    pub fn new() -> Self {
        Self { sent: 0, open: BTreeMap::new() }
    }

    /// Sends a request. Null parameters are left out.
    pub fn call(&mut self, purpose: Purpose, method: &str, mut params: Value, out: &mut Effects) {
        if let Value::Object(fields) = &mut params {
            fields.retain(|_, value| !value.is_null());
        }
        self.sent += 1;
        self.open.insert(self.sent, purpose);
        out.send(json!({ "jsonrpc": "2.0", "id": self.sent, "method": method, "params": params }));
    }

    pub fn awaits(&self, is_it: impl Fn(&Purpose) -> bool) -> bool {
        self.open.values().any(is_it)
    }

    pub fn classify<'a>(&mut self, message: &'a Value) -> Incoming<'a, Purpose> {
        let params = &message["params"];
        match (message.get("id"), message["method"].as_str()) {
            (Some(id), Some(method)) => Incoming::Request { id, method, params },
            (None, Some(method)) => Incoming::Notification { method, params },
            (id, None) => match id.and_then(|id| self.open.remove(&id.count())) {
                Some(purpose) if message["error"].is_null() => {
                    Incoming::Reply(purpose, Ok(&message["result"]))
                }
                Some(purpose) => Incoming::Reply(purpose, Err(&message["error"])),
                None => Incoming::Other,
            },
        }
    }
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": method, "params": params })
}

pub fn reply(id: &Value, result: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "result": result })
}

/// Refuses a request that has no meaning here, so that the runtime does not wait for ever.
pub fn refuse(request: &Value, out: &mut Effects) {
    let error = json!({ "code": METHOD_NOT_FOUND, "message": "this client does not offer that" });
    out.send(json!({ "jsonrpc": "2.0", "id": request["id"], "error": error }));
    out.unknown(request.clone());
}

/// An error's message, with its details if it has any.
pub fn explain(error: &Value) -> String {
    let data = &error["data"];
    match [data, &data["details"], &data["message"]].into_iter().find_map(Fields::owned) {
        Some(details) => format!("{}: {details}", error["message"].text()),
        None => error["message"].text().into(),
    }
}
