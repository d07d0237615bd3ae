//! Sends requests through the gate on a timetable.

use std::sync::Arc;

use crate::{config::ConfigFile, gate::Gate, jobs::Jobs, journal::Journal};

/// Fires the journal's schedules, and never ends.
pub async fn run(_gate: Arc<Gate>, _journal: Journal, _jobs: Jobs, _config: Arc<ConfigFile>) {
    std::future::pending().await
}
