//! Extensions.

use std::time::Duration;

use ac_protocol::Fault;
use serde_json::{Map, Value};

use crate::config::{Config, Folders};

#[derive(Clone)]
pub struct Extensions;

#[derive(Debug, Clone, Copy)]
pub enum Hook {
    Recall,
    Capture,
}

impl Extensions {
    pub fn open(_folders: &Folders) -> Self {
        Self
    }

    /// Calls each enabled extension that has the hook, all at once and within the time limit.
    /// Gives each one's name and its text, unmasked.
    pub async fn hook(
        &self,
        _hook: Hook,
        _config: &Config,
        _arguments: Map<String, Value>,
        _limit: Duration,
    ) -> Vec<(String, Result<String, Fault>)> {
        Vec::new()
    }
}
