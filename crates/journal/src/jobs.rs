//! The `jobs` table.

use std::collections::HashSet;

use ac_os::tree::JobTag;
use ac_protocol::{
    Id, Timestamp,
    job::{Job, Status},
};
use rusqlite::{Result, Row, types::FromSqlError};

use crate::{
    Db, IdempotencyKey, Plan, Principal,
    database::{from_json, parsed, to_json},
    plan::StoredPlan,
};

const COLUMNS: &str =
    "tag, pairing, phase, job, plan, cancel_requested, inherited, stream_end, disk_bytes";

/// How many jobs of a conversation or a key are read. It is more than a queue holds by default.
const MAX_RELATED_JOBS: u32 = 256;

/// One row of the job table.
#[derive(Debug, Clone)]
pub struct JobRecord {
    pub tag: JobTag,
    pub pairing: Principal,
    pub phase: Phase,
    pub job: Job,
    /// The whole plan while the job is open, and then [`Plan::retained`].
    pub plan: Option<Plan>,
    pub cancel_requested: bool,
    /// The job was open when the journal was copied, so only the original may run it.
    pub inherited: bool,
    pub stream_end: u64,
    pub disk_bytes: u64,
}

/// How far a job is on its way out of the journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// It has no result yet.
    Open,
    /// Its result is not acknowledged.
    Ended,
    /// Its result is acknowledged, or needs no acknowledgement.
    Acked,
    /// Its output is gone. The row stays only to answer a resend of its request.
    Deleted,
}

/// The ended jobs that a console has yet to acknowledge.
#[derive(Debug, Clone, Copy, Default)]
pub struct Backlog {
    pub results: u32,
    pub bytes: u64,
}

/// What retention needs to know of an ended job.
pub struct EndedJob {
    pub tag: JobTag,
    pub ended_at: Timestamp,
    pub disk_bytes: u64,
}

/// The jobs that a caller may see.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// `None` for every pairing's.
    pub pairing: Option<Principal>,
    /// `None` for every plugin's.
    pub plugin: Option<Id>,
}

impl JobRecord {
    pub fn new(pairing: Principal, phase: Phase, job: Job, plan: Option<Plan>) -> Self {
        Self {
            tag: JobTag::random(),
            pairing,
            phase,
            job,
            plan,
            cancel_requested: false,
            inherited: false,
            stream_end: 0,
            disk_bytes: 0,
        }
    }

    /// Makes the record of a job that was cancelled before its request arrived.
    pub fn tombstone(key: &IdempotencyKey) -> Self {
        let mut job = Job::new(key.id.clone(), key.plugin.clone(), Status::Cancelled, ac_os::now());
        job.ended_at = Some(job.created_at);
        Self::new(key.pairing.clone(), Phase::Deleted, job, None)
    }

    /// The id of the conversation that the job belongs to, if any.
    pub fn conversation(&self) -> Option<&Id> {
        self.plan.as_ref()?.conversation(&self.job.id)
    }

    /// The runtime's session that a turn after this job would resume.
    pub fn session(&self) -> Option<&String> {
        let opened = self.job.conversation.as_ref().and_then(|it| it.session.as_ref());
        opened.or(self.plan.as_ref()?.coding()?.session.as_ref())
    }

    /// Tells a tombstone by its lack of a permission, which every accepted job has.
    pub fn is_tombstone(&self) -> bool {
        self.job.permission.is_none()
    }

    /// Whether this is a tombstone from someone who may cancel that plugin's jobs.
    pub fn is_tombstone_for(&self, plugin: &Id) -> bool {
        self.is_tombstone() && [plugin, &Id::console_plugin()].contains(&&self.job.plugin)
    }
}

impl Scope {
    pub fn of(pairing: &Principal) -> Self {
        Self { pairing: Some(pairing.clone()), plugin: None }
    }

    const FILTER: &str = "(?1 IS NULL OR pairing = ?1) AND (?2 IS NULL OR job ->> 'plugin' = ?2)";

    fn plugin(&self) -> Option<&str> {
        self.plugin.as_ref().map(Id::as_str)
    }
}

impl Phase {
    fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Ended => "ended",
            Self::Acked => "settled",
            Self::Deleted => "deleted",
        }
    }
}

