//! Read-only views of the whole console: its audit log and its totals.

use std::{collections::BTreeMap, sync::Arc};

use ac_console_api::{AuditEntry, AuditFilter};
use ac_console_store::{Db, Result, Store, WaitingLane, now};
use ac_protocol::Id;
use derive_new::new;

use super::connections::Connections;

#[derive(new)]
pub struct Reporting {
    store: Store,
    connections: Arc<Connections>,
}

/// What the console holds right now, with its private machines.
pub struct Totals {
    pub machines: u32,
    pub machines_online: usize,
    pub jobs_by_status: Vec<(String, i64)>,
    pub jobs_awaiting_approval: u32,
    pub open_requests: u32,
    pub log_bytes: u64,
    pub file_bytes: u64,
    /// By the labels that the jobs need, with commas between them.
    pub queues: BTreeMap<String, QueueTotals>,
}

#[derive(Default)]
pub struct QueueTotals {
    pub length: u64,
    pub oldest_seconds: u64,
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
            let db = db.unrestricted();
            Ok(Totals {
                machines: db.count_machines()?,
                machines_online,
                jobs_by_status: db.count_jobs_by_status()?,
                jobs_awaiting_approval: db.count_jobs_awaiting_approval()?,
                open_requests: db.count_open_requests()?,
                log_bytes: db.log_bytes()?,
                file_bytes: db.blob_bytes()?,
                queues: by_labels(db.waiting_lanes()?),
            })
        };
        self.store.read(count).await
    }
}

fn by_labels(lanes: Vec<WaitingLane>) -> BTreeMap<String, QueueTotals> {
    let mut queues = BTreeMap::<_, QueueTotals>::new();
    for WaitingLane { lane, waiting, since, .. } in lanes {
        let queue = queues.entry(Vec::from_iter(lane.labels).join(",")).or_default();
        queue.length += u64::from(waiting);
        queue.oldest_seconds =
            queue.oldest_seconds.max((now() - since).max(0).unsigned_abs() / 1000);
    }
    queues
}
