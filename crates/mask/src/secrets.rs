//! A set of secrets, and finding them in text.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use serde_json::Value;

use crate::{MARK, Masker, encodings, patterns, patterns::Extent, wrapping, wrapping::Unwrapped};

/// The search looks only at offsets that are multiples of this, where an automaton would visit
/// every byte. Every encoding is long enough to cover the four bytes at one such offset.
const STRIDE: usize = encodings::MIN_BYTES - 3;
const FILTER_BITS: u32 = 18;

#[derive(Default)]
pub struct Secrets {
    values: BTreeSet<String>,
    /// Every encoding of every value, sorted.
    encoded: Vec<Vec<u8>>,
    longest: usize,
    /// Sorted.
    anchors: Vec<Anchor>,
    /// A Bloom filter of the anchors' bytes, with one hash function.
    filter: Vec<u64>,
}

/// Four bytes near the start of an encoding, by which the search finds it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Anchor {
    bytes: u32,
    /// Where the bytes are in the encoding.
    offset: usize,
    /// The encoding's index.
    index: usize,
}

/// The result of searching part of a stream.
pub(super) struct Findings {
    /// Each secret's range, sorted by start, with the offset from which a search would find it
    /// again.
    pub found: Vec<(Range<usize>, usize)>,
    /// Up to here, more text cannot turn a byte into part of a secret.
    pub certain: usize,
    /// The text from here on must be kept for the next search.
    pub needed: usize,
}

impl Secrets {
    pub fn new(values: BTreeSet<String>) -> Self {
        let encoded: Vec<_> = values
            .iter()
            .flat_map(|value| encodings::of(value))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        let mut filter = vec![0; if encoded.is_empty() { 0 } else { 1 << (FILTER_BITS - 6) }];
        let mut anchors = Vec::new();
        for (index, encoding) in encoded.iter().enumerate() {
            for (offset, four) in encoding.array_windows().take(STRIDE).enumerate() {
                let anchor = u32::from_le_bytes(*four);
                filter[bit(anchor) / 64] |= 1 << (bit(anchor) % 64);
                anchors.push(Anchor { bytes: anchor, offset, index });
            }
        }
        anchors.sort_unstable();
        Self {
            longest: encoded.iter().map(Vec::len).max().unwrap_or(0),
            values,
            encoded,
            anchors,
            filter,
        }
    }

    pub fn values(&self) -> &BTreeSet<String> {
        &self.values
    }

    /// The most text that it takes to find a value, in any of its encodings.
    pub fn longest(&self) -> usize {
        wrapping::wrapped_len(self.longest)
    }

    pub fn mask_text(self: &Arc<Self>, text: &str) -> String {
        String::from_utf8_lossy(&Masker::new(self.clone()).finish_with(text.as_bytes()))
            .into_owned()
    }

    /// Masks about the first `bytes` of a text, cut at a character boundary, without showing half
    /// of a secret.
    pub fn mask_start(self: &Arc<Self>, text: &str, bytes: usize) -> String {
        let start = self.excerpt(text.as_bytes(), 0..text.floor_char_boundary(bytes));
        self.mask_text(&String::from_utf8_lossy(&start))
    }

