//! A job's diff, and the form that opens a pull request for it.

use ac_console_api::{ConversationView, JobView, Role};
use ac_protocol::coding::{self, Diff};
use maud::{Markup, html};
use serde_json::json;

use crate::{
    PageRequest,
    actions::{Action, Seen},
    components, panels,
};

pub fn section(request: &PageRequest, view: &JobView, whole: Option<&ConversationView>) -> Markup {
    let job = &view.job;
    let last = whole.and_then(|it| it.changes.as_ref()).map_or(&job.id, |it| &it.job);
    html! {
        @if let Some(diff) = &job.diff {
            section #changes.card {
                div.heading { h2 { "Changes" } p.muted { (counts(diff)) } }
                @if *last != job.id { p.note { "The conversation has gone on. " a href={ "job?id=" (last) "#changes" } { "See its latest changes" } "." } }
                @if let Some(turn) = job.turn_diff.as_ref().filter(|turn| *turn != diff) {
                    details #turn-changes { summary { "In this turn alone: " (counts(turn)) } (patch(view, turn, "turn-diff")) }
                }
                (patch(view, diff, "diff"))
                @if job.worktree.is_some() && diff.file_count > 0 && *last == job.id && request.may(Role::Operator) {
                    (publish(view, whole))
                }
            }
        }
    }
}

fn counts(diff: &Diff) -> Markup {
    html! { (components::counted(diff.file_count, "file")) " " span.good { "+" (diff.added) } " " span.bad { "−" (diff.removed) } }
}

fn patch(view: &JobView, diff: &Diff, panel: &str) -> Markup {
    html! {
        @if !diff.left_out.is_empty() { p.note { "The patch lacks the content of " (diff.left_out.join(", ")) "." } }
        @if let Some(error) = &diff.error { p.note { (error) } } @else if diff.file_count > 0 {
            div data-revision=(view.machine_state == ac_console_api::MachineState::Online) { (panels::frame(&view.machine, panel, Some(view.job.id.as_str()))) }
        }
    }
}

/// The form that pushes what this page shows. A command with a worktree of its own has no
/// conversation.
fn publish(view: &JobView, whole: Option<&ConversationView>) -> Markup {
    let id = &view.job.id;
    let (action, prefix) = match whole {
        Some(it) => {
            let action =
                Action::on(Seen::conversation(it), format!("conversations/{}/pull-request", it.id));
            (action.body(json!({ "shown": id })).with_request_id(), "")
        }
        None => (
            Action::verb(Seen::job(view), &view.machine, coding::PUBLISH, json!({ "id": id })),
            "body.",
        ),
    };
    let is_open = whole.and_then(|it| it.pull_request.as_ref()).is_some_and(|it| !it.needs_opening);
    let fields = html! {
        label { @if is_open { "Commit message" } @else { "Title" } input name={ (prefix) "title" } placeholder="The start of the first prompt" maxlength="256"; }
        label.check hidden[is_open] { input type="checkbox" name={ (prefix) "draft" }; "Draft" }
        label.check { input type="checkbox" name={ (prefix) "includeUnpushed" }; "With the owner's unpushed commits" }
        button.primary { @if is_open { "Update the pull request" } @else { "Open a pull request" } }
    };
    action.id("publish").done("Pushed.").form("row", fields)
}
