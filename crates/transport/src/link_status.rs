//! The link's state, as the other transports and the owner see it.

use ac_protocol::{Id, Timestamp};
use serde::{Deserialize, Serialize};

/// The link as `status` shows it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkStatus {
    pub state: LinkState,
    pub paired: bool,
    pub connected: bool,
    pub console: Option<String>,
    pub machine_id: Option<Id>,
    pub machine_name: Option<String>,
    pub connected_at: Option<Timestamp>,
    /// The console's clock minus ours.
    pub clock_skew_ms: Option<i64>,
    pub last_error: Option<String>,
    pub next_try_at: Option<Timestamp>,
    /// What the owner should do, if anything.
    pub advice: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    Unpaired,
    #[default]
    Connecting,
    Connected,
    Waiting,
    Revoked,
    /// The agent is not running.
    Stopped,
}
