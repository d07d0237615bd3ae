//! The git tool.

use crate::verbs::Verb;

pub fn verbs() -> Vec<Verb> {
    Vec::new()
}
