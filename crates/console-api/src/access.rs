//! Roles, tokens and sign-in links.

use std::collections::BTreeSet;

pub use ac_catalog::Role;
use ac_protocol::{Id, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A role, and the machines on which it holds. With no labels and no machines, it holds on the
/// whole console.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ScopedRole {
    pub role: Role,
    /// It holds on the machines that have all of these.
    #[serde(default)]
    pub labels: BTreeSet<String>,
    /// And on these. An answer has their names, or the id of one that the caller cannot see.
    #[serde(default)]
    pub machines: BTreeSet<String>,
}

/// Tells apart tokens that have the same name.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TokenHolder {
    /// An address, or empty for a token that belongs to no person. By default it is the caller.
    pub person: Option<String>,
}

/// Who the caller is.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    /// A person's address, a token's name, or `ADDRESS/NAME` for a person's token.
    pub name: String,
    pub roles: Vec<ScopedRole>,
    /// For a person's token: its own role, which limits those of the person.
    pub limit: Option<ScopedRole>,
    /// When the session or the token ends.
    pub expires_at: Option<Timestamp>,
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
    /// Limits the role to the machines that have all of these labels.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub labels: BTreeSet<String>,
    /// Limits it to these machines, besides those of `labels`. Each is a name or an id.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub machines: BTreeSet<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub name: Id,
    #[serde(flatten)]
    pub role: ScopedRole,
    pub plugin: Option<Id>,
    /// The person who made it. It never has more rights than they have.
    pub person: Option<String>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// To within a minute.
    pub last_used_at: Option<Timestamp>,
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

impl ScopedRole {
    pub fn everywhere(role: Role) -> Self {
        Self { role, labels: BTreeSet::new(), machines: BTreeSet::new() }
    }

    pub fn is_limited(&self) -> bool {
        !self.labels.is_empty() || !self.machines.is_empty()
    }
}

/// Such as `operator on machines with the label ci`.
impl std::fmt::Display for ScopedRole {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut places = Vec::from_iter(self.machines.iter().cloned());
        let labels = Vec::from_iter(self.labels.iter().cloned()).join(" and ");
        match self.labels.len() {
            0 => {}
            1 => places.push(format!("machines with the label {labels}")),
            _ => places.push(format!("machines with the labels {labels}")),
        }
        if places.is_empty() {
            return write!(f, "{}", self.role);
        }
        write!(f, "{} on {}", self.role, places.join(", "))
    }
}
