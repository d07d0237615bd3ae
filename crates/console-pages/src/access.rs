//! What the console may do on a machine, and who decided that: the machine's owner or the console.

use std::collections::BTreeSet;

use ac_console_api::{Machine, Role};
use ac_protocol::{Id, frame::Offer};
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Page, PageRequest,
    actions::{Action, Seen},
    components,
    layout::PageQuery,
    words,
};

const FORBIDDEN: &str = "Its owner forbids these, so a tick has no effect yet";

#[derive(Deserialize)]
pub struct Params {
    machine: Option<String>,
    /// One to show a column for, although it holds nothing yet.
    plugin: Option<String>,
}

/// The page that changes one machine's grants. The machine is never chosen by default.
pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    let Some(key) = params.machine else { return Ok(Redirect::to("machines").into_response()) };
    let machine = request.app.machines.get(key).await?;
    let may_change = request.about(&machine).may(Role::Owner) && !machine.forgotten;
    let extra = params.plugin.as_deref().map(|it| it.trim().parse::<Id>());
    let mistake = extra.as_ref().is_some_and(Result::is_err);
    let mistake = mistake.then_some("A plugin's name has only letters, digits and . _ : -");
    let title = format!("Access to {}", machine.name);
    let content = html! {
        div.heading { h1 { (title) } (components::machine_state(&machine)) a href={ "machine?id=" (machine.id) } { "Back to " (machine.name) } }
        (components::keep_in_address("machine", &machine))
        p.muted.lead { "Each of these needs two people to agree. The machine's owner allows it, on the machine. An owner of this console ticks it here." }
        (grid(&machine, extra.and_then(Result::ok), may_change))
        @if may_change {
            section #plugin.card {
                h2 { "Give a script less access" }
                p.muted { "A plugin is a name with ticks of its own. Make a token for it under " a href="settings" { "Settings" } "." }
                form.filters action="grants" autocomplete="off" {
                    input type="hidden" name="machine" value=(machine.id);
                    (components::filter_field("Plugin's name", "plugin", params.plugin.as_deref(), mistake))
                    button { "Add a column" }
                }
            }
        }
    };
    request.page("Machines", &title, content).await
}

/// The section of a machine's page.
pub fn summary(machine: &Machine, may_change: bool) -> Markup {
    let offer = &machine.profile.offer;
    let console = Id::console_plugin();
    let (granted, withheld): (Vec<_>, Vec<_>) =
        offer.capabilities.iter().partition(|it| holds(machine, &console, it));
    let plugins =
        Vec::from_iter(machine.grants.keys().filter(|it| **it != console).map(Id::as_str));
    html! {
        section #access.card {
            div.heading {
                h2 { "What this console may do here" }
                a href={ "grants?machine=" (machine.id) } { @if may_change { "Change access" } @else { "See all access" } }
            }
            div.rights {
                div {
                    h3 { "Allowed by its owner and by this console" }
                    @if granted.is_empty() { p.muted { "Nothing yet." } } @else { (list(&granted)) }
                }
                div {
                    h3 { "The sandbox, decided by its owner" }
                    (sandbox(offer))
                    @if !withheld.is_empty() { h3 #withheld { "Allowed by its owner, but turned off in this console" } (list(&withheld)) }
                    @if !offer.forbidden.is_empty() {
                        details #forbidden {
                            summary { "Its owner forbids " (components::counted(offer.forbidden.len() as u64, "other thing")) }
                            ul { @for it in &offer.forbidden { li { (words::capability(it)) (how_to_allow(it)) } } }
                        }
                    }
                    @if !plugins.is_empty() { p.muted { "These plugins have access of their own: " (plugins.join(", ")) "." } }
                }
            }
        }
    }
}

/// Coding agents share one line, since a machine allows most of them by default.
fn list(capabilities: &[&String]) -> Markup {
    let runtime = |name: &str| {
        words::capability(name).strip_prefix(words::RUN_CODING_AGENT).map(String::from)
    };
    html! {
        dl.topics {
            @for (topic, names) in words::by_topic(capabilities.iter().copied()) {
                @let runtimes = Vec::from_iter(names.iter().filter_map(|it| runtime(it)));
                dt { (topic) }
                dd {
                    @for it in names.iter().filter(|it| runtime(it).is_none()) { div { (words::capability(it)) } }
                    @if !runtimes.is_empty() { div { "Run coding agents: " (runtimes.join(", ")) } }
                }
            }
        }
    }
}

