//! Bounds on the JSON from a machine that the console parses or keeps.
//!
//! A limit on bytes is not enough: once parsed, `[0,0,…]` takes dozens of times its size. Depth is
//! limited too, because JSON that just fits in a frame may be too deep to read back from a row,
//! which would break every list that has the row.

use std::fmt;

use ac_protocol::{ErrorCode, Fault, limits::MAX_BODY_BYTES};
use serde::{
    Deserializer,
    de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};

pub const PROFILE: JsonBounds = JsonBounds { what: "description", bytes: 256 << 10, values: 4096 };
pub const JOB: JsonBounds = JsonBounds { what: "record of a job", bytes: 256 << 10, values: 4096 };
/// For an answer that a page renders.
pub const PANEL: JsonBounds = JsonBounds { what: "answer", bytes: MAX_BODY_BYTES, values: 250_000 };

const MAX_DEPTH: usize = 64;
/// Under such a key, serde_json would parse a string as further JSON.
const RESERVED_KEYS: &str = "$serde_json::";

pub struct JsonBounds {
    pub what: &'static str,
    pub bytes: usize,
    pub values: usize,
}

impl JsonBounds {
    pub fn check(&self, json: &[u8]) -> Result<(), Fault> {
        let Self { what, bytes, values } = *self;
        let counter = Counter { values_left: &mut { values }, depth_left: MAX_DEPTH };
        if json.len() <= bytes
            && counter.deserialize(&mut serde_json::Deserializer::from_slice(json)).is_ok()
        {
            return Ok(());
        }
        let message = format!(
            "the machine's {what} is not JSON of at most {bytes} bytes, {values} values and {MAX_DEPTH} levels"
        );
        Err(Fault::new(ErrorCode::TooLarge, message))
    }

    pub fn parse<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, Fault> {
        self.check(json)?;
        serde_json::from_slice(json).map_err(|_| {
            let message = format!("the machine's {} has an unknown form", self.what);
            Fault::new(ErrorCode::Failed, message)
        })
    }
}

/// Parses the error in an answer's body, within the bounds of a job's record, since it may be
/// stored in one.
pub fn refusal(body: &[u8]) -> Option<Fault> {
    JOB.check(body).ok().and_then(|()| Fault::from_body(body).ok())
}

/// Counts the values and the depth of JSON without keeping any of it.
struct Counter<'a> {
    values_left: &'a mut usize,
    depth_left: usize,
}

impl Counter<'_> {
    fn inner(&mut self) -> Counter<'_> {
        Counter { values_left: self.values_left, depth_left: self.depth_left - 1 }
    }
}

impl<'de> DeserializeSeed<'de> for Counter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if *self.values_left == 0 || self.depth_left == 0 {
            return Err(de::Error::custom("out of bounds"));
        }
        *self.values_left -= 1;
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($method:ident($($value:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $value)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for Counter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self.inner())?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            if key.starts_with(RESERVED_KEYS) {
                return Err(de::Error::custom("a reserved key"));
            }
            fields.next_value_seed(self.inner())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bound_holds_exactly() {
        let fits = |bytes, values, json: &str| {
            JsonBounds { what: "", bytes, values }.check(json.as_bytes()).is_ok()
        };
        let json = r#"{"a":[null,true,-1,1,0.5,"[,]"]}"#;
        assert!(fits(json.len(), 8, json));
        assert!(!fits(json.len() - 1, 8, json));
        assert!(!fits(json.len(), 7, json));
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(fits(999, 999, &nested(MAX_DEPTH)));
        assert!(!fits(999, 999, &nested(MAX_DEPTH + 1)));
    }

    #[test]
    fn json_cannot_be_smuggled_in_a_string() {
        let json = br#"{"\u0024serde_json::private::RawValue": "[1]"}"#;
        assert!(serde_json::from_slice::<serde_json::Value>(json).unwrap().is_array());
        assert!(JOB.check(json).is_err());
    }
}
