//! HTTP exchanges that a console carries to the agent's own API, for callers that cannot reach it.
//!
//! The agent authenticates each one itself. None is ever resent, and none outlives its connection.

use std::collections::BTreeMap;

use derive_new::new;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Blob, Id, is_default};

/// The status that answers a [`partial`](Relay::partial) request which may be sent whole.
pub const CONTINUE: u16 = 100;

/// An HTTP request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Relay {
    /// Chosen by the console, and new each time.
    pub id: Id,
    /// Such as `GET`.
    pub method: String,
    /// Such as `/v1/health`, with any query, as the caller encoded it.
    pub path: String,
    /// By name, in lower case.
    pub headers: BTreeMap<String, String>,
    /// The body.
    pub body: Blob,
    /// The body is only the start of a long one, and the agent is to check the request and no more.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub partial: bool,
}

/// The response to a [`Relay`], or the next stretch of its body.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Relayed {
    /// The request's id.
    pub id: Id,
    /// The response's status.
    pub status: u16,
    /// The response's headers, in the first frame only.
    #[new(default)]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// A stretch of the body.
    pub body: Blob,
    /// The body goes on, a frame for each `pull`.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub more: bool,
}

/// Names an exchange whose body goes on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct RelayRef {
    /// The request's id.
    pub id: Id,
}
