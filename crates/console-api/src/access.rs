//! Tokens and sign-in links.

pub use ac_catalog::Role;
use ac_protocol::{Id, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewToken {
    pub name: Id,
    pub role: Role,
    /// Makes it an API token, which asks as this plugin and sees only its jobs.
    pub plugin: Option<Id>,
    /// Without it the token lasts until it is revoked.
    pub lifetime_ms: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub name: Id,
    pub role: Role,
    pub plugin: Option<Id>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// The secret, which is given once, when it is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLoginLink {
    /// The token to sign in as, which only an owner may choose. By default it is the caller's.
    #[serde(rename = "as")]
    pub name: Option<Id>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoginLink {
    pub url: String,
    pub expires_at: Timestamp,
}

/// How many things an action affected.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Count {
    pub count: usize,
}
