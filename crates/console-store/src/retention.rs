//! The settings for how long the console keeps logs, files and history, and how much of them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One machine's agent-initiated jobs, such as scheduled ones, may use this fraction of the total.
const AGENT_INITIATED_DIVISOR: u64 = 4;
/// One patch may use this fraction, which is the room that is kept free.
const DIFF_DIVISOR: u64 = 16;
const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Retention {
    pub log_age: Duration,
    pub history_age: Duration,
    pub max_log_bytes: u64,
    pub max_total_bytes: u64,
    #[serde(default = "default_max_file_bytes")]
    pub max_file_bytes: u64,
}

/// Changes to the stored settings. An absent one keeps its stored value, so that a start without
/// flags cannot delete logs.
#[derive(Debug, Clone, Copy, Default)]
pub struct RetentionChange {
    /// For the logs and files of ended jobs, and the answers to other verbs.
    pub log_age: Option<Duration>,
    /// For ended jobs themselves, their usage, and the record of who did what.
    pub history_age: Option<Duration>,
    /// The size limit of one log.
    pub max_log_bytes: Option<u64>,
    /// The size limit of all logs together.
    pub max_total_bytes: Option<u64>,
    /// The size limit of all artifacts and input files together.
    pub max_file_bytes: Option<u64>,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            log_age: 30 * DAY,
            history_age: 365 * DAY,
            max_log_bytes: 4 << 30,
            max_total_bytes: 20 << 30,
            max_file_bytes: default_max_file_bytes(),
        }
    }
}

impl Retention {
    pub fn agent_initiated_share(&self) -> u64 {
        self.max_total_bytes / AGENT_INITIATED_DIVISOR
    }

    pub fn agent_initiated_file_share(&self) -> u64 {
        self.max_file_bytes / AGENT_INITIATED_DIVISOR
    }

    pub fn max_diff_bytes(&self) -> u64 {
        self.max_log_bytes.min(self.max_total_bytes / DIFF_DIVISOR)
    }

    pub fn with(self, change: RetentionChange) -> Self {
        Self {
            log_age: change.log_age.unwrap_or(self.log_age),
            history_age: change.history_age.unwrap_or(self.history_age),
            max_log_bytes: change.max_log_bytes.unwrap_or(self.max_log_bytes),
            max_total_bytes: change.max_total_bytes.unwrap_or(self.max_total_bytes),
            max_file_bytes: change.max_file_bytes.unwrap_or(self.max_file_bytes),
        }
    }
}

fn default_max_file_bytes() -> u64 {
    50 << 30
}
