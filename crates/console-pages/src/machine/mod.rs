//! One machine's page.

mod manage;
mod sharing;

use ac_console_api::{AuditEntry, JobFilter, JobView, Machine, Role};
use ac_console_store::now;
use ac_os::token::TokenHash;
use ac_protocol::Id;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Page, PageRequest, access,
    actions::{Action, Seen},
    activity::pending,
    components::{self, href},
    jobs,
    layout::PageQuery,
    machines,
    panels::{self, SCANS, schedules},
    terminal,
};

const RECENT_JOBS: u32 = 5;
/// How old a panel may get. It has times such as "just now", and the machine changes by itself.
const PANEL_MILLIS: i64 = 60_000;

#[derive(Deserialize)]
pub struct Params {
    id: String,
    /// A check or a scan to show.
    check: Option<String>,
    /// The id of its request, so that a reload shows the same result.
    request: Option<Id>,
}

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    let machine = request.app.machines.get_or_summary(params.id.clone()).await?;
    let request = request.about(&machine);
    if machine.role.is_none() {
        return request
            .page("Machines", &machine.name, sharing::someone_elses(&request, &machine))
            .await;
    }
    let id = &machine.id;
    let filter = JobFilter {
        machine: Some(id.to_string()),
        limit: Some(RECENT_JOBS),
        ..JobFilter::default()
    };
    let recent = request.app.jobs.list(&request.session.caller, filter).await?;
    let actions = request.app.reporting.machine_actions(id.clone()).await?;
    let may_act = request.may(Role::Operator) && !machine.revoked;
    let secrets = request.app.secrets.list().await?;
    let state = state_of(&machine, &actions);
    let content = html! {
        div.heading {
            h1 { (machine.name) } (components::machine_state(&machine)) span.labels { (components::labels(&machine)) }
            @if may_act {
                div.actions {
                    (drain(&machine, &actions))
                    (terminal::shell_button(&machine, None, ""))
                    a.button href={ "new?machine=" (id) } { "Run a job here" }
                }
            }
        }
        (components::keep_in_address("id", &machine))
        @if machine.forgotten { p.note { "This machine was removed. Its jobs stay in the history." } }
        @else if machine.revoked { p.note { "This machine was revoked, so it cannot connect. To bring it back, run " code { "ac-agent pair" } " on it." } }
        (pending::section(&actions))
        section #facts.card aria-label="Facts" { (facts(&machine)) }
        (sharing::section(&request, &machine))
        @if !machine.revoked {
            (access::summary(&machine, request.may(Role::Owner)))
            section #repositories.card data-revision=(revision(&state, [])) { h2 { "Repositories" } (panels::frame(id, "repos", None)) }
            section #worktrees.card data-revision=(revision(&state, recent.iter().filter(|it| it.job.worktree.is_some()))) { h2 { "Worktrees" } (panels::frame(id, "worktrees", None)) }
            div #scheduled data-revision=(revision(&state, recent.iter().filter(|it| it.job.schedule.is_some()))) { (schedules::section(&machine, may_act, &secrets)) }
        }
        section.card #recent {
            div.heading { h2 { "Recent jobs" } div.actions.links { a href={ "jobs?machine=" (id) } { "All of its jobs" } a href={ "activity?machine=" (id) } { "Who did what" } } }
            @if !recent.is_empty() { (jobs::table(&recent)) }
            @else { p.muted { "None yet. " @if may_act { a href={ "new?machine=" (id) } { "Start the first one" } "." } } }
        }
        @if may_act { (checks(&machine, &params)) }
        @if request.may(Role::Owner) && !machine.forgotten { (manage::section(&request, &machine)) }
    };
    request.page("Machines", &machine.name, content).await
}

/// Changes when the machine's answers may have: it came or went, something was done to it, or a
/// minute has passed.
fn state_of(machine: &Machine, actions: &[AuditEntry]) -> Value {
    let outcomes = Vec::from_iter(actions.iter().map(|it| (it.seq, &it.outcome)));
    let capabilities = &machine.profile.offer.capabilities;
    json!([machine.online, machine.last_seen_at, capabilities, outcomes, now() / PANEL_MILLIS])
}

