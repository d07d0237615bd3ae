//! The routes that are about the REST pairing itself: health, pairing and grants.

use std::collections::{BTreeMap, BTreeSet};

use ac_config::VERSION;
use ac_journal::{HeldGrants, Principal};
use ac_os::blocking;
use ac_protocol::{ErrorCode, Fault, Grants, Id};
use ac_verb::{invalid, parse, success};
use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Response, Rest, internal};

const API_VERSION: u32 = 1;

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

impl Rest {
    pub(super) async fn health(&self) -> Result<Response, Fault> {
        let (config, link) = (self.app.config.current(), self.link.borrow().clone());
        let mut capabilities = self.app.dispatcher.verbs().rest_capabilities();
        capabilities.retain(|capability| config.policy.check(capability).is_ok());
        let held = self.app.dispatcher.grants(&Principal::rest()).await?;
        ok(&Health {
            version: VERSION,
            api_version: API_VERSION,
            machine: config.machine_name(),
            paired: self.pairing.is_paired().map_err(internal)?,
            capabilities,
            grants_revision: held.map(|held| held.revision()),
            claude_desktop: self.desktop.is_installed(),
            link: LinkHealth { paired: link.paired, connected: link.connected },
        })
    }

    pub(super) async fn pair(&self, body: &[u8]) -> Result<Response, Fault> {
        let (PairInput { code }, pairing) = (parse(body)?, self.pairing.clone());
        let token =
            blocking(move || pairing.redeem(&code, ac_os::now())).await.map_err(internal)?;
        let token = token.ok_or_else(|| Fault::new(ErrorCode::Unauthorized, "invalid code"))?;
        // The new console may well count its revisions as the old one did.
        self.app.dispatcher.replace_grants(&Principal::rest(), None).await?;
        tracing::info!("paired with a legacy console");
        self.app
            .dispatcher
            .audit()
            .record("pairing.added", json!({ "pairing": Principal::rest().to_string() }));
        ok(&json!({ "token": token, "machine": self.app.config.current().machine_name() }))
    }

    pub(super) async fn replace_grants(&self, body: &[u8]) -> Result<Response, Fault> {
        let GrantsInput { revision, grants } = parse(body)?;
        let text = match &revision {
            Value::Number(number) => number.to_string(),
            Value::String(text) if !text.is_empty() => text.clone(),
            _ => return Err(invalid("revision must be a number or a string that is not empty")),
        };
        let held = HeldGrants {
            grants: Grants::new(text, grants),
            revision_is_number: revision.is_number(),
        };
        self.app.dispatcher.replace_grants(&Principal::rest(), Some(held)).await?;
        ok(&json!({ "revision": revision }))
    }
}

fn ok(output: &impl Serialize) -> Result<Response, Fault> {
    Ok(Response::json(StatusCode::OK, success(output)?))
}
