//! Joins the lines that base64 is wrapped into, since a line can end anywhere in a secret.

use std::ops::Range;

/// The shortest line that an encoder makes. Most break theirs at 64 or 76.
const MIN_LINE_BYTES: usize = 60;
const MAX_RETURNS: usize = 2;
const MAX_INDENT: usize = 32;
/// How much text before a line break decides whether it wraps base64.
pub const LOOKBEHIND: usize = MIN_LINE_BYTES + MAX_RETURNS + 1;
/// A table, since the processor cannot predict which kind of character comes next in base64.
static IS_BASE64: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0u8);
    while byte.is_ascii() {
        table[byte as usize] =
            byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'-' | b'_');
        byte += 1;
    }
    table
};

/// A text without the line breaks that follow a full line of base64, or the next line's indent.
pub struct Unwrapped {
    pub text: Vec<u8>,
    /// For each break, its offset in `text`, and how many bytes are left out up to its end.
    breaks: Vec<(usize, usize)>,
}

impl Unwrapped {
    /// Returns `None` if there is no such break.
    pub fn new(wrapped: &[u8]) -> Option<Self> {
        let (mut text, mut breaks) = (Vec::new(), Vec::new());
        let mut copied = 0;
        // The text may end in the middle of a break.
        let last = wrapped.ends_with(b"\r").then_some(wrapped.len());
        for at in memchr::memchr_iter(b'\n', wrapped).chain(last) {
            let line = &wrapped[copied..at];
            // A terminal turns CRLF into CRCRLF.
            let returns = line.iter().rev().take(MAX_RETURNS).take_while(|it| **it == b'\r');
            let line = &line[..line.len() - returns.count()];
            if ends_with_full_line(line) {
                text.extend_from_slice(line);
                let next = wrapped.get(at + 1..).unwrap_or_default();
                let indent = next.iter().take(MAX_INDENT).take_while(|it| b" \t".contains(it));
                copied = wrapped.len() - next.len() + indent.count();
                breaks.push((text.len(), copied - text.len()));
            }
        }
        (!breaks.is_empty()).then(|| {
            text.extend_from_slice(&wrapped[copied..]);
            Self { text, breaks }
        })
    }

    /// Where a byte of `text` is in the wrapped text.
    pub fn offset(&self, at: usize) -> usize {
        let before = self.breaks.partition_point(|&(offset, _)| offset <= at);
        at + self.breaks[..before].last().map_or(0, |&(_, left_out)| left_out)
    }

    /// The same for a range that is not empty.
    pub fn range(&self, range: Range<usize>) -> Range<usize> {
        self.offset(range.start)..self.offset(range.end - 1) + 1
    }
}

/// The most that is needed to find this many bytes once they are wrapped.
pub fn wrapped_len(len: usize) -> usize {
    LOOKBEHIND + len + len.div_ceil(MIN_LINE_BYTES) * (MAX_RETURNS + 1 + MAX_INDENT)
}

fn ends_with_full_line(text: &[u8]) -> bool {
    let is_base64 = |&byte: &u8| IS_BASE64[usize::from(byte)];
    // A rule of dashes is none, and could pass for the start of a key.
    text.last_chunk::<MIN_LINE_BYTES>()
        .is_some_and(|line| line.iter().rev().all(is_base64) && line.iter().any(|it| *it != b'-'))
}
