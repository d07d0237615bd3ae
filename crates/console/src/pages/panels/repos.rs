//! Renders a machine's repositories and their status.

use ac_protocol::Id;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{items, text};
use crate::pages::components::{self, ActionButton, badge, href};

pub fn list(machine: &Id, listing: &Value, may_act: bool) -> Markup {
    let rows = html! {
        @for repo in items(&listing["repos"]) {
            @let name = text(&repo["name"]);
            tr {
                td.main { strong { (name) } div.sub { (text(&repo["path"])) } }
                td data-label="State" { div data-panel=(href("", &[("machine", Some(machine.as_str())), ("kind", Some("repo")), ("of", Some(name))])) {} }
                @if may_act {
                    td { div.actions {
                        (ActionButton { label: "Pull", class: "small", path: format!("machines/{machine}/requests"), body: json!({ "verb": "repos.pull", "body": { "name": name } }), then: Some("pulled"), ..ActionButton::default() })
                        a.button.small href=(href("new", &[("machine", Some(machine.as_str())), ("repo", Some(name))])) { "New job" }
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
        @if state["inProgress"] == true { (badge("warn", "merge or rebase under way")) } @else if state["dirty"] == true { (badge("warn", "uncommitted changes")) } @else { (badge("good", "clean")) }
        @for (count, way) in counts { @if count > 0 { " " (badge("", &format!("{count} {way}"))) } }
    }
}
