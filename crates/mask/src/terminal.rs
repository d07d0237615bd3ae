//! Masking what a terminal shows, where a person waits for each character.

use std::sync::Arc;

use crate::{Masker, Secrets};

/// More than anyone types ahead of the echo.
const MAX_TYPED_BYTES: usize = 4096;
/// A prompt can end in a few letters with which a secret happens to begin. They give nothing away.
const MAX_HARMLESS_BYTES: usize = 3;

/// A [`Masker`] that does not hold back what the user has typed, since they know it.
pub struct TerminalMasker {
    masker: Masker,
    typed: Vec<u8>,
}

impl TerminalMasker {
    pub fn new(secrets: Arc<Secrets>) -> Self {
        Self { masker: Masker::new(secrets), typed: Vec::new() }
    }

    pub fn note_typed(&mut self, keys: &[u8]) {
        self.typed.extend_from_slice(keys);
        self.typed.drain(..self.typed.len().saturating_sub(MAX_TYPED_BYTES));
    }

    /// Adds a chunk of output, and returns what can be shown now.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut shown = self.masker.push(chunk);
        let is_echo = |held: &[u8]| memchr::memmem::find(&self.typed, held).is_some();
        if self.masker.held().is_some_and(is_echo) {
            shown.extend(self.masker.release());
        }
        shown
    }

    pub fn is_holding(&self) -> bool {
        self.masker.held().is_some()
    }

    /// Returns what more can be shown now that the output has paused.
    pub fn pause(&mut self) -> Vec<u8> {
        let is_short = self.masker.held().is_some_and(|held| held.len() <= MAX_HARMLESS_BYTES);
        if is_short || self.masker.holds_secret() { self.masker.release() } else { Vec::new() }
    }

    /// Returns all that is left.
    pub fn finish(&mut self) -> Vec<u8> {
        self.masker.finish_with(&[])
    }

    pub fn has_masked(&self) -> bool {
        self.masker.has_masked()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masker() -> TerminalMasker {
        TerminalMasker::new(Secrets::new(["open-sesame".into()].into()).into())
    }

    #[test]
    fn each_typed_key_is_echoed_at_once_even_if_it_could_begin_a_secret() {
        let mut masker = masker();
        for key in b"open-sesam!".chunks(1) {
            masker.note_typed(key);
            assert_eq!(masker.push(key), key);
        }
        assert!(!masker.has_masked());
    }

    #[test]
    fn a_secret_that_is_printed_slowly_gives_away_three_bytes_at_most() {
        let mut masker = masker();
        masker.note_typed(b"-aemnops");
        let mut shown = Vec::new();
        for byte in b"open-sesame!".chunks(1) {
            shown.extend([masker.push(byte), masker.pause()].concat());
        }
        assert_eq!(shown, b"ope***!");
    }

    #[test]
    fn a_prompt_is_shown_after_a_pause() {
        let mut masker = masker();
        assert_eq!(masker.push(b"yes or no"), b"yes or n");
        assert_eq!((masker.pause(), masker.is_holding()), (b"o".into(), false));

        let start = format!("-----BEGIN PRIVATE KEY-----\r\n{}\r\n$ ", "A".repeat(64));
        let shown = [masker.push(start.as_bytes()), masker.pause()].concat();
        assert_eq!(shown, b"-----BEGIN PRIVATE KEY-----\r\n***\r\n$ ");
    }
}
