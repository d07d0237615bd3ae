//! Adds up the tokens and money that coding jobs have used.
//!
//! Usage events are counted from the jobs' logs on demand, and each is counted once.

use std::sync::Arc;

use ac_console_api::{Dimension, UsageQuery, UsageReport};
use ac_console_store::{Error, JobLog, Result, Store, UncountedRange, reading_logs};
use ac_protocol::{
    ErrorCode,
    coding::{Report, Usage},
    job::Event,
};
use derive_new::new;
use serde::{Deserialize, de::IntoDeserializer};

use super::logs::Logs;

#[derive(new)]
pub struct UsageReports {
    store: Store,
    logs: Arc<Logs>,
}

impl UsageReports {
    pub async fn report(&self, query: UsageQuery) -> Result<UsageReport> {
        let invalid = |message| Error::refused(ErrorCode::Invalid, message);
        let names = query.by.as_deref().unwrap_or("day,repo,runtime,model").to_lowercase();
        let dimension = |name: &str| Dimension::deserialize(name.trim().into_deserializer());
        let by: Vec<_> = names
            .split_terminator(',')
            .map(dimension)
            .collect::<Result<_, serde::de::value::Error>>()
            .map_err(|_| {
                invalid("`by` chooses among day, machine, repo, agent, runtime, model and person")
            })?;
        let since = query.since.unwrap_or_default();
        if !since.is_empty() && humantime::parse_rfc3339(&format!("{since}T00:00:00Z")).is_err() {
            return Err(invalid("`since` is a day, such as 2026-01-31"));
        }
        self.update().await?;
        self.store
            .read(move |db| {
                let machine = query.machine.map(|key| db.machine(&key)).transpose()?;
                let machine = machine.as_ref().map(|machine| machine.id.as_str());
                let rows = db.usage(&by, &since, machine)?;
                let mut total = Usage::default();
                for row in &rows {
                    total += row.usage;
                }
                Ok(UsageReport { rows, total, limits: db.limits(machine)? })
            })
            .await
    }

    /// Drops the counts, so that the next report reads the logs again.
    pub async fn clear(&self) -> Result<()> {
        self.store.write(|db| db.clear_usage()).await
    }

    /// Counts the usage events that logs have gained since the last call.
    pub async fn update(&self) -> Result<()> {
        for range in self.store.read(|db| db.uncounted_logs()).await? {
            self.count(range).await?;
        }
        Ok(())
    }

    async fn count(&self, UncountedRange { job, mut from, to }: UncountedRange) -> Result<()> {
        while from < to {
            let log = self.logs.file(job);
            let range = UncountedRange { job, from, to };
            let Some((counted, reports)) = reading_logs(move || read_some(&log, range)).await?
            else {
                break;
            };
            self.store.write_unsynced(move |db| db.add_usage(counted, reports)).await?;
            from = counted.to;
        }
        Ok(())
    }
}

/// The reports at the start of a range, and the part that they are from. If the disk fails there is
/// no such part, so the next update tries again. An outage is an error, so that retention waits for it.
fn read_some(log: &JobLog, range: UncountedRange) -> Result<Option<(UncountedRange, Vec<Report>)>> {
    let batch = match log.try_read(range.from, range.to) {
        Err(outage @ Error::Unavailable { .. }) => return Err(outage),
        batch => batch.ok(),
    };
    if batch.as_ref().is_none_or(|it| it.loss.is_some()) {
        tracing::warn!("the usage report lacks a part of log {}, which cannot be read", range.job);
    }
    let Some(batch) = batch else { return Ok(None) };
    let is_counted = |event: &&Event| matches!(event.kind.as_str(), "usage" | "limit");
    let report = |event: &Event| Report::from_event(event.kind.as_str(), &event.data);
    let reports = batch.events.iter().filter(is_counted).filter_map(report).collect();
    Ok(Some((UncountedRange { to: batch.end, ..range }, reports)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_log_counts_as_read_and_a_failing_disk_does_not() {
        let dir = tempfile::tempdir().unwrap();
        let log = JobLog::new(dir.path(), 1);
        let end = || {
            read_some(&log, UncountedRange { job: 1, from: 0, to: 99 }).unwrap().map(|it| it.0.to)
        };
        assert_eq!(end(), Some(99));
        std::fs::create_dir(dir.path().join(JobLog::file_name(1))).unwrap();
        assert_eq!(end(), None);
    }
}
