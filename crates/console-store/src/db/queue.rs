//! Jobs by label, which wait here until a machine has a slot for them.

use std::{collections::BTreeSet, time::Duration};

use ac_console_api::{Machine, Role};
use ac_protocol::{
    ErrorCode, Fault, Id, Timestamp,
    job::{self, Job, JobSpec, Permission, Status},
    resources::ResourceLimits,
};
use serde::{Deserialize, Serialize};
use serde_json::to_string;

use super::{Db, JobRow, NewAuditEntry, Submission, json};
use crate::{Error, Result, Rights, after};

const MAX_WAITING_PER_CALLER: u32 = 100_000;
/// Each lane is weighed for each free slot.
const MAX_LANES_PER_CALLER: u32 = 500;
/// A job that machines give back this often fails with the last one's reason.
const MAX_RETURNS: u32 = 10;
/// How long a machine that has refused a lane's job is passed over for that lane.
const REFUSAL_PAUSE: Duration = Duration::from_secs(15);

/// SQL for the jobs by label that a machine may yet be chosen for.
const OPEN: &str = "FROM jobs INDEXED BY jobs_open CROSS JOIN label_jobs ON job_seq = seq WHERE NOT ended AND NOT is_last";

/// One caller's jobs that need the same of a machine. They start in the order that they came.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lane {
    /// The caller's name.
    pub by: String,
    /// The caller's rights, unless they have `role` on every shared machine.
    pub rights: Option<Rights>,
    /// The role that the caller needs on the machine.
    pub role: Role,
    pub plugin: Id,
    pub labels: BTreeSet<String>,
    /// The features that the machine must have.
    pub requires: BTreeSet<String>,
    pub runtime: Option<String>,
    pub permission: Option<Permission>,
    pub repo: Option<String>,
    /// They write in the owner's checkout, so a machine runs only one at a time.
    #[serde(default)]
    pub shares_checkout: bool,
    /// They wait even while no machine could run them.
    #[serde(default)]
    pub is_patient: bool,
    #[serde(default)]
    pub secrets: BTreeSet<String>,
    /// The rest of what a machine can refuse a job for, so that one refusal holds for the whole lane.
    #[serde(default)]
    pub variables: BTreeSet<String>,
    #[serde(default)]
    pub limits: ResourceLimits,
    #[serde(default)]
    pub has_files: bool,
}

#[derive(Debug, Clone)]
pub struct WaitingLane {
    /// No other lane ever has it.
    pub id: i64,
    pub lane: Lane,
    pub waiting: u32,
    /// How many jobs have come, since it was last empty.
    pub arrivals: i64,
    /// The sequence number of its first job, and since when that waits.
    pub first: i64,
    pub since: Timestamp,
}

/// What a job by label was asked with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LabelInput {
    pub spec: JobSpec,
    /// The command, for its machine's own shell.
    pub script: Option<String>,
    /// The named agent whose skills on that machine are added.
    pub agent: Option<Id>,
}

pub struct LabelJob {
    pub lane: Lane,
    pub input: LabelInput,
    pub wait: Duration,
}

impl Lane {
    /// The `rights` of a caller's lane that needs a role.
    pub fn limit_of(rights: &Rights, role: Role) -> Option<Rights> {
        (rights.console_role() < Some(role)).then(|| rights.clone())
    }

    /// Whether the lane's caller may send jobs to a machine by label.
    pub fn may_use(&self, machine: &Machine) -> bool {
        let Machine { id, labels, sharing, .. } = machine;
        let has_role = |it: &Rights| it.role_on(id.as_str(), labels, sharing) >= Some(self.role);
        machine.takes_jobs_by_label() && self.rights.as_ref().is_none_or(has_role)
    }
}

