//! Masking a stream that arrives in chunks.

use std::{ops::Range, sync::Arc};

use crate::{Secrets, secrets::Findings};

/// What stands in a secret's place.
pub const MARK: &str = "***";

/// Masks one stream. What comes out does not depend on how the stream is cut into chunks.
pub struct Masker {
    secrets: Arc<Secrets>,
    /// The buffered tail of the stream.
    text: Vec<u8>,
    /// How much of `text` has been emitted, plain or masked.
    done: usize,
    /// Where the tail of `text` begins that could be the start of a secret.
    certain: usize,
    /// A tail was released, so a secret may have begun in the open.
    has_released: bool,
    has_masked: bool,
}

impl Masker {
    pub fn new(secrets: Arc<Secrets>) -> Self {
        Self {
            secrets,
            text: Vec::new(),
            done: 0,
            certain: 0,
            has_released: false,
            has_masked: false,
        }
    }

    /// Adds a chunk, and returns what can be emitted now: all but a tail that could begin a secret.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.advance(chunk, false)
    }

    /// Like [`push`](Self::push), for the last chunk.
    pub fn finish_with(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.advance(chunk, true)
    }

    pub fn has_masked(&self) -> bool {
        self.has_masked
    }

    fn advance(&mut self, chunk: &[u8], is_end: bool) -> Vec<u8> {
        self.text.extend_from_slice(chunk);
        let Findings { found, certain, mut needed } = self.secrets.search(&self.text, is_end);
        let mut out = Vec::with_capacity(self.text.len());
        for (secret, found_from) in found {
            if secret.start >= certain {
                // An earlier secret may yet turn out to overlap it.
                needed = needed.min(found_from);
                continue;
            }
            self.mask(secret, &mut out);
        }
        out.extend_from_slice(self.text.get(self.done..certain).unwrap_or_default());
        self.done = self.done.max(certain) - needed;
        self.certain = certain - needed;
        self.text.drain(..needed);
        out
    }

    fn mask(&mut self, secret: Range<usize>, out: &mut Vec<u8>) {
        // Any other that starts before `done` overlaps the one before it, and shares its mark.
        if secret.start >= self.done || self.has_released && secret.end > self.done {
            out.extend_from_slice(self.text.get(self.done..secret.start).unwrap_or_default());
            out.extend_from_slice(MARK.as_bytes());
            (self.has_masked, self.has_released) = (true, false);
        }
        self.done = self.done.max(secret.end);
    }

    /// The tail that could be the start of a secret, unless all of it has been emitted.
    pub(crate) fn held(&self) -> Option<&[u8]> {
        (self.done < self.text.len()).then(|| &self.text[self.certain..])
    }

    /// Whether that tail starts with a secret, whatever follows.
    pub(crate) fn holds_secret(&self) -> bool {
        self.secrets.spans(&self.text).any(|secret| secret.contains(&self.certain))
    }

    /// Emits what is held. If it turns out to have begun a secret, the rest of that is masked.
    pub(crate) fn release(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        for secret in self.secrets.spans(&self.text) {
            self.mask(secret, &mut out);
        }
        out.extend_from_slice(&self.text[self.done..]);
        self.has_released |= self.done < self.text.len();
        self.done = self.text.len();
        out
    }
}
