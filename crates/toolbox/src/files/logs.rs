//! `tail_logs` and `search_logs`, for files of any size.

use std::{
    io::{self, Read, Seek, SeekFrom},
    num::NonZeroUsize,
    time::Instant,
};

use ac_protocol::Fault;
use ac_verb::{Context, Idempotency, PathScope, Verb, paths::failure, tool};
use cap_std::fs::File;
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    MAX_TEXT_BYTES, Page, more_than, on_disk,
    open::RegularFile,
    search::{DeadlineReader, MAX_LINE_BYTES, MAX_RESULTS, Matches, matcher},
    text::{Encoding, excerpt, found_line},
    walk::MAX_DURATION,
};

const DEFAULT_LINES: usize = 100;
const DEFAULT_RESULTS: usize = 50;
/// Enough for a full answer even in UTF-16, plus enough before it to recognise a secret that the
/// answer cuts.
const TAIL_BYTES: u64 = 256 << 10;
/// Enough for a stack trace.
const MAX_CONTEXT: usize = 50;
/// A structured log's line is longer than one of code.
const MAX_SHOWN_BYTES: usize = 2000;

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("logs", "tail_logs", Idempotency::Safe, on_disk(tail))
            .about("Gives the last lines of a file of any size, up to 100 KB of them."),
        tool("logs", "search_logs", Idempotency::Safe, on_disk(search)).about(
            "Searches one file of any size for a regular expression, from its start and for up to \
             30 seconds. It gives `line:text` for a match, and `line-text` for the lines around it.",
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TailInput {
    /// An absolute path, or one that starts with `~`.
    path: String,
    /// 100 by default.
    lines: Option<NonZeroUsize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SearchInput {
    /// An absolute path, or one that starts with `~`.
    path: String,
    /// In ripgrep's syntax, within one line. Begin it with `(?i)` to ignore case.
    pattern: String,
    /// Lines to show before and after each match, capped at 50.
    #[serde(default)]
    context: usize,
    /// 50 by default, and capped at 2000.
    max_results: Option<NonZeroUsize>,
}

struct Collector {
    /// Opened a second time, so that reading it does not disturb the search.
    file: File,
    found: Matches,
    max_results: usize,
}

fn tail(_: &Context, path_scope: &PathScope, input: TailInput) -> Result<Page, Fault> {
    let path = path_scope.resolve(&input.path)?;
    let text = read_end(RegularFile::open(&path)?).map_err(failure("read", &path))?;
    let mut shown = 0;
    let mut cut = Vec::new();
    for line in
        text.split_inclusive('\n').rev().take(input.lines.map_or(DEFAULT_LINES, usize::from))
    {
        if shown + line.len() > MAX_TEXT_BYTES {
            shown = if shown == 0 { MAX_TEXT_BYTES } else { shown };
            cut.push(format!(
                "an answer holds {MAX_TEXT_BYTES} bytes; `search_logs` finds what came earlier"
            ));
            break;
        }
        shown += line.len();
    }
    let start = text.ceil_char_boundary(text.len() - shown);
    Ok(Page { text: excerpt(text.as_bytes(), start..text.len()), cut })
}

fn read_end(RegularFile { mut file, metadata }: RegularFile) -> io::Result<String> {
    let mut bytes = Vec::new();
    (&file).take(3).read_to_end(&mut bytes)?;
    let encoding = Encoding::of(&bytes);
    // UTF-16 must start at an even offset.
    let start = (metadata.len().saturating_sub(TAIL_BYTES) & !1).max(encoding.bom().len() as u64);
    file.seek(SeekFrom::Start(start))?;
    bytes.clear();
    file.take(TAIL_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(encoding.decode(&bytes).text)
}

fn search(_: &Context, path_scope: &PathScope, input: SearchInput) -> Result<Matches, Fault> {
    let path = path_scope.resolve(&input.path)?;
    let matcher = matcher(&input.pattern)?;
    let context = input.context.min(MAX_CONTEXT);
    let reader = DeadlineReader {
        reader: RegularFile::open(&path)?.file,
        deadline: Instant::now() + MAX_DURATION,
    };
    let mut collector = Collector {
        file: RegularFile::open(&path)?.file,
        found: Matches { page: Page::default(), matches: 0 },
        max_results: input.max_results.map_or(DEFAULT_RESULTS, usize::from).min(MAX_RESULTS),
    };
    if context < input.context {
        collector.found.page.cut.push(format!("`context` is capped at {MAX_CONTEXT} lines"));
    }
    let mut builder = SearcherBuilder::new();
    builder.before_context(context).after_context(context).heap_limit(Some(MAX_LINE_BYTES));
    match builder.build().search_reader(matcher, reader, &mut collector) {
        Err(error) if error.kind() == io::ErrorKind::TimedOut => collector.found.page.cut.push(
            format!("the search was stopped after {MAX_DURATION:?}; `tail_logs` gives the end"),
        ),
        result => result.map_err(failure("search", &path))?,
    }
    Ok(collector.found)
}

impl Collector {
    /// Adds a line, and returns whether there was room for it.
    fn add(
        &mut self,
        number: Option<u64>,
        separator: char,
        offset: u64,
        line: &[u8],
    ) -> io::Result<bool> {
        let shown = found_line(&self.file, offset, line, MAX_SHOWN_BYTES)?;
        let line = format!("{}{separator}{shown}", number.unwrap_or(0));
        Ok(self.found.page.fill([line], "narrow `pattern`, or lower `context`") == 1)
    }
}

impl Sink for Collector {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch) -> io::Result<bool> {
        if self.found.matches == self.max_results {
            let advice = "narrow `pattern`";
            let more = more_than(self.max_results, MAX_RESULTS, "matches", "max_results", advice);
            self.found.page.cut.push(more);
            return Ok(false);
        }
        let is_shown =
            self.add(line.line_number(), ':', line.absolute_byte_offset(), line.bytes())?;
        self.found.matches += usize::from(is_shown);
        Ok(is_shown)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext) -> io::Result<bool> {
        let leads_to_unshown = self.found.matches == self.max_results
            && *line.kind() == grep_searcher::SinkContextKind::Before;
        Ok(leads_to_unshown
            || self.add(line.line_number(), '-', line.absolute_byte_offset(), line.bytes())?)
    }
}
