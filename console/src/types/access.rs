use std::{fmt, str::FromStr};

use ac_protocol::{Id, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each may do all that the ones before it may.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Reads.
    Viewer,
    /// Runs, steers and cancels jobs, and calls verbs.
    Operator,
    /// Decides on machines, grants, upgrades, tokens and notifications.
    Owner,
}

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

/// One thing that someone did.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Action {
    /// Grows with each.
    pub seq: i64,
    pub at: Timestamp,
    /// A token's name.
    pub who: String,
    /// Such as `machine.revoked`, or a verb.
    pub what: String,
    pub machine_name: Option<String>,
    pub job: Option<Id>,
    pub detail: String,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Viewer, Self::Operator, Self::Owner];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Owner => "owner",
        }
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_it = |role: &Self| role.as_str().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(is_it).ok_or("a role is owner, operator or viewer")
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
