//! Renders a machine's schedules, and the form that adds one.

use ac_console_api::{Machine, Secret, shell_of};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{items, text};
use crate::{
    actions::{Action, Seen},
    components::{self, badge, href},
    inputs,
    job::command,
};

const CAPABILITY: &str = "agent.tools.schedule";

/// The section of a machine's page. The form is outside the list, so that redrawing spares it.
pub fn section(machine: &Machine, may_act: bool, secrets: &[Secret]) -> Markup {
    let is_allowed = machine.profile.offer.capabilities.iter().any(|it| it == CAPABILITY);
    html! {
        section.card #schedules {
            h2 { "Schedules" }
            @if is_allowed {
                (super::frame(&machine.id, "schedules", None))
                @if may_act && !machine.revoked { details { summary { "Add a schedule" } (form(machine, secrets)) } }
            } @else {
                p.muted { "Its owner can allow them with " code { "ac-agent policy allow " (CAPABILITY) } "." }
            }
        }
    }
}

pub fn list(machine: &Machine, listing: &Value, may_act: bool) -> Markup {
    let schedules = items(&listing["schedules"]);
    let rows = html! {
        @for schedule in schedules {
            tr id={ "schedule-" (hex::encode(text(&schedule["id"]))) } {
                td.main { strong { (text(&schedule["name"])) } div.sub { (format!("{:.200}", summary_of(&schedule["body"]))) } }
                td data-label="When" { (text(&schedule["timetable"])) }
                td data-label="Next" {
                    @if let Some(at) = schedule["nextAt"].as_i64() { (components::relative_time(at)) }
                    @else if schedule["paused"] == true { (badge("warn", "paused")) }
                    @else { span.muted { "never" } }
                    @let waiting = items(&schedule["waitingRuns"]).len() as u64;
                    @if waiting > 0 { div.sub { (components::counted(waiting, "run")) " waiting" } }
                }
                td data-label="Last" { (outcome(&schedule["history"][0])) }
                @if may_act { td { (actions(machine, schedule)) } }
            }
        }
    };
    let heads = ["Schedule", "When", "Next", "Last", "Actions"];
    html! {
        @if schedules.is_empty() { p.muted { "None yet. A schedule runs a job at set times, even while this console is down." } }
        @else { (components::table(&heads[..4 + usize::from(may_act)], rows)) }
    }
}

/// What a job's input says that it runs, whichever verb it is for.
fn summary_of(body: &Value) -> String {
    let words = items(&body["command"]).iter().filter_map(Value::as_str).map(String::from);
    let command = command::of_words(&Vec::from_iter(words));
    let others = ["command", "runtime", "prompt"].map(|key| text(&body[key]));
    Vec::from_iter([&*command].into_iter().chain(others).filter(|it| !it.is_empty())).join(" ")
}

fn outcome(run: &Value) -> Markup {
    let Some(due_at) = run["dueAt"].as_i64() else { return html! { span.muted { "not yet" } } };
    let (tone, word) = match (text(&run["outcome"]), run["status"].as_str()) {
        ("started", Some("done")) => ("good", "done"),
        ("started", Some(status @ ("failed" | "timed_out"))) => ("bad", status),
        ("started", Some("running")) => ("busy", "running"),
        ("started", Some(status)) => ("", status),
        ("overlap", _) => ("warn", "skipped: the last had not ended"),
        ("missed", _) => ("warn", "missed"),
        ("refused", _) => ("bad", "refused"),
        (other, _) => ("", other),
    };
    let badge = badge(tone, &word.replace('_', " "));
    html! {
        @if let Some(job) = run["job"].as_str() { a href=(href("job", &[("id", Some(job))])) { (badge) } } @else { (badge) }
        div.sub { (components::relative_time(due_at)) }
        @if let Some(why) = run["error"]["error"].as_str() { div.sub { (components::with_code(why)) } }
    }
}

fn actions(machine: &Machine, schedule: &Value) -> Markup {
    let name = text(&schedule["name"]);
    let act = |action: &str, done: &str| {
        let input = json!({ "id": schedule["id"] });
        Action::verb(Seen::machine(machine), &machine.id, &format!("schedules.{action}"), input)
            .done(format!("{done} {name}."))
    };
    html! {
        div.actions {
            (act("run", "Started").button("Run now", "small"))
            @if schedule["paused"] == true { (act("resume", "Resumed").button("Resume", "small")) }
            @else if !schedule["nextAt"].is_null() { (act("pause", "Paused").button("Pause", "small")) }
            (act("remove", "Removed").confirm(format!("Remove the schedule {name}?")).button("Remove", "small danger"))
        }
    }
}

fn form(machine: &Machine, secrets: &[Secret]) -> Markup {
    let profile = &machine.profile;
    let add = Action::verb(
        Seen::machine(machine),
        &machine.id,
        "schedules.add",
        json!({ "when": {}, "body": {} }),
    );
    let runtimes = &profile.offer.runtimes;
    let fields = html! {
        div.row {
            label { "Name" input name="body.name" required maxlength="100"; }
            label { "Command" input name="body.body.command" data-as=(shell_of(&profile.os)[0]) required[runtimes.is_empty()] autocapitalize="none" spellcheck="false"; }
            label { "Repository" input name="body.body.repo" placeholder="a scratch folder" autocapitalize="none"; }
        }
        @if !runtimes.is_empty() {
            div.row {
                label { "Or a coding agent" select name="body.body.runtime" { option value="" { "none" } @for runtime in runtimes { option { (runtime.name) } } } }
                label { "Its prompt" input name="body.body.prompt"; }
                label { "Or a named agent" input name="agent" autocapitalize="none"; }
                (components::continue_after_limit("body.body.continueAfterLimit", None))
            }
        }
        div.row {
            label { "Every (minutes)" input name="body.when.everyMs" data-as="minutes" type="number" min="1"; }
            label { "Or daily at" input name="body.when.daily" type="time"; }
            label { "Or by cron" input name="body.when.cron" placeholder="0 9 * * MON-FRI" autocapitalize="none"; }
            label { "Or once at" input name="body.when.at" type="datetime-local"; }
            label { "Time zone" input name="body.when.timeZone" placeholder="the machine's" autocapitalize="none"; }
        }
        (inputs::fields(&|name| format!("body.body.{name}"), secrets))
        div.actions { button.primary { "Add" } }
    };
    add.done("The schedule is added.").form("stack", fields)
}
