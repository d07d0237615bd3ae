//! Reads JSON whose form a machine or a model has chosen. What has another form counts as empty.

use serde_json::Value;

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
