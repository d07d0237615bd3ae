//! Sessions, and the ways in which a command line and an MCP client get one.

use ac_protocol::{Id, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where a command line starts OAuth's device flow, with a [`SignInStart`] as a form.
pub const SIGN_IN_DEVICE_PATH: &str = "oauth/signin/device_authorization";
/// Where it then polls for a [`SignInToken`].
pub const SIGN_IN_TOKEN_PATH: &str = "oauth/signin/token";
/// In place of a session's id: the caller's own.
pub const CURRENT_SESSION: &str = "current";

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    pub id: Id,
    pub kind: SessionKind,
    /// The person or token whose rights it has.
    pub who: String,
    /// The browser, the command line's computer or the MCP client, as it named itself.
    pub client: String,
    /// For an MCP client: the name of its machine, if the caller can see that.
    pub machine_name: Option<String>,
    /// The IP address from which it was opened.
    pub address: Option<String>,
    pub created_at: Timestamp,
    /// To within a minute.
    pub last_used_at: Option<Timestamp>,
    pub expires_at: Timestamp,
    /// It is the one that asks.
    pub current: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionKind {
    Browser,
    CommandLine,
    Mcp,
}

#[derive(Serialize, Deserialize)]
pub struct SignInStart {
    /// The name of the computer.
    pub host: String,
}

/// A command line that asks to be signed in.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SignInRequest {
    pub user_code: String,
    /// The name that its computer gives.
    pub host: String,
    /// Where the request came from.
    pub address: String,
}

#[derive(Serialize, Deserialize)]
pub struct SignInToken {
    pub access_token: String,
    pub token_type: String,
    /// In seconds.
    pub expires_in: u64,
}

/// A user's consent that an MCP client may use one machine.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpConsent {
    /// The query of the client's authorization request.
    pub query: String,
    /// The id of the machine's token whose limits apply.
    pub token: Id,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Redirection {
    /// Where the browser must go next.
    pub redirect: String,
}

impl SessionKind {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Browser => "browser",
            Self::CommandLine => "command line",
            Self::Mcp => "MCP client",
        }
    }
}
