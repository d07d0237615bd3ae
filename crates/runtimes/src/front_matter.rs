//! The YAML at the top of a `SKILL.md`.

use yaml_rust2::{
    parser::{Event, Parser},
    scanner::TScalarStyle,
};

const FENCE: &str = "---";
const KEY: &str = "description";
const MAX_DESCRIPTION_CHARS: usize = 1024;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrontMatterError {
    #[error("is not UTF-8 text; save it as UTF-8")]
    NotUtf8,
    #[error("does not begin with a `---` line")]
    Absent,
    #[error("has no `---` line after its front matter")]
    Unclosed,
    #[error("has invalid YAML on line {line} ({cause}); quote a value that has `: ` in it")]
    Invalid { line: usize, cause: String },
    #[error("has a control character on line {0}")]
    Control(usize),
    #[error("has no text under `description` in its front matter")]
    Undescribed,
    #[error("has `description` twice in its front matter")]
    Repeated,
}

/// The description on one line, from the start of a file, which may be cut anywhere.
pub fn description(file: &[u8]) -> Result<String, FrontMatterError> {
    let text = file.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let cut_short = |error| if text.len() < file.len() { FrontMatterError::NotUtf8 } else { error };
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\u{a0}', " ");
    let mut lines = text.split(['\n', '\r']).map(str::trim_end).enumerate();
    let Some((opening, FENCE)) = lines.find(|(_, line)| !line.is_empty()) else {
        return Err(cut_short(FrontMatterError::Absent));
    };
    let mut yaml = String::new();
    for (above, line) in lines {
        if line == FENCE {
            return find(&yaml, opening + 1);
        }
        // YAML forbids them, and the parser would take a NUL for the end.
        if line.contains(|c: char| c.is_control() && c != '\t') {
            return Err(FrontMatterError::Control(above + 1));
        }
        yaml.extend([line, "\n"]);
    }
    Err(cut_short(FrontMatterError::Unclosed))
}

/// Finds the description in the parser's events, since loading a document would expand its aliases
/// without bound.
fn find(yaml: &str, lines_above: usize) -> Result<String, FrontMatterError> {
    let mut parser = Parser::new_from_str(yaml);
    let mut depth = 0;
    let mut nodes = 0;
    let mut is_wanted = false;
    let mut found = None;
    loop {
        let (event, _) = parser.next_token().map_err(|error| FrontMatterError::Invalid {
            line: lines_above + error.marker().line(),
            cause: error.info().into(),
        })?;
        let (text, deeper) = match event {
            Event::StreamEnd => break,
            Event::SequenceStart(..) if depth == 0 => break,
            Event::MappingStart(..) | Event::SequenceStart(..) => (String::new(), 1),
            Event::Scalar(text, TScalarStyle::Plain, ..) if text == "~" || text == "null" => {
                (String::new(), 0)
            }
            Event::Scalar(text, ..) => (text, 0),
            Event::Alias(_) => (String::new(), 0),
            Event::MappingEnd | Event::SequenceEnd => {
                depth -= 1;
                continue;
            }
            _ => continue,
        };
        if depth == 1 {
            // Keys and values alternate.
            if nodes % 2 == 0 {
                is_wanted = text == KEY;
            } else if is_wanted && found.replace(text).is_some() {
                return Err(FrontMatterError::Repeated);
            }
            nodes += 1;
        }
        depth += deeper;
    }
    let found = found.unwrap_or_default().replace(char::is_control, " ");
    match found.split_whitespace().collect::<Vec<_>>().join(" ") {
        line if line.is_empty() => Err(FrontMatterError::Undescribed),
        line => Ok(format!("{line:.MAX_DESCRIPTION_CHARS$}")),
    }
}

#[cfg(test)]
mod tests {
    use super::{FrontMatterError::*, *};

    #[test]
    fn every_way_to_write_a_description_reads_alike() {
        let files = [
            "---\ndescription:\u{a0}发布 it\n---\n",
            "---\nname: a\ndescription: 发布 it\n---\n",
            "\u{feff}---\r\ndescription: \"发布 it\"\r\n---\r\n",
            "\n--- \n\ndescription: '发布 it' # why\n\n---",
            "---\rdescription: >-\r  发布\r\r  it\r---\r",
            "---\nmeta:\n  description: no\nname: description\ndescription: |\n  发布\n  it\n---\n",
        ];
        for file in files {
            assert_eq!(description(file.as_bytes()).as_deref(), Ok("发布 it"), "{file:?}");
        }
    }

    #[test]
    fn a_malformed_file_has_its_cause_named() {
        let files: [(&[u8], _); 7] = [
            (b"---\ndescription: a\0b\n---\n", Control(2)),
            (b"# Title\n", Absent),
            (b"\xff\xfe-\0-\0-\0", NotUtf8),
            (b"---\ndescription: a\n", Unclosed),
            (b"---\ndescription:\n---\n", Undescribed),
            (b"---\ndescription: [a]\n---\n", Undescribed),
            (b"---\ndescription: a\ndescription: b\n---\n", Repeated),
        ];
        for (file, cause) in files {
            assert_eq!(description(file), Err(cause));
        }
        let colon = description(b"---\nname: a\ndescription: use: this\n---\n");
        assert!(matches!(colon, Err(Invalid { line: 3, .. })), "{colon:?}");
    }
}
