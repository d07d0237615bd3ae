//! The input of `publish.mirror`, which is validated as it is parsed.

use std::{collections::BTreeSet, fmt};

use ac_protocol::Fault;
use ac_verb::invalid;
use base64::{Engine, engine::general_purpose::STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};

/// The base64 of [`MAX_CONTENT_BYTES`], and room for the rest.
pub const MAX_BODY_BYTES: usize = 66 << 20;
const MAX_CONTENT_BYTES: usize = 48 << 20;
const MAX_FILES: usize = 1000;
const MAX_WANTED: usize = 100_000;
const MAX_HREF_BYTES: usize = 1024;

#[derive(Deserialize, JsonSchema)]
pub struct Input {
    /// The reports that have changed: at most 1000, and 48 MiB in all once decoded.
    pub files: Vec<ReportFile>,
    /// The `href` of every report that should be in the mirror, changed or not.
    pub wanted: BTreeSet<Href>,
    /// Keep a PDF of each wanted report.
    pub pdf: bool,
    /// Delete this machine's files that are not wanted.
    pub prune: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct ReportFile {
    /// A relative POSIX path that ends in `.html`, with no empty, `.` or `..` segment.
    pub href: Href,
    /// The file's content.
    #[serde(rename = "base64", deserialize_with = "decode")]
    #[schemars(with = "String")]
    pub content: Vec<u8>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Href(String);

impl Input {
    pub fn check_totals(&self) -> Result<(), Fault> {
        let content: usize = self.files.iter().map(|file| file.content.len()).sum();
        if self.files.len() > MAX_FILES {
            Err(invalid(format!("files must have at most {MAX_FILES} entries")))
        } else if self.wanted.len() > MAX_WANTED {
            Err(invalid(format!("wanted must have at most {MAX_WANTED} entries")))
        } else if content > MAX_CONTENT_BYTES {
            Err(invalid("files must decode to at most 48 MiB in all"))
        } else {
            Ok(())
        }
    }
}

impl Href {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the path of the report's PDF. An index page has none.
    pub fn pdf(&self) -> Option<String> {
        (self.0.rsplit('/').next() != Some("index.html")).then(|| format!("{}.pdf", self.0))
    }
}

impl TryFrom<String> for Href {
    type Error = String;

    fn try_from(href: String) -> Result<Self, String> {
        let has_drive =
            matches!(href.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
        let rule = if href.len() > MAX_HREF_BYTES {
            "be at most 1 KiB"
        } else if href.contains(char::is_control) {
            "have no control character"
        } else if has_drive || href.starts_with('/') || href.contains('\\') {
            "be a relative POSIX path"
        } else if href.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
            "have no empty, . or .. segment"
        } else if !href.ends_with(".html") {
            "end in .html"
        } else {
            return Ok(Self(href));
        };
        Err(format!("href {:?} must {rule}", format!("{href:.80}")))
    }
}

/// Decodes straight from the request, so that the text is never copied.
fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    struct Base64;
    impl de::Visitor<'_> for Base64 {
        type Value = Vec<u8>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a base64 string")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<u8>, E> {
            STANDARD.decode(text).map_err(|error| E::custom(format!("invalid base64 ({error})")))
        }
    }
    deserializer.deserialize_str(Base64)
}
