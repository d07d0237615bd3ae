//! What models have taken. It is read off the jobs' logs when it is asked for, each event once.

use ac_protocol::{
    ErrorCode,
    coding::{Report, Usage},
    job::Event,
};
use schemars::JsonSchema;
use serde::{Deserialize, de::IntoDeserializer};

use crate::{
    blocking,
    error::{Error, Result},
    hub::Hub,
    log::JobLog,
    store::Unread,
    types::{Dimension, Ledger},
};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LedgerQuery {
    /// Dimensions, with commas between them.
    pub by: Option<String>,
    /// The first day.
    pub since: Option<String>,
    pub machine: Option<String>,
}

impl Hub {
    pub async fn ledger(&self, query: LedgerQuery) -> Result<Ledger> {
        let invalid = |message| Error::refused(ErrorCode::Invalid, message);
        let names = query.by.as_deref().unwrap_or("day,repo,runtime,model").to_lowercase();
        let dimension = |name: &str| Dimension::deserialize(name.trim().into_deserializer());
        let by: Vec<_> = names
            .split_terminator(',')
            .map(dimension)
            .collect::<Result<_, serde::de::value::Error>>()
            .map_err(|_| invalid("`by` chooses among day, machine, repo, runtime and model"))?;
        let since = query.since.unwrap_or_default();
        if !since.is_empty() && humantime::parse_rfc3339(&format!("{since}T00:00:00Z")).is_err() {
            return Err(invalid("`since` is a day, such as 2026-01-31"));
        }
        self.update_ledger().await?;
        self.store
            .read(move |db| {
                let machine = query.machine.map(|key| db.machine(&key)).transpose()?;
                let machine = machine.as_ref().map(|machine| machine.id.as_str());
                let (rows, mut total) = (db.usage(&by, &since, machine)?, Usage::default());
                rows.iter().for_each(|row| total += row.usage);
                Ok(Ledger { rows, total, limits: db.limits(machine)? })
            })
            .await
    }

    pub async fn clear_ledger(&self) -> Result<()> {
        self.store.run(|db| db.clear_ledger()).await
    }

    pub async fn update_ledger(&self) -> Result<()> {
        for unread in self.store.read(|db| db.unread_logs()).await? {
            self.take_in(unread).await?;
        }
        Ok(())
    }

    async fn take_in(&self, Unread { job, mut from, to }: Unread) -> Result<()> {
        while from < to {
            let log = JobLog::new(&self.folder.logs(), job);
            let batch = blocking(move || Ok(log.read(from, to))).await?;
            if batch.loss.is_some() {
                tracing::warn!("the ledger lacks a part of log {job}, which cannot be read");
            }
            let stretch = Unread { job, from, to: batch.end };
            let is_counted = |event: &&Event| matches!(event.kind.as_str(), "usage" | "limit");
            let report = |event: &Event| Report::from_event(event.kind.as_str(), &event.data);
            let reports = batch.events.iter().filter(is_counted).filter_map(report).collect();
            self.store.run_unsynced(move |db| db.enter(stretch, reports)).await?;
            from = stretch.to;
        }
        Ok(())
    }
}
