use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// What is stored in the place of a secret. Comparing two takes the same time wherever they differ.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hashed(String);

impl Hashed {
    pub fn of(secret: &str) -> Self {
        Self(hex::encode(Sha256::digest(secret)))
    }

    /// A new secret's hash, and the secret.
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
