//! Fuzz targets for this crate's parsers.

use ac_fuzz::Target;
use serde_json::Value;

use crate::json_bounds::JsonBounds;

const BOUNDS: JsonBounds = JsonBounds { what: "answer", bytes: 1000, values: 20 };

pub fn targets() -> Vec<Target> {
    let seeds = [r#"{"a":[1,-2.5,null,"é"],"$serde_json::private::RawValue":"[1,2]"}"#, "[[{}]]"];
    vec![Target::bytes("json-bounds", &seeds, |json| {
        assert!(count(&BOUNDS.parse(json).unwrap_or_default()) <= BOUNDS.values);
    })]
}

fn count(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count).sum(),
        Value::Object(fields) => fields.values().map(count).sum(),
        _ => 0,
    }
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
