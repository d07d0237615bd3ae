//! Masking secrets in streams, answers and logs.
//!
//! [`Secrets`] holds the values to hide, and a [`Masker`] hides them in a stream, even where one is
//! split between two writes. The caller decides which values are secrets. The crate does no I/O and
//! has no background tasks.

mod encodings;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod heuristics;
mod patterns;
mod refusal;
mod secrets;
mod stream;
mod terminal;
#[cfg(test)]
mod tests;
mod wrapping;

pub use encodings::MIN_BYTES;
pub use heuristics::resembles_credential;
pub use patterns::recognise;
pub use secrets::Secrets;
pub use stream::{MARK, Masker};
pub use terminal::TerminalMasker;
