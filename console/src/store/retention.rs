//! Finding and forgetting what is past its retention.

use ac_protocol::{ErrorCode, Fault, Id, Timestamp, job::Status};
use rusqlite::Connection;

use super::{Closed, Db, id, json};
use crate::{
    access::READING_VERBS,
    error::Result,
    retention::{Retention, RetentionChange},
};

/// Rows of one kind in one transaction, so that other work is not held up.
const BATCH: u32 = 1000;

/// Applies a change to the stored retention, and gives the result.
pub fn settle(connection: &Connection, change: RetentionChange) -> rusqlite::Result<Retention> {
    let stored: Option<Retention> =
        connection
            .query_one("SELECT coalesce(retention, 'null') FROM console", [], |row| json(row, 0))?;
    let retention = stored.unwrap_or_default().with(change);
    let text = serde_json::json!(retention).to_string();
    connection.execute("UPDATE console SET retention = ?1 WHERE retention IS NOT ?1", [text])?;
    Ok(retention)
}

impl Db<'_> {
    pub fn log_bytes(self) -> Result<u64> {
        let sql = "SELECT total(log_bytes) FROM jobs INDEXED BY jobs_with_logs WHERE log_bytes > 0";
        Ok(self.first(sql, [], |row| row.get::<_, f64>(0))?.unwrap_or_default() as u64)
    }

    /// Some of the ended jobs whose logs are too old, or must go to keep the total within a limit.
    pub fn expired_logs(self, cutoff: Timestamp, max_bytes: u64) -> Result<Vec<i64>> {
        let mut excess = self.log_bytes()?.saturating_sub(max_bytes);
        let sql = "SELECT seq, ended_at, log_bytes FROM jobs WHERE log_bytes > 0 AND ended_at IS NOT NULL ORDER BY ended_at LIMIT ?";
        let oldest: Vec<(i64, Timestamp, i64)> = self.all(sql, [BATCH], |row| row.try_into())?;
        let must_go = |&(_, ended_at, bytes): &(_, _, i64)| {
            let is_needed = excess > 0;
            excess = excess.saturating_sub(bytes.cast_unsigned());
            is_needed || ended_at < cutoff
        };
        Ok(oldest.into_iter().take_while(must_go).map(|(seq, ..)| seq).collect())
    }

    /// Ends some of what is unfinished on machines that have stayed revoked since before `cutoff`.
    pub fn give_up_on_revoked(
        self,
        cutoff: Timestamp,
        now: Timestamp,
    ) -> Result<(Vec<Closed>, Vec<Id>)> {
        const IS_GONE: &str = "(SELECT revoked_at FROM machines WHERE id = it.machine) < ?
            AND NOT EXISTS (SELECT 1 FROM credentials WHERE machine = it.machine AND revoked = 0)";
        let fault = Fault::new(
            ErrorCode::OutcomeUnknown,
            "the machine was revoked and not paired again, so the outcome and any further output are unknown",
        );
        let sql = format!(
            "SELECT seq FROM requests AS it INDEXED BY requests_open WHERE answered = 0 AND {IS_GONE} LIMIT ?"
        );
        let requests = self.all(&sql, (cutoff, BATCH), |row| row.get(0))?.into_iter();
        let closed = requests
            .map(|seq| self.refuse(seq, fault.clone(), Status::Interrupted, now))
            .collect::<Result<_>>()?;
        let sql = format!(
            "SELECT id FROM jobs AS it INDEXED BY jobs_open WHERE ended = 0 AND {IS_GONE} LIMIT ?"
        );
        let jobs = self.all(&sql, (cutoff, BATCH), |row| id(row, 0))?;
        for job in &jobs {
            let row = self.existing_job(job)?;
            self.update_job(&row, row.ended_by(Status::Interrupted, fault.clone(), now))?;
        }
        Ok((closed, jobs))
    }

    pub fn forget_log(self, job: i64) -> Result<()> {
        self.execute(
            "UPDATE jobs SET log_bytes = 0, ledger_bytes = 0, log_expired = 1 WHERE seq = ?",
            [job],
        )
        .map(drop)
    }

    /// Forgets some of what is older than `history`, and of the requests that started no job and are
    /// older than `answers`. Says whether there may be more.
    ///
    /// The newest row of a table stays, or its number would be used again.
    pub fn forget_history(
        self,
        history: Timestamp,
        answers: Timestamp,
        reads: Timestamp,
    ) -> Result<bool> {
        let sql = "SELECT seq, request FROM jobs WHERE ended_at < ? AND log_bytes = 0 AND seq < (SELECT max(seq) FROM jobs) LIMIT ?";
        let jobs: Vec<(i64, Option<i64>)> =
            self.all(sql, (history, BATCH), |row| row.try_into())?;
        for &(job, request) in &jobs {
            self.execute("DELETE FROM usage WHERE job = ?", [job])?;
            self.execute("DELETE FROM jobs WHERE seq = ?", [job])?;
            self.execute("DELETE FROM requests WHERE seq = ? AND answered AND seq < (SELECT max(seq) FROM requests)", [request])?;
        }
        let sql = "DELETE FROM requests WHERE seq IN (SELECT seq FROM requests WHERE answered AND verb != 'jobs.start'
                   AND issued_at < iif(verb IN (SELECT value FROM json_each(?)), ?, ?) AND seq < (SELECT max(seq) FROM requests) LIMIT ?)";
        let requests =
            self.execute(sql, (serde_json::to_string(&READING_VERBS)?, reads, answers, BATCH))?;
        let sql = "DELETE FROM actions WHERE seq IN (SELECT seq FROM actions ORDER BY seq LIMIT ?) AND at < ?";
        let actions = self.execute(sql, (BATCH, history))?;
        self.execute("DELETE FROM dispatches WHERE at < ?", [history])?;
        Ok([jobs.len(), requests, actions].contains(&(BATCH as usize)))
    }
}
