//! Describes a verb as an MCP tool.

use ac_core_verbs::Verb;
use ac_verb::Idempotency;
use rmcp::model::{Tool, ToolAnnotations};
use serde_json::json;

pub fn tool(verb: &Verb) -> Tool {
    let mut schema = verb.input.get().as_object().cloned().unwrap_or_default();
    schema.retain(|key, _| !matches!(key.as_str(), "$schema" | "title" | "description"));
    // Some clients reject a schema that has no `properties`.
    schema.entry("properties").or_insert_with(|| json!({}));
    if !schema.contains_key("oneOf") && !schema.contains_key("anyOf") {
        schema.entry("additionalProperties").or_insert(false.into());
    }
    let hints = ToolAnnotations::new()
        .read_only(!verb.has_side_effects())
        .destructive(verb.is_destructive)
        .idempotent(verb.idempotency == Idempotency::Safe);
    Tool::new(verb.tool.clone(), verb.about.clone(), schema).with_annotations(hints)
}
