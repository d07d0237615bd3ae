//! Masking a stream that arrives in chunks.

use std::sync::Arc;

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
    has_masked: bool,
}

impl Masker {
    pub fn new(secrets: Arc<Secrets>) -> Self {
        Self { secrets, text: Vec::new(), done: 0, has_masked: false }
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
            // One that starts before `done` overlaps the one before it, and shares its mark.
            if let Some(plain) = self.text.get(self.done..secret.start) {
                out.extend_from_slice(plain);
                out.extend_from_slice(MARK.as_bytes());
                self.has_masked = true;
            }
            self.done = self.done.max(secret.end);
        }
        out.extend_from_slice(self.text.get(self.done..certain).unwrap_or_default());
        self.done = self.done.max(certain) - needed;
        self.text.drain(..needed);
        out
    }
}
