//! Jobs: their rows, their states, and searching them.

use ac_console_api::{JobView, MachineState, QueueView, Role};
use ac_protocol::{
    ErrorCode, Fault, Id, Timestamp,
    inputs::MAX_RETRIES,
    job::{Job, JobSpec, Status},
};
use serde_json::to_string;

use super::{
    Db, Lane, LogPosition, Row, id, json,
    logs::{checkpoint, unsigned},
    optional_id,
};
use crate::{Error, Result, now};

/// The limit on one machine's unfinished agent-initiated jobs. It is several times what an agent
/// holds.
const MAX_ADOPTED: u32 = 5000;

/// SQL for an unfinished job that takes a slot or a place in its machine's queue, which a turn that
/// awaits a limit's reset does not.
pub(super) const TAKES_ROOM: &str =
    "NOT ended AND (status != 'queued' OR request NOTNULL OR job ->> 'startsAt' IS NULL)";
/// How much of a reported label or repository name is indexed for search.
const MAX_LABEL_CHARS: usize = 400;
pub(super) const SELECT: &str = "SELECT j.seq, request, job, j.machine, name, stream_offset, log_capped, gaps,
    NOT EXISTS (SELECT 1 FROM credentials WHERE machine = j.machine AND NOT revoked),
    coalesce(unsent.wait_until, deadline), started_by, log_expired, agent, j.id, coalesce(remote_id, j.id), unsent.seq NOTNULL,
    log_bytes, log_events, stdout_bytes, stderr_bytes,
    conversation, (SELECT id FROM jobs WHERE seq = j.conversation), lane, is_shared_by_console
    FROM jobs AS j LEFT JOIN machines AS m ON m.id = j.machine
    LEFT JOIN label_jobs ON j.machine IS NULL AND job_seq = j.seq AND is_waiting
    LEFT JOIN requests AS unsent ON unsent.seq = request AND NOT sent AND NOT answered";

/// A stored job. Its machine reads as offline or revoked, since the database does not know who is
/// connected.
#[derive(Debug, Clone)]
pub struct JobRow {
    pub seq: i64,
    pub request: Option<i64>,
    /// Its request has not left the console.
    pub is_unsent: bool,
    /// The job's id on its machine. It differs from the console's only after a collision.
    pub remote_id: Id,
    /// The sequence number of its conversation's first job.
    pub conversation: Option<i64>,
    /// Present while it waits in the queue.
    pub lane: Option<Lane>,
    /// An owner of the console has shared its machine, without the machine's person.
    pub is_shared_by_console: bool,
    pub view: JobView,
    pub position: LogPosition,
}

impl JobRow {
    /// Its machine, for something that cannot be done without one.
    pub fn machine(&self) -> Result<&Id> {
        self.view.machine.as_ref().ok_or_else(|| no_machine(&self.view.job.id))
    }

    /// Whether a caller has asked for it. The console knows any other only from its machine.
    pub fn is_requested(&self) -> bool {
        self.request.is_some() || self.view.machine.is_none()
    }

    /// Whether the console knows it only from this machine, which has it under the same id.
    pub fn is_reported_by(&self, machine: &Id) -> bool {
        !self.is_requested()
            && self.view.machine.as_ref() == Some(machine)
            && self.remote_id == self.view.job.id
    }

    /// Returns the job as ended by the console, without a result from its machine.
    pub fn ended_by(&self, status: Status, fault: Fault, now: Timestamp) -> Job {
        let mut job = self.view.job.clone();
        job.status = status;
        job.ended_at = Some(now);
        job.error = Some(fault);
        job
    }
}