    /// Masks each string and key, and says whether that changed any.
    pub fn mask_json(self: &Arc<Self>, value: &mut Value) -> bool {
        let mask = |text: &mut String| {
            let masked = self.mask_text(text);
            std::mem::replace(text, masked) != *text
        };
        match value {
            Value::String(text) => mask(text),
            Value::Array(items) => {
                items.iter_mut().fold(false, |any, item| self.mask_json(item) | any)
            }
            Value::Object(fields) => {
                std::mem::take(fields).into_iter().fold(false, |any, (mut key, mut item)| {
                    let changed = mask(&mut key) | self.mask_json(&mut item);
                    fields.insert(key, item);
                    any | changed
                })
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => false,
        }
    }

    pub fn are_in(&self, text: &[u8]) -> bool {
        !self.search(text, true).found.is_empty()
    }

    /// Where the secrets of a whole text are.
    pub fn spans(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> + use<> {
        self.search(text, true).found.into_iter().map(|(span, _)| span)
    }

    /// How much text on each side of a part can decide whether it holds some of a secret.
    pub fn margin(&self) -> usize {
        self.longest().max(patterns::MAX_KEY_BYTES + patterns::MAX_PREFIX)
    }

    /// Cuts a part out of a text, and masks the secrets that the cut would make unrecognisable.
    pub fn excerpt(&self, text: &[u8], part: Range<usize>) -> Vec<u8> {
        let margin = self.margin();
        let skipped = part.start.saturating_sub(margin);
        let text = &text[skipped..text.len().min(part.end + margin)];
        let start = part.start - skipped;
        let end = part.end - skipped;
        let mut out = Vec::with_capacity(part.len());
        let mut done = start;
        for (span, found_from) in self.search(text, true).found {
            if span.start < end && span.end > done && (found_from < start || span.end > end) {
                out.extend_from_slice(&text[done..span.start.max(done)]);
                out.extend_from_slice(MARK.as_bytes());
                done = span.end.min(end);
            }
        }
        out.extend_from_slice(&text[done..end]);
        out
    }

    pub(super) fn search(&self, text: &[u8], is_end: bool) -> Findings {
        let unwrapped = self.unwrap_lines(text);
        let values = self.find_in_both(text, unwrapped.as_ref());
        let mut found: Vec<_> = values.into_iter().map(|it| (it.clone(), it.start)).collect();
        let mut certain = text.len();
        if !is_end {
            let across_lines = unwrapped.map(|it| it.offset(self.unfinished_value(&it.text)));
            certain = self.unfinished_value(text).min(across_lines.unwrap_or(certain));
        }
        let mut needed = certain.saturating_sub(wrapping::LOOKBEHIND.max(patterns::MAX_PREFIX));
        for (prefix, pattern) in patterns::find(text) {
            let start = prefix.end;
            match pattern.extent(&text[start..], is_end) {
                Extent::Undecided(from) => {
                    certain = certain.min(start + from);
                    needed = needed.min(prefix.start);
                }
                Extent::Secret(range) => {
                    found.push((start + range.start..start + range.end, prefix.start))
                }
                Extent::Nothing => {}
            }
        }
        found.sort_unstable_by_key(|(range, _)| range.start);
        Findings { found, certain, needed }
    }

    /// Finds the known values, in any of their encodings.
    pub fn find_values(&self, text: &[u8]) -> Vec<Range<usize>> {
        self.find_in_both(text, self.unwrap_lines(text).as_ref())
    }

    fn unwrap_lines(&self, text: &[u8]) -> Option<Unwrapped> {
        if self.encoded.is_empty() { None } else { Unwrapped::new(text) }
    }

    fn find_in_both(&self, text: &[u8], unwrapped: Option<&Unwrapped>) -> Vec<Range<usize>> {
        let mut found = self.find_encodings(text);
        if let Some(unwrapped) = unwrapped {
            let ranges = self.find_encodings(&unwrapped.text).into_iter();
            found.extend(ranges.filter_map(|it| {
                Some(unwrapped.range(it.clone())).filter(|wrapped| wrapped.len() > it.len())
            }));
        }
        found
    }

    fn find_encodings(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        let mut at = if self.filter.is_empty() { text.len() } else { 0 };
        while let Some(four) = text.get(at..).and_then(<[u8]>::first_chunk) {
            let anchor = u32::from_le_bytes(*four);
            if self.filter[bit(anchor) / 64] >> (bit(anchor) % 64) & 1 == 1 {
                let first = self.anchors.partition_point(|entry| entry.bytes < anchor);
                for &Anchor { offset, index, .. } in
                    self.anchors[first..].iter().take_while(|entry| entry.bytes == anchor)
                {
                    let encoding = &self.encoded[index];
                    let start =
                        at.checked_sub(offset).filter(|&start| text[start..].starts_with(encoding));
                    found.extend(start.map(|start| start..start + encoding.len()));
                }
            }
            at += STRIDE;
        }
        found
    }

    /// The start of the longest suffix of the text that could be the beginning of an encoded value.
    fn unfinished_value(&self, text: &[u8]) -> usize {
        let begins_one = |&start: &usize| {
            let end = &text[start..];
            self.encoded
                .get(self.encoded.partition_point(|encoding| **encoding <= *end))
                .is_some_and(|encoding| encoding.starts_with(end))
        };
        (text.len().saturating_sub(self.longest)..text.len()).find(begins_one).unwrap_or(text.len())
    }
}

fn bit(anchor: u32) -> usize {
    (anchor.wrapping_mul(0x9E37_79B1) >> (32 - FILTER_BITS)) as usize
}
