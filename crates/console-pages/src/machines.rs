//! The list of machines.

use ac_console::services::machines::MachineCounts;
use ac_console_api::{Machine, MachineFilter, Role};
use maud::{Markup, html};
use serde::Deserialize;

use crate::{
    Page, PageRequest,
    components::{self, PAGE_SIZE, href},
    layout::PageQuery,
    pairing,
};

#[derive(Deserialize)]
pub struct Params {
    q: Option<String>,
    label: Option<String>,
    after: Option<String>,
    /// What was just decided about a pairing request.
    pairing: Option<String>,
}

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    let Params { q, label, after, pairing } = params;
    let app = &request.app;
    let MachineCounts { total, online } = app.machines.count().await?;
    let limit = Some(PAGE_SIZE as u32 + 1);
    let filter = MachineFilter { q: q.clone(), label: label.clone(), after: after.clone(), limit };
    let (mut machines, mistake) = components::or_mistake(app.machines.list(filter).await)?;
    let page = |after: Option<&str>| {
        href("machines", &[("q", q.as_deref()), ("label", label.as_deref()), ("after", after)])
    };
    let next = components::last_of_page(&mut machines).map(|last| page(Some(&last.name)));
    let content = html! {
        div.heading {
            h1 { "Machines" }
            @if total > 0 { p.muted { (components::number(online as u64)) " of " (components::number(total.into())) " online" } }
        }
        @match pairing.as_deref() {
            Some("approved") => p.note.good { "Approved. The machine appears here when it has finished pairing." },
            Some("denied") => p.note { "Denied. The machine was not paired." },
            _ => {}
        }
        @if total > 0 {
            (components::filters("machines", html! {
                input type="search" name="q" value=[&q] placeholder="Search by name" aria-label="Search";
                (components::filter_field("Labels", "label", label.as_deref(), mistake.as_deref()))
            }))
            @if machines.is_empty() { (components::empty("No machine matches.", html! { a href="machines" { "Show all machines" } })) } @else {
                div #machines.card.flush { (components::table(&["Machine", "State", "Load", "Coding agents", "Version"], html! { @for machine in &machines { (row(machine)) } })) }
            }
            (components::pager(after.as_ref().map(|_| page(None)), next))
            details.card #add { summary { "Add a machine" } (instructions(&request)) }
        } @else {
            (first(&request))
        }
    };
    request.page("Machines", "Machines", content).await
}

/// What a console with no machine shows.
pub fn first(request: &PageRequest) -> Markup {
    html! { section #first.card { h2 { "Add your first machine" } (instructions(request)) } }
}

pub fn load(Machine { load, profile, .. }: &Machine) -> Markup {
    html! {
        // A machine gives its limit when it first connects.
        (load.running) @if let limit @ 1.. = profile.offer.limits.max_running { " of " (limit) } " running"
        @if load.waiting > 0 { div.sub { (load.waiting) " waiting" } }
    }
}

fn row(machine: &Machine) -> Markup {
    let profile = &machine.profile;
    let upgrade = machine.profile.offer.upgrade.as_ref();
    html! {
        tr id={ "machine-" (machine.id) } {
            td.main {
                a.name href={ "machine?id=" (machine.id) } { (machine.name) } " " (components::labels(machine))
                div.sub { (profile.os) " " (profile.arch) @if let Some(person) = &machine.sharing.paired_by { " · " @if machine.sharing.private { "private to " } @else { "shared by " } (person) } }
            }
            td data-label="State" {
                div {
                    (components::machine_state(machine))
                    @if let Some(at) = machine.last_seen_at.filter(|_| !machine.online) { span.sub { " " (components::relative_time(at)) } }
                    @if let Some(error) = machine.last_error.as_ref().filter(|_| !machine.online && !machine.revoked) { div.sub { (error.message) } }
                }
            }
            td.tight data-label="Load" { @if machine.role.is_some() { div { (load(machine)) } } }
            td data-label="Coding agents" {
                @if profile.offer.runtimes.is_empty() && machine.role.is_some() { span.muted { "none" } }
                (profile.offer.runtimes.iter().map(|it| &*it.name).collect::<Vec<_>>().join(", "))
            }
            td data-label="Version" {
                div {
                    (profile.version)
                    @if let Some(error) = upgrade.and_then(|it| it.error.as_ref()) { div.sub.bad { "upgrade failed: " (error.message) } }
                }
            }
        }
    }
}

fn instructions(request: &PageRequest) -> Markup {
    let endpoint = &request.app.endpoint;
    let pin = endpoint.pin().map(|pin| format!(" --pin {pin}")).unwrap_or_default();
    html! {
        p { "On the machine, with ac-agent installed, run:" }
        (components::command(&format!("ac-agent install --console {}{pin}", endpoint.base(&request.headers))))
        p.muted { "Add " code { "--allow agent.exec.command" } " to let this console run commands there, besides coding agents and git." }
        @if request.session.caller.require_person_or_owner(Role::Operator).is_ok() { (pairing::code_form(None, None)) } @else { p { "It shows a code, which an owner of this console must approve." } }
    }
}
