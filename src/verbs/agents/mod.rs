//! Named agents: their homes, skills and memory.

use std::sync::Arc;

use super::{Extensions, Verb};
use crate::{config::Folders, jobs::Outfitter};

pub fn verbs() -> Vec<Verb> {
    Vec::new()
}

struct Agents;

impl Outfitter for Agents {}

pub fn outfitter(_folders: &Folders, _extensions: Extensions) -> Arc<dyn Outfitter> {
    Arc::new(Agents)
}
