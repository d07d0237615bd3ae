//! The few fields of a transcript's lines that scans use, read in bounded memory.
//!
//! No type here has a place for `message.content`, so the parser steps over it.

use std::io::{self, BufRead, BufReader, Read};

use serde::Deserialize;
use serde_json::Deserializer;

use super::truncate_json::TruncatedJson;

/// A line up to this long is parsed in place, and a longer one as a stream, which is slower.
pub const MAX_WHOLE_LINE: usize = 256 << 10;
/// Small enough to stay in a core's cache between being read and being parsed.
const READ_BYTES: usize = 64 << 10;
const BOM: &[u8] = "\u{feff}".as_bytes();

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TranscriptLine {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub subtype: Option<String>,
    pub attribution_agent: Option<String>,
    pub timestamp: Option<String>,
    pub cwd: Option<String>,
    pub message: Option<Message>,
}

#[derive(Deserialize)]
pub struct Message {
    pub id: Option<String>,
    pub model: Option<String>,
    pub usage: Option<Usage>,
}

#[derive(Deserialize)]
pub struct Usage {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cache_read_input_tokens: Option<u64>,
    pub cache_creation_input_tokens: Option<u64>,
    pub cache_creation: Option<CacheCreation>,
}

#[derive(Deserialize)]
pub struct CacheCreation {
    pub ephemeral_1h_input_tokens: Option<u64>,
}

/// Calls `take` with each record, and returns the number of lines that were neither a record nor
/// blank.
pub fn for_each(
    content: impl Read,
    mut take: impl FnMut(TranscriptLine) -> io::Result<()>,
) -> io::Result<u64> {
    let mut content = BufReader::with_capacity(READ_BYTES, content);
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = content.fill_buf()? {
        return Err(io::Error::other("it is in UTF-16; save it as UTF-8"));
    }
    let mut line = Vec::new();
    let mut skipped = 0;
    loop {
        let buffered = content.fill_buf()?;
        let is_valid = if buffered.is_empty() {
            return Ok(skipped);
        } else if let Some(end) = memchr::memchr(b'\n', buffered) {
            let is_valid = parse(Deserializer::from_slice(strip_bom(&buffered[..end])), &mut take)?;
            content.consume(end + 1);
            is_valid
        } else {
            line.clear();
            content.by_ref().take(MAX_WHOLE_LINE as u64).read_until(b'\n', &mut line)?;
            if line.len() < MAX_WHOLE_LINE || line.ends_with(b"\n") {
                parse(Deserializer::from_slice(strip_bom(&line)), &mut take)?
            } else {
                let mut long = TruncatedJson::new(strip_bom(&line).chain(&mut content));
                let stream = Deserializer::from_reader(BufReader::new(&mut long));
                let is_valid = parse(stream, &mut take)?;
                long.skip_rest()?;
                is_valid
            }
        };
        skipped += u64::from(!is_valid);
    }
}

/// Parses a line, and returns whether it held only records.
fn parse<'a>(
    line: Deserializer<impl serde_json::de::Read<'a>>,
    take: &mut impl FnMut(TranscriptLine) -> io::Result<()>,
) -> io::Result<bool> {
    for record in line.into_iter() {
        match record {
            Ok(record) => take(record)?,
            Err(error) if error.is_io() => return Err(error.into()),
            Err(_) => return Ok(false),
        }
    }
    Ok(true)
}

/// Strips a byte order mark. Any line may have one, in files that were concatenated.
fn strip_bom(line: &[u8]) -> &[u8] {
    line.strip_prefix(BOM).unwrap_or(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kinds(content: &str) -> (Vec<String>, u64) {
        let mut kinds = Vec::new();
        let note = |record: TranscriptLine| {
            kinds.extend(record.kind);
            Ok(())
        };
        let skipped = for_each(content.as_bytes(), note).unwrap();
        (kinds, skipped)
    }

    #[test]
    fn a_line_reads_alike_wherever_the_buffers_end() {
        for edge in [READ_BYTES, MAX_WHOLE_LINE, MAX_WHOLE_LINE + READ_BYTES] {
            for length in edge - 50..edge + 4 {
                let text = "x".repeat(length);
                let line = format!(r#"{{"text":"{text}\\\"\n\\","type":"a"}}"#);
                let content = format!("\u{feff}{line}\r\n{{\"type\":\"b\"}}\n{line}");
                assert_eq!(kinds(&content), (["a", "b", "a"].map(String::from).into(), 0));
            }
        }
    }

    #[test]
    fn a_long_line_that_is_broken_costs_only_itself() {
        let much = |text: &str| text.repeat(MAX_WHOLE_LINE * 2);
        for line in [
            format!(r#"{{"type":"a","text":"{}"#, much("x")),
            format!(r#"{{"type":"a","text":"{}\"#, much("x")),
            format!(r#"{{"type":"a","deep":{}{}}}"#, much("["), much("]")),
            much("nonsense"),
            much("\0"),
        ] {
            assert_eq!(kinds(&format!("{line}\n{{\"type\":\"b\"}}")), (vec!["b".into()], 1));
        }
    }

    #[test]
    fn a_long_line_of_small_values_or_a_long_key_is_read() {
        let many = "[1,\"]\"],".repeat(MAX_WHOLE_LINE);
        let key = "k".repeat(MAX_WHOLE_LINE);
        assert_eq!(kinds(&format!(r#"{{"{key}":[{many}0],"type":"a"}}"#)), (vec!["a".into()], 0));
    }
}
