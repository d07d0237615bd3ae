//! Turns a REST request into a call of a verb.

use ac_config::EXEC_CLAUDE;
use ac_core_verbs::Verb;
use ac_dispatch::{Caller, Origin};
use ac_journal::Principal;
use ac_protocol::{Fault, Id, frame::Request};
use ac_verb::{Requirement, invalid, parse};
use axum::{
    extract::{RawPathParams, rejection::RawPathParamsRejection},
    http::HeaderMap,
    response::Response,
};
use bytes::Bytes;
use serde_json::{Map, Value};

use super::{PLUGIN_HEADER, Rest, or_empty_object};
use crate::http::{
    body::UnreadBody,
    headers,
    response::{self, Rejection, status_of},
};

const REVISION_HEADER: &str = "x-ac-grants-revision";

/// The values of a route's `{field}` segments. A bad one is reported last, with the rest of the input.
pub type PathParams = Result<RawPathParams, RawPathParamsRejection>;

/// The plugin that a request is made for.
pub struct Plugin {
    pub id: Id,
    grants_revision: String,
}

/// Checks from the headers alone that the request's plugin may call the verb.
pub async fn authorize(rest: &Rest, verb: &Verb, headers: &HeaderMap) -> Result<Plugin, Fault> {
    match &verb.need {
        Requirement::Console if headers.contains_key(PLUGIN_HEADER) => {
            Err(ac_dispatch::not_for_plugins(verb))
        }
        Requirement::Console | Requirement::Owner => {
            Ok(Plugin { id: Id::console_plugin(), grants_revision: String::new() })
        }
        requirement => {
            let plugin = Plugin::from_headers(headers)?;
            // This API starts only Claude's jobs, so seeing a job takes that capability.
            let capability = requirement.capabilities().first().map_or(EXEC_CLAUDE, String::as_str);
            let Plugin { id, grants_revision } = &plugin;
            rest.app.dispatcher.check(&caller(rest), id, grants_revision, capability).await?;
            Ok(plugin)
        }
    }
}

/// Reads the body and calls the verb.
pub async fn call(
    rest: &Rest,
    verb: &Verb,
    plugin: &Plugin,
    path: &PathParams,
    body: UnreadBody,
) -> Result<Response, Rejection> {
    let body = body.read(verb.max_input).await?;
    let request = Request::new(
        ac_os::new_id(),
        plugin.id.clone(),
        &verb.name,
        with_path_fields(or_empty_object(&body.bytes), path)?.into(),
        ac_os::now(),
        rest.app.journal.id().clone(),
        plugin.grants_revision.clone(),
    );
    let answer = rest.app.dispatcher.call(&caller(rest), request).await.answer;
    let status = answer.code.as_ref().map_or(verb.status(), status_of);
    Ok(response::json(status, answer.body))
}

impl Plugin {
    fn from_headers(headers: &HeaderMap) -> Result<Self, Fault> {
        let name = headers.get(PLUGIN_HEADER).filter(|value| !value.is_empty());
        let name = name.ok_or_else(|| invalid("missing X-AC-Plugin"))?;
        let id = name.to_str().ok().and_then(|name| name.parse().ok());
        let id = id.ok_or_else(|| invalid("invalid X-AC-Plugin"))?;
        let revision = headers::text(headers, REVISION_HEADER)
            .ok_or_else(|| invalid("missing X-AC-Grants-Revision"))?;
        Ok(Self { id, grants_revision: revision.to_owned() })
    }
}

fn caller(rest: &Rest) -> Caller {
    Caller {
        pairing: Principal::rest(),
        machine_name: rest.app.config.current().machine_name(),
        origin: Origin::Http,
    }
}

/// Adds the path's fields to the input. They replace fields of the same name.
fn with_path_fields(input: Bytes, path: &PathParams) -> Result<Bytes, Fault> {
    let fields = path.as_ref().map_err(|error| invalid(error.body_text()))?;
    if fields.iter().next().is_none() {
        return Ok(input);
    }
    let mut input: Map<String, Value> = parse(&input)?;
    input.extend(fields.iter().map(|(name, value)| (name.into(), value.into())));
    Ok(Value::Object(input).to_string().into())
}
