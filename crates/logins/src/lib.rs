//! Keeps coding runtimes' keys and logins out of their jobs. `docs/logins.md` has the reasons.
//!
//! A job gets a copy of each file in a [`Plan`], with a placeholder in the place of each secret.
//! The [`Credentials`] stay outside the sandbox. They put the real secrets in the job's requests,
//! and refresh a subscription when its runtime asks for that.
//!
//! A refresh runs on a blocking thread, and goes on if its caller leaves.

mod credentials;
mod document;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod key_command;
mod locks;
mod mcp;
mod placeholders;
mod providers;
mod refresh;
mod server;
mod settings;
mod store;
mod subscription;
#[cfg(test)]
mod tests;
mod yaml;

use std::{collections::BTreeSet, path::PathBuf};

pub use credentials::{Credentials, Forbidden, Sent};
pub use locks::{Held, Lock, finish_refreshes, pause_refreshes};
pub use mcp::McpServers;
pub use refresh::{Answer, Network, Refresher, trust_in};
use serde::{Deserialize, Serialize};
pub use server::{Server, authority};
pub use store::{Store, StoreError};

/// Where a runtime keeps its secrets, and which of them its owner has let through. It holds none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The provider of a key or a login that names none.
    pub provider: String,
    pub files: Vec<SettingsFile>,
    /// The job's folder. What the files say about any other project is left out.
    pub directory: PathBuf,
    /// The variables whose real values the owner has asked for. Each may begin or end with `*`.
    pub real_variables: Vec<String>,
    /// The variables that the owner has set for all jobs. They stay real unless they are a model's.
    pub job_variables: Vec<String>,
    /// The owner's `PATH`, for a command that prints a key.
    pub search_path: String,
    /// What `policy.mcp_servers` names.
    pub mcp_servers: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SettingsFile {
    pub store: Store,
    /// Where the job's copy goes.
    pub copy: PathBuf,
    /// It holds only logins, so a field with a name as plain as `key` is a secret.
    pub is_login: bool,
}

/// What a runtime's settings say, apart from their secrets.
#[derive(Debug, Default)]
pub struct Survey {
    pub mcp: McpServers,
    /// The variables that they take a server's key from, or give to a named MCP server.
    pub key_variables: BTreeSet<String>,
    /// The login is in the system's keyring, where only the runtime itself can read it.
    pub uses_keyring: bool,
}

impl Plan {
    /// Reads the settings files. This blocks.
    pub fn survey(&self) -> Result<Survey, StoreError> {
        let settings = settings::Settings::load(self, |file| !file.is_login)?;
        let in_keyring = |it: &serde_json::Value| it["cli_auth_credentials_store"] == "keyring";
        Ok(Survey {
            uses_keyring: settings.documents.iter().any(|(_, it)| in_keyring(it)),
            key_variables: &settings.key_variables() | &settings.program_variables,
            mcp: settings.mcp,
        })
    }
}

/// Whether a variable's name fits a pattern, which may begin or end with `*`.
pub fn matches(pattern: &str, name: &str) -> bool {
    match pattern.trim().split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == pattern.trim(),
    }
}
