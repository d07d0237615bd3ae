//! The routes that are not verbs: health, metrics, pairing and grants.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ac_config::VERSION;
use ac_journal::{Principal, StoredGrants};
use ac_os::blocking;
use ac_protocol::{ErrorCode, Fault, Grants, Id};
use ac_verb::{invalid, parse, success};
use axum::{
    Extension,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{PLUGIN_HEADER, Rest, or_empty_object, pairing_file_fault};
use crate::http::{
    ListenerKind,
    body::UnreadBody,
    response::{self, Rejection},
};

const API_VERSION: u32 = 1;
/// For the routes that need no token.
const MAX_PUBLIC_BODY_BYTES: usize = 4 << 10;
const MAX_GRANTS_BYTES: usize = 256 << 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Health {
    version: &'static str,
    api_version: u32,
    machine: String,
    paired: bool,
    capabilities: Vec<String>,
    grants_revision: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    claude_desktop: Option<bool>,
    link: LinkHealth,
}

#[derive(Serialize)]
struct LinkHealth {
    paired: bool,
    connected: bool,
}

#[derive(Deserialize)]
struct PairInput {
    code: String,
}

#[derive(Deserialize)]
struct GrantsInput {
    revision: Value,
    grants: BTreeMap<Id, BTreeSet<String>>,
}

pub async fn health(
    State(rest): State<Arc<Rest>>,
    body: UnreadBody,
) -> Result<Response, Rejection> {
    body.read(MAX_PUBLIC_BODY_BYTES).await?;
    let config = rest.app.config.current();
    let link = rest.link.borrow().clone();
    let mut capabilities = rest.app.dispatcher.verbs().rest_capabilities();
    capabilities.retain(|capability| config.policy.check(capability).is_ok());
    let grants = rest.app.dispatcher.grants(&Principal::rest()).await?;
    ok(&Health {
        version: VERSION,
        api_version: API_VERSION,
        machine: config.machine_name(),
        paired: rest.pairing.is_paired().map_err(pairing_file_fault)?,
        capabilities,
        grants_revision: grants.map(|grants| grants.revision()),
        claude_desktop: rest.desktop.is_installed(),
        link: LinkHealth { paired: link.paired, connected: link.connected },
    })
}

pub async fn metrics(
    State(rest): State<Arc<Rest>>,
    Extension(listener): Extension<ListenerKind>,
    body: UnreadBody,
) -> Result<Response, Rejection> {
    if listener == ListenerKind::Relay {
        return Err(ac_verb::no_such_verb().into());
    }
    body.read(0).await?;
    let is_connected = rest.link.borrow().connected;
    let text = crate::metrics::render(&rest.app, is_connected).await?;
    Ok(([(header::CONTENT_TYPE, ac_net::metrics::CONTENT_TYPE)], text).into_response())
}

pub async fn pair(State(rest): State<Arc<Rest>>, body: UnreadBody) -> Result<Response, Rejection> {
    let body = body.read(MAX_PUBLIC_BODY_BYTES).await?;
    let PairInput { code } = parse(&or_empty_object(&body.bytes))?;
    let pairing = rest.pairing.clone();
    let token = blocking(move || pairing.redeem(&code, ac_os::now())).await;
    let token = token.map_err(pairing_file_fault)?;
    let token = token.ok_or_else(|| Fault::new(ErrorCode::Unauthorized, "invalid code"))?;
    // The old grants must go, because the new console may reuse their revision.
    let dispatcher = &rest.app.dispatcher;
    dispatcher.replace_grants(&Principal::rest(), None).await?;
    tracing::info!("paired with a legacy console");
    dispatcher.audit().record("pairing.added", json!({ "pairing": Principal::rest().to_string() }));
    ok(&json!({ "token": token, "machine": rest.app.config.current().machine_name() }))
}

pub async fn replace_grants(
    State(rest): State<Arc<Rest>>,
    headers: HeaderMap,
    body: UnreadBody,
) -> Result<Response, Rejection> {
    if headers.contains_key(PLUGIN_HEADER) {
        let message = "grants are the console's, not a plugin's";
        return Err(Fault::new(ErrorCode::NotGranted, message).into());
    }
    let body = body.read(MAX_GRANTS_BYTES).await?;
    let GrantsInput { revision, grants } = parse(&or_empty_object(&body.bytes))?;
    let text = match &revision {
        Value::Number(number) => number.to_string(),
        Value::String(text) if !text.is_empty() => text.clone(),
        _ => return Err(invalid("revision must be a number or a string that is not empty").into()),
    };
    let grants = StoredGrants {
        grants: Grants::new(text, grants),
        revision_is_number: revision.is_number(),
    };
    rest.app.dispatcher.replace_grants(&Principal::rest(), Some(grants)).await?;
    ok(&json!({ "revision": revision }))
}

fn ok(output: &impl Serialize) -> Result<Response, Rejection> {
    Ok(response::json(StatusCode::OK, success(output)?))
}
