//! Holds the crate, its specification, its schemas and its vectors to one another.
//!
//! With `AC_BLESS=1`, the files under `schema/` and `vectors/` are rewritten instead of checked.

#![cfg(test)]

mod codecs;
mod flow;
mod frozen;
mod properties;
mod readme;
mod schema;
mod vectors;
mod versions;

use std::{env, fs, path::Path};

use ac_protocol::Id;
use serde_json::Value;

fn id(text: &str) -> Id {
    text.parse().unwrap()
}

/// Compares values, not text, since the order of keys depends on which cargo features are on.
fn assert_checked_in(file: &str, generated: &Value) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
    if env::var_os("AC_BLESS").is_some_and(|value| value == "1") {
        fs::write(&path, format!("{generated:#}\n")).unwrap();
    }
    let stored = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
    assert!(
        stored.as_ref() == Some(generated),
        "{file} differs from the code; if the wire is meant to change, run \
         `AC_BLESS=1 cargo test -p ac-protocol` and review the diff"
    );
}
