//! Finding and forgetting what is past its retention.

use std::collections::BTreeMap;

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
        let sql =
            "SELECT seq FROM jobs WHERE log_bytes > 0 AND ended_at < ? ORDER BY ended_at LIMIT ?";
        let old = self.all(sql, (cutoff, BATCH), |row| row.get(0))?;
        match self.log_bytes()?.saturating_sub(max_bytes) {
            excess @ 1.. if old.is_empty() => self.surplus_logs(max_bytes, excess),
            _ => Ok(old),
        }
    }

    /// The oldest logs of the machines that hold more than their share, so that none can push out
    /// the little that another has.
    fn surplus_logs(self, max_bytes: u64, mut excess: u64) -> Result<Vec<i64>> {
        let sql = "SELECT machine, total(log_bytes) FROM jobs WHERE log_bytes > 0 GROUP BY machine";
        let held: Vec<(String, u64)> =
            self.all(sql, [], |row| Ok((row.get(0)?, row.get::<_, f64>(1)? as u64)))?;
        let share = equal_share(max_bytes, held.iter().map(|(_, bytes)| *bytes).collect());
        let mut held: BTreeMap<_, _> =
            held.into_iter().filter(|(_, bytes)| *bytes > share).collect();
        let sql =
            "SELECT seq, machine, log_bytes FROM jobs WHERE log_bytes > 0 AND ended_at IS NOT NULL
                   AND machine IN (SELECT key FROM json_each(?)) ORDER BY ended_at LIMIT ?";
        let oldest: Vec<(i64, String, i64)> =
            self.all(sql, (serde_json::to_string(&held)?, BATCH), |row| row.try_into())?;
        let mut surplus = Vec::new();
        for (seq, machine, bytes) in oldest {
            if let Some(held) = held.get_mut(&machine).filter(|held| excess > 0 && **held > share) {
                *held = held.saturating_sub(bytes.cast_unsigned());
                excess = excess.saturating_sub(bytes.cast_unsigned());
                surplus.push(seq);
            }
        }
        Ok(surplus)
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

/// The most that anyone gets of `total`, when what the modest leave is shared among the rest.
fn equal_share(mut total: u64, mut wants: Vec<u64>) -> u64 {
    wants.sort_unstable();
    for (want, sharers) in wants.iter().zip((1..=wants.len() as u64).rev()) {
        if *want > total / sharers {
            return total / sharers;
        }
        total -= want;
    }
    u64::MAX
}

#[cfg(test)]
mod tests {
    use super::equal_share;

    #[test]
    fn what_the_modest_leave_is_shared_among_the_rest() {
        assert_eq!(equal_share(100, vec![500]), 100);
        assert_eq!(equal_share(100, vec![500, 10, 60]), 45);
        assert_eq!(equal_share(100, vec![500, 10, 30]), 60);
        assert_eq!(equal_share(100, vec![70, 30]), u64::MAX);
    }
}
