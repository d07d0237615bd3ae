use ac_protocol::{Id, signing::Signature};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// The command of a job that is the user's usual shell. A job has the login environment already.
pub const INTERACTIVE_SHELL: [&str; 3] = ["sh", "-c", "exec \"${SHELL:-sh}\""];

/// A client's first message on a channel's WebSocket.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewChannel {
    /// The channel's opening, which reaches the machine byte for byte.
    pub body: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<Signature>,
    /// Needed with a browser's cookie, which any other site could have it send.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub form_token: Option<String>,
}
