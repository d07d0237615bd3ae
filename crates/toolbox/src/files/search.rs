//! `search_code`, on ripgrep's own matcher and searcher.

use std::{
    io::{self, Read},
    num::NonZeroUsize,
    time::Instant,
};

use ac_protocol::Fault;
use ac_verb::{Context, Idempotency, PathScope, Verb, invalid, tool};
use globset::{GlobBuilder, GlobMatcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkMatch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Page,
    browse::display_path,
    more_than, on_disk,
    text::found_line,
    walk::{Walk, WalkEntry},
};

const DEFAULT_RESULTS: usize = 100;
/// About as many short lines as an answer holds.
pub const MAX_RESULTS: usize = 2000;
/// A longer line of code is generated.
const MAX_SHOWN_BYTES: usize = 400;
/// Each thread holds one whole line.
pub const MAX_LINE_BYTES: usize = 16 << 20;
const MAX_PATTERN_BYTES: usize = 8 << 10;
/// Short enough that a glob's braces cannot nest deeper than its compiler takes.
const MAX_INCLUDE_BYTES: usize = 160;
/// For the compiled pattern, and again for each thread's cache of states.
const MAX_REGEX_BYTES: usize = 16 << 20;

pub fn verbs() -> Vec<Verb> {
    vec![tool("filesystem", "search_code", Idempotency::Safe, on_disk(search)).about(
        "Searches a folder or a file for a regular expression, for up to 30 seconds, and gives \
         `path:line:text` with paths from that folder. It skips links, binary files, `.git`, \
         `node_modules` and what `.gitignore` names.",
    )]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    /// An absolute path, or one that starts with `~`.
    path: String,
    /// In ripgrep's syntax, within one line. Begin it with `(?i)` to ignore case.
    pattern: String,
    /// Part of a file's name, or a glob such as `*.{js,ts}`. One with a `/` is for the path.
    include: Option<String>,
    /// 100 by default, and capped at 2000.
    max_results: Option<NonZeroUsize>,
}

#[derive(Serialize, JsonSchema)]
pub struct Matches {
    #[serde(flatten)]
    pub(super) page: Page,
    /// How many matching lines are shown.
    pub matches: usize,
}

/// A reader that fails after a deadline, which stops a search even where nothing matches.
pub struct DeadlineReader<R> {
    pub reader: R,
    pub deadline: Instant,
}

/// Takes one file's matches.
struct Collector<'a> {
    found: &'a WalkEntry<'a>,
    lines: &'a mut Vec<String>,
    max_results: usize,
}

struct Include {
    glob: GlobMatcher,
    is_for_path: bool,
}

pub fn matcher(pattern: &str) -> Result<RegexMatcher, Fault> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(invalid(format!("a pattern has at most {MAX_PATTERN_BYTES} bytes")));
    }
    let mut builder = RegexMatcherBuilder::new();
    // In this order, `$` matches before CRLF and lines still end at LF.
    builder.multi_line(true).crlf(true).line_terminator(Some(b'\n'));
    builder.size_limit(MAX_REGEX_BYTES).dfa_size_limit(MAX_REGEX_BYTES);
    builder.build(pattern).map_err(|error| invalid(format!("the pattern is not valid: {error}")))
}

fn search(_: &Context, path_scope: &PathScope, input: Input) -> Result<Matches, Fault> {
    let root = &path_scope.resolve(&input.path)?;
    let matcher = matcher(&input.pattern)?;
    let include = &input.include.as_deref().map(Include::new).transpose()?;
    let max_results = input.max_results.map_or(DEFAULT_RESULTS, usize::from).min(MAX_RESULTS);
    let walked =
        Walk { path_scope, root, includes_ignored_files: false, max_results }.run(|| {
            // A clone has its own caches, which the threads would otherwise contend for.
            let matcher = matcher.clone();
            let mut searcher = SearcherBuilder::new()
                .binary_detection(BinaryDetection::quit(0))
                .heap_limit(Some(MAX_LINE_BYTES))
                .build();
            move |found: &WalkEntry, lines: &mut Vec<String>| {
                if include.as_ref().is_some_and(|include| !include.matches(found)) {
                    return Ok(());
                }
                let reader =
                    DeadlineReader { reader: found.open()?.file, deadline: found.deadline };
                searcher.search_reader(&matcher, reader, Collector { found, lines, max_results })
            }
        })?;
    let mut page = Page { cut: walked.gaps, ..Page::default() };
    let advice = "narrow `path`, `pattern` or `include`";
    let matches = page.fill(walked.results, advice);
    if walked.has_more {
        page.cut.push(more_than(max_results, MAX_RESULTS, "matches", "max_results", advice));
    }
    Ok(Matches { page, matches })
}

impl Sink for Collector<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch) -> io::Result<bool> {
        let (file, offset) = (self.found.open()?.file, line.absolute_byte_offset());
        let shown = found_line(&file, offset, line.bytes(), MAX_SHOWN_BYTES)?;
        let path = display_path(&self.found.relative());
        self.lines.push(format!("{path}:{}:{shown}", line.line_number().unwrap_or(0)));
        Ok(self.lines.len() <= self.max_results)
    }
}

impl Include {
    fn new(text: &str) -> Result<Self, Fault> {
        if text.len() > MAX_INCLUDE_BYTES {
            return Err(invalid(format!("`include` has at most {MAX_INCLUDE_BYTES} bytes")));
        }
        let is_for_path = text.contains('/');
        let is_glob = text.contains(['*', '?', '[', '{']);
        let pattern = match (is_glob, is_for_path) {
            (false, _) => format!("*{}*", globset::escape(text)),
            (true, false) => text.into(),
            (true, true) => format!("**/{}", text.trim_start_matches("./")),
        };
        let glob = GlobBuilder::new(&pattern).literal_separator(is_glob).build();
        let glob = glob.map_err(|error| invalid(format!("`include` is not valid: {error}")));
        Ok(Self { glob: glob?.compile_matcher(), is_for_path })
    }

    fn matches(&self, found: &WalkEntry) -> bool {
        if self.is_for_path {
            self.glob.is_match(found.relative())
        } else {
            self.glob.is_match(found.name)
        }
    }
}

impl<R: Read> Read for DeadlineReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.reader.read(buffer)
    }
}
