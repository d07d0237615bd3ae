//! `secret_scan`: where credentials are, and never what they are.

use std::{num::NonZeroUsize, sync::LazyLock};

use ac_config::masking;
use ac_mask::Secrets;
use ac_protocol::Fault;
use ac_verb::{Context, Idempotency, PathScope, Verb, tool};
use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Page,
    browse::display_path,
    more_than, on_disk,
    text::Decoded,
    walk::{Walk, WalkEntry},
};

const DEFAULT_FILES: usize = 2000;
const MAX_FILES: usize = 50_000;
/// A larger file is data, and not settings or code.
const MAX_FILE_BYTES: u64 = 2 << 20;
/// Enough to show that a file needs a look.
const MAX_FINDINGS_PER_FILE: usize = 20;

/// Secrets that are recognised by their context. These patterns are too loose for masking.
const PATTERNS: [(&str, &str); 4] = [
    ("JSON web token", r"\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}"),
    ("bearer token", r"(?i)\bbearer +[\w.~+/-]{20,}"),
    ("password in a URL", r#"://[^\s:/@"']*:[^\s/@"'$<{%*][^\s/@"']{2,}@\w"#),
    (
        "assigned secret",
        r#"(?im)(?:password|passwd|secret|token|(?:api|access|secret)[_-]?key)(?:["']?[ \t]*[:=][ \t]*["'][^\s"'$<{][^\s"']{7,}["']|=[\w+/=-]{8,}\r?$)"#,
    ),
];

pub fn verbs() -> Vec<Verb> {
    vec![tool("security", "secret_scan", Idempotency::Safe, on_disk(scan)).about(
        "Looks for keys, tokens and passwords in a folder or a file, for up to 30 seconds, and gives \
         `path:line: kind`, never the secret. It reads ignored files such as `.env`, and skips \
         ignored folders, `.git`, `node_modules`, binary files and those over 2 MiB.",
    )]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Input {
    /// An absolute path, or one that starts with `~`.
    path: String,
    /// 2000 by default, and capped at 50000.
    max_files: Option<NonZeroUsize>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Report {
    #[serde(flatten)]
    page: Page,
    /// Lines that seem to hold a secret, shown or not.
    findings: usize,
    files_scanned: usize,
}

/// The findings in one text file.
struct Scanned {
    path: String,
    /// The first lines, with the kind of secret in each.
    shown: Vec<(usize, &'static str)>,
    findings: usize,
}

fn scan(_: &Context, path_scope: &PathScope, input: Input) -> Result<Report, Fault> {
    let root = &path_scope.resolve(&input.path)?;
    let secrets = &masking::current();
    let max_results = input.max_files.map_or(DEFAULT_FILES, usize::from).min(MAX_FILES);
    let walked =
        Walk { path_scope, root, includes_ignored_files: true, max_results }.run(|| {
            |found: &WalkEntry, files: &mut Vec<Scanned>| {
                if let Ok(file) = Decoded::of(&found.open()?.content(MAX_FILE_BYTES)?) {
                    let all = findings(file.text.as_bytes(), secrets);
                    let first = all.iter().take(MAX_FINDINGS_PER_FILE).copied().collect();
                    files.push(Scanned {
                        path: display_path(&found.relative()),
                        shown: first,
                        findings: all.len(),
                    });
                }
                Ok(())
            }
        })?;
    let files = walked.results;
    let mut page = Page { cut: walked.gaps, ..Page::default() };
    page.fill(files.iter().flat_map(Scanned::lines), "scan a smaller folder");
    if walked.has_more {
        page.cut.push(more_than(
            max_results,
            MAX_FILES,
            "files",
            "max_files",
            "scan a smaller folder",
        ));
    }
    let findings = files.iter().map(|file| file.findings).sum();
    Ok(Report { page, findings, files_scanned: files.len() })
}

impl Scanned {
    fn lines(&self) -> impl Iterator<Item = String> {
        let path = &self.path;
        let more = self.findings - self.shown.len();
        let lines = self.shown.iter().map(move |(line, kind)| format!("{path}:{line}: {kind}"));
        lines.chain((more > 0).then(|| format!("{path}: and {more} more")))
    }
}

/// Returns the lines that hold a secret, each with the most specific kind that matches.
fn findings(text: &[u8], secrets: &Secrets) -> Vec<(usize, &'static str)> {
    static COMPILED: LazyLock<[(&str, Regex); PATTERNS.len()]> = LazyLock::new(|| {
        let compile = |pattern| Regex::new(&format!("(?-u){pattern}"));
        PATTERNS.map(|(kind, pattern)| (kind, compile(pattern).expect("the pattern is valid")))
    });
    let known =
        secrets.find_values(text).into_iter().map(|it| (it.start, "secret of this machine"));
    let guessed = COMPILED
        .iter()
        .flat_map(|(kind, regex)| regex.find_iter(text).map(|found| (found.start(), *kind)));
    let mut found: Vec<_> = ac_mask::recognise(text).chain(known).chain(guessed).collect();
    if !found.is_empty() {
        let ends: Vec<_> = memchr::memchr_iter(b'\n', text).collect();
        // Turn each byte offset into a line number.
        for (at, _) in &mut found {
            *at = 1 + ends.partition_point(|end| end < at);
        }
    }
    found.sort_by_key(|(line, _)| *line);
    found.dedup_by_key(|(line, _)| *line);
    found
}
