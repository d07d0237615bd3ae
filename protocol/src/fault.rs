use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Blob;

/// Why a request was refused, a job failed, or a connection was closed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Fault {
    /// What a program should act on.
    pub code: ErrorCode,
    /// What a person should read.
    #[serde(rename = "error")]
    pub message: String,
    /// Further fields, which depend on the code.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

/// The kind of a [`Fault`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorCode {
    /// The input is not what the verb takes.
    Invalid,
    /// The input is past a stated size.
    TooLarge,
    /// The agent has no such verb.
    UnknownVerb,
    /// The request needs something that this agent lacks.
    Unsupported,
    /// No such repository, job or machine.
    NotFound,
    /// The credential or token is missing or wrong.
    Unauthorized,
    /// The agent holds another revision of the grants: push them, then resend.
    StaleGrants,
    /// The plugin does not hold the capability.
    NotGranted,
    /// The machine's local policy forbids it.
    Policy,
    /// The request needs a signature by a key that the machine trusts, and lacks a valid one.
    BadSignature,
    /// The job's permission, or one of its limits, cannot be enforced on this machine.
    Unenforceable,
    /// The id was used for another request, or the target is in the wrong state.
    Conflict,
    /// The request may or may not have taken effect. It will not be run again.
    OutcomeUnknown,
    /// A queue is full. Nothing was done.
    Busy,
    /// The machine takes no new jobs for now. Nothing was done.
    Draining,
    /// The disk is too full to record the work. Nothing was done.
    DiskFull,
    /// The request did not reach its machine before its deadline. Nothing was done.
    Expired,
    /// A job's or a verb's program could not be started.
    SpawnFailed,
    /// The job's supervisor or machine stopped before the job had a result.
    Interrupted,
    /// The verb's work failed, or a program that it needs did.
    Failed,
    /// The verb ran past its time limit.
    TimedOut,
    /// A job's checkout, worktree or files could not be made ready, or its set-up command failed.
    SetupFailed,
    /// A coding runtime has no login or key that its provider accepts.
    NotLoggedIn,
    /// Its provider refuses more requests for now.
    RateLimited,
    /// Its model failed or refused.
    ModelError,
    /// It did not become ready in time.
    StartupTimeout,
    /// Its model said nothing in time.
    NoOutput,
    /// The job passed one of its budgets.
    OverBudget,
    /// The job failed after one of its processes was killed for lack of memory.
    OutOfMemory,
    /// A release could not be fetched.
    DownloadFailed,
    /// A release's signature, checksum or content is wrong.
    BadRelease,
    /// A release does not start on this machine.
    StartFailed,
    /// A release does not reach a console that the one before it reaches.
    ConnectFailed,
    /// The credential is revoked: stop dialling.
    Revoked,
    /// Another agent with the same credential and another journal is connected.
    IdentityConflict,
    /// A newer connection took this one's place.
    Replaced,
    /// The two ends have no protocol version in common.
    UnsupportedVersion,
    /// The peer broke the protocol.
    Protocol,
    /// A failure that the request did not cause.
    Internal,
    /// A code from a later version. Treat it as [`Internal`](Self::Internal).
    #[serde(untagged)]
    Other(String),
}

impl Fault {
    /// The detail of a `busy` which says that the machine will take the same request later.
    pub const RETRY: &str = "retry";

    /// A fault with no details.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), details: Map::new() }
    }

    /// Adds one detail.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.details.insert(key.to_owned(), value.into());
        self
    }

    /// Whether it has the detail [`RETRY`](Self::RETRY).
    pub fn asks_for_retry(&self) -> bool {
        self.details.get(Self::RETRY) == Some(&Value::Bool(true))
    }

    /// The body of a refusal: `{"ok": false, "error": …, "code": …}` and the details.
    pub fn to_body(&self) -> Blob {
        let mut body = serde_json::json!({ "ok": false, "error": self.message, "code": self.code });
        for (key, value) in &self.details {
            body[key] = value.clone();
        }
        body.to_string().into()
    }

    /// Reads the body of a refusal.
    pub fn from_body(body: &[u8]) -> Result<Self, serde_json::Error> {
        let mut fault: Self = serde_json::from_slice(body)?;
        fault.details.shift_remove("ok");
        Ok(fault)
    }
}
