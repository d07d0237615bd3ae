//! Tokens that can be told by their look: a known prefix, and then a run of certain characters.
//!
//! The prefix is no secret and is left in place, so it is never held back.

use std::{ops::RangeInclusive, sync::LazyLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

pub struct Shape {
    prefixes: &'static [&'static str],
    /// Besides letters and digits.
    punctuation: &'static [u8],
    /// A longer run is some other data.
    pub length: RangeInclusive<usize>,
}

const SHAPES: &[Shape] = &[
    // This program's own, and its console's.
    Shape {
        prefixes: &["acd_", "ace_", "acl_", "acm_", "aco_", "acr_", "acs_"],
        punctuation: b"",
        length: 64..=64,
    },
    Shape {
        prefixes: &["ghp_", "gho_", "ghu_", "ghs_", "npm_"],
        punctuation: b"",
        length: 36..=36,
    },
    Shape { prefixes: &["ghr_"], punctuation: b"", length: 76..=76 },
    Shape {
        prefixes: &["github_pat_", "sk_live_", "rk_live_"],
        punctuation: b"_",
        length: 24..=255,
    },
    Shape {
        prefixes: &[
            "sk-ant-",
            "sk-proj-",
            "sk-svcacct-",
            "glpat-",
            "xoxb-",
            "xoxp-",
            "xapp-",
            "pypi-AgE",
        ],
        punctuation: b"_-",
        length: 20..=512,
    },
    Shape { prefixes: &["AKIA", "ASIA"], punctuation: b"+/", length: 16..=16 },
    Shape { prefixes: &["AIzaSy"], punctuation: b"_-", length: 33..=33 },
    // The body of a private key, in lines that may be indented or JSON-escaped.
    Shape { prefixes: KEY_HEADERS, punctuation: b"+/=\\ \t\r\n", length: 48..=16 << 10 },
    Shape { prefixes: ENCODED_KEY_HEADERS, punctuation: b"+/=\\\r\n", length: 48..=24 << 10 },
];
const KEY_HEADERS: &[&str] = &[
    "BEGIN PRIVATE KEY-----",
    "BEGIN RSA PRIVATE KEY-----",
    "BEGIN EC PRIVATE KEY-----",
    "BEGIN OPENSSH PRIVATE KEY-----",
    "BEGIN PGP PRIVATE KEY BLOCK-----",
];
/// The start of the first four in base64, with their leading hyphens.
const ENCODED_KEY_HEADERS: &[&str] = &[
    "LS0tLS1CRUdJTiBQUklWQVRFIEtFWS0t",
    "LS0tLS1CRUdJTiBSU0EgUFJJVkFURSBL",
    "LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtF",
    "LS0tLS1CRUdJTiBPUEVOU1NIIFBSSVZB",
];

/// Every prefix is shorter than this.
pub const MAX_PREFIX: usize = 40;

static PREFIXES: LazyLock<(AhoCorasick, Vec<&Shape>)> = LazyLock::new(|| {
    let (prefixes, shapes): (Vec<&str>, _) = SHAPES
        .iter()
        .flat_map(|shape| shape.prefixes.iter().map(move |prefix| (*prefix, shape)))
        .unzip();
    let mut builder = AhoCorasick::builder();
    // The quickest kind to build, since each job does. Its SIMD prefilter does the searching.
    builder.kind(Some(AhoCorasickKind::NoncontiguousNFA)).match_kind(MatchKind::LeftmostFirst);
    (builder.build(prefixes).expect("the prefixes are few and short"), shapes)
});

/// Each prefix in the text: where it starts, where it ends, and its shape.
pub fn find(text: &[u8]) -> impl Iterator<Item = (usize, usize, &'static Shape)> {
    let (searcher, shapes) = &*PREFIXES;
    searcher.find_iter(text).map(|found| (found.start(), found.end(), shapes[found.pattern()]))
}

impl Shape {
    /// How many of its characters begin the text, up to one more than it may have.
    pub fn run(&self, text: &[u8]) -> usize {
        let belongs = |byte: &&u8| byte.is_ascii_alphanumeric() || self.punctuation.contains(byte);
        text.iter().take(self.length.end() + 1).take_while(belongs).count()
    }
}
