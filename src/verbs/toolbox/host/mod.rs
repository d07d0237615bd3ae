//! Tools on the host.

use crate::verbs::Verb;

pub fn verbs() -> Vec<Verb> {
    Vec::new()
}
