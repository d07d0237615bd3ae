//! A job's diff, and the form that opens a pull request for it.

use ac_console_api::{JobView, MachineState, PullRequest, Role};
use ac_console_store::{JobRow, Result};
use ac_protocol::coding::{self, Diff, DiffScope};
use maud::{Markup, html};
use serde_json::json;

use crate::{
    PageRequest,
    actions::{Action, Seen},
    components, conversation, panels,
};

/// The part of a command's page that shows its changes, or leads to its conversation.
pub async fn section(request: &PageRequest, row: &JobRow) -> Result<Markup> {
    let view = &row.view;
    let job = &view.job;
    if let Some(id) = &view.conversation_id {
        return Ok(html! {
            p #in-conversation.card {
                "It belongs to " a href={ "conversation?id=" (id) "&turn=" (job.id) } { "a conversation" } "."
                @if let Some(diff) = job.turn_diff.as_ref().filter(|it| it.file_count > 0) {
                    " It changed " (counts(diff)) ". " a href=(conversation::changes_address(id, Some(&job.id))) { "Review its changes" } "."
                }
            }
        });
    }
    let Some(diff) = &job.diff else { return Ok(html! {}) };
    let link = request.app.conversations.pull_request_of_command(row.seq).await?;
    let publish = Action::verb_for(Seen::job(view), view, coding::PUBLISH, json!({ "id": job.id }));
    Ok(html! {
        section #changes.card {
            div.heading { h2 { "Changes" } p.muted { (counts(diff)) } @if let Some(link) = &link { span #pull-request { (pull_request(link)) } } }
            @if job.worktree.is_some() && diff.file_count > 0 && request.may(Role::Operator) { (publish_form(publish, "body.", link.as_ref())) }
            (patch(view, diff, DiffScope::Total))
        }
    })
}

pub fn counts(diff: &Diff) -> Markup {
    html! { (components::counted(diff.file_count, "file")) " " (line_counts(diff.added, diff.removed)) }
}

pub fn line_counts(added: u64, removed: u64) -> Markup {
    html! { span.counts { span.good { "+" (components::number(added)) } " " span.bad { "−" (components::number(removed)) } } }
}

pub fn patch(view: &JobView, diff: &Diff, scope: DiffScope) -> Markup {
    let panel = if scope == DiffScope::Turn { "turn-diff" } else { "diff" };
    html! {
        @if !diff.left_out.is_empty() { p.note { "The content of these files is left out: " (diff.left_out.join(", ")) "." } }
        @if let Some(error) = &diff.error {
            p.note { "The changed lines cannot be shown. " (crate::words::sentences(error)) }
            div.file-list { ul { @for file in &diff.files { li { span { (file.path) } (line_counts(file.added, file.removed)) } } } }
        } @else if let Some(machine) = view.machine.as_ref().filter(|_| diff.file_count > 0) {
            div.revision data-revision=(view.machine_state == Some(MachineState::Online)) { (panels::frame(machine, panel, Some(view.job.id.as_str()))) }
        }
    }
}

pub fn pull_request(it: &PullRequest) -> Markup {
    html! {
        a href=(it.url) rel="noreferrer" { @if it.needs_opening { "Open one for the pushed branch" } @else { "Pull request" } }
        @if it.is_behind { " " span.badge.warn title="It lacks the latest changes" { "out of date" } }
    }
}

/// The form that pushes what the page shows. `prefix` begins its fields' names.
pub fn publish_form(action: Action, prefix: &str, link: Option<&PullRequest>) -> Markup {
    let is_open = link.is_some_and(|it| !it.needs_opening);
    let fields = html! {
        label { @if is_open { "Commit message" } @else { "Title" } input name={ (prefix) "title" } placeholder="Chosen for you if left empty" maxlength="256"; }
        label.check hidden[is_open] { input type="checkbox" name={ (prefix) "draft" }; "Draft" }
        label.check { input type="checkbox" name={ (prefix) "includeUnpushed" }; "With the owner's unpushed commits" }
        button.primary { @if is_open { "Update the pull request" } @else { "Open a pull request" } }
    };
    action.id("publish").done("Pushed.").form("row", fields)
}
