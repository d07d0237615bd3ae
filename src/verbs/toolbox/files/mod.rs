//! Tools on files.

use crate::verbs::Verb;

pub fn verbs() -> Vec<Verb> {
    Vec::new()
}
