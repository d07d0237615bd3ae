//! What a method and a path ask for.

use std::sync::Arc;

use ac_core_verbs::{Registry, Verb};
use ac_protocol::{Fault, Id};
use ac_verb::parse;
use bytes::Bytes;
use hyper::Method;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

/// For the routes that a stranger may call.
const MAX_OPEN_BODY: usize = 4 << 10;
const MAX_GRANTS_BODY: usize = 256 << 10;

pub enum Target {
    Health,
    Pair,
    Grants,
    Verb(VerbTarget),
    /// A job's log. Its `jobs.get` decides whether the caller may see it.
    Events(VerbTarget),
}

pub struct VerbTarget {
    pub verb: Arc<Verb>,
    /// What the path gives of the input.
    fields: Map<String, Value>,
}

pub fn find(verbs: &Registry, method: &Method, path: &str) -> Option<Target> {
    match (method.as_str(), path) {
        ("GET", "/v1/health") => return Some(Target::Health),
        ("POST", "/v1/pair") => return Some(Target::Pair),
        ("PUT", "/v1/grants") => return Some(Target::Grants),
        _ => {}
    }
    if let Some(fields) = capture("/v1/jobs/{id}/events", path).filter(|_| method == Method::GET) {
        return Some(Target::Events(VerbTarget { verb: verbs.get("jobs.get").ok()?, fields }));
    }
    verbs.all().into_iter().find_map(|verb| {
        let route = verb.route.as_ref().filter(|route| route.method == method)?;
        Some(Target::Verb(VerbTarget { fields: capture(&route.path, path)?, verb }))
    })
}

impl Target {
    pub fn needs_no_token(&self) -> bool {
        matches!(self, Self::Health | Self::Pair)
    }

    pub fn max_body(&self) -> usize {
        match self {
            Self::Health | Self::Pair => MAX_OPEN_BODY,
            Self::Grants => MAX_GRANTS_BODY,
            Self::Verb(call) | Self::Events(call) => call.verb.max_input,
        }
    }
}

impl VerbTarget {
    /// The body, with the path's fields over its own.
    pub fn input(&self, body: Bytes) -> Result<Bytes, Fault> {
        if self.fields.is_empty() {
            return Ok(body);
        }
        let mut input: Map<String, Value> = parse(&body)?;
        input.extend(self.fields.clone());
        Ok(Value::Object(input).to_string().into())
    }

    pub fn field(&self, name: &str) -> Option<Id> {
        self.fields.get(name)?.as_str()?.parse().ok()
    }
}

/// The values of a pattern's `{field}` segments, if the path fits it.
fn capture(pattern: &str, path: &str) -> Option<Map<String, Value>> {
    let (mut fields, mut segments) = (Map::new(), path.split('/'));
    for expected in pattern.split('/') {
        let segment = segments.next()?;
        match expected.strip_prefix('{').and_then(|name| name.strip_suffix('}')) {
            Some(name) => drop(
                fields.insert(name.into(), percent_decode_str(segment).decode_utf8_lossy().into()),
            ),
            None if segment == expected => {}
            None => return None,
        }
    }
    segments.next().is_none().then_some(fields)
}
