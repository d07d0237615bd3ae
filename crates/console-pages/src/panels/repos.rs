//! Renders a machine's repositories and their status.

use ac_console_api::Machine;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{items, text};
use crate::{
    actions::{Action, Seen},
    components::{self, badge, href},
};

pub fn list(machine: &Machine, listing: &Value, may_act: bool) -> Markup {
    let id = &machine.id;
    let act = |verb, name| Action::verb(Seen::machine(machine), id, verb, json!({ "name": name }));
    let rows = html! {
        @for repo in items(&listing["repos"]) {
            @let name = text(&repo["name"]);
            tr id={ "repo-" (hex::encode(name)) } {
                td.main { strong { (name) } div.sub { (text(&repo["path"])) } }
                td data-label="State" { (super::frame(id, "repo", Some(name))) }
                @if may_act {
                    td { div.actions {
                        (act("repos.fetch", name).done(format!("Fetched {name}.")).button("Fetch", "small"))
                        (act("repos.pull", name).done(format!("Pulled {name}.")).button("Pull", "small"))
                        a.button.small href=(href("new", &[("machine", Some(id.as_str())), ("repo", Some(name))])) { "New job" }
                    } }
                }
            }
        }
    };
    html! {
        @if items(&listing["repos"]).is_empty() {
            p.muted { "There is no checkout in " code { (text(&listing["root"])) } ". Its owner can add one with " code { "ac-agent repos add PATH" } "." }
        } @else {
            (components::table(&["Repository", "State", "Actions"][..2 + usize::from(may_act)], rows))
        }
    }
}

pub fn status(state: &Value) -> Markup {
    let counts = ["ahead", "behind"].map(|way| (state[way].as_u64().unwrap_or(0), way));
    html! {
        code { (state["branch"].as_str().unwrap_or("detached")) } " "
        @if state["inProgress"] == true { (badge("warn", "merge or rebase under way")) } @else if state["dirty"] == true { (badge("warn", "uncommitted changes")) } @else { (badge("", "no local changes")) }
        @for (count, way) in counts { @if count > 0 { " " (badge("", &format!("{count} {way}"))) } }
        // Ahead and behind are only as new as the last fetch.
        @if !state["upstream"].is_null() {
            div.sub { @if let Some(at) = state["fetchedAt"].as_i64() { "Last fetched " (components::relative_time(at)) } @else { "No fetch is on record, so it may be behind" } }
        }
    }
}
