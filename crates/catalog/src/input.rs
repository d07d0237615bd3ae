//! Finding the fields of an input that its verb would not read.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
};

use ac_protocol::{ErrorCode, Fault};
use schemars::Schema;
use serde_json::{Value, value::RawValue};

type MakeSchema = Box<dyn FnOnce() -> Schema + Send>;

/// The JSON Schema of a verb's input, which is made when it is first needed.
#[derive(Clone)]
pub struct InputSchema(Arc<LazyLock<Schema, MakeSchema>>);

impl InputSchema {
    pub fn new(make: impl FnOnce() -> Schema + Send + 'static) -> Self {
        Self(Arc::new(LazyLock::new(Box::new(make))))
    }

    pub fn get(&self) -> &Schema {
        &self.0
    }

    /// Refuses an input that is no object, or that has a field, at any depth, which the schema does
    /// not name. Gives the paths of those that it has and that are not null, such as `budget.tokens`.
    pub fn check(&self, body: &[u8]) -> Result<BTreeSet<String>, Fault> {
        let input: &RawValue = serde_json::from_slice(body).map_err(invalid)?;
        if !input.get().starts_with('{') {
            return Err(invalid("expected a JSON object"));
        }
        let mut given = BTreeSet::new();
        visit(input, vec![self.get().as_value()], "", &mut given).map(|()| given)
    }
}

/// The schemas of which a value must match one.
pub fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    ["oneOf", "anyOf"].into_iter().flat_map(|key| schema[key].as_array()).flatten()
}

/// Goes only as deep as the schemas do, and copies no value.
fn visit(
    value: &RawValue,
    mut schemas: Vec<&Value>,
    prefix: &str,
    given: &mut BTreeSet<String>,
) -> Result<(), Fault> {
    let mut next = 0;
    while let Some(&schema) = schemas.get(next) {
        schemas.extend(alternatives(schema));
        next += 1;
    }
    let items = inner(&schemas, "items");
    if value.get().starts_with('[') && !items.is_empty() {
        let values: Vec<&RawValue> = serde_json::from_str(value.get()).map_err(invalid)?;
        return values.into_iter().try_for_each(|item| visit(item, items.clone(), prefix, given));
    }
    let properties = inner(&schemas, "properties");
    let others = inner(&schemas, "additionalProperties");
    // An extension's schema can name further fields in these ways, and its server then judges them.
    let is_open =
        ["$ref", "allOf", "patternProperties"].iter().any(|key| !inner(&schemas, key).is_empty());
    let is_free_form = !prefix.is_empty() && schemas.iter().any(|schema| is_free_form(schema));
    if !value.get().starts_with('{')
        || is_open
        || is_free_form
        || (properties.is_empty() && others.is_empty())
    {
        return Ok(());
    }
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(value.get()).map_err(invalid)?;
    for (name, value) in fields {
        let own = inner(&properties, &name);
        if own.is_empty() && others.iter().all(|it| **it == false) {
            return Err(unknown_field(prefix, &name, &properties));
        } else if own.is_empty() {
            visit(value, others.clone(), &format!("{prefix}*."), given)?;
        } else if value.get() != "null" {
            visit(value, own, &format!("{prefix}{name}."), given)?;
            given.insert(format!("{prefix}{name}"));
        }
    }
    Ok(())
}

/// Whether a schema takes an object, and says nothing of its fields.
fn is_free_form(schema: &Value) -> bool {
    schema["type"] == "object"
        && schema["properties"].as_object().is_none_or(serde_json::Map::is_empty)
        && schema.get("additionalProperties").is_none()
        && alternatives(schema).next().is_none()
}

fn inner<'a>(schemas: &[&'a Value], key: &str) -> Vec<&'a Value> {
    schemas.iter().filter_map(|schema| schema.get(key)).collect()
}

fn unknown_field(prefix: &str, name: &str, properties: &[&Value]) -> Fault {
    let known = properties.iter().filter_map(|it| it.as_object()).flat_map(|it| it.keys());
    let known: Vec<_> = known.map(String::as_str).collect();
    let expected = if known.is_empty() { "none".into() } else { known.join(", ") };
    let field = format!("{prefix}{name:.64}");
    invalid(format!("unknown field `{field}`; expected {expected}")).with("field", field)
}

fn invalid(cause: impl ToString) -> Fault {
    Fault::new(ErrorCode::Invalid, format!("invalid input: {:.600}", cause.to_string()))
}

#[cfg(test)]
mod tests {
    use schemars::json_schema;

    use super::*;

    fn check(body: &str) -> Result<Vec<String>, String> {
        let schema = InputSchema::new(|| {
            json_schema!({ "properties": {
                "name": { "type": "string" },
                "budget": { "anyOf": [{ "properties": { "tokens": {} } }, { "type": "null" }] },
                "files": { "items": { "properties": { "path": {} } } },
                "hosts": { "additionalProperties": { "properties": { "port": {} } } },
                "anything": true,
                "meta": { "type": "object", "properties": {} },
                "either": { "anyOf": [{ "properties": { "known": {} } }, { "type": "object" }] },
            } })
        });
        let field = |fault: Fault| fault.details["field"].as_str().unwrap().to_owned();
        schema.check(body.as_bytes()).map(Vec::from_iter).map_err(field)
    }

    #[test]
    fn an_object_whose_fields_are_not_named_takes_any() {
        assert_eq!(check(r#"{"meta": {"a": 1}, "either": {"b": 2}}"#).unwrap(), ["either", "meta"]);
    }

    #[test]
    fn an_unknown_field_is_named_at_any_depth_however_it_is_written() {
        for (body, field) in [
            (r#"{"name": "a", "Name": "b"}"#, "Name"),
            (r#" {"\u0064ryRun": null}"#, "dryRun"),
            (r#"{"budget": {"token": 1}}"#, "budget.token"),
            (r#"{"files": [{"path": "a"}, {"mode": 1}]}"#, "files.mode"),
            (r#"{"hosts": {"a": {"prot": 1}}}"#, "hosts.*.prot"),
        ] {
            assert_eq!(check(body), Err(field.into()));
        }
    }

    #[test]
    fn the_given_fields_are_those_that_are_declared_and_not_null() {
        let body = r#"{"name": null, "budget": {"tokens": 0}, "anything": {"at": ["all"]}}"#;
        assert_eq!(check(body).unwrap(), ["anything", "budget", "budget.tokens"]);
    }
}
