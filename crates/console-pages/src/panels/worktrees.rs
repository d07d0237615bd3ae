//! Renders the worktrees that jobs have left on a machine.

use maud::{Markup, html};
use serde_json::Value;

use super::{items, text};
use crate::components::{self, badge, href};

const MAX_ROWS: usize = 50;

pub fn list(listing: &Value) -> Markup {
    let worktrees = items(&listing["worktrees"]);
    let rows = html! {
        @for tree in worktrees.iter().rev().take(MAX_ROWS) {
            tr {
                td.main { a.name href=(href("job", &[("id", Some(text(&tree["job"])))])) { (text(&tree["branch"])) } div.sub { (text(&tree["path"])) } }
                td data-label="Repository" { (text(&tree["repo"])) }
                td data-label="State" { div { (state(text(&tree["state"]))) div.sub { (text(&tree["error"])) } } }
                td.tight data-label="Last used" { @if let Some(at) = tree["usedAt"].as_i64() { (components::relative_time(at)) } }
            }
        }
    };
    html! {
        @if worktrees.is_empty() { p.muted { "None. A job gets one when you tick “In a worktree and branch of its own”." } } @else {
            (components::table(&["Branch", "Repository", "State", "Last used"], rows))
            p.muted {
                @if worktrees.len() > MAX_ROWS { "These are the latest " (MAX_ROWS) " of " (components::number(worktrees.len() as u64)) ". " }
                "The machine removes an old worktree only if nothing would be lost."
            }
        }
    }
}

fn state(state: &str) -> Markup {
    match state {
        "clean" => badge("good", "nothing to lose"),
        "dirty" => badge("warn", "uncommitted changes"),
        "unmerged" => badge("warn", "unmerged commits"),
        "busy" => badge("busy", "in use"),
        _ => badge("", "unknown"),
    }
}
