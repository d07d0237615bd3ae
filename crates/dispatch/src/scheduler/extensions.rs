//! Keeps the journal's schedules in step with those that extensions declare, and starts their
//! one-off runs.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ac_config::Format;
use ac_extensions::{Extension, Extensions, FIRE, manifest::Schedule};
use ac_jobs::Jobs;
use ac_journal::{Journal, Principal, Scope};
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault, Id, Timestamp, job};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::MAX_SLEEP;
use crate::Dispatcher;

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const PREFIX: &str = ac_journal::schedules::Schedule::EXTENSION_PREFIX;

/// The one-off runs of an extension that have been requested. None is requested twice.
#[derive(Clone, Default, Serialize, Deserialize)]
struct RequestedRuns {
    runs: BTreeSet<Id>,
}

struct ExtensionSchedules {
    dispatcher: Arc<Dispatcher>,
    journal: Journal,
    extensions: Extensions,
}

/// Follows the enabled extensions and the pairing. It never ends.
pub async fn run(dispatcher: Arc<Dispatcher>, journal: Journal, jobs: Jobs) {
    let extensions = dispatcher.extensions().clone();
    let mut enabled = extensions.subscribe();
    let mut pairings = jobs.live_pairing();
    let schedules = ExtensionSchedules { dispatcher, journal, extensions };
    loop {
        let now = enabled.borrow_and_update().clone();
        let live = pairings.borrow_and_update().clone();
        let keep = async {
            while let Err(fault) = schedules.keep(&now, live.as_ref()).await {
                tracing::warn!("cannot keep the schedules of extensions just now: {fault}");
                tokio::time::sleep(MAX_SLEEP).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            () = keep => {}
            _ = enabled.changed() => {}
            _ = pairings.changed() => {}
        }
    }
}

impl ExtensionSchedules {
    /// Updates the schedules, and then starts each run when it is due.
    async fn keep(
        &self,
        enabled: &[Arc<Extension>],
        live: Option<&Principal>,
    ) -> Result<(), Fault> {
        self.reconcile(enabled, live).await?;
        while let Some(due) = self.start_runs(enabled).await? {
            let left = Duration::from_millis((due - ac_os::now()).max(0).unsigned_abs());
            tokio::time::sleep(left.min(MAX_SLEEP)).await;
        }
        Ok(())
    }

    async fn reconcile(
        &self,
        enabled: &[Arc<Extension>],
        live: Option<&Principal>,
    ) -> Result<(), Fault> {
        let declared: Vec<_> = enabled
            .iter()
            .flat_map(|it| it.manifest.schedules.iter().map(move |schedule| (it, schedule)))
            .collect();
        let pairing_of =
            |it: &Schedule| live.filter(|_| it.report).cloned().unwrap_or_else(Principal::local);
        let mut stored = self.journal.read(|db| db.schedules(&Scope::default(), None)).await?;
        stored.retain(|it| it.owner.is_machine_owner && it.id.as_str().starts_with(PREFIX));
        for stored in &stored {
            let is_it = |(extension, schedule): &(&Arc<Extension>, &Schedule)| {
                id_of(extension, &schedule.id) == stored.id.as_str()
                    && pairing_of(schedule) == stored.owner.pairing
            };
            if !declared.iter().any(is_it) {
                self.call(
                    "schedules.remove",
                    json!({ "id": stored.id, "pairing": stored.owner.pairing }),
                )
                .await?;
            }
        }
        for (extension, schedule) in declared {
            let (verb, body) = match &schedule.job {
                Some(job) => (job::START, json!(job)),
                None => (FIRE, json!({ "extension": extension.name, "schedule": schedule.id })),
            };
            let id = id_of(extension, &schedule.id);
            let when = schedule.expr();
            let name = format!(
                "{} of {}{}",
                schedule.id,
                extension.name,
                if schedule.paused { ", by hand" } else { "" }
            );
            // Left alone, it stays paused if the owner has paused it.
            let is_same = stored.iter().any(|it| {
                (it.id.as_str(), &it.name, &it.expr, &it.owner.pairing)
                    == (&id, &name, &when, &pairing_of(schedule))
                    && json!(it.body) == body
            });
            let paused = schedule.paused;
            let local = !schedule.report;
            let input = json!({ "id": id, "name": name, "when": when, "verb": verb, "body": body, "paused": paused, "local": local });
            if !is_same && let Err(fault) = self.call("schedules.add", input).await {
                tracing::warn!(schedule = %id, "cannot be added: {fault}");
            }
        }
        Ok(())
    }

    /// Starts those that are due, and says when the next is.
    async fn start_runs(&self, enabled: &[Arc<Extension>]) -> Result<Option<Timestamp>, Fault> {
        let failed = |error| Fault::new(ErrorCode::Internal, describe(&error));
        let mut later = Vec::new();
        for extension in enabled.iter().filter(|it| !it.manifest.runs.is_empty()) {
            let file = self.extensions.store().home(&extension.name).join("runs.json");
            let mut requested: RequestedRuns =
                FORMAT.load(&file).map_err(failed)?.unwrap_or_default();
            for run in &extension.manifest.runs {
                let Some(due) = run.due().filter(|_| !requested.runs.contains(&run.id)) else {
                    continue;
                };
                if due > ac_os::now() {
                    later.push(due);
                    continue;
                }
                // After a crash here it is asked for again, and its id keeps it from starting again.
                let input = json!({ "id": id_of(extension, &run.schedule), "runId": run.id });
                match self.call("schedules.run", input).await {
                    Err(fault) if fault.code == ErrorCode::Busy => return Err(fault),
                    Err(fault) => tracing::warn!(run = %run.id, "refused: {fault}"),
                    Ok(()) => {}
                }
                requested.runs.insert(run.id.clone());
                let file = file.clone();
                let requested = requested.clone();
                ac_os::thread::blocking(move || FORMAT.save(&file, &requested))
                    .await
                    .map_err(failed)?;
            }
        }
        Ok(later.into_iter().min())
    }

    async fn call(&self, verb: &str, input: Value) -> Result<(), Fault> {
        self.dispatcher.call_as_owner(verb, input.to_string().as_bytes()).await.map(drop)
    }
}

fn id_of(extension: &Extension, schedule: &Id) -> String {
    format!("{PREFIX}{}:{schedule}", extension.name)
}
