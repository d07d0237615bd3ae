//! `read_file`: a window of a text file's lines.

use std::{io, num::NonZeroUsize, ops::Not};

use ac_protocol::Fault;
use ac_verb::{Context, Idempotency, PathScope, Verb, invalid, paths::failure, tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    MAX_TEXT_BYTES, Page, on_disk,
    open::{MAX_FILE_BYTES, RegularFile},
    text::{Decoded, Encoding, count_lines, excerpt},
};

pub fn verbs() -> Vec<Verb> {
    vec![tool("filesystem", "read_file", Idempotency::Safe, on_disk(read)).about(
        "Reads a text file of up to 16 MiB, in UTF-8 or UTF-16, with its own line endings. An \
         answer holds 100 KB; go on from `nextOffset`. Secrets show as `***`.",
    )]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    /// An absolute path, or one that starts with `~`.
    path: String,
    /// The first line to read, from 1.
    offset: Option<NonZeroUsize>,
    /// How many lines to read. By default, all that fit.
    limit: Option<NonZeroUsize>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Window {
    #[serde(flatten)]
    page: Page,
    /// The lines in the file, when these are not all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    total_lines: Option<usize>,
    /// The first line after these, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<usize>,
    /// Left out for plain UTF-8.
    #[serde(skip_serializing_if = "Encoding::is_usual")]
    encoding: Encoding,
    /// The file has bytes that are not valid text. U+FFFD stands for them, so do not write this back.
    #[serde(skip_serializing_if = "Not::not")]
    has_invalid_bytes: bool,
}

fn read(_: &Context, path_scope: &PathScope, input: Input) -> Result<Window, Fault> {
    let path = path_scope.resolve(&input.path)?;
    let content = RegularFile::open(&path)?.content(MAX_FILE_BYTES);
    let Decoded { text, encoding, is_lossy } = content
        .and_then(|bytes| Decoded::of(&bytes).map_err(io::Error::other))
        .map_err(failure("read", &path))?;
    let first = input.offset.map_or(1, usize::from);
    let total = count_lines(text.as_bytes());
    if first > total.max(1) {
        return Err(invalid(format!("offset {first} is past the end: the file has {total} lines")));
    }

    let mut lengths = text.split_inclusive('\n').map(str::len);
    let start = lengths.by_ref().take(first - 1).sum();
    let mut end = start;
    let mut next = first;
    let mut cut = Vec::new();
    for length in lengths.take(input.limit.map_or(usize::MAX, usize::from)) {
        if end - start + length <= MAX_TEXT_BYTES {
            end += length;
            next += 1;
            continue;
        }
        if next == first {
            end = text.floor_char_boundary(start + MAX_TEXT_BYTES);
            next += 1;
            cut.push(format!("line {first} has {length} bytes, and this is only its start"));
        } else {
            cut.push(format!("an answer holds {MAX_TEXT_BYTES} bytes; go on with offset {next}"));
        }
        break;
    }
    let is_whole = end - start == text.len();
    Ok(Window {
        page: Page {
            text: if is_whole { text } else { excerpt(text.as_bytes(), start..end) },
            cut,
        },
        total_lines: (!is_whole).then_some(total),
        next_offset: (next <= total).then_some(next),
        encoding,
        has_invalid_bytes: is_lossy,
    })
}
