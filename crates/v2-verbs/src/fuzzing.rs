//! Fuzz targets for this crate's parsers.

use std::io::Read;

use ac_fuzz::Target;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{
    gh::allowlist::{Allowed, check},
    scan::{Conversation, TruncatedJson},
};

pub(crate) const LINES: [&str; 8] = [
    "issue view 1 --repo o/r --json title,body --jq .title",
    "issue list --limit 5 --label=bug --author me --search word --state open",
    "issue comment 1 --repo=o/r --body text",
    "pr list --state merged --search --jq --jq=.a",
    "pr checks 2 --json name",
    "pr comment 2 --body=text",
    "release view v1.2 --repo o/r",
    "api repos/o/r/pulls --method GET --jq .a",
];
/// Kept separately from the table, so that a change has to be made in both. Each takes a value.
const SAFE_FLAGS: &str = "--repo --json --limit --label --author --search --state --body --method";

pub fn targets() -> Vec<Target> {
    let transcripts = [
        r#"{"type":"assistant","timestamp":"2026-01-01T00:00:00Z","message":{"id":"a","model":"m","content":"\"\u00e9","usage":{"input_tokens":18446744073709551615,"output_tokens":1}}}"#,
    ];
    vec![
        Target::text("gh-arguments", &LINES, |line| {
            match check(&Vec::from_iter(line.split(' ').map(String::from))) {
                Ok(allowed) => assert_safe(&allowed),
                Err(refusal) => assert!(!refusal.contains(char::is_control), "{refusal:?}"),
            }
        }),
        Target::bytes("transcript", &transcripts, transcript),
    ]
}

fn transcript(content: &[u8]) {
    let read = Conversation::read(content, &CancellationToken::new());
    assert!(read.is_ok() || content.starts_with(b"\xff\xfe") || content.starts_with(b"\xfe\xff"));
    if !content.contains(&b'\n') && serde_json::from_slice::<Value>(content).is_ok() {
        let mut short = Vec::new();
        TruncatedJson::new(content).read_to_end(&mut short).expect("it is in memory");
        assert!(serde_json::from_slice::<Value>(&short).is_ok());
    }
}

/// Parses what the allowlist has accepted as gh would.
pub(crate) fn assert_safe(Allowed { args, writes, .. }: &Allowed) {
    let mut words = Vec::new();
    let mut rest = args.iter().map(String::as_str);
    while let Some(token) = rest.next() {
        if !token.starts_with('-') {
            words.push(token);
            continue;
        }
        let (flag, value) =
            token.split_once('=').unwrap_or_else(|| (token, rest.next().expect("it has a value")));
        assert!(SAFE_FLAGS.split(' ').any(|safe| safe == flag), "{args:?}");
        assert!(flag != "--method" || value == "GET", "{args:?}");
        assert!(flag != "--repo" || value.matches('/').count() == 1, "{args:?}");
        assert!(flag == "--body" || !value.contains(|c: char| c.is_ascii_control()), "{args:?}");
    }
    let is_safe = match words[..] {
        ["issue" | "pr", "list"] => !writes,
        ["issue" | "pr", action @ ("view" | "checks" | "comment"), number] => {
            number.parse::<u32>().is_ok() && *writes == (action == "comment")
        }
        ["release", "view", tag] => !writes && !tag.contains('/'),
        ["api", path] => {
            let segments: Vec<_> = path.trim_start_matches('/').split('/').collect();
            !writes
                && ["repos", "orgs", "users", "rate_limit"].contains(&segments[0])
                && !segments.contains(&"..")
                && !path.contains(['?', '#', '%', ':', '{', '\\', ' '])
        }
        _ => false,
    };
    assert!(is_safe, "{args:?}");
}

#[test]
fn seeds_and_their_mutations_pass() {
    ac_fuzz::check_targets(targets());
}
