//! The index of a log's lines. What a seek point's state and a marker mean is up to the caller.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::to_string;

use super::{Db, Row, json, logs::unsigned};
use crate::Result;

/// How many logs are indexed in one round.
const BATCH: u32 = 16;

/// A position between two events from which a log's lines can be read.
pub struct SeekPoint<S> {
    pub position: u64,
    /// How many lines start before it.
    pub lines: u64,
    pub state: S,
}

/// What a stretch of a log adds to its index.
pub struct IndexPart<S, M> {
    /// The position of the index's last seek point so far.
    pub from: u64,
    pub points: Vec<SeekPoint<S>>,
    /// Those before the last of `points`, with their lines.
    pub markers: Vec<(u64, M)>,
}

impl Db<'_> {
    /// Some of the jobs with over a MiB of log that is not indexed, newest first, each with its
    /// log's length.
    pub fn unindexed_logs(self, except: &[i64]) -> Result<Vec<(i64, u64)>> {
        let sql = "SELECT seq, log_bytes FROM jobs INDEXED BY jobs_unindexed
            WHERE log_bytes - indexed_bytes > 1048576 AND seq NOT IN (SELECT CAST(value AS BIGINT) FROM json_each(?))
            ORDER BY seq DESC LIMIT ?";
        self.all(sql, (to_string(except)?, BATCH), |row| Ok((row.get(0)?, unsigned(row, 1)?)))
    }

    /// Does nothing if another reader has added this part, or the log has been removed meanwhile.
    pub fn extend_log_index(
        self,
        job: i64,
        part: &IndexPart<impl Serialize, impl Serialize>,
    ) -> Result<()> {
        let Some(last) = part.points.last() else { return Ok(()) };
        let sql = "UPDATE jobs SET indexed_bytes = ?1
            WHERE seq = ?2 AND indexed_bytes = ?3 AND log_bytes >= ?1";
        if self.execute(sql, (last.position.cast_signed(), job, part.from.cast_signed()))? == 0 {
            return Ok(());
        }
        for SeekPoint { position, lines, state } in &part.points {
            let values = (job, position.cast_signed(), lines.cast_signed(), to_string(state)?);
            self.execute("INSERT INTO log_seek_points VALUES (?, ?, ?, ?)", values)?;
        }
        for (line, marker) in &part.markers {
            let values = (job, line.cast_signed(), to_string(marker)?);
            self.execute(
                "INSERT INTO log_markers VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                values,
            )?;
        }
        Ok(())
    }

    /// The state at the last seek point that is not past a position, or else at the log's start.
    pub fn seek_point_at<S: DeserializeOwned + Default>(self, job: i64, at: u64) -> Result<S> {
        let sql = "SELECT state FROM log_seek_points WHERE job = ? AND position <= ?
            ORDER BY position DESC LIMIT 1";
        let at = i64::try_from(at).unwrap_or(i64::MAX);
        Ok(self.first(sql, (job, at), |row| json(row, 0))?.unwrap_or_default())
    }

    /// The state at the last seek point before a line starts. If that is within `lead` lines of it,
    /// it is the seek point before.
    pub fn seek_point_before_line<S: DeserializeOwned + Default>(
        self,
        job: i64,
        line: u64,
        lead: u64,
    ) -> Result<S> {
        let sql = "SELECT position, lines FROM log_seek_points INDEXED BY log_seek_points_by_line
            WHERE job = ? AND lines < ? ORDER BY lines DESC, position DESC LIMIT 1";
        let read = |row: &Row| Ok((unsigned(row, 0)?, unsigned(row, 1)?));
        let Some((position, lines)) = self.first(sql, (job, line.cast_signed()), read)? else {
            return Ok(S::default());
        };
        self.seek_point_at(job, position - u64::from(line - lines <= lead))
    }

    pub fn log_markers<M: DeserializeOwned>(self, job: i64) -> Result<Vec<(u64, M)>> {
        let sql = "SELECT line, marker FROM log_markers WHERE job = ? ORDER BY line";
        self.all(sql, [job], |row| Ok((unsigned(row, 0)?, json(row, 1)?)))
    }

    pub(super) fn drop_log_index(self, job: i64) -> Result<()> {
        self.execute("DELETE FROM log_seek_points WHERE job = ?", [job])?;
        self.execute("DELETE FROM log_markers WHERE job = ?", [job])?;
        self.execute("UPDATE jobs SET indexed_bytes = 0 WHERE seq = ?", [job]).map(drop)
    }
}
