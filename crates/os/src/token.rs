//! Secret tokens, for the agent and the console alike: making them, and storing them as hashes.
//!
//! Each has 256 random bits, so an unsalted hash protects it and guessing needs no rate limit.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// A token's SHA-256, which is stored in its place. Comparing two takes constant time.
#[derive(Debug, Clone, Copy, Eq, Serialize, Deserialize)]
pub struct TokenHash(#[serde(with = "hex")] pub [u8; 32]);

/// Makes a new token. The prefix says what a leaked one is for.
pub fn generate(prefix: &str) -> String {
    format!("{prefix}_{}", hex::encode(crate::random::<32>()))
}

impl TokenHash {
    /// Hashes a token, without the white space that a pasted one can have around it.
    pub fn of(token: &str) -> Self {
        Self(Sha256::digest(token.trim()).into())
    }
}

impl PartialEq for TokenHash {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl std::hash::Hash for TokenHash {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}
