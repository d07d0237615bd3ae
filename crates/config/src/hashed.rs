//! Storing a secret as its hash.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// The SHA-256 of a secret. Comparisons take constant time.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hashed(String);

impl Hashed {
    pub fn of(secret: &str) -> Self {
        Self(hex::encode(Sha256::digest(secret)))
    }

    /// Generates a secret, and returns its hash and the secret.
    pub fn mint(prefix: &str) -> (Self, String) {
        let secret = format!("{prefix}{}", hex::encode(ac_os::random::<32>()));
        (Self::of(&secret), secret)
    }
}

impl PartialEq for Hashed {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_bytes().ct_eq(other.0.as_bytes()).into()
    }
}