impl Db<'_> {
    /// Puts a new job into the queue, and returns its sequence number.
    pub fn enqueue(self, id: &Id, new: &LabelJob, now: Timestamp) -> Result<i64> {
        let LabelJob { lane, input, .. } = new;
        self.check_queue_has_room(lane)?;
        self.check_persons_budget(&lane.by, &input.spec, now)?;
        self.free_job_id(id)?;
        // Its caller may have mended what a machine refused, so each is asked again.
        self.execute("DELETE FROM refusals WHERE lane = ?", [to_string(lane)?])?;
        let seq = self.add_waiting_job(id, new, None, now)?;
        self.record_uses(seq, &input.spec)?;
        let label = input.spec.label();
        self.add_audit_entry(NewAuditEntry::new(&lane.by, job::START, &label).job(id))?;
        Ok(seq)
    }

    /// What a job was asked with, if it was started by label.
    pub fn label_job(self, seq: i64) -> Result<Option<LabelJob>> {
        self.first("SELECT lane, input, wait_ms FROM label_jobs WHERE job_seq = ?", [seq], |row| {
            let wait = Duration::from_millis(row.get::<i64>(2)?.unsigned_abs());
            Ok(LabelJob { lane: json(row, 0)?, input: json(row, 1)?, wait })
        })
    }

    pub fn waiting_lanes(self) -> Result<Vec<WaitingLane>> {
        self.lanes_between(0, i64::MAX)
    }

    /// A lane as it is now, unless it has become empty.
    pub fn waiting_lane(self, id: i64) -> Result<Option<WaitingLane>> {
        Ok(self.lanes_between(id, id)?.pop())
    }

    pub fn is_waiting_in(self, lane: &Lane) -> Result<bool> {
        Ok(self.count("SELECT count(*) FROM lanes WHERE lane = ?", [to_string(lane)?])? > 0)
    }

    /// Why a machine has lately refused a job of this lane, if it has.
    pub fn refusal(self, machine: &Id, lane: &Lane, now: Timestamp) -> Result<Option<String>> {
        let sql = "SELECT reason FROM refusals WHERE lane = ? AND machine = ? AND until > ?";
        self.first(sql, (to_string(lane)?, machine.as_str(), now), |row| row.get(0))
    }

    /// The waiting jobs that a machine has refused and that are not patient, each with the refusal.
    pub fn refused_jobs(self) -> Result<Vec<(i64, Lane, Fault)>> {
        let sql = "SELECT job_seq, lane, refusal FROM label_jobs INDEXED BY label_jobs_refused
            WHERE is_waiting AND refusal NOTNULL AND lane -> 'is_patient' = 'false'";
        self.all(sql, [], |row| Ok((row.get(0)?, json(row, 1)?, json(row, 2)?)))
    }

    /// Whether a machine has an unfinished job that writes in the checkout with this name.
    pub fn is_checkout_taken(self, machine: &Id, repo: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM jobs INDEXED BY jobs_open LEFT JOIN label_jobs ON job_seq = seq
            WHERE machine = ? AND NOT ended AND job ->> 'repo' = ? AND coalesce(
                lane -> 'shares_checkout' = 'true',
                status = 'running' AND job ->> 'permission' != 'read_only'
                    AND coalesce(job ->> 'worktree', job ->> 'commit') IS NULL
            ) LIMIT 1";
        Ok(self.count(sql, [machine.as_str(), repo])? > 0)
    }

    /// Gives a waiting job its machine, by storing the request that starts it there.
    pub fn bind(self, seq: i64, new: &Submission, spec: &JobSpec, now: Timestamp) -> Result<()> {
        self.check_persons_budget(&new.by, spec, now)?;
        let request = self.add_request(new, now)?;
        let machine = new.machine.as_str();
        let sql = "UPDATE jobs SET machine = ?, request = ?, session_key = ? WHERE seq = ?";
        self.execute(sql, (machine, request, &spec.session_key, seq))?;
        let sql = "UPDATE actions SET machine = ?, request = ?, outcome = NULL WHERE job = ? AND what = ?";
        self.execute(sql, (machine, request, new.id.as_str(), job::START))?;
        self.set_waiting(seq, false)
    }

    /// Ends a job that has no machine.
    pub fn end_waiting_job(
        self,
        seq: i64,
        status: Status,
        fault: Fault,
        now: Timestamp,
    ) -> Result<()> {
        self.set_waiting(seq, false)?;
        self.update_job(seq, self.unrestricted().job_by_seq(seq)?.ended_by(status, fault, now))
    }

    /// The lanes of the jobs that wait, or that could come to wait again.
    pub fn open_lanes(self) -> Result<Vec<Lane>> {
        self.all(&format!("SELECT DISTINCT lane {OPEN}"), [], |row| json(row, 0))
    }

    /// Those jobs of one lane, each with whether it waits.
    pub fn open_jobs_of(self, lane: &Lane) -> Result<Vec<(i64, bool)>> {
        let sql = format!("SELECT seq, is_waiting {OPEN} AND lane = ?");
        self.all(&sql, [to_string(lane)?], |row| row.try_into())
    }

    pub fn move_to_lane(self, seq: i64, is_waiting: bool, lane: &Lane) -> Result<()> {
        self.set_waiting(seq, false)?;
        self.execute("UPDATE label_jobs SET lane = ? WHERE job_seq = ?", (to_string(lane)?, seq))?;
        self.set_waiting(seq, is_waiting)
    }

    /// Keeps a job from being given back to the queue, or retried.
    pub fn make_last_attempt(self, seq: i64) -> Result<()> {
        self.execute("UPDATE label_jobs SET is_last = true WHERE job_seq = ?", [seq]).map(drop)
    }

    /// The earliest deadline of any waiting job.
    pub fn next_queue_deadline(self) -> Result<Option<Timestamp>> {
        let sql = "SELECT min(deadline) FROM label_jobs WHERE is_waiting";
        Ok(self.first(sql, [], |row| row.get(0))?.flatten())
    }

    /// Some of the waiting jobs whose deadlines have passed, each with its lane.
    pub fn overdue_jobs(self, now: Timestamp, limit: u32) -> Result<Vec<(i64, Lane)>> {
        let sql = "SELECT job_seq, lane FROM label_jobs WHERE is_waiting AND deadline <= ? LIMIT ?";
        self.all(sql, (now, limit), |row| Ok((row.get(0)?, json(row, 1)?)))
    }

    /// Takes a job back from a machine that has surely not started it, and may never. Returns
    /// whether it waits again.
    pub(super) fn return_to_queue(self, row: &JobRow, why: &Fault, now: Timestamp) -> Result<bool> {
        use ErrorCode::*;
        let is_refusal =
            matches!(why.code, Policy | NotGranted | Unenforceable | Unsupported | DiskFull);
        // A patient job may be refused until its deadline.
        let sql = "UPDATE label_jobs SET returns = returns + CASE WHEN ?1 IS NULL OR lane -> 'is_patient' = 'false' THEN 1 ELSE 0 END, refusal = ?1
            WHERE job_seq = ?2 AND NOT is_last AND returns < ?3 AND deadline > ?4";
        let refusal = is_refusal.then(|| to_string(why)).transpose()?;
        if !(is_refusal || matches!(why.code, Expired | Draining | Revoked))
            || self.execute(sql, (refusal, row.seq, MAX_RETURNS, now))? == 0
        {
            return Ok(false);
        }
        // The row keeps its number until retention takes it, and frees its id for the same machine.
        let sql = "UPDATE requests SET id = ?, verb = 'jobs.returned', body = ? WHERE seq = ?";
        self.execute(sql, (ac_os::new_id().as_str(), b"".as_slice(), row.request))?;
        self.execute("UPDATE jobs SET machine = NULL, request = NULL WHERE seq = ?", [row.seq])?;
        let sql = "UPDATE actions SET machine = NULL, outcome = NULL WHERE job = ? AND what = ?";
        self.execute(sql, (row.view.job.id.as_str(), job::START))?;
        self.set_waiting(row.seq, true)?;
        if is_refusal {
            let sql = "DELETE FROM refusals WHERE until <= ? OR machine = ? AND lane = (SELECT lane FROM label_jobs WHERE job_seq = ?)";
            self.execute(sql, (now, row.machine()?.as_str(), row.seq))?;
            let sql = "INSERT INTO refusals SELECT lane, ?, ?, ? FROM label_jobs WHERE job_seq = ?";
            let reason = format!("{:.300}", why.message);
            self.execute(
                sql,
                (row.machine()?.as_str(), reason, after(now, REFUSAL_PAUSE), row.seq),
            )?;
        }
        Ok(true)
    }

    /// Queues the attempt that is to follow a job by label, if one is, and returns its id.
    pub(super) fn retry_by_label(
        self,
        seq: i64,
        ended: &Job,
        now: Timestamp,
    ) -> Result<Option<Id>> {
        let sql = "SELECT count(*) FROM label_jobs WHERE job_seq = ? AND NOT is_last";
        if !ended.can_be_retried(true) || self.count(sql, [seq])? == 0 {
            return Ok(None);
        }
        let Some(mut next) = self.label_job(seq)? else { return Ok(None) };
        let spec = &mut next.input.spec;
        if spec.command.is_empty() || spec.retries == 0 || !ended.can_be_retried(spec.retry_unknown)
        {
            return Ok(None);
        }
        spec.retries -= 1;
        // A branch may have moved on, and an attempt is to repeat the same work.
        let is_id =
            |it: &String| matches!(it.len(), 40 | 64) && it.chars().all(|c| c.is_ascii_hexdigit());
        spec.revision = ended.commit.clone().filter(is_id).or(spec.revision.take());
        let id = ac_os::new_id();
        let attempt = self.add_waiting_job(&id, &next, Some(ended.id.clone()), now)?;
        self.copy_uses(seq, attempt).map(|()| Some(id))
    }

    /// Keeps a restored backup from running a job twice. Each that it shows as waiting or as yet to
    /// be retried may have run since.
    pub(super) fn fence_restored_queue(self, now: Timestamp) -> Result<()> {
        self.execute("UPDATE label_jobs SET is_last = true", [])?;
        let message = "the console was restored from a backup in which this job waited, so it may have run; it will not be run again";
        for seq in
            self.all("SELECT job_seq FROM label_jobs WHERE is_waiting", [], |row| row.get(0))?
        {
            let fault = Fault::new(ErrorCode::OutcomeUnknown, message);
            self.end_waiting_job(seq, Status::Interrupted, fault, now)?;
        }
        Ok(())
    }

    fn add_waiting_job(
        self,
        id: &Id,
        LabelJob { lane, input, wait }: &LabelJob,
        retry_of: Option<Id>,
        now: Timestamp,
    ) -> Result<i64> {
        let mut job = Job::new(id.clone(), lane.plugin.clone(), Status::Pending, now);
        job.retry_of = retry_of;
        let seq = self.add_requested_job(None, &lane.by, job, &input.spec)?;
        let deadline = after(now, *wait);
        let sql = "INSERT INTO label_jobs (job_seq, lane, wait_ms, deadline, input) VALUES (?, ?, ?, ?, ?)";
        self.execute(sql, (seq, to_string(lane)?, deadline - now, deadline, to_string(input)?))?;
        self.set_waiting(seq, true).map(|()| seq)
    }

    fn set_waiting(self, seq: i64, is_waiting: bool) -> Result<()> {
        let sql = "UPDATE label_jobs SET is_waiting = ? WHERE job_seq = ?";
        self.execute(sql, (is_waiting, seq)).map(drop)
    }

    fn lanes_between(self, first: i64, last: i64) -> Result<Vec<WaitingLane>> {
        // A lane can be too long for one of PostgreSQL's indexes.
        let is_same = self
            .by_backend("lane = lanes.lane", "md5(lane) = md5(lanes.lane) AND lane = lanes.lane");
        let sql = format!("SELECT id, lanes.lane, waiting, arrivals, job_seq, deadline - wait_ms FROM lanes
            CROSS JOIN label_jobs ON job_seq = (
                SELECT min(job_seq) FROM label_jobs INDEXED BY label_jobs_by_lane WHERE {is_same} AND is_waiting
            ) WHERE id BETWEEN ? AND ?");
        self.all(&sql, [first, last], |row| {
            Ok(WaitingLane {
                id: row.get(0)?,
                lane: json(row, 1)?,
                waiting: row.get(2)?,
                arrivals: row.get(3)?,
                first: row.get(4)?,
                since: row.get(5)?,
            })
        })
    }

    fn check_queue_has_room(self, lane: &Lane) -> Result<()> {
        let sql = "SELECT count(*) FILTER (WHERE lane != ?), CAST(coalesce(sum(waiting), 0) AS BIGINT) FROM lanes WHERE lane ->> 'by' = ?";
        let counts = self.first(sql, (to_string(lane)?, &lane.by), |row| row.try_into())?;
        let (other_lanes, waiting): (u32, u32) = counts.unwrap_or_default();
        let full = if waiting >= MAX_WAITING_PER_CALLER {
            format!("{waiting} jobs")
        } else if other_lanes >= MAX_LANES_PER_CALLER {
            format!("jobs with {other_lanes} different needs")
        } else {
            return Ok(());
        };
        let message = format!("{} has {full} in the queue already; try again later", lane.by);
        Err(Error::refused(ErrorCode::Busy, message))
    }
}
