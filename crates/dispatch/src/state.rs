use std::sync::Arc;

use ac_config::ConfigFile;
use ac_jobs::Jobs;
use ac_journal::Journal;
use ac_protocol::frame::AuditHead;
use ac_service::Maintenance;
use tokio::sync::watch;

use crate::Dispatcher;

/// The parts of the running agent that every transport shares.
#[derive(Clone)]
pub struct AppState {
    pub dispatcher: Arc<Dispatcher>,
    pub jobs: Jobs,
    pub journal: Journal,
    pub config: Arc<ConfigFile>,
    pub maintenance: Maintenance,
    /// The entry of the audit log that the console was last told of.
    pub reported_audit_head: watch::Sender<Option<AuditHead>>,
}

impl AppState {
    pub fn new(dispatcher: Dispatcher) -> Self {
        let parts = dispatcher.parts.clone();
        Self {
            dispatcher: dispatcher.into(),
            jobs: parts.jobs,
            journal: parts.journal,
            config: parts.config,
            maintenance: parts.maintenance,
            reported_audit_head: watch::Sender::default(),
        }
    }
}
