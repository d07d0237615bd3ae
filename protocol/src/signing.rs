//! Requests that a person has signed with an SSH key, so that a console cannot make them up.

use derive_new::new;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Id, Timestamp};

/// The namespace of the signature, as `ssh-keygen -Y sign -n` takes it.
pub const NAMESPACE: &str = "ac-agent";

/// The feature that an agent offers if it checks signatures.
pub const FEATURE: &str = "signatures";

/// A signature over one request for one machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Signature {
    /// When it was made. For the machine's receipts, this stands in the request's `issuedAt`.
    pub signed_at: Timestamp,
    /// After this, by the machine's clock, the request is refused.
    pub expires_at: Timestamp,
    /// An armoured OpenSSH signature of the [`message`](Self::message).
    #[new(default)]
    pub ssh: String,
}

impl Signature {
    /// What is signed: seven lines, and then the body's exact bytes.
    pub fn message(&self, machine: &Id, plugin: &Id, id: &Id, verb: &str, body: &[u8]) -> Vec<u8> {
        let Self { signed_at, expires_at, .. } = self;
        let head = format!(
            "ac-agent request v1\n{machine}\n{plugin}\n{id}\n{verb}\n{signed_at}\n{expires_at}\n"
        );
        [head.as_bytes(), body].concat()
    }
}
