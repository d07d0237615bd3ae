//! A verb's declaration as a tool's, and the check that no argument goes unheard.

use ac_protocol::Fault;
use rmcp::model::{Tool, ToolAnnotations};
use serde_json::{Value, json};

use crate::verbs::{Replay, Verb, invalid, reference::alternatives};

pub fn tool(verb: &Verb) -> Tool {
    let mut schema = (verb.input_schema)().as_object().cloned().unwrap_or_default();
    schema.retain(|key, _| !matches!(key.as_str(), "$schema" | "title" | "description"));
    // Some clients take no schema without it.
    schema.entry("properties").or_insert_with(|| json!({}));
    if !schema.contains_key("oneOf") && !schema.contains_key("anyOf") {
        schema.entry("additionalProperties").or_insert(false.into());
    }
    let hints = ToolAnnotations::new()
        .read_only(!verb.changes(verb.replay) && !verb.is_destructive)
        .destructive(verb.is_destructive)
        .idempotent(verb.replay == Replay::Safe);
    Tool::new(verb.tool.clone(), verb.about.clone(), schema).with_annotations(hints)
}

/// A console may send a field from a later version. A model that makes one up counts on its effect.
pub fn check_arguments(verb: &Verb, arguments: &Value) -> Result<(), Fault> {
    let mut schema = (verb.input_schema)();
    schema.ensure_object().entry("properties").or_insert_with(|| json!({}));
    match find_unknown(arguments, &[schema.as_value()]) {
        None => Ok(()),
        Some((name, known)) if known.is_empty() => {
            Err(invalid(format!("unknown argument `{name:.64}`; {} takes none", verb.tool)))
        }
        Some((name, known)) => {
            Err(invalid(format!("unknown argument `{name:.64}`; expected {}", known.join(", "))))
        }
    }
}

/// The first key that none of the schemas has, and the keys that they do have there.
fn find_unknown<'a>(value: &'a Value, schemas: &[&'a Value]) -> Option<(&'a str, Vec<&'a str>)> {
    let mut schemas = schemas.to_vec();
    let mut next = 0;
    while let Some(&schema) = schemas.get(next) {
        schemas.extend(alternatives(schema));
        next += 1;
    }
    let inner = |key: &str| schemas.iter().filter_map(|it| it.get(key)).collect::<Vec<_>>();
    if let Value::Array(items) = value {
        return items.iter().find_map(|item| find_unknown(item, &inner("items")));
    }
    let (properties, others) = (inner("properties"), inner("additionalProperties"));
    let is_open = properties.is_empty() || others.iter().any(|it| **it != false);
    value.as_object()?.iter().find_map(|(key, value)| {
        match properties.iter().filter_map(|it| it.get(key)).collect::<Vec<_>>() {
            own if !own.is_empty() => find_unknown(value, &own),
            _ if is_open => None,
            _ => {
                let known = properties.iter().filter_map(|it| it.as_object()).flatten();
                Some((key.as_str(), known.map(|(name, _)| name.as_str()).collect()))
            }
        }
    })
}
