//! An entry of `policy.forward_ports`.

use std::{fmt, num::NonZeroU16, ops::RangeInclusive};

use serde::Deserialize;
use serde_json::Value;

/// One port, or a range such as `3000-3999`.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Value")]
pub struct PortRange(pub RangeInclusive<NonZeroU16>);

impl TryFrom<Value> for PortRange {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let (first, last) = text.split_once('-').unwrap_or((&text, &text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last => Ok(Self(first..=last)),
            _ => Err(format!("{value} is not a port, or a range such as \"3000-3999\"")),
        }
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, last) = (self.0.start(), self.0.end());
        if first == last { write!(f, "{first}") } else { write!(f, "{first}-{last}") }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_port_is_a_number_or_text() {
        let read = |value: Value| PortRange::try_from(value).ok().map(|range| range.to_string());
        assert_eq!(read(json!(22)).as_deref(), Some("22"));
        assert_eq!(read(json!(" 3000 - 3999 ")).as_deref(), Some("3000-3999"));
        for wrong in [json!(0), json!(65536), json!("9-8"), json!("*"), json!("localhost:22")] {
            assert_eq!(read(wrong), None);
        }
    }
}