/// The revision of a panel that these jobs change too.
fn revision<'a>(state: &Value, jobs: impl IntoIterator<Item = &'a JobView>) -> String {
    let jobs = Vec::from_iter(jobs.into_iter().map(|it| (&it.job.id, it.job.status)));
    hex::encode(&TokenHash::of(&json!([state, jobs]).to_string()).0[..8])
}

fn drain(machine: &Machine, actions: &[AuditEntry]) -> Markup {
    let is_drained = pending::is_drained(machine, actions);
    let input = json!({ "undo": is_drained });
    let action = Action::verb(Seen::drain(machine, is_drained), &machine.id, pending::DRAIN, input);
    if is_drained {
        action.done(format!("{} takes jobs again.", machine.name)).button("Take jobs again", "")
    } else {
        let done = format!("{} finishes the jobs that it has, and takes no more.", machine.name);
        action.done(done).button("Drain", "")
    }
}

fn facts(machine: &Machine) -> Markup {
    let profile = &machine.profile;
    let offer = &machine.profile.offer;
    let runtimes = Vec::from_iter(offer.runtimes.iter().chain(&offer.detected_runtimes));
    html! {
        dl.facts {
            div { dt { "System" } dd { (profile.os) " " (profile.arch) div.sub { (profile.hostname) } } }
            div { dt { "Version" } dd {
                (profile.version)
                @if let Some(upgrade) = &offer.upgrade {
                    div.sub { "upgrade to " (upgrade.to) ": " (upgrade.phase.as_str().replace('_', " ")) @if let Some(error) = &upgrade.error { ", " (error.message) } }
                }
            } }
            div { dt { "Load" } dd { (machines::load(machine)) } }
            @if let Some(at) = machine.last_seen_at { div { dt { @if machine.online { "Connected" } @else { "Last seen" } } dd { (components::relative_time(at)) } } }
            @if let Some(error) = machine.last_error.as_ref().filter(|_| !machine.revoked) { div { dt { "Last disconnection" } dd { (error.message) div.sub { (components::relative_time(error.at)) } } } }
            @if let Some(entry) = profile.audit.as_ref().and_then(|audit| audit.head.lost) { div { dt { "Audit log" } dd.bad { "has lost entry " (entry) } } }
            div.whole[runtimes.len() > 1] { dt { "Coding agents" } dd.inline {
                @if runtimes.is_empty() { span.muted { "none installed" } }
                @for runtime in &runtimes {
                    div { (runtime.name) " " span.sub { (runtime.problem.as_deref().or(runtime.version.as_deref()).unwrap_or_default()) } }
                }
            } }
        }
    }
}

fn checks(machine: &Machine, params: &Params) -> Markup {
    let kinds = [("preflight", "Installed programs")]
        .into_iter()
        .chain(SCANS.iter().map(|it| (it.kind, it.title)));
    let kinds = Vec::from_iter(kinds);
    let chosen = params.check.as_deref().filter(|check| kinds.iter().any(|it| it.0 == *check));
    let id = Some(machine.id.as_str());
    html! {
        section #checks.card {
            h2 { "Checks and scans" }
            p.muted { "See what is installed there, and what fills and costs the most in its coding sessions." }
            div.actions {
                @for (kind, title) in kinds {
                    a.button.small id={ "check-" (kind) } aria-current=[(chosen == Some(kind)).then_some("true")]
                        href={ (href("machine", &[("id", id), ("check", Some(kind)), ("request", Some(ac_os::new_id().as_str()))])) "#checks" } { (title) }
                }
            }
            @if let Some((kind, request)) = chosen.zip(params.request.as_ref()) {
                div #report aria-live="polite" data-revision=(machine.online)
                    data-panel=(href("", &[("machine", id), ("kind", Some(kind)), ("request", Some(request.as_str()))])) {}
            }
        }
    }
}
