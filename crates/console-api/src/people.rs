//! People, who sign in through an OpenID Connect provider, and the rules that admit them.

use std::collections::BTreeSet;

use ac_protocol::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Role, ScopedRole};

/// A rule that lets people sign in. A person has the roles of every rule that matches them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Admission {
    /// An address, a domain as `@example.com`, or a group as `group:NAME`.
    pub who: String,
    pub roles: Vec<ScopedRole>,
    /// What each such person's coding jobs may cost in a day (UTC), in millionths of a dollar.
    pub daily_micro_usd: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewAdmission {
    /// An address, a domain as `example.com` or `@example.com`, or a group as `group:NAME`.
    pub who: String,
    pub role: Role,
    /// Limits the role to the machines that have all of these labels.
    #[serde(default)]
    pub labels: BTreeSet<String>,
    /// Limits it to these machines, besides those of `labels`. Each is a name or an id.
    #[serde(default)]
    pub machines: BTreeSet<String>,
    /// If this is absent, an earlier rule's budget stays.
    pub daily_micro_usd: Option<u64>,
    /// Keep the roles of an earlier rule for `who`. By default they are replaced.
    #[serde(default)]
    pub add: bool,
}

/// Names a rule or a person.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Who {
    pub who: String,
}

/// Someone who has signed in, or who was removed.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Person {
    /// Their email address, in lower case.
    pub address: String,
    /// As the provider gave them at the last sign-in.
    pub groups: BTreeSet<String>,
    /// With none, they cannot sign in.
    pub roles: Vec<ScopedRole>,
    /// The highest budget among the rules that match them.
    pub daily_micro_usd: Option<u64>,
    /// No rule admits them until their own address is admitted again.
    pub removed: bool,
    pub signed_in_at: Option<Timestamp>,
}
