use std::{borrow::Cow, fmt, str::FromStr, sync::Arc};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, Serializer};

use crate::limits::MAX_ID_BYTES;

/// Crockford's base 32, which has no letters that are easily misread.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const RANDOM_CHARS: usize = 16;

/// The name of a request, job, plugin, machine, journal or event kind.
///
/// Its alphabet is safe in a URL's path, a header and a terminal without escaping.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Id(Arc<str>);

/// The text is not an [`Id`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "an id has 1 to {MAX_ID_BYTES} letters, digits or . _ : - and starts with a letter or digit"
)]
#[non_exhaustive]
pub struct InvalidId;

impl Id {
    /// Spells random bytes as an id.
    pub fn from_random(bytes: [u8; 10]) -> Self {
        let bits = bytes.iter().fold(0u128, |bits, &byte| bits << 8 | u128::from(byte));
        let letters = (0..RANDOM_CHARS)
            .map(|place| char::from(ALPHABET[(bits >> (place * 5)) as usize % 32]));
        Self(letters.collect::<String>().into())
    }

    /// Whether [`from_random`](Self::from_random) could have made it.
    pub fn looks_random(&self) -> bool {
        self.0.len() == RANDOM_CHARS && self.0.bytes().all(|byte| ALPHABET.contains(&byte))
    }

    /// The plugin [`CONSOLE_PLUGIN`](crate::CONSOLE_PLUGIN).
    pub fn console_plugin() -> Self {
        Self(crate::CONSOLE_PLUGIN.into())
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn known(text: &'static str) -> Self {
        Self(text.into())
    }
}

impl FromStr for Id {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let valid = text.len() <= MAX_ID_BYTES
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._:-".contains(c));
        valid.then(|| Self(text.into())).ok_or(InvalidId)
    }
}

impl TryFrom<String> for Id {
    type Error = InvalidId;

    fn try_from(text: String) -> Result<Self, InvalidId> {
        text.parse()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl JsonSchema for Id {
    fn schema_name() -> Cow<'static, str> {
        "Id".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "pattern": "^[A-Za-z0-9][A-Za-z0-9._:-]*$",
            "maxLength": MAX_ID_BYTES,
        })
    }
}