impl Db<'_> {
    /// A job that the caller may not see is not found.
    pub fn job(self, id: &Id) -> Result<Option<JobRow>> {
        self.if_allowed(self.first(&format!("{SELECT} WHERE j.id = ?"), [id.as_str()], job_row)?)
    }

    pub fn existing_job(self, id: &Id) -> Result<JobRow> {
        self.job(id)?.ok_or_else(|| no_such_job(id))
    }

    pub fn job_by_seq(self, seq: i64) -> Result<JobRow> {
        let found = self.first(&format!("{SELECT} WHERE j.seq = ?"), [seq], job_row)?;
        self.if_allowed(found)?.ok_or_else(|| {
            Error::refused(ErrorCode::NotFound, "the console has forgotten that job")
        })
    }

    /// The last of the attempts that have followed a job, or else the job itself.
    pub fn latest_attempt(self, mut row: JobRow) -> Result<JobRow> {
        for _ in 0..MAX_RETRIES {
            let next = row.view.job.retried_by.as_ref().map(|id| self.job(id)).transpose()?;
            let Some(next) = next.flatten() else { break };
            row = next;
        }
        Ok(row)
    }

    /// The job that a caller asked for, if this one is an attempt that its machine made after it.
    pub fn requested_attempt(self, mut row: JobRow) -> Result<JobRow> {
        for _ in 0..MAX_RETRIES {
            let Some(id) = row.view.job.retry_of.as_ref().filter(|_| !row.is_requested()) else {
                break;
            };
            let Some(earlier) = self.job_of_machine(row.machine()?, id)? else { break };
            row = earlier;
        }
        Ok(row)
    }

    /// The caller's role for a job. One with no machine is its starter's, and the whole console's.
    pub fn role_for(self, view: &JobView) -> Result<Option<Role>> {
        let Some(caller) = self.restricted_to() else { return Ok(Some(Role::Owner)) };
        let Some(machine) = &view.machine else {
            let is_own = view.started_by.as_ref().is_some_and(|it| self.is_callers(it));
            let own = is_own.then(|| caller.rights.highest_role(Some(Role::Operator)));
            return Ok(caller.rights.console_role().max(own.flatten()));
        };
        self.role_on_machine(machine)
    }

    /// Hides a job from a caller with no role for it, and refuses it to one whose role is too low.
    pub(super) fn if_allowed(self, row: Option<JobRow>) -> Result<Option<JobRow>> {
        let Some(row) = row else { return Ok(None) };
        let Some(role) = self.role_for(&row.view)? else { return Ok(None) };
        self.check_role(role, "for that job").map(|()| Some(row))
    }

    pub fn count_jobs_by_status(self) -> Result<Vec<(String, i64)>> {
        self.named_counts("SELECT status, count(*) FROM jobs GROUP BY status")
    }

    /// The remote ids of the jobs that a machine has accepted and not finished.
    pub fn unfinished_jobs(self, machine: &Id) -> Result<Vec<Id>> {
        let sql = "SELECT coalesce(remote_id, id) FROM jobs WHERE machine = ? AND NOT ended AND status != 'pending' ORDER BY seq";
        self.all(sql, [machine.as_str()], |row| id(row, 0))
    }

    /// How many [`unfinished_jobs`](Self::unfinished_jobs) take a place in the machine's queue.
    pub fn count_accepted_jobs(self, machine: &Id) -> Result<u32> {
        let sql = format!(
            "SELECT count(*) FROM jobs INDEXED BY jobs_open WHERE machine = ? AND status IN ('queued', 'running') AND {TAKES_ROOM}"
        );
        self.count(&sql, [machine.as_str()])
    }

    /// The size of the records of a machine's unfinished jobs.
    pub fn unfinished_bytes(self, machine: &Id) -> Result<u32> {
        let sql = "SELECT coalesce(sum(octet_length(job)), 0) FROM jobs INDEXED BY jobs_open WHERE machine = ? AND NOT ended";
        self.count(sql, [machine.as_str()])
    }

    /// The job that a machine calls by this id, if the console has it.
    pub fn job_of_machine(self, machine: &Id, id: &Id) -> Result<Option<JobRow>> {
        match self
            .job(id)?
            .filter(|row| row.view.machine.as_ref() == Some(machine) && row.remote_id == *id)
        {
            None => self.first(
                &format!("{SELECT} WHERE j.machine = ? AND remote_id = ?"),
                [machine.as_str(), id.as_str()],
                job_row,
            ),
            found => Ok(found),
        }
    }

    /// Finds a job that a machine reports, and adds it if it is new. Returns `None` if it cannot be
    /// this machine's.
    pub fn adopt_job(self, machine: &Id, id: &Id, now: Timestamp) -> Result<Option<JobRow>> {
        if let Some(row) = self.job_of_machine(machine, id)? {
            return Ok(Some(row));
        }
        let existing = self.job(id)?;
        let sql = "SELECT count(*) FROM jobs INDEXED BY jobs_adopted WHERE machine = ? AND NOT ended AND request IS NULL";
        if existing.as_ref().is_some_and(JobRow::is_requested)
            || self.count(sql, [machine.as_str()])? >= MAX_ADOPTED
        {
            return Ok(None);
        }
        // If two machines report one id, the second job gets an alias, so neither machine can block
        // the other's.
        let own_id = if existing.is_some() { unique_alias(id) } else { id.clone() };
        let job = Job::new(own_id, Id::console_plugin(), Status::Queued, now);
        let seq = self.add_job(Some(machine), None, None, &job, "")?;
        if existing.is_some() {
            self.execute("UPDATE jobs SET remote_id = ? WHERE seq = ?", (id.as_str(), seq))?;
        }
        self.job_by_seq(seq).map(Some)
    }

    /// Moves an agent-initiated job to an alias, so that a new request can use its id.
    pub(super) fn move_to_alias(self, row: &JobRow) -> Result<()> {
        let sql = "UPDATE jobs SET id = ?, remote_id = ? WHERE seq = ?";
        self.execute(sql, (unique_alias(&row.remote_id).as_str(), row.remote_id.as_str(), row.seq))
            .map(drop)
    }

    /// Inserts a job, and returns its sequence number. `text` is its whole command or prompt.
    pub(super) fn add_job(
        self,
        machine: Option<&Id>,
        request: Option<i64>,
        by: Option<&str>,
        job: &Job,
        text: &str,
    ) -> Result<i64> {
        let sql = "INSERT INTO jobs (id, machine, request, started_by, status, plugin, job) VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING seq";
        let seq = self.first(
            sql,
            (
                job.id.as_str(),
                machine.map(Id::as_str),
                request,
                by,
                job.status.as_str(),
                job.plugin.as_str(),
                to_string(job)?,
            ),
            |row| row.get(0),
        )?;
        let seq = seq.ok_or_else(|| no_such_job(&job.id))?;
        self.set_search_text(seq, job, text).map(|()| seq)
    }

    /// Records a job's named agent. A continuation inherits the agent of the job that it continues,
    /// if both belong to one plugin and one machine.
    pub(super) fn set_agent(self, job: &Id, spec: &JobSpec) -> Result<()> {
        let named = spec.agent.as_ref().map(|agent| agent.name.as_str());
        let earlier = spec.continues.as_ref().map(Id::as_str);
        if named.or(earlier).is_some() {
            let sql = "UPDATE jobs SET agent = coalesce(?, (SELECT agent FROM jobs AS earlier WHERE id = ? AND plugin = jobs.plugin AND machine = jobs.machine)) WHERE id = ?";
            self.execute(sql, (named, earlier, job.as_str()))?;
        }
        Ok(())
    }

    /// Stores a job's new state, unless the job has ended. A machine cannot change the fields that
    /// came from the request.
    pub fn update_job(self, seq: i64, job: Job) -> Result<()> {
        self.unrestricted().store_job(seq, job)
    }

    fn store_job(self, seq: i64, mut job: Job) -> Result<()> {
        let row = self.job_by_seq(seq)?;
        let known = row.view.job.clone();
        job.id = known.id;
        if row.request.is_some() {
            job.plugin = known.plugin;
            job.label = known.label;
            job.created_at = known.created_at;
            // A continuation need not name its repository.
            job.repo = known.repo.or(job.repo);
            job.retry_of = known.retry_of;
        }
        job.ending = job.ending.filter(|it| it.is_final() && !job.status.is_final());
        let reported_retry = job.retried_by.take();
        if job.status.is_final() && !known.status.is_final() {
            job.retried_by = match reported_retry {
                Some(id) => self.adopt_attempt(&row, &job, &id)?,
                None => self.retry_by_label(seq, &job, now())?,
            };
        }
        let sql = "UPDATE jobs SET job = ?, ended = ?, ended_at = ?, status = ?, plugin = ?, asks = ?, is_coding = ?
                   WHERE seq = ? AND NOT ended";
        let is_final = job.status.is_final();
        let is_coding = job.conversation.is_some();
        let awaits_approval =
            !is_final && job.conversation.as_ref().is_some_and(|it| !it.waiting.is_empty());
        let row_values = (
            to_string(&job)?,
            is_final,
            is_final.then(now),
            job.status.as_str(),
            job.plugin.as_str(),
            awaits_approval,
            is_coding,
            row.seq,
        );
        if self.execute(sql, row_values)? == 0 {
            return Ok(());
        }
        let before = &row.view.job;
        if row.request.is_none() && (&before.repo, &before.label) != (&job.repo, &job.label) {
            self.set_search_text(seq, &job, &format!("{:.MAX_LABEL_CHARS$}", job.label))?;
        } else if before.repo != job.repo {
            let sql = "UPDATE job_words SET words = words || ' ' || ? WHERE rowid = ?";
            self.execute(sql, (repo_words(&job), seq))?;
        }
        if let Some(agent) = job.agent_name.as_ref().filter(|_| row.request.is_none()) {
            self.execute("UPDATE jobs SET agent = ? WHERE seq = ?", (agent.as_str(), seq))?;
        }
        self.update_conversation(&row, &job)?;
        self.request_diffs(&row, &job, now())?;
        self.queue_notifications(&row.view, &job)
    }

    /// Adds the attempt that a machine has made after a job, as the same caller's. Returns its id.
    fn adopt_attempt(self, failed: &JobRow, job: &Job, id: &Id) -> Result<Option<Id>> {
        let adopted = self.adopt_job(failed.machine()?, id, now())?;
        let Some(first) = adopted.filter(|it| !it.is_requested() && it.seq != failed.seq) else {
            return Ok(None);
        };
        let id = first.view.job.id.clone();
        if first.view.job.retry_of.is_none() {
            let mut attempt = Job::new(id.clone(), job.plugin.clone(), Status::Queued, now());
            attempt.label.clone_from(&job.label);
            attempt.repo.clone_from(&job.repo);
            attempt.retry_of = Some(failed.remote_id.clone());
            self.update_job(first.seq, attempt)?;
        }
        // Later attempts can have ended while this job's artifacts were on their way.
        for row in [first.clone(), self.latest_attempt(first)?] {
            let sql = "UPDATE jobs SET started_by = ? WHERE seq = ? AND request IS NULL";
            self.execute(sql, (&failed.view.started_by, row.seq))?;
            self.copy_uses(failed.seq, row.seq)?;
        }
        Ok(Some(id))
    }

    /// Sets the text by which a search finds a job.
    fn set_search_text(self, seq: i64, job: &Job, text: &str) -> Result<()> {
        let words = format!("{} {} {text}", job.id, repo_words(job)).to_lowercase();
        let sql = self.by_backend(
            "INSERT OR REPLACE INTO job_words (rowid, words) VALUES (?, ?)",
            "INSERT INTO job_words VALUES (?1, ?2) ON CONFLICT (rowid) DO UPDATE SET words = ?2",
        );
        self.execute(sql, (seq, words)).map(drop)
    }
}

