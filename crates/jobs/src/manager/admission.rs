//! Accepting a job for good, or refusing it having recorded nothing.

use ac_config::{Config, Confinement};
use ac_journal::{CodingSpec, JobRecord, Phase, Scope, Work};
use ac_protocol::{
    ErrorCode, Fault,
    job::{Job, Status},
};

use super::{Entry, JobManager};
use crate::{Admission, JobHandle, Load};

/// Below this much free space new jobs are refused, so that running ones can still be recorded.
pub const MIN_FREE_BYTES: u64 = 4 << 20;
/// Results that a console may leave unacknowledged before its new jobs are refused.
const MAX_BACKLOG: u32 = 1000;
/// Of `exec.claude`, from all pairings together.
const MAX_CLAUDE_JOBS: usize = 4;

impl JobManager {
    pub(super) async fn admit(
        &mut self,
        Admission { identity, plan, label, repo, warnings }: Admission,
    ) -> Result<JobHandle, Fault> {
        let key = identity.key.clone();
        let (existing, backlog, schedule) = self
            .journal
            .read(move |db| {
                let existing = db.job(&Scope::of(&key.pairing), &key.id)?;
                Ok((existing, db.backlog(&key.pairing)?, db.schedule_behind(&key)?))
            })
            .await?;
        let config = self.config.current();
        match existing {
            // The request has no receipt, so this is the tombstone of a cancel that overtook it.
            Some(record) if record.bars(&identity.key.plugin) => return Ok(self.handle(record)),
            Some(record) if !record.is_tombstone() => {
                return Err(Fault::new(ErrorCode::Conflict, "another plugin's job has this id"));
            }
            _ => self.check_room(&config, backlog)?,
        }
        let mut job = Job::new(
            identity.key.id.clone(),
            identity.key.plugin.clone(),
            Status::Queued,
            ac_os::now(),
        );
        (job.label, job.repo, job.permission) = (label, repo, Some(plan.permission));
        (job.sandbox, job.awaiting_approval) =
            (plan.confinement.name(), plan.confinement == Confinement::Approval);
        if matches!(plan.work, Work::Claude { .. }) {
            self.check_claude_room()?;
            job.kind = Some(Work::CLAUDE.into());
            job.permission_mode = Some(Work::claude_mode(plan.permission).into());
        }
        if let Some(assignment) = plan.assignment() {
            self.check_session_is_free(assignment)?;
            job.conversation = Some(assignment.opening().into());
        }
        job.warnings = warnings;
        job.schedule = schedule.map(Box::new);
        job.worktree = plan.place.worktree().map(|linked| linked.tree.clone().into());
        ac_os::crash_point("admitting");
        let record = JobRecord::new(identity.key.pairing.clone(), Phase::Open, job, Some(plan));
        let record = self.insert(record, identity).await?;
        ac_os::crash_point("accepted");
        tracing::info!(job = %record.job.id, "accepted");
        self.enqueue(record.clone());
        if !self.is_live(&record.pairing) {
            self.follow_live_pairing();
        }

        Ok(self.handle(record))
    }

    fn check_room(&self, config: &Config, (results, bytes): (u32, u64)) -> Result<(), Fault> {
        let Load { running, queued } = self.load();
        if running + queued >= config.jobs.max_running.get().saturating_add(config.jobs.max_queued)
        {
            let message = format!(
                "the machine's queue is full ({running} running, {queued} waiting); try again later"
            );
            return Err(Fault::new(ErrorCode::Busy, message).with(Fault::RETRY, true));
        }
        if results >= MAX_BACKLOG || bytes > config.retention.max_disk.as_u64() {
            let message = format!(
                "the console has yet to acknowledge {results} jobs of {bytes} bytes; try again later"
            );
            return Err(Fault::new(ErrorCode::Busy, message).with(Fault::RETRY, true));
        }
        if ac_os::files::free_space(self.journal.dir()).is_ok_and(|free| free < MIN_FREE_BYTES) {
            let message =
                "the disk of the machine's state folder is full; free some space and try again";
            return Err(Fault::new(ErrorCode::DiskFull, message));
        }
        Ok(())
    }

    fn check_claude_room(&self) -> Result<(), Fault> {
        let running = self.open.values().filter(|entry| {
            let job = &entry.snapshot.borrow().job;
            job.kind.as_deref() == Some(Work::CLAUDE) && !job.status.is_final()
        });
        if running.count() >= MAX_CLAUDE_JOBS {
            return Err(Fault::new(ErrorCode::Busy, "too many running jobs"));
        }
        Ok(())
    }

    /// Two processes in one session would each write a history that lacks the other's.
    fn check_session_is_free(&self, wanted: &CodingSpec) -> Result<(), Fault> {
        let uses_it = |entry: &&Entry| {
            let job = &entry.snapshot.borrow().job;
            let Some(theirs) = entry.record.plan.as_ref().and_then(|plan| plan.assignment()) else {
                return false;
            };
            let present = job.conversation.as_ref().map(|conversation| &conversation.session);
            !job.status.is_final()
                && theirs.runtime == wanted.runtime
                && (theirs.session == wanted.session || present == Some(&wanted.session))
        };
        match self.open.values().find(uses_it).filter(|_| wanted.session.is_some()) {
            Some(Entry { record: JobRecord { job, .. }, .. }) => {
                let message = format!(
                    "job {} is using that session; send it a follow-up, or wait for its end",
                    job.id
                );
                Err(Fault::new(ErrorCode::Conflict, message).with("job", job.id.as_str()))
            }
            None => Ok(()),
        }
    }
}
