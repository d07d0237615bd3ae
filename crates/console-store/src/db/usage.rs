//! The usage and provider limits that have been counted from coding jobs' logs.

use std::collections::BTreeMap;

use ac_console_api::{Dimension, LimitRow, UsageRow};
use ac_protocol::coding::{Report, Usage};
use serde_json::to_string;

use super::{Db, Row, json, logs::unsigned};
use crate::Result;

/// A machine chooses the names of models, so their rows need a limit. A row is one model on one
/// day.
const MAX_ROWS_PER_JOB: u32 = 256;
const MAX_LIMITS_PER_MACHINE: u32 = 64;
const MAX_NAME_CHARS: usize = 256;

/// The part of a coding job's log whose usage events are not counted yet.
#[derive(Debug, Clone, Copy)]
pub struct UncountedRange {
    pub job: i64,
    pub from: u64,
    pub to: u64,
}

impl Db<'_> {
    pub fn uncounted_logs(self) -> Result<Vec<UncountedRange>> {
        let sql = "SELECT seq, ledger_bytes, log_bytes FROM jobs
                   WHERE is_coding AND ledger_bytes < log_bytes";
        self.all(sql, [], |row| {
            let (from, to) =
                (row.get::<i64>(1)?.cast_unsigned(), row.get::<i64>(2)?.cast_unsigned());
            Ok(UncountedRange { job: row.get(0)?, from, to })
        })
    }

    /// Adds the usage in a range of a log. It is idempotent: a range that another reader has
    /// counted is skipped.
    pub fn add_usage(
        self,
        UncountedRange { job, from, to }: UncountedRange,
        reports: Vec<Report>,
    ) -> Result<()> {
        let sql = "UPDATE jobs SET ledger_bytes = ? WHERE seq = ? AND ledger_bytes = ?";
        if self.execute(sql, (to.cast_signed(), job, from.cast_signed()))? == 0 {
            return Ok(());
        }
        for report in reports {
            if let Report::Usage(spend) = report {
                let model = format!("{:.MAX_NAME_CHARS$}", spend.model);
                let mut usage = spend.usage;
                let day = day_of(spend.at);
                let sql =
                    "DELETE FROM usage WHERE job = ? AND day = ? AND model = ? RETURNING usage";
                usage +=
                    self.first(sql, (job, &day, &model), |row| json(row, 0))?.unwrap_or_default();
                let sql = "INSERT INTO usage SELECT ?1, ?2, ?3, ?4, machine, repo, agent, runtime, person FROM usage_names
                    WHERE seq = ?1 AND (SELECT count(*) FROM usage WHERE job = ?1) < ?5";
                self.execute(sql, (job, day, &model, to_string(&usage)?, MAX_ROWS_PER_JOB))?;
            } else if let Report::Limit(mut limit) = report {
                limit.name = format!("{:.MAX_NAME_CHARS$}", limit.name);
                let sql = "INSERT INTO limits SELECT machine, substr(job ->> '$.conversation.runtime', 1, CAST(?5 AS INTEGER)), ?1, ?2, ?3 FROM jobs
                           WHERE seq = ?4 AND job ->> '$.conversation.runtime' NOTNULL
                           AND (SELECT count(*) FROM limits WHERE machine = jobs.machine AND (runtime, name) != (job ->> '$.conversation.runtime', ?1)) < ?6
                           ON CONFLICT (machine, runtime, name) DO UPDATE SET at = excluded.at, report = excluded.report WHERE excluded.at >= limits.at";
                let report = to_string(&limit)?;
                let chars = MAX_NAME_CHARS as u32;
                self.execute(
                    sql,
                    (&limit.name, limit.at, report, job, chars, MAX_LIMITS_PER_MACHINE),
                )?;
            }
        }
        Ok(())
    }

    /// Deletes the counts that can be rebuilt from logs. Those of a job whose log has expired are
    /// kept.
    pub fn clear_usage(self) -> Result<()> {
        self.execute(
            "DELETE FROM usage WHERE job IN (SELECT seq FROM jobs WHERE NOT log_expired)",
            [],
        )?;
        self.execute("DELETE FROM limits", [])?;
        self.execute("UPDATE jobs SET ledger_bytes = 0 WHERE ledger_bytes > 0", []).map(drop)
    }

    /// Reads the sums by day, so its time does not depend on the number of jobs. Sorted by day,
    /// machine, repository, agent, runtime, model and person.
    pub fn usage(
        self,
        by: &[Dimension],
        since: &str,
        machine: Option<&str>,
    ) -> Result<Vec<UsageRow>> {
        let sql = format!("SELECT day, name, repo, agent, runtime, model, person, requests, input_tokens, output_tokens,
                       cache_read_tokens, cache_write_tokens, micro_usd, estimated_micro_usd, unpriced_requests
                   FROM daily_usage CROSS JOIN machines AS m ON m.id = machine
                   WHERE day >= ?1 AND (?2 IS NULL OR machine = ?2) AND {}", self.visible("+machine")?);
        let mut sums = BTreeMap::<_, Usage>::new();
        self.all(&sql, (since, machine), |row| {
            let mut key = [const { None }; 7];
            for &dimension in by {
                key[dimension as usize] = row.get::<Option<String>>(dimension as usize)?;
            }
            *sums.entry(key).or_default() += counts(row, 7)?;
            Ok(())
        })?;
        let row = |([day, machine, repo, agent, runtime, model, person], usage): ([_; 7], _)| {
            UsageRow { day, machine, repo, agent, runtime, model, person, usage }
        };
        Ok(sums.into_iter().map(row).collect())
    }

    pub fn limits(self, machine: Option<&str>) -> Result<Vec<LimitRow>> {
        let sql = format!(
            "SELECT m.name, runtime, report FROM limits AS l JOIN machines AS m ON m.id = machine
                   WHERE (?1 IS NULL OR machine = ?1) AND {} ORDER BY m.name COLLATE NOCASE, runtime, l.name",
            self.visible("machine")?
        );
        self.all(&sql, [machine], |row| {
            Ok(LimitRow { machine: row.get(0)?, runtime: row.get(1)?, limit: json(row, 2)? })
        })
    }
}

/// In UTC. It is empty for a time that no calendar has.
fn day_of(time: i64) -> String {
    jiff::Timestamp::from_millisecond(time)
        .map(|it| it.strftime("%F").to_string())
        .unwrap_or_default()
}

/// Reads the eight columns from `first` on.
fn counts(row: &Row, first: usize) -> Result<Usage> {
    let mut usage = Usage::default();
    usage.requests = unsigned(row, first)?;
    usage.input_tokens = unsigned(row, first + 1)?;
    usage.output_tokens = unsigned(row, first + 2)?;
    usage.cache_read_tokens = unsigned(row, first + 3)?;
    usage.cache_write_tokens = unsigned(row, first + 4)?;
    usage.micro_usd = unsigned(row, first + 5)?;
    usage.estimated_micro_usd = unsigned(row, first + 6)?;
    usage.unpriced_requests = row.get(first + 7)?;
    Ok(usage)
}
