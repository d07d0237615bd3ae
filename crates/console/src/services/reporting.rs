//! Read-only views of the whole console: its audit log and its totals.

use std::sync::Arc;

use ac_console_api::{AuditEntry, AuditFilter};
use ac_console_store::{Db, Result, Store};
use ac_protocol::Id;
use derive_new::new;

use super::connections::Connections;

#[derive(new)]
pub struct Reporting {
    store: Store,
    connections: Arc<Connections>,
}

/// What the console holds right now.
pub struct Totals {
    pub machines: u32,
    pub machines_online: usize,
    pub jobs_by_status: Vec<(String, i64)>,
    pub jobs_awaiting_approval: u32,
    pub open_requests: u32,
    pub log_bytes: u64,
}

impl Reporting {
    pub async fn audit_entries(&self, filter: AuditFilter) -> Result<Vec<AuditEntry>> {
        self.store.read(move |db| db.audit_entries(&filter)).await
    }

    /// What waits for a machine, and the latest that was done to it apart from jobs. Newest first.
    pub async fn machine_actions(&self, machine: Id) -> Result<Vec<AuditEntry>> {
        self.store.read(move |db| db.machine_actions(&machine)).await
    }

    pub async fn totals(&self) -> Result<Totals> {
        let machines_online = self.connections.count_online();
        let count = move |db: Db| {
            Ok(Totals {
                machines: db.count_machines()?,
                machines_online,
                jobs_by_status: db.count_jobs_by_status()?,
                jobs_awaiting_approval: db.count_jobs_awaiting_approval()?,
                open_requests: db.count_open_requests()?,
                log_bytes: db.log_bytes()?,
            })
        };
        self.store.read(count).await
    }
}
