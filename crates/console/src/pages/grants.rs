//! The table of one machine's grants, by plugin.

use std::collections::BTreeSet;

use ac_console_api::{Machine, Role};
use ac_protocol::Id;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, PageRequest, layout::PageQuery, new_job::machine_choices};

#[derive(Deserialize)]
pub struct Params {
    machine: Option<String>,
    /// One to show a column for, although it holds nothing yet.
    plugin: Option<Id>,
}

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    let (machines, chosen) = machine_choices(&request.app, params.machine).await?;
    let content = html! {
        div.heading { h1 { "Grants" } p.muted { "A plugin needs a grant here, and the machine's own policy must allow it too." } }
        @if let Some(machine) = &chosen {
            form.filters action="grants" {
                select name="machine" aria-label="Machine" { @for it in &machines { option value=(it.id) selected[it.id == machine.id] { (it.name) } } }
                @if request.may(Role::Owner) { input name="plugin" placeholder="Another plugin's id" aria-label="Another plugin's id" autocapitalize="none"; }
                button { "Show" }
            }
            div #grid data-live { (grid(machine, params.plugin, request.may(Role::Owner))) }
        } @else {
            p.empty { "There is no machine yet. " a href="./" { "Add one" } "." }
        }
    };
    request.page("Grants", "Grants", content).await
}

fn grid(machine: &Machine, extra: Option<Id>, may_change: bool) -> Markup {
    let offer = &machine.profile.offer;
    let console = Id::console_plugin();
    let others: BTreeSet<_> =
        machine.grants.keys().chain(&extra).filter(|plugin| **plugin != console).collect();
    let plugins: Vec<_> = [&console].into_iter().chain(others).collect();
    let capabilities: BTreeSet<_> = offer
        .capabilities
        .iter()
        .chain(&offer.forbidden)
        .chain(machine.grants.values().flatten())
        .collect();
    html! {
        form.card.flush data-grants={ "machines/" (machine.id) "/grants" } {
            div.scroll tabindex="0" role="region" aria-label={ "Grants on " (machine.name) } {
                table.grid {
                    thead { tr { th scope="col" { "Capability" } @for plugin in &plugins { th scope="col" { (plugin) } } } }
                    tbody {
                        @for capability in capabilities {
                            tr {
                                th scope="row" {
                                    code { (capability) }
                                    @if offer.forbidden.contains(capability) {
                                        " " span.badge.warn { "forbidden there" }
                                        // A name that is no id could make a harmful command of this one.
                                        @if capability.parse::<Id>().is_ok() { div.sub { "Its owner can run " code { "ac-agent policy allow " (capability) } } }
                                    } @else if !offer.capabilities.contains(capability) {
                                        " " span.badge { "not offered" }
                                    }
                                }
                                @for plugin in &plugins {
                                    td { input type="checkbox" id={ (plugin) "/" (capability) } name=(plugin) value=(capability) aria-label={ (capability) " for " (plugin) }
                                        checked[machine.grants.get(*plugin).is_some_and(|held| held.contains(capability))] disabled[!may_change]; }
                                }
                            }
                        }
                    }
                }
            }
            output {}
        }
    }
}
