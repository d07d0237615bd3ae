//! The SQLite tools.

use crate::verbs::Verb;

pub fn verbs() -> Vec<Verb> {
    Vec::new()
}
