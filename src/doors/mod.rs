//! The ways in. A door authenticates, hands a request to the gate and translates the answer back.

mod bounds;
mod http;
mod lines;
pub mod link;
pub mod link_status;
pub mod local;
pub mod mcp;
mod metrics;
mod rest;
pub mod site;

use std::sync::Arc;

use ac_protocol::frame::AuditHead;
use tokio::sync::watch;

use crate::{config::ConfigFile, gate::Gate, jobs::Jobs, journal::Journal, service::Standing};

/// What is behind every door.
#[derive(Clone)]
pub struct House {
    pub gate: Arc<Gate>,
    pub jobs: Jobs,
    pub journal: Journal,
    pub config: Arc<ConfigFile>,
    pub standing: Standing,
    /// The entry of the audit log that the console was last told of.
    pub witnessed: watch::Sender<Option<AuditHead>>,
}
