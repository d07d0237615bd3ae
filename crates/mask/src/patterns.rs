//! Tokens that are recognised by their format: a known prefix, and then a run of certain
//! characters.
//!
//! The prefix is no secret and is left in place, so it is never held back.

use std::{
    ops::{Range, RangeInclusive},
    sync::LazyLock,
};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

pub struct TokenPattern {
    kind: &'static str,
    prefixes: &'static [&'static str],
    rest: Rest,
}

enum Rest {
    /// Letters, digits and this punctuation. A longer run is some other data.
    Run(&'static [u8], RangeInclusive<usize>),
    /// Long lines of base64, which may be quoted, numbered or escaped.
    KeyBody,
}

/// Whether the text after a prefix is a secret.
pub enum Extent {
    Secret(Range<usize>),
    /// More text is needed to decide. A secret would begin at this offset or later.
    Undecided(usize),
    Nothing,
}

const PATTERNS: &[TokenPattern] = &[
    // This program's own, and its console's.
    TokenPattern::run(
        "ac-agent token",
        &["acd_", "ace_", "acl_", "acm_", "aco_", "acr_", "acs_", "act_", "acx_"],
        b"",
        64..=64,
    ),
    TokenPattern::run("GitHub token", &["ghp_", "gho_", "ghu_", "ghs_"], b"", 36..=36),
    TokenPattern::run("GitHub token", &["ghr_"], b"", 76..=76),
    TokenPattern::run("GitHub token", &["github_pat_"], b"_", 24..=255),
    TokenPattern::run("GitLab token", &["glpat-"], b"_-", 20..=512),
    TokenPattern::run("npm token", &["npm_"], b"", 36..=36),
    TokenPattern::run("PyPI token", &["pypi-AgE"], b"_-", 20..=512),
    TokenPattern::run("Stripe key", &["sk_live_", "rk_live_"], b"_", 24..=255),
    TokenPattern::run("Anthropic key", &["sk-ant-"], b"_-", 20..=512),
    TokenPattern::run("OpenAI key", &["sk-proj-", "sk-svcacct-"], b"_-", 20..=512),
    TokenPattern::run("Slack token", &["xoxb-", "xoxp-", "xapp-"], b"_-", 20..=512),
    TokenPattern::run("AWS access key", &["AKIA", "ASIA"], b"+", 16..=16),
    TokenPattern::run("Google API key", &["AIzaSy"], b"_-", 33..=33),
    TokenPattern { kind: "private key", prefixes: KEY_HEADERS, rest: Rest::KeyBody },
    TokenPattern { kind: "private key", prefixes: ENCODED_KEY_HEADERS, rest: Rest::KeyBody },
];
const KEY_HEADERS: &[&str] = &[
    "BEGIN PRIVATE KEY-----",
    "BEGIN RSA PRIVATE KEY-----",
    "BEGIN EC PRIVATE KEY-----",
    "BEGIN DSA PRIVATE KEY-----",
    "BEGIN ENCRYPTED PRIVATE KEY-----",
    "BEGIN OPENSSH PRIVATE KEY-----",
    "BEGIN PGP PRIVATE KEY BLOCK-----",
];
/// The start of the commonest four in base64, with their leading hyphens.
const ENCODED_KEY_HEADERS: &[&str] = &[
    "LS0tLS1CRUdJTiBQUklWQVRFIEtFWS0t",
    "LS0tLS1CRUdJTiBSU0EgUFJJVkFURSBL",
    "LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtF",
    "LS0tLS1CRUdJTiBPUEVOU1NIIFBSSVZB",
];

/// Longer than a word or a commit's id, and shorter than a key's line.
const MIN_KEY_LINE: usize = 48;
/// What may stand between two lines of a key, such as a file's name, or before the first.
const MAX_KEY_GAP: usize = 200;
pub const MAX_KEY_BYTES: usize = 24 << 10;

/// Every prefix is shorter than this.
pub const MAX_PREFIX: usize = 40;

static PREFIXES: LazyLock<(AhoCorasick, Vec<&TokenPattern>)> = LazyLock::new(|| {
    let (prefixes, patterns): (Vec<&str>, _) = PATTERNS
        .iter()
        .flat_map(|pattern| pattern.prefixes.iter().map(move |prefix| (*prefix, pattern)))
        .unzip();
    let mut builder = AhoCorasick::builder();
    // The quickest kind to build, since each job does. Its SIMD prefilter does the searching.
    builder.kind(Some(AhoCorasickKind::NoncontiguousNFA)).match_kind(MatchKind::LeftmostFirst);
    (builder.build(prefixes).expect("the prefixes are few and short"), patterns)
});

/// Finds each known prefix in the text.
pub fn find(text: &[u8]) -> impl Iterator<Item = (Range<usize>, &'static TokenPattern)> {
    let (searcher, patterns) = &*PREFIXES;
    searcher.find_iter(text).map(|found| (found.range(), patterns[found.pattern()]))
}

/// Finds each recognisable token in a complete text, and returns its start and its kind.
pub fn recognise(text: &[u8]) -> impl Iterator<Item = (usize, &'static str)> {
    find(text).filter_map(|(prefix, pattern)| {
        let is_secret = matches!(pattern.extent(&text[prefix.end..], true), Extent::Secret(_));
        is_secret.then_some((prefix.start, pattern.kind))
    })
}

impl TokenPattern {
    const fn run(
        kind: &'static str,
        prefixes: &'static [&'static str],
        punctuation: &'static [u8],
        lengths: RangeInclusive<usize>,
    ) -> Self {
        Self { kind, prefixes, rest: Rest::Run(punctuation, lengths) }
    }

    pub fn extent(&self, text: &[u8], is_end: bool) -> Extent {
        let Rest::Run(punctuation, lengths) = &self.rest else { return key_body(text, is_end) };
        match run(&text[..text.len().min(lengths.end() + 1)], punctuation) {
            length if !is_end && length == text.len() && length <= *lengths.end() => {
                Extent::Undecided(0)
            }
            length if lengths.contains(&length) => Extent::Secret(0..length),
            _ => Extent::Nothing,
        }
    }
}

/// Finds a key's body: from its first long line to the closing line or, without one, to the last
/// long line.
fn key_body(text: &[u8], is_end: bool) -> Extent {
    let is_end = is_end || text.len() >= MAX_KEY_BYTES;
    let text = &text[..text.len().min(MAX_KEY_BYTES)];
    let mut body = None::<Range<usize>>;
    let mut at = 0;
    while at <= body.as_ref().map_or(0, |body| body.end) + MAX_KEY_GAP {
        let end = at + run(&text[at..], b"+/=\\");
        if let Some(before) =
            text[..at].strip_suffix(b"-----").filter(|_| text[at..].starts_with(b"END"))
        {
            return body.map_or(Extent::Nothing, |body| Extent::Secret(body.start..before.len()));
        } else if end == text.len() && !is_end {
            return Extent::Undecided(body.map_or(at, |body| body.start));
        } else if end - at >= MIN_KEY_LINE {
            body = Some(body.map_or(at, |body| body.start)..end);
        }
        if end == text.len() {
            break;
        }
        at = end + 1;
    }
    body.map_or(Extent::Nothing, Extent::Secret)
}

fn run(text: &[u8], punctuation: &[u8]) -> usize {
    text.iter()
        .take_while(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(byte))
        .count()
}
