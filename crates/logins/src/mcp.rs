//! Which of the owner's MCP servers a job below `full_access` gets.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::document::name_ends_with;

/// The entry in `policy.mcp_servers` for the connectors of the owner's account.
pub const CONNECTORS: &str = "connectors";
/// What runtimes call their table of servers.
pub const TABLES: [&str; 3] = ["mcp", "mcpServers", "mcp_servers"];
const SECRET_WORDS: [&str; 6] = ["://", "auth", "key", "password", "secret", "token"];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpServers {
    pub on: Vec<String>,
    pub off: Vec<String>,
    pub has_connectors: bool,
}

impl McpServers {
    pub fn new(named: &[String]) -> Self {
        let (connectors, on): (Vec<_>, _) =
            named.iter().cloned().partition(|it| it.eq_ignore_ascii_case(CONNECTORS));
        Self { on, off: Vec::new(), has_connectors: !connectors.is_empty() }
    }

    /// Removes the servers that are off from a settings file, and records each server.
    pub(crate) fn apply(&mut self, named: &[String], settings: &mut Value) {
        let Some(settings) = settings.as_object_mut() else { return };
        let tables = settings.iter_mut().filter(|(name, _)| TABLES.contains(&name.as_str()));
        for servers in tables.filter_map(|(_, table)| table.as_object_mut()) {
            servers.retain(|name, server| {
                // Gemini CLI and Kimi keep general settings in a table of the same name.
                if server.get("command").is_none() && url(server).is_none() {
                    return true;
                }
                let is_on = is_named(named, name) || is_self_contained(server);
                let is_used = server["enabled"] != false && server["disabled"] != true;
                let list = if is_on { &mut self.on } else { &mut self.off };
                if is_used && !list.contains(name) {
                    list.push(name.clone());
                }
                is_on
            });
        }
    }
}

pub fn is_named(named: &[String], server: &str) -> bool {
    named.iter().any(|it| it.eq_ignore_ascii_case(server))
}

/// A remote server's address.
pub fn url(server: &Value) -> Option<&str> {
    server.as_object()?.iter().find(|(name, _)| name_ends_with(name, &["url"]))?.1.as_str()
}

/// Whether a server is a program that is given no address, no variable and nothing like a secret.
fn is_self_contained(server: &Value) -> bool {
    let is_empty = |it: &Value| it.as_object().is_none_or(|fields| fields.is_empty());
    let line = format!("{} {}", server["command"], server["args"]).to_ascii_lowercase();
    url(server).is_none()
        && is_empty(&server["env"])
        && is_empty(&server["environment"])
        && !SECRET_WORDS.iter().any(|word| line.contains(word))
}
