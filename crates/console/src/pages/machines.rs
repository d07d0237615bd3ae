//! The list of machines, which is the home page.

use ac_console_api::{Machine, MachineFilter, Role};
use maud::{Markup, html};

use super::{
    Page, PageRequest,
    components::{self, PAGE_SIZE, href},
    layout::PageQuery,
    pairing,
};

pub async fn show(request: PageRequest, PageQuery(filter): PageQuery<MachineFilter>) -> Page {
    let app = &request.app;
    let total = app.machines.count().await?;
    let mut machines = app
        .machines
        .list(MachineFilter { limit: Some(PAGE_SIZE as u32 + 1), ..filter.clone() })
        .await?;
    let page = |after: Option<&str>| {
        href(
            "./",
            &[("q", filter.q.as_deref()), ("label", filter.label.as_deref()), ("after", after)],
        )
    };
    let next = components::last_of_page(&mut machines).map(|last| page(Some(&last.name)));
    let content = html! {
        div #machines data-live {
            div.heading {
                h1 { "Machines" }
                @if total > 0 { p.muted { (components::number(app.connections.count_online() as u64)) " of " (components::number(total.into())) " online" } }
            }
            @if total > 0 {
                form.filters role="search" action="./" {
                    input type="search" name="q" value=[&filter.q] placeholder="Name or label" aria-label="Name or label";
                    button { "Search" }
                    @if let Some(label) = &filter.label { a.button href="./" { "Label " (label) " ×" } }
                }
                @if machines.is_empty() { p.empty { "No machine matches." } } @else {
                    div.card.flush { (components::table(&["Machine", "State", "Load", "Runtimes", "Version"], html! { @for machine in &machines { (row(machine)) } })) }
                }
                (components::pager(filter.after.as_ref().map(|_| page(None)), next))
                details.card #add { summary { "Add a machine" } (instructions(&request)) }
            } @else {
                section.card { h2 { "Add your first machine" } (instructions(&request)) }
            }
        }
    };
    request.page("Machines", "Machines", content).await
}

pub fn load(Machine { load, profile, .. }: &Machine) -> Markup {
    html! {
        (load.running) " of " (profile.offer.limits.max_running) " running"
        @if load.waiting > 0 { span.muted { ", " (load.waiting) " waiting" } }
    }
}

fn row(machine: &Machine) -> Markup {
    let profile = &machine.profile;
    let upgrade = machine.profile.offer.upgrade.as_ref();
    html! {
        tr {
            td.main {
                a.name href={ "machine?id=" (machine.id) } { (machine.name) } " " (components::labels(machine))
                div.sub { (profile.os) " " (profile.arch) }
            }
            td data-label="State" {
                div {
                    (components::machine_state(machine))
                    @if let Some(at) = machine.last_seen_at.filter(|_| !machine.online) { span.sub { " " (components::relative_time(at)) } }
                    @if let Some(error) = machine.last_error.as_ref().filter(|_| !machine.online && !machine.revoked) { div.sub { (error.message) } }
                }
            }
            td data-label="Load" { div { (load(machine)) } }
            td data-label="Runtimes" {
                @if profile.offer.runtimes.is_empty() { span.muted { "none" } }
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
        @if request.may(Role::Owner) { (pairing::code_form()) } @else { p { "It shows a code, which an owner of this console must approve." } }
    }
}
