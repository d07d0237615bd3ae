//! Records a job's end, with what it cost and any turn or attempt that is to follow it.

use ac_config::{Config, masking};
use ac_journal::{
    Db, Durability, IdempotencyKey, JobRecord, RequestIdentity, audit::Audit, day_of,
};
use ac_net::webhooks;
use ac_os::{describe, tree::JobTag};
use ac_protocol::job::Job;
use serde_json::json;

use super::{JobManager, retries, state, turns};
use crate::{Snapshot, monitor::Ending};

/// A job's end, until it is in the database.
pub struct UnrecordedEnd {
    record: JobRecord,
    /// The job's folder gives this same end after any crash.
    is_durable: bool,
    next_turn: Option<JobRecord>,
}

impl JobManager {
    pub(super) async fn end(&mut self, tag: JobTag, ending: Ending) {
        ac_os::crash_point("end-seen");
        self.queue.end(tag);
        let Some(job) = self.open.get(&tag) else { return };
        let snapshot = state::apply_ending(job.snapshot.borrow().job.clone(), &ending);
        let mut record = JobRecord {
            job: snapshot.job,
            stream_end: snapshot.stream_end,
            disk_bytes: ending.disk_bytes,
            ..job.record.clone()
        };
        self.queue.spending.set_day(day_of(ac_os::now()));
        self.queue.spending.charge(&record);
        let mut next_turn = self.plan_next_turn(&mut record);
        if !job.desired.borrow().cancel
            && let Some(attempt) = retries::next_attempt(&record, ac_os::new_id(), ac_os::now())
        {
            record.job.retried_by = Some(attempt.job.id.clone());
            next_turn = Some(attempt);
        }
        // The end names the next turn, which no folder knows of yet.
        let is_durable = ending.is_durable && next_turn.is_none();
        if is_durable {
            job.snapshot.send_replace(snapshot_of(&record));
        }
        self.unrecorded.push_back(UnrecordedEnd { record, is_durable, next_turn });
        self.record_endings().await;
    }

    /// Writes ended jobs to the database, announces them, and forgets them.
    pub(super) async fn record_endings(&mut self) {
        while let Some(end) = self.unrecorded.front()
            && let Some(job) = self.open.get(&end.record.tag)
        {
            let record = JobRecord { phase: job.ack.phase_at_end(), ..end.record.clone() };
            let next_turn = end.next_turn.clone();
            let day = self.queue.spending.day;
            let spent = record.agent().map(|agent| (self.queue.spending.of(&agent), agent));
            let durability = if end.is_durable { Durability::Lazy } else { Durability::Synced };
            // One transaction, so that a job is charged once and followed once.
            let write = move |db: Db| {
                db.end_job(&record)?;
                spent.map_or(Ok(()), |(total, agent)| db.set_spending(&agent, day, total))?;
                if let Some(turn) = &next_turn {
                    db.begin(&own_request(turn), true)?;
                    db.insert_job(turn)?;
                }
                Ok((record, next_turn))
            };
            let (record, next_turn) = match self.journal.write(durability, write).await {
                Ok(recorded) => recorded,
                Err(error) => {
                    return tracing::warn!("cannot record a job's end yet: {}", describe(&error));
                }
            };
            ac_os::crash_point("end-recorded");
            report_end(&self.config.current(), &Audit::of(self.journal.dir()), &record.job);
            job.snapshot.send_replace(snapshot_of(&record));
            self.job_gc.remove_scratch(&record);
            if record.job.worktree.is_some() {
                self.wake_worktree_gc.notify_one();
            }
            self.open.remove(&record.tag);
            self.handles.remove(record.tag);
            self.unrecorded.pop_front();
            if let Some(turn) = next_turn {
                self.queue_next_turn(turn);
            }
        }
    }

    /// Decides whether a job that a provider's limit has stopped goes on, and notes that in the job.
    fn plan_next_turn(&self, ended: &mut JobRecord) -> Option<JobRecord> {
        ended.job.limit_resets_at()?;
        let others = self.open.values().filter(|it| it.record.tag != ended.tag);
        let unfinished = others.filter(|it| !it.snapshot.borrow().job.status.is_final());
        let open: Vec<_> = unfinished.map(|it| &it.record).collect();
        match turns::after_limit(ended, &open, ac_os::new_id(), ac_os::now())? {
            Ok(turn) => {
                ended.job.continued_by = Some(turn.job.id.clone());
                Some(turn)
            }
            Err(warning) => {
                ended.job.warnings.push(warning);
                None
            }
        }
    }

    fn queue_next_turn(&mut self, turn: JobRecord) {
        let Job { id, starts_at, part_of, retry_of, .. } = &turn.job;
        let (event, details) = match retry_of {
            Some(failed) => ("job.retried", json!({ "job": id, "retryOf": failed })),
            None => (
                "job.deferred",
                json!({ "job": id, "conversation": part_of, "startsAt": starts_at }),
            ),
        };
        Audit::of(self.journal.dir()).record(event, details);
        let announcement = (turn.pairing.clone(), id.clone());
        self.enqueue(turn);
        // While no console is connected, nobody listens.
        let _ = self.announcements.send(announcement);
        self.apply_live_pairing();
    }
}

fn snapshot_of(record: &JobRecord) -> Snapshot {
    Snapshot { job: record.job.clone(), stream_end: record.stream_end }
}

/// Stands for the request of a job that the machine starts by itself. A job's row is pruned with
/// its request's record, and no caller can take the job's id while that exists.
fn own_request(record: &JobRecord) -> RequestIdentity {
    let Job { id, plugin, .. } = record.job.clone();
    let key = IdempotencyKey { pairing: record.pairing.clone(), plugin, id };
    // Issue times are by the console's clock, and ours must not make its requests look old.
    RequestIdentity { key, digest: Some([0; 32]), issued_at: 0 }
}

/// Reports a job's end to the log, the audit log and the webhooks.
fn report_end(config: &Config, audit: &Audit, job: &Job) {
    let Job { id, status, exit_code, error, .. } = job;
    tracing::info!(job = %id, "{status}");
    let event = format!("job.{status}");
    let mut details = json!({ "job": id, "exitCode": exit_code, "error": error });
    if let Some(artifacts) = &job.artifacts {
        details["artifacts"] = json!(artifacts);
    }
    audit.record(&event, details);
    webhooks::notify(config, &event, || {
        let mut job = json!(job);
        masking::current().mask_json(&mut job);
        job
    });
}
