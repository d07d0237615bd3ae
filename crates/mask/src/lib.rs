//! Masking secrets in streams, answers and logs.
//!
//! [`Secrets`] holds the values to hide, and a [`Masker`] hides them in a stream, even where one is
//! split between two writes. Which values are secrets is up to the caller.

mod encodings;
mod heuristics;
mod patterns;
mod secrets;
mod stream;
#[cfg(test)]
mod tests;

pub use heuristics::resembles_credential;
pub use patterns::recognise;
pub use secrets::Secrets;
pub use stream::{MARK, Masker};
