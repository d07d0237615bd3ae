//! The attempt that follows a command's failure. This module is given the time and does no I/O.

use ac_journal::{JobRecord, Phase};
use ac_protocol::{Id, Timestamp};

use super::admission::new_job;

/// Makes the next attempt, if the job that has ended is to have one.
pub fn next_attempt(ended: &JobRecord, id: Id, now: Timestamp) -> Option<JobRecord> {
    let mut plan = ended.plan.clone().filter(|_| !ended.inherited)?;
    let parameters = &mut plan.parameters;
    parameters.retries = parameters.retries.checked_sub(1)?;
    if !ended.job.can_be_retried(parameters.retry_unknown) {
        return None;
    }
    // A branch may have moved on, and an attempt is to repeat the same work.
    if let Some((source, commit)) = parameters.source.as_mut().zip(ended.job.commit.as_ref()) {
        source.revision.clone_from(commit);
    }
    let mut job = new_job(id, ended.job.plugin.clone(), &plan, now);
    job.label.clone_from(&ended.job.label);
    job.repo.clone_from(&ended.job.repo);
    job.schedule.clone_from(&ended.job.schedule);
    job.retry_of = Some(ended.job.id.clone());
    Some(JobRecord::new(ended.pairing.clone(), Phase::Open, job, Some(plan)))
}
