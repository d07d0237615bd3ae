//! A set of secrets, and finding them in text.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use serde_json::Value;

use crate::{MARK, Masker, encodings, patterns, patterns::Extent};

/// Every form is long enough to cover four bytes that start at a multiple of this. So only every
/// fifth place is looked at, where an automaton would step through each byte.
const STRIDE: usize = encodings::MIN_BYTES - 3;
const SIEVE_BITS: u32 = 18;

#[derive(Default)]
pub struct Secrets {
    values: BTreeSet<String>,
    /// Sorted.
    forms: Vec<Vec<u8>>,
    longest: usize,
    /// Sorted: four bytes of a form, how far into it they are, and which form that is.
    anchors: Vec<(u32, usize, usize)>,
    /// A bit for the hash of each anchor.
    sieve: Vec<u64>,
}

/// What is in a stretch of a stream.
pub(super) struct Findings {
    /// Sorted by where the secret starts. Each has the place from which it can be found again.
    pub found: Vec<(Range<usize>, usize)>,
    /// Up to here, more text cannot turn a byte into part of a secret.
    pub certain: usize,
    /// From here on, the text is needed to judge more text.
    pub needed: usize,
}

impl Secrets {
    pub fn new(values: BTreeSet<String>) -> Self {
        let forms: Vec<_> = values
            .iter()
            .flat_map(|value| encodings::of(value))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        let mut sieve = vec![0; if forms.is_empty() { 0 } else { 1 << (SIEVE_BITS - 6) }];
        let mut anchors = Vec::new();
        for (number, form) in forms.iter().enumerate() {
            for (offset, four) in form.array_windows().take(STRIDE).enumerate() {
                let anchor = u32::from_le_bytes(*four);
                sieve[bit(anchor) / 64] |= 1 << (bit(anchor) % 64);
                anchors.push((anchor, offset, number));
            }
        }
        anchors.sort_unstable();
        Self {
            longest: forms.iter().map(Vec::len).max().unwrap_or(0),
            values,
            forms,
            anchors,
            sieve,
        }
    }

    pub fn values(&self) -> &BTreeSet<String> {
        &self.values
    }

    pub fn mask_text(self: &Arc<Self>, text: &str) -> String {
        String::from_utf8_lossy(&Masker::new(self.clone()).finish_with(text.as_bytes()))
            .into_owned()
    }

    /// About `bytes` from the start of a text, cut at a character, with no half of a secret.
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

    /// A part of a text, with the secrets masked that the cut has made unrecognisable.
    pub fn excerpt(&self, text: &[u8], part: Range<usize>) -> Vec<u8> {
        let margin = self.longest.max(patterns::MAX_KEY_BYTES + patterns::MAX_PREFIX);
        let skipped = part.start.saturating_sub(margin);
        let text = &text[skipped..text.len().min(part.end + margin)];
        let (start, end) = (part.start - skipped, part.end - skipped);
        let (mut out, mut done) = (Vec::with_capacity(part.len()), start);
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
        let mut found: Vec<_> =
            self.find_values(text).into_iter().map(|range| (range.clone(), range.start)).collect();
        let mut certain = if is_end { text.len() } else { self.unfinished_value(text) };
        let mut needed = certain.min(text.len().saturating_sub(patterns::MAX_PREFIX));
        for (prefix, start, shape) in patterns::find(text) {
            match shape.extent(&text[start..], is_end) {
                Extent::Undecided(from) => {
                    (certain, needed) = (certain.min(start + from), needed.min(prefix))
                }
                Extent::Secret(range) => {
                    found.push((start + range.start..start + range.end, prefix))
                }
                Extent::Nothing => {}
            }
        }
        found.sort_unstable_by_key(|(range, _)| range.start);
        Findings { found, certain, needed }
    }

    /// Where the known values are, in any of their forms.
    pub fn find_values(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        let mut at = if self.sieve.is_empty() { text.len() } else { 0 };
        while let Some(four) = text.get(at..).and_then(<[u8]>::first_chunk) {
            let anchor = u32::from_le_bytes(*four);
            if self.sieve[bit(anchor) / 64] >> (bit(anchor) % 64) & 1 == 1 {
                let first = self.anchors.partition_point(|entry| entry.0 < anchor);
                for &(_, offset, number) in
                    self.anchors[first..].iter().take_while(|entry| entry.0 == anchor)
                {
                    let form = &self.forms[number];
                    let start =
                        at.checked_sub(offset).filter(|&start| text[start..].starts_with(form));
                    found.extend(start.map(|start| start..start + form.len()));
                }
            }
            at += STRIDE;
        }
        found
    }

    /// Where the longest end of the text begins that is the start of some form.
    fn unfinished_value(&self, text: &[u8]) -> usize {
        let begins_one = |&start: &usize| {
            let end = &text[start..];
            self.forms
                .get(self.forms.partition_point(|form| **form <= *end))
                .is_some_and(|form| form.starts_with(end))
        };
        (text.len().saturating_sub(self.longest)..text.len()).find(begins_one).unwrap_or(text.len())
    }
}

fn bit(anchor: u32) -> usize {
    (anchor.wrapping_mul(0x9E37_79B1) >> (32 - SIEVE_BITS)) as usize
}
