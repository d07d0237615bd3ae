//! Schedules.

use crate::verbs::Verb;

pub fn verbs() -> Vec<Verb> {
    Vec::new()
}
