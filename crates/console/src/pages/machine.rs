//! One machine's page.

use ac_console_api::{JobFilter, Machine, Role};
use ac_protocol::upgrade;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::{
    Page, PageRequest,
    components::{self, ActionButton},
    jobs,
    layout::PageQuery,
    machines,
    panels::{SCANS, schedules},
};

const RECENT_JOBS: u32 = 5;

#[derive(Deserialize)]
pub struct Params {
    id: String,
}

pub async fn show(request: PageRequest, PageQuery(Params { id }): PageQuery<Params>) -> Page {
    let machine = request.app.machines.get(id).await?;
    let id = &machine.id;
    let requests = format!("machines/{}/requests", machine.id);
    let filter = JobFilter {
        machine: Some(id.to_string()),
        limit: Some(RECENT_JOBS),
        ..JobFilter::default()
    };
    let recent = request.app.jobs.list(&request.session.caller, filter).await?;
    let is_draining = machine.profile.offer.draining;
    let content = html! {
        div #summary data-live {
            div.heading {
                h1 { (machine.name) } (components::machine_state(&machine)) span { (components::labels(&machine)) }
                div.actions {
                    a.button href={ "grants?machine=" (id) } { "Grants" }
                    @if request.may(Role::Operator) && !machine.revoked {
                        (ActionButton { label: if is_draining { "Take jobs again" } else { "Drain" }, path: requests.clone(), body: json!({ "verb": "machine.drain", "body": { "undo": is_draining } }), ..ActionButton::default() })
                        a.button href={ "new?machine=" (id) } { "Run a job here" }
                    }
                }
            }
            section.card aria-label="Facts" { (facts(&machine)) }
        }
        section.card {
            h2 { "Repositories" }
            div data-panel={ "machine=" (id) "&kind=repos" } {}
        }
        (schedules::section(&machine, request.may(Role::Operator)))
        section.card #recent data-live {
            div.heading { h2 { "Recent jobs" } a href={ "jobs?machine=" (id) } { "All of its jobs" } }
            @if recent.is_empty() { p.muted { "None yet." } } @else { (jobs::table(&recent)) }
        }
        @if request.may(Role::Operator) {
            section.card {
                h2 { "Checks and scans" }
                div.actions {
                    @for (kind, title) in [("preflight", "Preflight")].into_iter().chain(SCANS.iter().map(|scan| (scan.kind, scan.title))) {
                        button type="button" data-load={ "machine=" (id) "&kind=" (kind) } data-into="report" { (title) }
                    }
                }
                div #report aria-live="polite" {}
            }
        }
        @if request.may(Role::Owner) { (management(&machine, &requests)) }
    };
    request.page("Machines", &machine.name, content).await
}

fn facts(machine: &Machine) -> Markup {
    let profile = &machine.profile;
    let offer = &machine.profile.offer;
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
            div { dt { "Jobs get at most" } dd {
                @if let Some(ceiling) = offer.max_permission { (ceiling) }
                div.sub { @if let Some(sandbox) = &offer.sandbox { "enforced by " (sandbox) } @else { "with no sandbox" } }
            } }
            @if let Some(at) = machine.last_seen_at { div { dt { @if machine.online { "Connected" } @else { "Last seen" } } dd { (components::relative_time(at)) } } }
            div { dt { "Runtimes" } dd {
                @if offer.runtimes.is_empty() && offer.detected_runtimes.is_empty() { span.muted { "none" } }
                @for runtime in offer.runtimes.iter().chain(&offer.detected_runtimes) {
                    div { (runtime.name) " " span.sub { (runtime.problem.as_deref().or(runtime.version.as_deref()).unwrap_or_default()) } }
                }
            } }
            @if let Some(error) = &machine.last_error { div { dt { "Last error" } dd { (error.message) div.sub { (components::relative_time(error.at)) } } } }
            @if let Some(entry) = profile.audit.as_ref().and_then(|audit| audit.head.lost) { div { dt { "Audit log" } dd.bad { "has lost entry " (entry) } } }
        }
    }
}

fn management(machine: &Machine, requests: &str) -> Markup {
    let confirm = format!("Revoke {}? It is disconnected, and must be paired again.", machine.name);
    html! {
        section.card.stack {
            h2 { "Manage" }
            form.row data-api={ "machines/" (machine.id) } data-then="say:Saved." {
                label { "Name" input name="name" value=(machine.name) required maxlength="64" autocapitalize="none"; }
                label { "Labels" input name="labels" data-as="list" value=(Vec::from_iter(machine.labels.clone()).join(", ")) placeholder="linux, gpu" autocapitalize="none"; }
                button { "Save" }
                output {}
            }
            @if !machine.revoked {
                form.row data-api=(requests) data-body=(json!({ "verb": upgrade::START }).to_string()) data-then="say:The upgrade has begun. Jobs go on meanwhile." {
                    label { "Upgrade to version" input name="body.version" required placeholder="3.1.0"; }
                    button { "Upgrade" }
                    output {}
                }
                (ActionButton { label: "Revoke this machine", class: "danger", path: format!("machines/{}/revoke", machine.id), confirm: Some(confirm), then: Some("reload"), ..ActionButton::default() })
            }
        }
    }
}
