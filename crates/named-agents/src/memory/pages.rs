//! Reads and searches a Markdown file, a page at a time. Offsets count Unicode characters.

use std::io;

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{INDEX, Memory, MemoryError, NOTES, Query, bytes_left_on_page, json_bytes};

const MAX_NAME_BYTES: usize = 512;
/// Long enough for the longest query and what leads up to it.
const EXCERPT_CHARS: usize = 320;
const LEAD_CHARS: usize = 80;

pub struct Document {
    file: String,
    sha256: String,
    text: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<'a> {
    file: &'a str,
    sha256: &'a str,
    offset: usize,
    next_offset: usize,
    eof: bool,
    text: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hits<'a> {
    file: &'a str,
    sha256: &'a str,
    matches: Vec<Hit>,
    /// `None` when there are no more.
    next_after_line: Option<usize>,
    eof: bool,
}

#[derive(Serialize)]
struct Hit {
    line: usize,
    /// Where the excerpt starts in the file.
    offset: usize,
    excerpt: String,
}

impl Memory {
    /// Reads a Markdown file. With `if_hash`, it fails if the file has changed. A missing index
    /// counts as empty.
    pub fn document(&self, file: &str, if_hash: Option<&str>) -> Result<Document, MemoryError> {
        if file != INDEX && !is_note(file) {
            return Err(MemoryError::NotANote);
        }
        let missing = || {
            MemoryError::io("read", file)(io::Error::new(io::ErrorKind::NotFound, "no such file"))
        };
        let bytes = self.read_all(file)?.or((file == INDEX).then(Vec::new)).ok_or_else(missing)?;
        let sha256 = hex::encode(Sha256::digest(&bytes));
        if if_hash.is_some_and(|expected| !expected.eq_ignore_ascii_case(&sha256)) {
            return Err(MemoryError::Changed(file.into()));
        }
        let text = str::from_utf8(&bytes).map_err(|_| MemoryError::NotUtf8(file.into()))?;
        Ok(Document { file: file.into(), sha256, text: text.trim_start_matches('\u{feff}').into() })
    }
}

impl Document {
    pub fn read(&self, offset: usize, limit: usize) -> Result<Page<'_>, MemoryError> {
        let Self { file, sha256, text } = self;
        let mut starts = text.char_indices().map(|(at, _)| at).chain([text.len()]);
        let start =
            starts.nth(offset).ok_or_else(|| MemoryError::PastTheEnd(text.chars().count()))?;
        let mut page = Page { file, sha256, offset, next_offset: offset, eof: false, text: "" };
        let mut bytes_left = bytes_left_on_page(&page);
        let mut end = start;
        for c in text[start..].chars().take(limit) {
            let Some(left) = bytes_left.checked_sub(json_bytes(&c) - r#""""#.len()) else { break };
            bytes_left = left;
            end += c.len_utf8();
            page.next_offset += 1;
        }
        Ok(Page { text: &text[start..end], eof: end == text.len(), ..page })
    }

    /// Finds each line that has the query, with the text around its first match.
    pub fn search(&self, query: &str, after_line: usize) -> Result<Hits<'_>, MemoryError> {
        let Self { file, sha256, text } = self;
        let query = Query::new(query)?;
        let mut hits = Hits { file, sha256, matches: Vec::new(), next_after_line: None, eof: true };
        let mut bytes_left = bytes_left_on_page(&hits);
        let mut line_start = 0;
        for (line, content) in (1..).zip(text.split_inclusive('\n')) {
            if line > after_line
                && let Some(column) = query.find(content)
            {
                let skipped = column.saturating_sub(LEAD_CHARS);
                let excerpt = content.trim_end_matches(['\r', '\n']).chars().skip(skipped);
                let excerpt = excerpt.take(EXCERPT_CHARS).collect();
                let hit = Hit { line, offset: line_start + skipped, excerpt };
                let Some(left) = bytes_left.checked_sub(json_bytes(&hit) + ",".len()) else {
                    let next_after_line = hits.matches.last().map(|hit| hit.line);
                    return Ok(Hits { next_after_line, eof: false, ..hits });
                };
                bytes_left = left;
                hits.matches.push(hit);
            }
            line_start += content.chars().count();
        }
        Ok(hits)
    }
}

fn is_note(file: &str) -> bool {
    let is_plain = |part: &str| !part.is_empty() && !part.starts_with('.');
    file.len() <= MAX_NAME_BYTES
        && file
            .split_once('/')
            .is_some_and(|(top, rest)| top == NOTES && rest.split('/').all(is_plain))
        && file.ends_with(".md")
        && !file.contains(|c: char| c.is_control() || c == '\\' || c == ':')
}
