//! Pairing: the OAuth device flow (RFC 8628), enrolment tokens and revocation (RFC 7009).
//!
//! Requests are forms and answers are JSON, with OAuth's `snake_case` names.

use derive_new::new;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Id, job::Permission};

/// Takes a [`DeviceRequest`] and gives a [`DeviceCode`]. Relative to the console's URL.
pub const DEVICE_PATH: &str = "oauth/device_authorization";
/// Takes a [`TokenRequest`] and gives a [`Token`].
pub const TOKEN_PATH: &str = "oauth/token";
/// Takes a [`RevokeRequest`].
pub const REVOKE_PATH: &str = "oauth/revoke";
/// The `client_id` of every agent.
pub const CLIENT_ID: &str = "ac-agent";
/// The `grant_type` of a [`TokenRequest`].
pub const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";

/// A machine asks to be paired.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct DeviceRequest {
    /// Always `ac-agent`.
    #[new(value = "CLIENT_ID.to_owned()")]
    pub client_id: String,
    /// The name that the machine would like.
    pub name: String,
    /// Such as `linux`.
    pub os: String,
    /// The capabilities that the machine's policy allows, separated by spaces.
    #[serde(default)]
    pub scope: String,
    /// The ceiling in the machine's policy.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_permission: Option<Permission>,
    /// A single-use token that stands in for the operator's approval.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enrolment_token: Option<String>,
    /// The credential that the machine holds for this same URL.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_token: Option<String>,
    /// The machine's journal, which tells the holder of `previous_token` from a copy of it.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal: Option<Id>,
}

/// The codes of a pairing that awaits approval.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct DeviceCode {
    /// The secret that the machine polls with.
    pub device_code: String,
    /// What the operator types or compares.
    pub user_code: String,
    /// The approval page.
    pub verification_uri: String,
    /// The approval page with the code filled in.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification_uri_complete: Option<String>,
    /// Seconds until both codes lapse.
    pub expires_in: u64,
    /// Seconds between polls; 5 when absent.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<u64>,
}

/// One poll for the credential.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct TokenRequest {
    /// Always `urn:ietf:params:oauth:grant-type:device_code`.
    #[new(value = "DEVICE_GRANT.to_owned()")]
    pub grant_type: String,
    /// Always `ac-agent`.
    #[new(value = "CLIENT_ID.to_owned()")]
    pub client_id: String,
    /// From the [`DeviceCode`].
    pub device_code: String,
}

/// A machine's credential.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Token {
    /// The bearer token for the link. It lasts until it is revoked.
    pub access_token: String,
    /// Always `Bearer`.
    #[new(value = r#""Bearer".to_owned()"#)]
    pub token_type: String,
    /// The console's lasting, random id. An agent that pairs with it again keeps its jobs.
    pub console_id: Id,
    /// The machine's id in this console.
    pub machine_id: Id,
    /// The machine's name in this console.
    pub machine_name: String,
}

/// A machine gives its credential up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct RevokeRequest {
    /// The credential.
    pub token: String,
    /// The machine will not come back, so the console should take it out of its lists. The console
    /// answers `slow_down` while it has yet to get something from the machine.
    #[new(default)]
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub leave: bool,
}

/// A refusal from a pairing endpoint.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct OAuthError {
    /// The kind of refusal.
    pub error: OAuthErrorCode,
    /// What a person should read.
    #[new(into)]
    #[serde(default)]
    pub error_description: String,
}

/// The kind of an [`OAuthError`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OAuthErrorCode {
    /// Nobody has decided yet: poll again.
    AuthorizationPending,
    /// Too many requests: add 5 seconds to the interval.
    SlowDown,
    /// The operator said no.
    AccessDenied,
    /// The code lapsed.
    ExpiredToken,
    /// The code or enrolment token is wrong, or was used already.
    InvalidGrant,
    /// The form is malformed.
    InvalidRequest,
    /// The `grant_type` is not the device flow's.
    UnsupportedGrantType,
    /// The console failed.
    ServerError,
    /// Any other code.
    #[serde(untagged)]
    Other(String),
}
