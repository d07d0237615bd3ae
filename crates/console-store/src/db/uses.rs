//! The secrets and files that jobs and schedules name. A machine gets only those of its own work.

use ac_protocol::{
    ErrorCode, Id, Timestamp,
    files::BlobRef,
    job::{self, JobSpec},
};
use serde::Deserialize;

use super::{Db, Submission, id};
use crate::{Error, Result, json_bounds};

pub const ADD_SCHEDULE: &str = "schedules.add";
const REMOVE_SCHEDULE: &str = "schedules.remove";
const BATCH: u32 = 1000;

/// SQL for the names of one kind (?2) that a machine (?1) needs for its unfinished jobs and its
/// schedules.
const IN_USE: &str = "
    SELECT name FROM jobs INDEXED BY jobs_open CROSS JOIN job_uses ON job_uses.job = seq
        WHERE machine = ?1 AND NOT ended AND kind = ?2
    UNION ALL SELECT name FROM schedule_uses WHERE machine = ?1 AND kind = ?2";

#[derive(Deserialize)]
struct Schedule {
    verb: Option<String>,
    body: JobSpec,
}

#[derive(Deserialize)]
struct ScheduleAnswer {
    schedule: job::JobRef,
}

/// The job that a request starts, now or on a schedule. An input of another shape has none.
pub fn job_in(verb: &str, body: &str) -> Option<JobSpec> {
    match verb {
        job::START => serde_json::from_str(body).ok(),
        ADD_SCHEDULE => {
            let Schedule { verb, body } = serde_json::from_str(body).ok()?;
            verb.is_none_or(|verb| verb == job::START).then_some(body)
        }
        _ => None,
    }
}

