use ac_protocol::{
    ErrorCode, Fault, Id, Timestamp,
    job::{Job, Status},
};
use rusqlite::Row;
use serde::Deserialize;
use serde_json::to_string;

use super::{Db, id, json};
use crate::{
    error::{Error, Result},
    types::{JobView, MachineState},
};

/// Unfinished jobs that one machine may tell of, which is several times what an agent holds.
const MAX_ADOPTED: u32 = 5000;
const DEFAULT_LISTED: u32 = 50;
const MAX_LISTED: u32 = 1000;

const SELECT: &str = "SELECT j.seq, request, job, j.machine, name, stream_offset, log_bytes, gaps,
        NOT EXISTS (SELECT 1 FROM credentials WHERE machine = j.machine AND revoked = 0),
        (SELECT wait_until FROM requests WHERE seq = request AND sent = 0 AND answered = 0)
    FROM jobs AS j JOIN machines AS m ON m.id = j.machine";

/// A job. Unless its machine is revoked, that reads as offline: only the hub knows better.
#[derive(Debug, Clone)]
pub struct JobRow {
    pub seq: i64,
    pub request: Option<i64>,
    pub view: JobView,
    pub mark: LogMark,
}

/// A place in a job's stream, and its log at that place.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LogMark {
    pub stream_offset: u64,
    pub log_bytes: u64,
    pub gaps: u32,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobFilter {
    pub machine: Option<String>,
    /// Only the jobs older than this one, for paging.
    pub before: Option<Id>,
    pub limit: Option<u32>,
    /// Only the jobs in which an approval awaits an answer.
    #[serde(default)]
    pub waiting: bool,
}

impl JobRow {
    /// The job as ended by something other than its machine's result.
    pub fn ended_by(&self, status: Status, fault: Fault, now: Timestamp) -> Job {
        let mut job = self.view.job.clone();
        (job.status, job.ended_at, job.error) = (status, Some(now), Some(fault));
        job
    }
}

impl Db<'_> {
    pub fn job(self, id: &Id) -> Result<Option<JobRow>> {
        self.first(&format!("{SELECT} WHERE j.id = ?"), [id.as_str()], job_row)
    }

    pub fn existing_job(self, id: &Id) -> Result<JobRow> {
        let unknown = || format!("there is no job {id}; `ac-agent console jobs` lists them");
        self.job(id)?.ok_or_else(|| Error::refused(ErrorCode::NotFound, unknown()))
    }

    /// Newest first.
    pub fn jobs(self, filter: &JobFilter) -> Result<Vec<JobRow>> {
        let limit = filter.limit.unwrap_or(DEFAULT_LISTED);
        if limit > MAX_LISTED {
            return Err(Error::refused(
                ErrorCode::Invalid,
                format!("`limit` may be at most {MAX_LISTED}"),
            ));
        }
        let before = filter
            .before
            .as_ref()
            .map_or(Ok(i64::MAX), |id| self.existing_job(id).map(|row| row.seq))?;
        let waiting = if filter.waiting {
            "ended = 0 AND job -> '$.conversation.waiting' IS NOT NULL AND"
        } else {
            ""
        };
        let page = format!("{waiting} j.seq < ? ORDER BY j.seq DESC LIMIT ?");
        match filter.machine.as_deref().map(|key| self.machine(key)).transpose()? {
            Some(machine) => self.all(
                &format!("{SELECT} WHERE j.machine = ? AND {page}"),
                (machine.id.as_str(), before, limit),
                job_row,
            ),
            None => self.all(&format!("{SELECT} WHERE {page}"), (before, limit), job_row),
        }
    }

    /// The jobs that a machine has accepted and not reported the end of.
    pub fn unfinished_jobs(self, machine: &Id) -> Result<Vec<Id>> {
        let sql = "SELECT id FROM jobs WHERE machine = ? AND ended = 0 AND job ->> 'status' != 'pending' ORDER BY seq";
        self.all(sql, [machine.as_str()], |row| id(row, 0))
    }

    /// A job that a machine speaks of, added if it is new to us. `None` if it cannot be this machine's.
    pub fn adopt_job(self, machine: &Id, id: &Id, now: Timestamp) -> Result<Option<JobRow>> {
        if let Some(row) = self.job(id)? {
            return Ok((row.view.machine == *machine).then_some(row));
        }
        let sql = "SELECT count(*) FROM jobs WHERE machine = ? AND ended = 0 AND request IS NULL";
        if self.count(sql, [machine.as_str()])? < MAX_ADOPTED {
            self.add_job(
                machine,
                None,
                &Job::new(id.clone(), Id::console_plugin(), Status::Queued, now),
            )?;
        }
        self.job(id)
    }

    pub(super) fn add_job(self, machine: &Id, request: Option<i64>, job: &Job) -> Result<()> {
        let sql = "INSERT INTO jobs (id, machine, request, job) VALUES (?, ?, ?, ?)";
        self.execute(sql, (job.id.as_str(), machine.as_str(), request, to_string(job)?)).map(drop)
    }

    /// Takes a job's new state, unless it has ended. What was asked for is not the machine's to restate.
    pub fn update_job(self, row: &JobRow, mut job: Job) -> Result<()> {
        let known = row.view.job.clone();
        job.id = known.id;
        if row.request.is_some() {
            (job.plugin, job.label, job.created_at) = (known.plugin, known.label, known.created_at);
            // A continuation need not name its repository.
            job.repo = known.repo.or(job.repo);
        }
        let sql = "UPDATE jobs SET job = ?, ended = ? WHERE seq = ? AND ended = 0";
        self.execute(sql, (to_string(&job)?, job.status.is_final(), row.seq)).map(drop)
    }

    pub fn set_mark(self, seq: i64, mark: LogMark) -> Result<()> {
        let sql = "UPDATE jobs SET stream_offset = ?, log_bytes = ?, gaps = ? WHERE seq = ?";
        self.execute(
            sql,
            (mark.stream_offset.cast_signed(), mark.log_bytes.cast_signed(), mark.gaps, seq),
        )
        .map(drop)
    }
}

fn job_row(row: &Row) -> rusqlite::Result<JobRow> {
    let (stream_offset, log_bytes) =
        (row.get::<_, i64>(5)?.cast_unsigned(), row.get::<_, i64>(6)?.cast_unsigned());
    let mark = LogMark { stream_offset, log_bytes, gaps: row.get(7)? };
    let view = JobView {
        job: json(row, 2)?,
        machine: id(row, 3)?,
        machine_name: row.get(4)?,
        machine_state: if row.get(8)? { MachineState::Revoked } else { MachineState::Offline },
        wait_until: row.get(9)?,
        gaps: mark.gaps,
    };
    Ok(JobRow { seq: row.get(0)?, request: row.get(1)?, view, mark })
}
