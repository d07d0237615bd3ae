//! Seeded rounds and mutations for the property tests of every crate, and the [`Target`]s that
//! libFuzzer runs too.
//!
//! The generator is written out so that a seed means the same whatever the dependencies' versions.

#![expect(
    clippy::print_stdout,
    clippy::print_stderr,
    reason = "it reports to whoever runs the tests"
)]

mod target;

use std::{
    env, thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
pub use target::{Target, check_targets};

/// Bytes that mean something to JSON, MessagePack, UTF-8 or a command line.
const TELLING_BYTES: &[u8] = b"\0\n\r \"\\/{}[],:=-.09e\x7f\x80\x91\xc0\xc6\xcf\xdb\xdd\xdf\xff";

/// One round's source of choices.
pub struct Fuzzer {
    seed: u64,
    state: u64,
}

/// Runs a property for its usual number of rounds, or as `AC_FUZZ_ROUNDS` or `AC_FUZZ_SECONDS` say.
/// The rounds' seeds count up from `AC_FUZZ_SEED`.
pub fn run(usual_rounds: u64, mut property: impl FnMut(&mut Fuzzer)) {
    let setting = |name| env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let deadline = setting("AC_FUZZ_SECONDS").map(|it| Instant::now() + Duration::from_secs(it));
    let rounds = setting("AC_FUZZ_ROUNDS").or(deadline.map(|_| u64::MAX)).unwrap_or(usual_rounds);
    let first = setting("AC_FUZZ_SEED").unwrap_or(0);
    let mut done = 0;
    while done < rounds && deadline.is_none_or(|deadline| Instant::now() < deadline) {
        let seed = first.wrapping_add(done);
        property(&mut Fuzzer { seed, state: seed });
        done += 1;
    }
    println!("{}: {done} rounds from seed {first}", thread::current().name().unwrap_or_default());
}

impl Fuzzer {
    /// SplitMix64.
    pub fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }

    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Up to `most` bytes, as a short pattern repeated, since long ones would take the round's time.
    pub fn bytes(&mut self, most: usize) -> Vec<u8> {
        let len = self.below(most + 1);
        let pattern: Vec<_> = (0..len.clamp(1, 61)).map(|_| self.below(256) as u8).collect();
        let mut bytes = pattern.repeat(len.div_ceil(pattern.len()));
        bytes.truncate(len);
        bytes
    }

    /// Cuts the bytes into chunks, none of them empty.
    pub fn split<'a>(&mut self, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
        let longest = self.pick(&[1, 7, 64, bytes.len()]);
        let mut chunks = Vec::new();
        while !bytes.is_empty() {
            let (chunk, rest) = bytes.split_at(1 + self.below(longest.min(bytes.len())));
            chunks.push(chunk);
            bytes = rest;
        }
        chunks
    }

    /// Drops, repeats or swaps a few items, or cuts the list short.
    pub fn rearrange<T: Clone>(&mut self, items: &mut Vec<T>) {
        if items.is_empty() {
            return;
        }
        let start = self.below(items.len());
        let other = self.below(items.len());
        let end = items.len().min(start + 1 + self.below(4));
        match self.below(4) {
            0 => drop(items.drain(start..end)),
            1 => drop(items.splice(other..other, items[start..end].to_vec())),
            2 => items.swap(start, other),
            _ => items.truncate(start),
        }
    }

    /// Makes one to three small changes.
    pub fn mutate(&mut self, bytes: &mut Vec<u8>) {
        for _ in 0..=self.below(3) {
            let at = self.below(bytes.len() + 1);
            match (self.below(4), bytes.get_mut(at)) {
                (0, Some(byte)) => *byte ^= 1 << self.below(8),
                (1, Some(byte)) => *byte = self.pick(TELLING_BYTES),
                (2, _) => self.rearrange(bytes),
                _ => bytes.insert(at, self.pick(TELLING_BYTES)),
            }
        }
    }

    /// Changes one place in a value. It stays JSON, and so gets past the syntax to what reads it.
    pub fn mutate_json(&mut self, value: &mut Value) {
        match value {
            Value::Object(fields) if !fields.is_empty() && !self.one_in(12) => {
                // Sorted, since the order of keys depends on which cargo features are on.
                let mut keys: Vec<_> = fields.keys().cloned().collect();
                keys.sort();
                let key = self.pick(&keys);
                if self.one_in(8) {
                    fields.remove(&key);
                } else {
                    self.mutate_json(&mut fields[&key]);
                }
            }
            Value::Array(items) if !items.is_empty() && !self.one_in(12) => {
                if self.one_in(4) {
                    self.rearrange(items);
                } else {
                    let at = self.below(items.len());
                    self.mutate_json(&mut items[at]);
                }
            }
            Value::String(text) if self.one_in(2) => self.mutate_text(text),
            _ => *value = self.odd_value(),
        }
    }

    pub fn mutate_text(&mut self, text: &mut String) {
        let mut bytes = std::mem::take(text).into_bytes();
        self.mutate(&mut bytes);
        *text = String::from_utf8_lossy(&bytes).into_owned();
    }

    fn odd_value(&mut self) -> Value {
        match self.below(8) {
            0 => self.pick(&[Value::Null, json!(true), json!(false)]),
            1 => self.pick(&[json!([]), json!({}), json!([null]), json!([{}])]),
            2 => self.pick(&[json!(-1), json!(i64::MIN), json!(0.5), json!(-1e300), json!(1e300)]),
            3 | 4 => self.pick(&[u64::MAX, i64::MAX as u64, 1 << 32]).into(),
            5 => self.below(4).into(),
            6 => "".into(),
            _ => "é€😀".repeat(self.pick(&[1, 30, 600])).into(),
        }
    }
}

impl Drop for Fuzzer {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("to repeat this round: AC_FUZZ_SEED={} AC_FUZZ_ROUNDS=1", self.seed);
        }
    }
}
