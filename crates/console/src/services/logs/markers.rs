//! The lines that divide a log into sections, as Buildkite and GitHub Actions write them.

use serde::{Deserialize, Serialize};

/// How much of a line is looked at.
pub const MAX_MARKER_BYTES: usize = 256;

const PREFIXES: [(&str, Marker); 6] = [
    ("--- ", Marker::Folded),
    ("~~~ ", Marker::Folded),
    ("::group::", Marker::Folded),
    ("+++ ", Marker::Open),
    ("::endgroup::", Marker::End),
    ("^^^ +++", Marker::Unfold),
];
/// What follows `--- ` or `+++ ` in a patch, and in the results of Go's and Rust's tests.
const LOOKALIKES: [&str; 8] =
    ["a/", "b/", "/dev/null", "FAIL:", "PASS:", "SKIP:", "stdout", "stderr"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Marker {
    /// The header of a section that is folded once it has ended.
    Folded,
    /// The header of a section that stays open.
    Open,
    /// The last line of a section.
    End,
    /// Keeps the section that it is in open.
    Unfold,
}

impl Marker {
    pub fn can_start_with(byte: u8) -> bool {
        matches!(byte, b'-' | b'~' | b':' | b'+' | b'^')
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        let (prefix, marker) = PREFIXES.iter().find(|it| line.starts_with(it.0.as_bytes()))?;
        let title = &line[prefix.len()..];
        // `diff -u` puts a tab between a file's name and its time.
        let is_lookalike =
            title.contains(&b'\t') || LOOKALIKES.iter().any(|it| title.starts_with(it.as_bytes()));
        (!is_lookalike || prefix.starts_with(':')).then_some(*marker)
    }

    /// How many bytes at the start of a marker's line are syntax, and not its title.
    pub fn prefix_len(line: &str) -> usize {
        PREFIXES.iter().find(|it| line.starts_with(it.0)).map_or(0, |it| it.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_and_a_failed_test_are_not_headers() {
        for line in ["--- a/x.rs", "+++ b/x.rs", "--- old\t2026-01-01", "--- FAIL: TestX", "---"] {
            assert_eq!(Marker::parse(line.as_bytes()), None, "{line}");
        }
        for (prefix, marker) in PREFIXES {
            assert!(Marker::can_start_with(prefix.as_bytes()[0]));
            assert_eq!(Marker::parse(format!("{prefix}Build").as_bytes()), Some(marker));
        }
    }
}
