//! YAML as Python reads it. Unlike YAML 1.2, that has `yes` and `no`, merge keys and repeated keys.

use std::collections::HashMap;

use serde_json::{Map, Value};
use yaml_rust2::{
    ScanError, Yaml,
    parser::{Event, Parser},
    scanner::{Marker, TScalarStyle},
};

const MERGE_KEY: &str = "<<";
const MAX_DEPTH: usize = 64;
/// In memory. Each alias is a copy, so a short text could otherwise fill it.
const MAX_BYTES: usize = 32 << 20;

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    /// Each with its size.
    anchors: HashMap<usize, (Value, usize)>,
    bytes: usize,
}

/// Reads the first document.
pub fn parse(text: &str) -> Result<Value, ScanError> {
    let mut reader =
        Reader { parser: Parser::new_from_str(text), anchors: HashMap::new(), bytes: 0 };
    Ok(reader.value(0)?.unwrap_or_default())
}

impl Reader<'_> {
    /// Returns `None` at the end of a list, a table or the text.
    fn value(&mut self, depth: usize) -> Result<Option<Value>, ScanError> {
        let (event, place) = self.parser.next_token()?;
        let before = self.bytes;
        self.bytes += match &event {
            Event::Alias(anchor) => self.anchors.get(anchor).map_or(0, |(_, bytes)| *bytes),
            Event::Scalar(text, ..) => size_of::<Value>() + text.len(),
            _ => size_of::<Value>(),
        };
        if depth > MAX_DEPTH || self.bytes > MAX_BYTES {
            return Err(ScanError::new(place, "it is too large or too deeply nested"));
        }
        let (anchor, value) = match event {
            Event::StreamStart | Event::DocumentStart => return self.value(depth),
            Event::Alias(anchor) => (0, self.anchors.get(&anchor).map(|it| it.0.clone()).into()),
            Event::Scalar(text, TScalarStyle::Plain, anchor, _) => (anchor, plain(text)),
            Event::Scalar(text, _, anchor, _) => (anchor, text.into()),
            Event::SequenceStart(anchor, _) => {
                let items = std::iter::from_fn(|| self.value(depth + 1).transpose());
                (anchor, items.collect::<Result<_, _>>()?)
            }
            Event::MappingStart(anchor, _) => (anchor, self.table(depth + 1, place)?.into()),
            _ => return Ok(None),
        };
        if anchor > 0 {
            self.anchors.insert(anchor, (value.clone(), self.bytes - before));
        }
        Ok(Some(value))
    }

    fn table(&mut self, depth: usize, place: Marker) -> Result<Map<String, Value>, ScanError> {
        let mut table = Map::new();
        while let Some(key) = self.value(depth)? {
            if key.is_array() || key.is_object() {
                return Err(ScanError::new(place, "a key is a list or a table"));
            }
            let value = self.value(depth)?.unwrap_or_default();
            if key == MERGE_KEY {
                let merged = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
                for (name, value) in merged.iter().filter_map(Value::as_object).flatten() {
                    table.entry(name).or_insert_with(|| value.clone());
                }
            } else {
                table.insert(key.as_str().map_or(key.to_string(), String::from), value);
            }
        }
        Ok(table)
    }
}

fn plain(text: String) -> Value {
    match (text.to_lowercase().as_str(), Yaml::from_str(&text)) {
        ("yes" | "on" | "true", _) => true.into(),
        ("no" | "off" | "false", _) => false.into(),
        ("" | "~" | "null", _) => Value::Null,
        (_, Yaml::Integer(number)) => number.into(),
        (_, real @ Yaml::Real(_)) => real.as_f64().into(),
        _ => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_text_cannot_fill_the_stack_or_the_memory() {
        let doubling = (1..64).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
        let aliases = String::from_iter(["a0: &a0 b\n".into()].into_iter().chain(doubling));
        for text in [aliases, "- ".repeat(100_000), "? ".repeat(60) + "'\"'"] {
            assert!(parse(&text).is_err());
        }
    }
}
