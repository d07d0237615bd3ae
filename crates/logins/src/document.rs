//! A runtime's settings file as a tree, whichever format it has.

use std::{path::Path, sync::LazyLock};

use regex::Regex;
use serde_json::{Map, Value};

/// In a variable's value between double quotes.
const ESCAPES: [(&str, &str); 5] =
    [(r"\\", "\\"), ("\\\"", "\""), (r"\n", "\n"), (r"\r", "\r"), (r"\t", "\t")];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// It may have comments.
    Json,
    Toml,
    Yaml,
    Variables,
}

impl Format {
    pub fn of(path: &Path) -> Self {
        match path.extension().and_then(|it| it.to_str()) {
            Some("toml") => Self::Toml,
            Some("yaml") => Self::Yaml,
            Some(_) => Self::Json,
            None => Self::Variables,
        }
    }

    /// An error is the number of the line at fault. The parser's own message could quote a key.
    pub fn parse(self, text: &str) -> Result<Value, usize> {
        let text = text.trim_start_matches('\u{feff}');
        let parsed = match self {
            Self::Json => jsonc_parser::parse_to_serde_value(text, &Default::default())
                .map_err(|error| error.line_display())?,
            Self::Toml => toml_edit::de::from_str(text).map_err(|error| {
                let before = text.bytes().take(error.span().unwrap_or_default().start);
                before.filter(|&byte| byte == b'\n').count() + 1
            })?,
            Self::Yaml => crate::yaml::parse(text).map_err(|error| error.marker().line())?,
            Self::Variables => variables(text),
        };
        Ok(if parsed.is_null() { Map::new().into() } else { parsed })
    }

    /// Comments are left out, since they often hold an old key.
    pub fn write(self, document: &Value) -> std::io::Result<String> {
        match self {
            // JSON is YAML too.
            Self::Json | Self::Yaml => Ok(format!("{document:#}\n")),
            Self::Toml => toml_edit::ser::to_string_pretty(document).map_err(std::io::Error::other),
            Self::Variables => {
                let fields = document.as_object().into_iter().flatten();
                let line = |(name, value): (_, &Value)| {
                    let text = value.as_str().unwrap_or_default().to_owned();
                    let text =
                        ESCAPES.iter().fold(text, |text, (escape, it)| text.replace(it, escape));
                    format!("{name}=\"{text}\"\n")
                };
                Ok(fields.map(line).collect())
            }
        }
    }
}

fn variables(text: &str) -> Value {
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        let name = r"(?m)^[ \t]*(?:export[ \t]+)?([A-Za-z0-9_]+)[ \t]*=[ \t]*";
        let value = r#"(?:"((?:[^"\\]|\\(?s:.))*)"|'([^']*)'|([^\r\n]*))"#;
        Regex::new(&[name, value].concat()).expect("the pattern is valid")
    });
    let setting = |found: regex::Captures| {
        let bare = found.get(4).and_then(|it| it.as_str().split(" #").next()).map(str::trim);
        let plain = found.get(3).map(|it| it.as_str()).or(bare).unwrap_or_default();
        (found[1].to_owned(), found.get(2).map_or(plain.into(), |it| unescape(it.as_str())))
    };
    SETTING.captures_iter(text).map(setting).collect()
}

fn unescape(text: &str) -> String {
    let part = |part: &str| {
        ESCAPES[1..].iter().fold(part.to_owned(), |part, (escape, it)| part.replace(escape, it))
    };
    Vec::from_iter(text.split(r"\\").map(part)).join("\\")
}

/// Whether a field's name ends with one of these words, whatever its case and its separators.
pub fn name_ends_with(name: &str, endings: &[&str]) -> bool {
    let letters = name.replace(['_', '-'], "").to_ascii_lowercase();
    endings.iter().any(|ending| letters.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_variable_keeps_its_escapes() {
        let text = r#"A="{\"b\":\"c\\n\"}\n""#.to_owned() + "\n";
        let parsed = Format::Variables.parse(&text).unwrap();
        assert_eq!(parsed["A"], "{\"b\":\"c\\n\"}\n");
        assert_eq!(Format::Variables.write(&parsed).unwrap(), text);
    }
}
