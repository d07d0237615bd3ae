//! Finds and deletes what is past its retention.

use ac_protocol::{ErrorCode, Fault, Id, Timestamp, job::Status};

use super::{Db, RequestChange, Row, json};
use crate::{Result, Retention, RetentionChange, sql::Param};

/// The most rows of one kind in a transaction, so that other writes are not held up.
const BATCH: u32 = 1000;

/// SQL for the ended jobs that have a log or a patch, oldest first, with the size of those.
const STORED_BEFORE: &str = "
    SELECT seq, log_bytes + diff_bytes, ended_at FROM jobs WHERE log_bytes > 0 AND ended_at < ?1
    UNION ALL SELECT seq, diff_bytes, ended_at FROM jobs INDEXED BY jobs_with_diffs
        WHERE diff_bytes > 0 AND log_bytes = 0 AND ended_at < ?1
    ORDER BY ended_at LIMIT ?2";

impl Db<'_> {
    /// Applies a change to the stored retention, and returns the result.
    pub(crate) fn change_retention(self, change: RetentionChange) -> Result<Retention> {
        let retention = self.retention()?.with(change);
        let sql = "UPDATE console SET retention = ?1 WHERE retention IS DISTINCT FROM ?1";
        self.execute(sql, [serde_json::to_string(&retention)?]).map(|_| retention)
    }

    /// Whatever deletes must read this each time, since another replica may have changed it.
    pub fn retention(self) -> Result<Retention> {
        let stored: Option<Option<Retention>> =
            self.first("SELECT retention FROM console", [], |row| json(row, 0))?;
        Ok(stored.flatten().unwrap_or_default())
    }

    /// Some of the jobs that ended before `cutoff`, and still have their logs.
    pub fn old_logs(self, cutoff: Timestamp) -> Result<Vec<i64>> {
        self.all(STORED_BEFORE, (cutoff, BATCH), |row| row.get(0))
    }

    /// Some of the ended jobs whose logs should go to free `excess` bytes.
    ///
    /// Runaway logs go first, so that they displace nothing else: logs that reached a cap, and then
    /// a machine's agent-initiated logs beyond their `share`. Within each kind, the oldest go
    /// first.
    pub fn surplus_logs(self, excess: u64, share: u64) -> Result<Vec<i64>> {
        let sql = "SELECT seq, log_bytes + diff_bytes FROM jobs INDEXED BY jobs_with_capped_logs
            WHERE log_capped AND log_bytes > 0 AND ended_at IS NOT NULL ORDER BY ended_at LIMIT ?";
        let capped = self.all(sql, [BATCH], |row| row.try_into())?;
        if !capped.is_empty() {
            return Ok(enough_for(excess, capped));
        }
        let sql = "SELECT machine, CAST(sum(log_bytes) - ?1 AS BIGINT) FROM jobs INDEXED BY jobs_with_unasked_logs
            WHERE log_bytes > 0 AND request IS NULL GROUP BY machine HAVING sum(log_bytes) > ?1 ORDER BY 2 DESC";
        let over_share: Vec<(String, i64)> =
            self.all(sql, [share.cast_signed()], |row| row.try_into())?;
        for (machine, over) in over_share {
            let sql = "SELECT seq, log_bytes + diff_bytes FROM jobs INDEXED BY jobs_with_unasked_logs WHERE log_bytes > 0
                AND request IS NULL AND machine = ? AND ended_at IS NOT NULL ORDER BY ended_at LIMIT ?";
            let oldest = self.all(sql, (machine, BATCH), |row| row.try_into())?;
            if !oldest.is_empty() {
                return Ok(enough_for(excess.min(over.cast_unsigned()), oldest));
            }
        }
        let read = |row: &Row| Ok((row.get(0)?, row.get(1)?));
        Ok(enough_for(excess, self.all(STORED_BEFORE, (Timestamp::MAX, BATCH), read)?))
    }

    /// Ends some of what is unfinished on machines that have stayed revoked since before `cutoff`.
    pub fn interrupt_revoked_work(
        self,
        cutoff: Timestamp,
        now: Timestamp,
    ) -> Result<(Vec<RequestChange>, Vec<i64>)> {
        const IS_GONE: &str = "(SELECT revoked_at FROM machines WHERE id = it.machine) < ?
            AND NOT EXISTS (SELECT 1 FROM credentials WHERE machine = it.machine AND NOT revoked)";
        self.interrupt_work(IS_GONE, &cutoff, BATCH.into(), now)
    }

    /// Ends all that is unfinished on a revoked machine.
    pub fn interrupt_work_of(
        self,
        machine: &Id,
        now: Timestamp,
    ) -> Result<(Vec<RequestChange>, Vec<i64>)> {
        self.interrupt_work("machine = ?", &machine.as_str(), i64::MAX, now)
    }

    /// `condition` selects rows of `it`, and has one parameter.
    fn interrupt_work(
        self,
        condition: &str,
        parameter: &impl Param,
        limit: i64,
        now: Timestamp,
    ) -> Result<(Vec<RequestChange>, Vec<i64>)> {
        let fault = Fault::new(
            ErrorCode::OutcomeUnknown,
            "the machine was revoked and not paired again, so the outcome and any further output are unknown",
        );
        let sql = format!(
            "SELECT seq FROM requests AS it INDEXED BY requests_open WHERE NOT answered AND {condition} LIMIT ?"
        );
        let requests = self.all(&sql, (parameter, limit), |row| row.get(0))?.into_iter();
        let closed = requests
            .map(|seq| self.refuse(seq, fault.clone(), Status::Interrupted, now))
            .collect::<Result<_>>()?;
        let sql = format!(
            "SELECT seq FROM jobs AS it INDEXED BY jobs_open WHERE NOT ended AND {condition} LIMIT ?"
        );
        let jobs = self.all(&sql, (parameter, limit), |row| row.get(0))?;
        for &job in &jobs {
            let row = self.job_by_seq(job)?;
            self.update_job(job, row.ended_by(Status::Interrupted, fault.clone(), now))?;
        }
        Ok((closed, jobs))
    }

    /// Deletes the credentials that were revoked before `cutoff`, and the machines that then have
    /// neither a credential nor a job.
    pub fn delete_revoked(self, cutoff: Timestamp) -> Result<()> {
        self.execute("DELETE FROM credentials WHERE revoked AND revoked_at < ?", [cutoff])?;
        let sql = "SELECT id FROM machines AS m WHERE revoked_at < ?
            AND NOT EXISTS (SELECT 1 FROM credentials WHERE machine = m.id)
            AND NOT EXISTS (SELECT 1 FROM jobs WHERE machine = m.id)
            AND NOT EXISTS (SELECT 1 FROM requests WHERE machine = m.id) LIMIT ?";
        for machine in self.all(sql, (cutoff, BATCH), |row| row.get::<String>(0))? {
            for table in ["limits", "bindings", "binding_sets", "shares", "actions"] {
                self.execute(&format!("DELETE FROM {table} WHERE machine = ?"), [&machine])?;
            }
            self.execute("DELETE FROM machines WHERE id = ?", [&machine])?;
        }
        Ok(())
    }

    /// Deletes a batch of jobs and audit entries older than `history`, and of other requests older
    /// than `answers`, or `reads` for read-only ones. Returns whether there may be more.
    ///
    /// The newest row of a table is kept, or SQLite would reuse its sequence number. So is the first
    /// job of a conversation that has others.
    pub fn delete_history(
        self,
        history: Timestamp,
        answers: Timestamp,
        reads: Timestamp,
    ) -> Result<bool> {
        let sql = "SELECT seq, request FROM jobs WHERE ended_at < ? AND log_bytes = 0 AND seq < (SELECT max(seq) FROM jobs)
            AND NOT EXISTS (SELECT 1 FROM jobs AS other WHERE conversation = jobs.seq AND seq != jobs.seq) LIMIT ?";
        let jobs: Vec<(i64, Option<i64>)> =
            self.all(sql, (history, BATCH), |row| row.try_into())?;
        for &(job, request) in &jobs {
            self.execute("DELETE FROM usage WHERE job = ?", [job])?;
            self.execute("DELETE FROM jobs WHERE seq = ?", [job])?;
            self.execute("DELETE FROM requests WHERE seq = ? AND answered AND seq < (SELECT max(seq) FROM requests)", [request])?;
        }
        let sql = "DELETE FROM requests WHERE seq IN (SELECT seq FROM requests WHERE answered AND verb != 'jobs.start'
                   AND issued_at < CASE WHEN is_read THEN ? ELSE ? END AND seq < (SELECT max(seq) FROM requests) LIMIT ?)";
        let requests = self.execute(sql, (reads, answers, BATCH))?;
        let sql = "DELETE FROM actions WHERE seq IN (SELECT seq FROM actions ORDER BY seq LIMIT ?) AND at < ?";
        let actions = self.execute(sql, (BATCH, history))?;
        self.execute("DELETE FROM dispatches WHERE at < ?", [history])?;
        Ok([jobs.len(), requests, actions].contains(&(BATCH as usize)))
    }
}

/// The first of these jobs whose logs come to `wanted` bytes.
fn enough_for(mut wanted: u64, logs: Vec<(i64, i64)>) -> Vec<i64> {
    let is_needed = |&(_, bytes): &(_, i64)| {
        let before = wanted;
        wanted = wanted.saturating_sub(bytes.cast_unsigned());
        before > 0
    };
    logs.into_iter().take_while(is_needed).map(|(seq, _)| seq).collect()
}
