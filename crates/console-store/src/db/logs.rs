//! What the database knows of jobs' logs.

use std::collections::HashMap;

use ac_protocol::job::Event;

use super::{Db, Row};
use crate::{Checkpoint, JobLog, Result};

/// An offset in a machine's stream for a job, and the state of the console's log at that offset.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LogPosition {
    pub stream_offset: u64,
    pub end: Checkpoint,
    pub gaps: u32,
    /// It has reached a cap, and takes no more output.
    pub is_capped: bool,
}

/// A unit in which a reader can give its position in a log.
#[derive(Debug, Clone, Copy)]
pub enum LogUnit {
    Events,
    Stdout,
    Stderr,
    Output,
}

/// A log in the format of console data 1.
#[derive(Debug, Clone, Copy, Default)]
pub struct OldLog {
    pub job: i64,
    pub bytes: u64,
    pub usage_cursor: u64,
}

#[derive(Debug, Default)]
pub struct ConvertedLog {
    pub old: OldLog,
    pub end: Checkpoint,
    pub usage_cursor: u64,
    pub checkpoints: Vec<Checkpoint>,
    /// A gap has been added for what could not be read.
    pub is_damaged: bool,
}

impl LogPosition {
    /// Moves the log's end past one event.
    pub fn advance(&mut self, event: &Event) {
        self.end.advance(event);
        self.gaps = self.gaps.saturating_add((event.kind.as_str() == Event::GAP).into());
    }
}

impl LogUnit {
    pub fn of(self, point: &Checkpoint) -> u64 {
        match self {
            Self::Events => point.events,
            Self::Stdout => point.stdout_bytes,
            Self::Stderr => point.stderr_bytes,
            Self::Output => point.stdout_bytes + point.stderr_bytes,
        }
    }
}

impl OldLog {
    pub fn file_name(&self) -> String {
        format!("{}.log", self.job)
    }
}

