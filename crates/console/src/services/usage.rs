//! Adds up the tokens and money that coding jobs have used.
//!
//! Usage events are counted from the jobs' logs on demand, and each is counted once.

use std::sync::Arc;

use ac_console_api::{Dimension, UsageQuery, UsageReport};
use ac_console_store::{Error, Result, Store, UncountedRange};
use ac_os::thread::blocking;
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
                invalid("`by` chooses among day, machine, repo, agent, runtime and model")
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
            let batch = blocking(move || log.read(from, to)).await;
            if batch.loss.is_some() {
                tracing::warn!("the usage report lacks a part of log {job}, which cannot be read");
            }
            let counted = UncountedRange { job, from, to: batch.end };
            let is_counted = |event: &&Event| matches!(event.kind.as_str(), "usage" | "limit");
            let report = |event: &Event| Report::from_event(event.kind.as_str(), &event.data);
            let reports = batch.events.iter().filter(is_counted).filter_map(report).collect();
            self.store.write_unsynced(move |db| db.add_usage(counted, reports)).await?;
            from = counted.to;
        }
        Ok(())
    }
}
