//! Tokens. Each has 256 random bits, so a plain hash protects it and guessing needs no limit.

use ac_protocol::Id;
use sha2::{Digest, Sha256};

/// What is stored and compared in a token's place, which also keeps timing from revealing it.
pub type Hash = [u8; 32];

/// The prefix says what a leaked token is for.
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
