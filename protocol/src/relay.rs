//! HTTP exchanges that a console carries to the agent's own API, for callers that cannot reach it.
//!
//! The agent authenticates each one itself, unless it has a [`Delegation`]. None is ever resent, and
//! none outlives its connection.

use std::collections::BTreeMap;

use derive_new::new;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Blob, Id, is_default};

/// The status that answers a [`partial`](Relay::partial) request which may be sent whole.
pub const CONTINUE: u16 = 100;
/// A GET of this path with a [`Delegation`] is answered with a JSON array of [`OAuthToken`]s.
pub const OAUTH_TOKENS_PATH: &str = "/oauth-tokens";

/// An HTTP request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Relay {
    /// Chosen by the console, and new each time.
    pub id: Id,
    /// Such as `GET`.
    pub method: String,
    /// Such as `/v1/health`, with any query, as the caller encoded it.
    pub path: String,
    /// By name, in lower case.
    pub headers: BTreeMap<String, String>,
    /// The body.
    pub body: Blob,
    /// The body is only the start of a long one, and the agent is to check the request and no more.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
    /// Present if the console has authenticated the caller itself.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delegation: Option<Delegation>,
}

/// The console's statement that one of its users has authorized a [`Relay`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Delegation {
    /// The person or token, as the console names them. It goes into the audit log.
    pub by: String,
    /// The id of the [`OAuthToken`] whose limits apply to an MCP request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Id>,
}

/// An MCP token that the machine's owner lets the console's users authorize with OAuth.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct OAuthToken {
    /// No other token ever has it.
    pub id: Id,
    /// The name that the machine's owner gave it.
    pub name: String,
    /// The tools that it may call now.
    pub tools: Vec<String>,
    /// The files and folders that it may reach.
    pub paths: Vec<String>,
    /// It may start jobs.
    pub shell: bool,
    /// It may change nothing.
    pub read_only: bool,
}

/// The response to a [`Relay`], or the next stretch of its body.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Relayed {
    /// The request's id.
    pub id: Id,
    /// The response's status.
    pub status: u16,
    /// The response's headers, in the first frame only.
    #[new(default)]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// A stretch of the body.
    pub body: Blob,
    /// The body goes on, a frame for each `pull`.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub more: bool,
}

/// Names an exchange whose body goes on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct RelayRef {
    /// The request's id.
    pub id: Id,
}