pub fn no_such_job(id: &Id) -> Error {
    Error::refused(
        ErrorCode::NotFound,
        format!("there is no job {id}; `ac-agent console jobs` lists them"),
    )
}

pub(super) fn no_machine(job: &Id) -> Error {
    Error::refused(ErrorCode::Conflict, format!("no machine has taken job {job}"))
}

fn repo_words(job: &Job) -> String {
    format!("{:.MAX_LABEL_CHARS$}", job.repo.as_deref().unwrap_or_default()).to_lowercase()
}

/// Makes an unguessable id that starts with this one.
fn unique_alias(id: &Id) -> Id {
    format!("{id:.100}:{}", ac_os::new_id()).parse().unwrap_or_else(|_| ac_os::new_id())
}

pub(super) fn job_row(row: &Row) -> Result<JobRow> {
    let position = LogPosition {
        stream_offset: unsigned(row, 5)?,
        end: checkpoint(row, 16)?,
        gaps: row.get(7)?,
        is_capped: row.get(6)?,
    };
    let mut job: Job = json(row, 2)?;
    job.id = id(row, 13)?;
    let wait_until: Option<Timestamp> = row.get(9)?;
    let is_unsent = row.get(15)?;
    let machine = optional_id(row, 3)?;
    let state = if row.get(8)? { MachineState::Revoked } else { MachineState::Offline };
    let lane: Option<Lane> = json(row, 22)?;
    let view = JobView {
        job,
        machine_name: row.get(4)?,
        machine_state: machine.as_ref().map(|_| state),
        machine,
        queue: lane.as_ref().map(|lane| QueueView { labels: lane.labels.clone(), reason: None }),
        wait_until,
        held: is_unsent && wait_until.is_none(),
        gaps: position.gaps,
        started_by: row.get(10)?,
        log_expired: row.get(11)?,
        agent: optional_id(row, 12)?,
        conversation_id: optional_id(row, 21)?,
    };
    Ok(JobRow {
        seq: row.get(0)?,
        request: row.get(1)?,
        is_unsent,
        remote_id: id(row, 14)?,
        conversation: row.get(20)?,
        lane,
        is_shared_by_console: row.get::<Option<bool>>(23)?.unwrap_or(false),
        view,
        position,
    })
}