impl Db<'_> {
    /// Whether a blob is among the files of a machine's work.
    pub fn may_have_blob(self, machine: &Id, blob: BlobRef) -> Result<bool> {
        let sql = format!(
            "SELECT 1 FROM ({IN_USE}) CROSS JOIN manifest_blobs ON manifest = name AND blob = ?3 LIMIT 1"
        );
        Ok(self.count(&sql, (machine.as_str(), "files", blob.to_string()))? > 0)
    }

    /// Whether a machine's work names a secret. A conversation or a worktree outlasts its job, and
    /// its machine needs the secret for the next turn and to mask it in a patch.
    pub fn may_have_secret(self, machine: &Id, job: &Id, name: &str) -> Result<bool> {
        let sql = format!("SELECT 1 FROM ({IN_USE}) WHERE name = ?3 LIMIT 1");
        if self.count(&sql, (machine.as_str(), "secret", name))? > 0 {
            return Ok(true);
        }
        let Some(row) = self.job_of_machine(machine, job)? else { return Ok(false) };
        let own = row.view.job.worktree.map(|_| row.seq);
        let sql = "SELECT 1 FROM job_uses WHERE kind = 'secret' AND name = ?4
            AND job IN (SELECT ?1 UNION ALL SELECT seq FROM jobs WHERE conversation = ?2 AND +machine = ?3) LIMIT 1";
        Ok(self.count(sql, (own, row.conversation, machine.as_str(), name))? > 0)
    }

    /// The schedules that hold secrets or files: each one's machine and id, and its newest row.
    pub fn schedules_with_uses(self) -> Result<Vec<(Id, Id, i64)>> {
        let sql = "SELECT machine, schedule, max(rowid) FROM schedule_uses WHERE schedule NOTNULL GROUP BY machine, schedule";
        self.all(sql, [], |row| Ok((id(row, 0)?, id(row, 1)?, row.get(2)?)))
    }

    /// Lets go of what a schedule named, unless it has been added again since `newest` was read.
    pub fn release_schedule_uses(self, machine: &Id, schedule: &Id, newest: i64) -> Result<()> {
        let sql = "DELETE FROM schedule_uses WHERE machine = ? AND schedule = ? AND rowid <= ?";
        self.execute(sql, (machine.as_str(), schedule.as_str(), newest)).map(drop)
    }

    /// Some of the jobs that ended before `cutoff`, and still use something.
    pub fn old_users(self, cutoff: Timestamp) -> Result<Vec<i64>> {
        let sql = "SELECT DISTINCT seq FROM job_uses CROSS JOIN jobs ON seq = job_uses.job WHERE ended_at < ? LIMIT ?";
        self.all(sql, (cutoff, BATCH), |row| row.get(0))
    }

    pub fn release_uses(self, job: i64) -> Result<()> {
        self.execute("DELETE FROM job_uses WHERE job = ?", [job]).map(drop)
    }

    /// Records what a new job names. It refuses a secret or files that the console does not have.
    pub(super) fn record_uses(self, job: i64, spec: &JobSpec) -> Result<()> {
        for (kind, name) in self.claim(spec)? {
            self.execute("INSERT INTO job_uses VALUES (?, ?, ?)", (job, kind, name))?;
        }
        Ok(())
    }

    /// Gives a further attempt the secrets and files of the job before it.
    pub(super) fn copy_uses(self, from: i64, to: i64) -> Result<()> {
        let sql = "INSERT INTO job_uses SELECT ?, kind, name FROM job_uses WHERE job = ? AND kind IN ('secret', 'files') ON CONFLICT DO NOTHING";
        self.execute(sql, [to, from]).map(drop)
    }

    pub(super) fn record_schedule_uses(self, new: &Submission, request: i64) -> Result<()> {
        let Some(spec) = job_in(&new.verb, &new.body) else { return Ok(()) };
        self.check_secret_labels(&spec.secrets, &new.machine)?;
        for (kind, name) in self.claim(&spec)? {
            let sql = "INSERT INTO schedule_uses VALUES (?, ?, NULL, ?, ?)";
            self.execute(sql, (new.machine.as_str(), request, kind, name))?;
        }
        Ok(())
    }

    /// Follows the answer to a request that adds, replaces or removes a schedule. `answer` is `None`
    /// for a refusal.
    pub(super) fn settle_schedule_uses(self, request: i64, answer: Option<&[u8]>) -> Result<()> {
        let sql = "SELECT machine FROM requests WHERE seq = ? AND verb IN (?, ?)";
        let asked = (request, ADD_SCHEDULE, REMOVE_SCHEDULE);
        let Some(machine) = self.first(sql, asked, |row| row.get::<String>(0))? else {
            return Ok(());
        };
        if let Some(ScheduleAnswer { schedule }) =
            answer.and_then(|it| json_bounds::JOB.parse(it).ok())
        {
            let id = schedule.id.as_str();
            self.execute(
                "DELETE FROM schedule_uses WHERE machine = ? AND schedule = ?",
                (&machine, id),
            )?;
            let sql = "UPDATE schedule_uses SET schedule = ?, request = NULL WHERE machine = ? AND request = ?";
            self.execute(sql, (id, &machine, request))?;
        }
        let sql = "DELETE FROM schedule_uses WHERE machine = ? AND request = ?";
        self.execute(sql, (machine, request)).map(drop)
    }

    /// Refuses secrets and files that the console does not have, or that the caller may not use.
    pub fn check_inputs(self, spec: &JobSpec) -> Result<()> {
        self.labels_of_secrets(&spec.secrets)?;
        let Some(files) = spec.files else { return Ok(()) };
        let sql = "SELECT is_complete FROM manifests WHERE name = ?";
        if self.count(sql, [files.to_string()])? == 0 || !self.may_use_manifest(files)? {
            let message =
                "the console does not have the job's files, or no longer; send them again";
            return Err(Error::refused(ErrorCode::NotFound, message).about("files"));
        }
        Ok(())
    }

    fn claim(self, spec: &JobSpec) -> Result<Vec<(&'static str, String)>> {
        self.check_inputs(spec)?;
        let mut uses: Vec<_> = spec.secrets.iter().map(|name| ("secret", name.clone())).collect();
        if let Some(name) = spec.files.map(|files| files.to_string()) {
            self.execute("UPDATE manifests SET keep_until = 0 WHERE name = ?", [&name])?;
            uses.push(("files", name));
        }
        Ok(uses)
    }
}
