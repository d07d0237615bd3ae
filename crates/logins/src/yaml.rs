//! YAML as Python reads it. Unlike YAML 1.2, that has `yes` and `no`, merge keys and repeated keys.

use std::collections::HashMap;

use serde_json::{Map, Value};
use yaml_rust2::{
    ScanError, Yaml,
    parser::{Event, Parser},
    scanner::TScalarStyle,
};

const MERGE_KEY: &str = "<<";

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: HashMap<usize, Value>,
}

/// Reads the first document.
pub fn parse(text: &str) -> Result<Value, ScanError> {
    let mut reader = Reader { parser: Parser::new_from_str(text), anchors: HashMap::new() };
    Ok(reader.value()?.unwrap_or_default())
}

impl Reader<'_> {
    /// Returns `None` at the end of a list, a table or the text.
    fn value(&mut self) -> Result<Option<Value>, ScanError> {
        let (anchor, value) = match self.parser.next_token()?.0 {
            Event::StreamStart | Event::DocumentStart => return self.value(),
            Event::Alias(anchor) => return Ok(Some(self.anchors.get(&anchor).cloned().into())),
            Event::Scalar(text, TScalarStyle::Plain, anchor, _) => (anchor, plain(text)),
            Event::Scalar(text, _, anchor, _) => (anchor, text.into()),
            Event::SequenceStart(anchor, _) => {
                let items = std::iter::from_fn(|| self.value().transpose());
                (anchor, items.collect::<Result<_, _>>()?)
            }
            Event::MappingStart(anchor, _) => (anchor, self.table()?.into()),
            _ => return Ok(None),
        };
        if anchor > 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(Some(value))
    }

    fn table(&mut self) -> Result<Map<String, Value>, ScanError> {
        let mut table = Map::new();
        while let Some(key) = self.value()? {
            let value = self.value()?.unwrap_or_default();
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