impl Db<'_> {
    /// Inserts a job. It replaces a row with the same id, which can only be another plugin's
    /// tombstone.
    pub fn insert_job(&self, record: &JobRecord) -> Result<()> {
        let JobRecord { tag, pairing, phase, job, plan, .. } = record;
        let sql = "INSERT OR REPLACE INTO jobs (tag, pairing, id, phase, job, plan, ended_at) VALUES (?, ?, ?, ?, ?, ?, ?)";
        let id = job.id.as_str();
        let json = to_json(job)?;
        let plan = plan.clone().map(StoredPlan::from);
        self.execute(
            sql,
            (tag.to_string(), pairing, id, phase.as_str(), json, to_json(&plan)?, job.ended_at),
        )
        .map(drop)
    }

    /// The newest job of that id, deleted or not.
    pub fn job(&self, scope: &Scope, id: &Id) -> Result<Option<JobRecord>> {
        let sql =
            format!("SELECT {COLUMNS} FROM jobs WHERE id = ?3 AND {} ORDER BY seq", Scope::FILTER);
        Ok(self.rows(&sql, (&scope.pairing, scope.plugin(), id.as_str()), record)?.pop())
    }

    /// The newest of a plugin's jobs that have a session key, newest first.
    pub fn jobs_with_key(&self, scope: &Scope, key: &str) -> Result<Vec<JobRecord>> {
        self.newest_where("plan ->> '$.work.runtime.sessionKey' = ?3", scope, key)
    }

    /// The newest jobs of a conversation, newest first.
    pub fn jobs_of_conversation(&self, scope: &Scope, first: &Id) -> Result<Vec<JobRecord>> {
        self.newest_where("(id = ?3 OR plan ->> 'partOf' = ?3)", scope, first.as_str())
    }

    fn newest_where(&self, condition: &str, scope: &Scope, value: &str) -> Result<Vec<JobRecord>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM jobs WHERE phase != 'deleted' AND {} AND {condition}
             ORDER BY seq DESC LIMIT {MAX_RELATED_JOBS}",
            Scope::FILTER
        );
        self.rows(&sql, (&scope.pairing, scope.plugin(), value), record)
    }

    /// The newest jobs that are not deleted, newest first.
    pub fn recent_jobs(&self, scope: &Scope, limit: u32) -> Result<Vec<(JobTag, Job)>> {
        let filter = Scope::FILTER;
        let sql = format!(
            "SELECT tag, job FROM jobs WHERE phase != 'deleted' AND {filter} ORDER BY seq DESC LIMIT ?3"
        );
        self.rows(&sql, (&scope.pairing, scope.plugin(), limit), |row| {
            Ok((parsed(row, 0)?, from_json(row, 1)?))
        })
    }

    /// The ended jobs, except those that the live pairing has yet to acknowledge.
    pub fn finished_jobs(&self, scope: &Scope, live: Option<&Principal>) -> Result<Vec<JobTag>> {
        let filter = Scope::FILTER;
        let sql = format!(
            "SELECT tag FROM jobs WHERE (phase = 'settled' OR phase = 'ended' AND pairing IS NOT ?3) AND {filter}"
        );
        self.rows(&sql, (&scope.pairing, scope.plugin(), live), |row| parsed(row, 0))
    }

    /// The jobs with no result, in the order that they were accepted.
    pub fn open_jobs(&self) -> Result<Vec<JobRecord>> {
        self.rows(
            &format!("SELECT {COLUMNS} FROM jobs WHERE phase = 'open' ORDER BY seq"),
            [],
            record,
        )
    }

    pub fn unacked_jobs(&self, pairing: &Principal) -> Result<Vec<Id>> {
        let sql =
            "SELECT id FROM jobs WHERE phase IN ('open', 'ended') AND pairing = ? ORDER BY seq";
        self.rows(sql, [pairing], |row| parsed(row, 0))
    }

    pub fn backlog(&self, pairing: &Principal) -> Result<Backlog> {
        let sql =
            "SELECT count(*), total(disk_bytes) FROM jobs WHERE phase = 'ended' AND pairing = ?";
        let read =
            |row: &Row| Ok(Backlog { results: row.get(0)?, bytes: row.get::<_, f64>(1)? as u64 });
        Ok(self.rows(sql, [pairing], read)?.pop().unwrap_or_default())
    }

    pub fn update_open_job(&self, tag: JobTag, job: &Job) -> Result<()> {
        let sql = "UPDATE jobs SET job = ? WHERE tag = ? AND phase = 'open'";
        self.execute(sql, (to_json(job)?, tag.to_string())).map(drop)
    }

    pub fn request_cancel(&self, tag: JobTag) -> Result<()> {
        self.execute("UPDATE jobs SET cancel_requested = 1 WHERE tag = ?", [tag.to_string()])
            .map(drop)
    }

    pub fn end_job(&self, record: &JobRecord) -> Result<()> {
        let JobRecord { tag, phase, job, plan, stream_end, disk_bytes, .. } = record;
        let plan = plan.as_ref().and_then(Plan::retained).as_ref().map(to_json).transpose()?;
        let sql = "UPDATE jobs SET phase = ?, job = ?, plan = ?, stream_end = ?, disk_bytes = ?, ended_at = ?
                   WHERE tag = ?";
        let end = stream_end.cast_signed();
        let bytes = disk_bytes.cast_signed();
        self.execute(
            sql,
            (phase.as_str(), to_json(job)?, plan, end, bytes, job.ended_at, tag.to_string()),
        )
        .map(drop)
    }

    pub fn set_phase(&self, tag: JobTag, phase: Phase) -> Result<()> {
        let sql =
            "UPDATE jobs SET phase = ?1, plan = iif(?1 = 'deleted', NULL, plan) WHERE tag = ?2";
        self.execute(sql, (phase.as_str(), tag.to_string())).map(drop)
    }

    /// The [kept folders](super::Workspace::Persistent) that some job could still be continued in.
    pub fn persistent_workspaces(&self) -> Result<HashSet<JobTag>> {
        let sql = "SELECT plan -> '$.place.kept' AS kept FROM jobs WHERE kept IS NOT NULL";
        Ok(self.rows(sql, [], |row| from_json(row, 0))?.into_iter().collect())
    }

    pub fn set_disk_bytes(&self, tag: JobTag, bytes: u64) -> Result<()> {
        let sql = "UPDATE jobs SET disk_bytes = ? WHERE tag = ?";
        self.execute(sql, (bytes.cast_signed(), tag.to_string())).map(drop)
    }

    /// The jobs that retention may delete, last ended first.
    /// Only the live pairing's unacknowledged jobs are exempt.
    pub fn deletable_jobs(&self, live: Option<&Principal>) -> Result<Vec<EndedJob>> {
        let sql = "SELECT tag, ended_at, disk_bytes FROM jobs
                   WHERE phase IN ('ended', 'settled') AND (phase = 'settled' OR pairing IS NOT ?)
                   ORDER BY ended_at DESC, seq DESC";
        self.rows(sql, [live], |row| {
            Ok(EndedJob {
                tag: parsed(row, 0)?,
                ended_at: row.get(1)?,
                disk_bytes: row.get::<_, i64>(2)?.cast_unsigned(),
            })
        })
    }

    pub fn phase_of(&self, tag: JobTag) -> Result<Option<Phase>> {
        Ok(self
            .rows("SELECT phase FROM jobs WHERE tag = ?", [tag.to_string()], |row| phase(row, 0))?
            .pop())
    }
}

fn record(row: &Row) -> Result<JobRecord> {
    Ok(JobRecord {
        tag: parsed(row, 0)?,
        pairing: row.get(1)?,
        phase: phase(row, 2)?,
        job: from_json(row, 3)?,
        plan: from_json::<Option<StoredPlan>>(row, 4)?.map(Plan::from),
        cancel_requested: row.get(5)?,
        inherited: row.get(6)?,
        stream_end: row.get::<_, i64>(7)?.cast_unsigned(),
        disk_bytes: row.get::<_, i64>(8)?.cast_unsigned(),
    })
}

fn phase(row: &Row, column: usize) -> Result<Phase> {
    let name = row.get_ref(column)?.as_str()?;
    let all = [Phase::Open, Phase::Ended, Phase::Acked, Phase::Deleted];
    Ok(all.into_iter().find(|phase| phase.as_str() == name).ok_or(FromSqlError::InvalidType)?)
}