impl Db<'_> {
    /// Records how far a log is durably stored. `before` is the position that was recorded last.
    pub fn set_log_position(
        self,
        job: i64,
        position: LogPosition,
        before: LogPosition,
    ) -> Result<()> {
        let sql = "UPDATE jobs SET stream_offset = ?, gaps = ?, log_capped = ? WHERE seq = ?";
        self.execute(
            sql,
            (position.stream_offset.cast_signed(), position.gaps, position.is_capped, job),
        )?;
        self.set_log_end(job, position.end)?;
        if position.end.is_due_after(&before.end) {
            self.add_checkpoint(job, position.end)?;
        } else if position.end.cursor < before.end.cursor {
            self.drop_checkpoints(job)?;
        }
        Ok(())
    }

    /// Finds the last checkpoint that has at most `count` units before it.
    pub fn checkpoint_before(self, job: i64, measure: LogUnit, count: u64) -> Result<Checkpoint> {
        let sql = "SELECT log_bytes, log_events, stdout_bytes, stderr_bytes FROM log_checkpoints
            WHERE job = ? ORDER BY log_bytes";
        let checkpoints = self.all(sql, [job], |row| checkpoint(row, 0))?;
        Ok(checkpoints.into_iter().rfind(|point| measure.of(point) <= count).unwrap_or_default())
    }

    pub fn log_bytes(self) -> Result<u64> {
        self.total(
            "SELECT CAST(coalesce(sum(log_bytes), 0) AS BIGINT) FROM jobs INDEXED BY jobs_with_logs WHERE log_bytes > 0",
        )
    }

    /// The size of ended jobs' logs and patches.
    pub fn ended_log_bytes(self) -> Result<u64> {
        // Replicas read this every few seconds, so there a trigger keeps the sum.
        self.total(self.by_backend(
            "SELECT coalesce(sum(log_bytes), 0) + (SELECT coalesce(sum(diff_bytes), 0) FROM jobs WHERE diff_bytes > 0)
                FROM jobs INDEXED BY jobs_with_logs WHERE log_bytes > 0 AND ended_at IS NOT NULL",
            "SELECT ended_log_bytes FROM storage",
        ))
    }

    /// The sizes of unfinished jobs' logs, by job.
    pub fn unfinished_logs(self) -> Result<HashMap<i64, u64>> {
        let sql = "SELECT seq, log_bytes FROM jobs WHERE log_bytes > 0 AND ended_at IS NULL";
        Ok(self.all(sql, [], |row| Ok((row.get(0)?, unsigned(row, 1)?)))?.into_iter().collect())
    }

    /// Marks a log as expired, lists its file for removal, and deletes the job's patches.
    pub fn expire_log(self, job: i64) -> Result<()> {
        let sql = "UPDATE jobs SET log_bytes = 0, ledger_bytes = 0, diff_bytes = 0, log_expired = true WHERE seq = ?";
        self.execute(sql, [job])?;
        self.execute("DELETE FROM diffs WHERE job = ?", [job])?;
        self.drop_checkpoints(job)?;
        if self.by_backend(true, false) {
            self.remove_later(&JobLog::file_name(job))
        } else {
            self.remove_parts(&JobLog::owner(job))
        }
    }

    pub fn files_to_remove(self) -> Result<Vec<String>> {
        self.all("SELECT name FROM files_to_remove", [], |row| row.get(0))
    }

    pub fn record_removed(self, file: &str) -> Result<()> {
        self.execute("DELETE FROM files_to_remove WHERE name = ?", [file]).map(drop)
    }

    pub fn logs_to_convert(self, limit: u32) -> Result<Vec<OldLog>> {
        let sql = "SELECT seq, log_bytes, ledger_bytes FROM logs_to_convert AS old
            JOIN jobs ON seq = old.job ORDER BY old.job LIMIT ?";
        self.all(sql, [limit], |row| {
            Ok(OldLog {
                job: row.get(0)?,
                bytes: unsigned(row, 1)?,
                usage_cursor: unsigned(row, 2)?,
            })
        })
    }

    /// Replaces a job's old log by its converted one.
    pub fn switch_log(self, log: &ConvertedLog) -> Result<()> {
        let job = log.old.job;
        self.set_log_end(job, log.end)?;
        let sql = "UPDATE jobs SET ledger_bytes = ?, gaps = gaps + ? WHERE seq = ?";
        self.execute(sql, (log.usage_cursor.cast_signed(), log.is_damaged, job))?;
        log.checkpoints.iter().try_for_each(|&point| self.add_checkpoint(job, point))?;
        self.execute("DELETE FROM logs_to_convert WHERE job = ?", [job])?;
        if log.is_damaged { Ok(()) } else { self.remove_later(&log.old.file_name()) }
    }

    fn set_log_end(self, job: i64, end: Checkpoint) -> Result<()> {
        let sql =
            "UPDATE jobs SET log_bytes = ?2, log_events = ?3, stdout_bytes = ?4, stderr_bytes = ?5
            WHERE seq = ?1";
        self.execute(sql, values(job, end)).map(drop)
    }

    fn add_checkpoint(self, job: i64, point: Checkpoint) -> Result<()> {
        let sql = "INSERT INTO log_checkpoints VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
        self.execute(sql, values(job, point)).map(drop)
    }

    fn drop_checkpoints(self, job: i64) -> Result<()> {
        self.drop_log_index(job)?;
        self.execute("DELETE FROM log_checkpoints WHERE job = ?", [job]).map(drop)
    }

    pub(crate) fn remove_later(self, file: &str) -> Result<()> {
        self.execute("INSERT INTO files_to_remove VALUES (?) ON CONFLICT DO NOTHING", [file])
            .map(drop)
    }
}

/// Reads the four columns from `first` on.
pub(super) fn checkpoint(row: &Row, first: usize) -> Result<Checkpoint> {
    Ok(Checkpoint {
        cursor: unsigned(row, first)?,
        events: unsigned(row, first + 1)?,
        stdout_bytes: unsigned(row, first + 2)?,
        stderr_bytes: unsigned(row, first + 3)?,
    })
}

pub(crate) fn unsigned(row: &Row, column: usize) -> Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

fn values(job: i64, point: Checkpoint) -> [i64; 5] {
    let Checkpoint { cursor, events, stdout_bytes, stderr_bytes } = point;
    [job.cast_unsigned(), cursor, events, stdout_bytes, stderr_bytes].map(u64::cast_signed)
}
