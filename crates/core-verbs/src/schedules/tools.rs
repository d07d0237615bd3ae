//! Schedules of shell lines, under the names and parameters that MCP clients know.

use ac_journal::schedules::ScheduleExpr;
use ac_protocol::{Fault, Id};
use ac_verb::{Idempotency, invalid, parse, tool};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Map;

use super::{GROUP, ScheduleRef, add, add::MIN_TOKEN_INTERVAL_MS, list, remove};
use crate::Verb;

pub fn verbs() -> Vec<Verb> {
    let schedule =
        |context, input: Command| async move { add::add(context, input.into_schedule()?).await };
    let cancel = |context, Task { id }| remove(context, ScheduleRef { id, pairing: None });
    vec![
        tool(GROUP, "schedule_command", Idempotency::Recorded, schedule)
        .deferring(|body| Ok(parse::<Command>(body)?.into_schedule()?.deferred()))
        .destructive()
        .about(
            "Runs a line of shell later, once or repeatedly, as `run_command` would. Each run is \
             a job, whose output `jobs_read` gives.",
        ),
        tool(GROUP, "list_scheduled_tasks", Idempotency::Safe, list)
            .about("Lists the caller's schedules, each with its next run and its last."),
        tool(GROUP, "cancel_scheduled_task", Idempotency::Recorded, cancel)
            .destructive()
            .about("Removes a schedule. A job that it has started goes on."),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Command {
    /// For bash, or for `sh` on a machine without it. On Windows it is for PowerShell.
    command: String,
    /// An ISO 8601 time for the only run, or the first. With no offset it is the machine's time.
    run_at: Option<String>,
    /// How often to run it: at least 60. Give this, `run_at` or both.
    every_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Task {
    /// As `schedule_command` or `list_scheduled_tasks` gave it.
    id: Id,
}

impl Command {
    fn into_schedule(self) -> Result<add::Input, Fault> {
        // The cast saturates, and both ends are then refused.
        let every_ms = self.every_seconds.map(|seconds| (seconds * 1000.0) as u64);
        if self.command.trim().is_empty() || self.command.contains('\0') {
            return Err(invalid("a command cannot be empty or hold a NUL character"));
        } else if every_ms.is_none() && self.run_at.is_none() {
            return Err(invalid("give `run_at`, `every_seconds` or both"));
        } else if every_ms.is_some_and(|every| every < MIN_TOKEN_INTERVAL_MS) {
            return Err(invalid("`every_seconds` must be at least 60"));
        }
        Ok(add::Input {
            when: ScheduleExpr { every_ms, at: self.run_at, ..ScheduleExpr::default() },
            verb: Some("shell.run_command".into()),
            body: Map::from_iter([("command".into(), self.command.into())]),
            ..add::Input::default()
        })
    }
}
