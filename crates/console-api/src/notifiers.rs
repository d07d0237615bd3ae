//! Webhooks and ntfy topics.

use ac_protocol::Id;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A webhook or an ntfy topic that is notified of approvals and of ended jobs.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewNotifier {
    pub name: Id,
    pub kind: NotifierKind,
    /// `https`, or `http` on loopback. For ntfy it is the topic's.
    pub url: String,
    /// What a webhook is signed with, or ntfy's access token.
    pub secret: Option<String>,
    /// Such as `approval`, `job.failed` or `job.*`. By default it is all.
    #[serde(default)]
    pub events: Vec<String>,
    /// Notify of everyone's jobs on shared machines. Without this, a person's notifier gets only
    /// their own jobs. A token's notifier is always shared.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NotifierKind {
    Webhook,
    Ntfy,
}

/// A notifier as it is listed. Only its host is shown, because the rest of its URL is often a
/// secret.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notifier {
    pub name: Id,
    pub kind: NotifierKind,
    pub host: String,
    pub events: Vec<String>,
    /// The person whose jobs it gets. A shared one has none.
    pub person: Option<String>,
    /// Why its last delivery failed, if it did.
    pub last_error: Option<String>,
}

impl NewNotifier {
    /// Whether the notifier subscribes to an event.
    pub fn wants(&self, event: &str) -> bool {
        self.events.is_empty() || self.events.iter().any(|pattern| event_matches(pattern, event))
    }
}

/// Matches an event's name against a pattern, which may end in `*`.
pub fn event_matches(pattern: &str, event: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == event, |start| event.starts_with(start))
}
