//! A schedule as callers are shown it.

use ac_protocol::{Id, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Firing, Schedule, ScheduleExpr};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleView {
    /// It is unique within its pairing.
    pub id: Id,
    /// What it is called.
    pub name: String,
    /// Whose it is: `link:` and a console, `token:` and a token's id, or `local`.
    pub pairing: String,
    /// The plugin whose jobs it starts.
    pub plugin: Id,
    /// The machine's owner made it, on the machine.
    pub by_owner: bool,
    /// The verb that starts each job.
    pub verb: String,
    /// That verb's input.
    pub body: Map<String, Value>,
    /// Its cadence, as it was given.
    pub when: ScheduleExpr,
    /// The same in words.
    pub timetable: String,
    /// It starts nothing unasked until it is resumed.
    pub paused: bool,
    /// Its next slot. It has none while it is paused, or after its only one.
    pub next_at: Option<Timestamp>,
    /// When it was added.
    pub created_at: Timestamp,
    /// The ids of the manual runs that wait for its job to end.
    pub waiting_runs: Vec<Id>,
    /// Its firings, newest first: up to 50 from `schedules.get`, and else only the last.
    pub history: Vec<Firing>,
}

impl ScheduleView {
    pub fn of(schedule: Schedule, firings: usize) -> Self {
        Self {
            next_at: schedule.deadline(),
            id: schedule.id,
            name: schedule.name,
            pairing: schedule.owner.pairing.to_string(),
            plugin: schedule.owner.plugin,
            by_owner: schedule.owner.is_machine_owner,
            verb: schedule.verb.name,
            body: schedule.body,
            timetable: schedule.expr.to_string(),
            when: schedule.expr,
            paused: schedule.paused,
            created_at: schedule.created_at,
            waiting_runs: schedule.runs.into(),
            history: schedule.history.into_iter().take(firings).collect(),
        }
    }
}