fn sandbox(offer: &Offer) -> Markup {
    let enforcement = match (offer.sandbox.as_deref(), offer.unconfined.as_deref()) {
        (Some("namespaces"), _) => {
            "Jobs run in Linux namespaces, apart from its owner's files and local services."
        }
        (Some("landlock"), _) => {
            "Linux's Landlock keeps jobs from its owner's files and local services."
        }
        (Some("seatbelt"), _) => "The macOS sandbox keeps jobs from its owner's files.",
        (Some(_), _) => "Jobs run in a sandbox.",
        (None, Some("allow")) => {
            "It has no sandbox, and its owner lets jobs run without one. Nothing restricts them."
        }
        (None, Some("approve")) => {
            "It has no sandbox, so its owner must approve each job. Nothing restricts one that is approved."
        }
        (None, Some(_)) => "It has no sandbox, so it refuses each job that lacks full access.",
        (None, None) => "It has not said whether it has a sandbox.",
    };
    // With no sandbox, nothing holds a job that runs to its permission.
    let is_unrestricted =
        offer.sandbox.is_none() && matches!(offer.unconfined.as_deref(), Some("allow" | "approve"));
    html! {
        div {
            p { (enforcement) }
            @if let Some(ceiling) = offer.max_permission.filter(|_| !is_unrestricted) {
                p { (words::ceiling(ceiling)) br; span.sub { "Its owner changes that with " code { "ac-agent policy set max_permission" } "." } }
            }
            @if offer.signature_required { p { "It acts only on signed requests, so these pages can only read and cancel." } }
        }
    }
}

fn how_to_allow(capability: &str) -> Markup {
    // A name that is no id could make a harmful command of this one.
    html! { @if capability.parse::<Id>().is_ok() { div.sub { "Its owner can run " code { "ac-agent policy allow " (capability) } } } }
}

fn holds(machine: &Machine, plugin: &Id, capability: &str) -> bool {
    machine.grants.get(plugin).is_some_and(|held| held.contains(capability))
}

fn grid(machine: &Machine, extra: Option<Id>, may_change: bool) -> Markup {
    let offer = &machine.profile.offer;
    let console = Id::console_plugin();
    let others: BTreeSet<_> =
        machine.grants.keys().chain(&extra).filter(|plugin| **plugin != console).collect();
    let plugins: Vec<_> = [&console].into_iter().chain(others).collect();
    let all =
        offer.capabilities.iter().chain(&offer.forbidden).chain(machine.grants.values().flatten());
    let (allowed, rest): (Vec<_>, Vec<_>) =
        BTreeSet::from_iter(all).into_iter().partition(|it| offer.capabilities.contains(it));
    let (forbidden, absent): (Vec<_>, Vec<_>) = words::by_topic(rest)
        .into_iter()
        .flat_map(|it| it.1)
        .partition(|it| offer.forbidden.contains(it));
    let mut groups = words::by_topic(allowed);
    groups.extend([(FORBIDDEN, forbidden), ("Not available on this machine", absent)]);
    groups.retain(|(_, names)| !names.is_empty());
    let name =
        |plugin: &Id| if *plugin == console { "This console".into() } else { plugin.to_string() };
    html! {
        div #grid.card.flush.scroll tabindex="0" role="region" aria-label={ "What may be done on " (machine.name) } {
            table.grid {
                thead { tr { th scope="col" { "What may be done" } @for plugin in &plugins { th scope="col" { (name(plugin)) } } } }
                @for (topic, capabilities) in groups {
                    tbody id=(hex::encode(topic)) {
                        tr.topic.forbidden[topic == FORBIDDEN] { th scope="rowgroup" colspan=(plugins.len() + 1) { (topic) } }
                        @for capability in capabilities {
                            tr id=(hex::encode(capability)) {
                                th scope="row" { (words::capability(capability)) @if topic == FORBIDDEN { (how_to_allow(capability)) } }
                                @for plugin in &plugins { td { (checkbox(machine, plugin, &name(plugin), capability, may_change)) } }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn checkbox(
    machine: &Machine,
    plugin: &Id,
    column: &str,
    capability: &str,
    may_change: bool,
) -> Markup {
    let route = format!("machines/{}/grants", machine.id);
    let action = Action::on(Seen::machine(machine), route).body(json!({ "plugin": plugin }));
    let input = html! {
        input type="checkbox" name="add" data-unticked="remove" data-submits value=(capability)
            aria-label={ (words::capability(capability)) ": " (column) } checked[holds(machine, plugin, capability)] disabled[!may_change];
    };
    action.done(format!("Saved for {}.", machine.name)).wrap("act", input)
}

#[cfg(test)]
mod tests {
    use ac_protocol::job::Permission;

    use super::*;

    #[test]
    fn a_machine_with_no_sandbox_is_not_said_to_restrict_its_jobs() {
        let promises = |backend: Option<&str>| {
            let mut offer = Offer::default();
            offer.sandbox = backend.map(Into::into);
            offer.unconfined = Some("allow".into());
            offer.max_permission = Some(Permission::WorkspaceWrite);
            sandbox(&offer).into_string().contains("only their own folder")
        };
        assert_eq!([promises(Some("landlock")), promises(None)], [true, false]);
    }
}
