//! Paired machines, their grants and their relay addresses.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use ac_protocol::{
    Id, Timestamp,
    frame::{AuditHead, Offer},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Role;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub id: Id,
    pub name: String,
    pub online: bool,
    pub revoked: bool,
    /// It was removed, so it is in no list and cannot be changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forgotten: bool,
    #[serde(flatten)]
    pub profile: MachineProfile,
    pub grants: BTreeMap<Id, BTreeSet<String>>,
    pub paired_at: Timestamp,
    /// When it last connected or disconnected.
    pub last_seen_at: Option<Timestamp>,
    /// The labels by which a job can be placed on it. Only the console sets these.
    pub labels: BTreeSet<String>,
    pub load: Load,
    /// Why its last connection ended, or was refused.
    pub last_error: Option<LastError>,
    #[serde(flatten)]
    pub sharing: Sharing,
    /// The caller's role on it. An owner of the console has none on another person's private
    /// machine, and sees only that it exists.
    pub role: Option<Role>,
}

/// Whose a machine is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Sharing {
    /// The person who paired it for themselves, and who has the role `owner` on it.
    pub paired_by: Option<String>,
    /// The console's roles do not hold on it.
    pub private: bool,
    /// Other people's roles on it, by their addresses.
    pub shared_with: BTreeMap<String, Role>,
    /// An owner of the console has shared it, and not the person who paired it.
    pub shared_by_console: bool,
}

/// Shares a person's machine, or stops sharing it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SharingChange {
    /// One person's address. Without it, the change is for the whole console.
    pub with: Option<String>,
    /// The role that the person gets. By default it is `operator`.
    pub role: Option<Role>,
}

/// This console's unfinished jobs on a machine.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    pub running: u32,
    /// Pending or queued.
    pub waiting: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LastError {
    pub at: Timestamp,
    pub message: String,
}

/// Changes a machine's name or labels. An absent field is left unchanged.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct MachineChange {
    pub name: Option<String>,
    /// Replaces all of its labels.
    pub labels: Option<BTreeSet<String>>,
    pub add_labels: BTreeSet<String>,
    pub remove_labels: BTreeSet<String>,
}

/// What a machine last reported about itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "Profile")]
pub struct MachineProfile {
    pub hostname: String,
    pub os: String,
    pub arch: String,
    pub version: String,
    pub offer: Offer,
    pub audit: Option<MachineAuditHead>,
}

/// The newest entry of a machine's audit log. Once one has been `lost`, that stays.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Audit")]
pub struct MachineAuditHead {
    pub journal: Id,
    #[serde(flatten)]
    pub head: AuditHead,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MachineState {
    Online,
    Offline,
    Revoked,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GrantChange {
    pub plugin: Option<Id>,
    pub add: Vec<String>,
    pub remove: Vec<String>,
}

/// Where a legacy console reaches a machine: its own port if it has one, and else a path.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RelayAddress {
    pub url: String,
    /// The fingerprint of the certificate that the console serves there, if it serves TLS.
    pub fingerprint: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RelayPort {
    /// `None` closes it.
    pub listen: Option<SocketAddr>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MachineFilter {
    /// Labels that a machine must all have, with commas between them.
    pub label: Option<String>,
    /// A part of its name or of a label.
    pub q: Option<String>,
    /// Only those whose name comes after this one, for paging.
    pub after: Option<String>,
    /// The most machines to list. By default there is no limit.
    pub limit: Option<u32>,
}

impl Machine {
    /// A person's machine must be shared, and labelled by an owner of the console. Otherwise anyone
    /// could add their own to the pool, and be sent other people's jobs and secrets.
    pub fn takes_jobs_by_label(&self) -> bool {
        !self.sharing.private && (self.sharing.paired_by.is_none() || !self.labels.is_empty())
    }

    /// Returns `online`, `offline` or `revoked`.
    pub fn state(&self) -> &'static str {
        match (self.revoked, self.online) {
            (true, _) => "revoked",
            (false, true) => "online",
            (false, false) => "offline",
        }
    }
}
