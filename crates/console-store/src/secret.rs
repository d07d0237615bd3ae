//! Generates and hashes tokens. Each has 256 random bits, so an unsalted hash protects it and
//! guessing needs no rate limit.

use ac_protocol::Id;
use sha2::{Digest, Sha256};

/// A token's SHA-256. Only this is stored and compared, so timing cannot reveal the token.
pub type Hash = [u8; 32];

/// Makes a new token. The prefix says what a leaked one is for.
pub fn generate(prefix: &str) -> String {
    format!("{prefix}_{}", hex::encode(random::<32>()))
}

pub fn hash(token: &str) -> Hash {
    Sha256::digest(token.trim()).into()
}

pub fn new_id() -> Id {
    Id::from_random(random())
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system's random generator does not fail");
    bytes
}
