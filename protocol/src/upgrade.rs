//! An agent's move to another release.

use derive_new::new;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Fault, Timestamp};

/// The verb that starts an upgrade. It takes an [`UpgradeSpec`].
pub const START: &str = "update.start";

/// Which release to move to. Where it comes from, and who signs it, is the machine's choice.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct UpgradeSpec {
    /// An exact version, such as `3.1.0`.
    pub version: String,
}

/// A machine's newest upgrade.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Upgrade {
    /// The version that it left.
    pub from: String,
    /// The version that it moves to.
    pub to: String,
    /// How far it has come.
    pub phase: Phase,
    /// When it began, which tells one upgrade from the next.
    pub started_at: Timestamp,
    /// Why it failed or was rolled back.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Fault>,
}

/// How far an [`Upgrade`] has come.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// The release is being fetched and verified.
    Downloading,
    /// The service is switching to it.
    Restarting,
    /// It runs, and has yet to reach the console.
    Connecting,
    /// It has reconnected.
    Completed,
    /// Nothing was changed.
    Failed,
    /// It did not come up, and the old release serves again.
    RolledBack,
    /// A phase from a later version. Treat it as unfinished.
    #[serde(untagged)]
    Other(String),
}

impl Phase {
    /// Whether the upgrade has ended.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::RolledBack)
    }

    /// The name used on the wire.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Downloading => "downloading",
            Self::Restarting => "restarting",
            Self::Connecting => "connecting",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::RolledBack => "rolled_back",
            Self::Other(name) => name,
        }
    }
}
