//! Finding and forgetting what is past its retention.

use ac_protocol::Timestamp;
use rusqlite::Connection;

use super::{Db, json};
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
