//! Jobs that cannot be confined keep their place in the queue, and are passed over until the owner
//! approves them.

use std::time::Duration;

use ac_journal::{JobRecord, Plan, audit::Audit};
use ac_os::tree::JobTag;
use ac_protocol::{ErrorCode, Fault, Id};
use serde_json::json;

use super::{Entry, JobManager};

/// A job that nobody has approved by then is cancelled.
const APPROVAL_TIMEOUT: Duration = Duration::from_secs(3600);

impl JobManager {
    pub(super) fn approve(&self, id: &Id, go: bool) -> Result<Plan, Fault> {
        let entry = self.awaiting_approval().find(|entry| entry.record.job.id == *id);
        let found = entry.and_then(|entry| Some((entry, entry.record.plan.clone()?)));
        let (entry, plan) = found
            .ok_or_else(|| Fault::new(ErrorCode::NotFound, "no job of that id awaits approval"))?;
        if go {
            // This is not stored, so a job that has not started by a restart is asked about again.
            entry.snapshot.send_modify(|snapshot| snapshot.job.awaiting_approval = false);
            Audit::of(self.journal.dir())
                .record("job.approved", json!({ "job": id, "command": plan.command }));
        }
        Ok(plan)
    }

    fn awaiting_approval(&self) -> impl Iterator<Item = &Entry> {
        self.queued().filter(|entry| entry.snapshot.borrow().job.awaiting_approval)
    }

    /// The job that has awaited approval for longest, and how much longer it may.
    pub(super) fn next_overdue(&self) -> Option<(JobTag, Duration)> {
        let JobRecord { tag, job, .. } = &self.awaiting_approval().next()?.record;
        let waited = Duration::from_millis(
            ac_os::now().saturating_sub(job.created_at).try_into().unwrap_or(0),
        );
        Some((*tag, APPROVAL_TIMEOUT.saturating_sub(waited)))
    }
}
