//! A conversation's changes: all of them, or those of one turn or command.

use ac_console_api::{ConversationJob, Role};
use ac_console_store::{JobRow, Result};
use ac_protocol::coding::{self, DiffScope};
use maud::{Markup, html};
use serde_json::json;

use super::Chat;
use crate::{
    actions::{Action, Seen},
    activity::pending,
    components,
    job::changes,
    jobs,
};

const MAX_OPTION_CHARS: usize = 60;

pub async fn render(chat: &Chat, turn: Option<&JobRow>) -> Result<Markup> {
    let Chat { request, conversation, .. } = chat;
    let app = &request.app;
    let jobs = app.conversations.get(&request.session.caller, conversation.id.clone()).await?.jobs;
    let last = conversation.changes.as_ref().map_or(&conversation.latest_turn, |it| &it.job);
    let last = app.jobs.get(last.clone()).await?;
    let (view, scope, diff) = match turn {
        Some(row) => (&row.view, DiffScope::Turn, &row.view.job.turn_diff),
        None => (&last.view, DiffScope::Total, &last.view.job.diff),
    };
    let diff = diff.as_ref().filter(|it| it.file_count > 0 || it.error.is_some());
    let mut pushes = pending::of_job(app, &last.view).await?;
    pushes.retain(|it| it.what == coding::PUBLISH);
    let has_changes = conversation.changes.as_ref().is_some_and(|it| it.file_count > 0);
    let may_publish = has_changes && conversation.worktree.is_some() && request.may(Role::Operator);
    let route = format!("conversations/{}/pull-request", conversation.id);
    let publish = Action::on(Seen::conversation(conversation), route)
        .body(json!({ "shown": last.view.job.id }))
        .with_request_id();
    let is_chosen = |job: &ConversationJob| turn.is_some_and(|row| row.view.job.id == job.id);
    Ok(html! {
        div #changes data-comments[request.may(Role::Operator)] {
            div.scope {
                select data-address="turn" aria-label="Which changes" {
                    option value="" { "All changes" }
                    @if turn.is_some() && !jobs.iter().any(is_chosen) { option value=(view.job.id) selected { (jobs::title(view)) } }
                    @for job in &jobs {
                        option id={ "only-" (job.id) } value=(job.id) selected[is_chosen(job)] { "Only: " (format!("{:.MAX_OPTION_CHARS$}", jobs::without_shell(&job.title))) }
                    }
                }
                @if let Some(diff) = diff { p.muted { (changes::counts(diff)) } }
            }
            @if chat.active.is_some() && diff.is_some() { p #unfinished.remark { "It is still at work. What it changes now appears here when it has finished." } }
            (pending::section(&pushes))
            @if may_publish {
                @if turn.is_none() { div.card { (changes::publish_form(publish, "", conversation.pull_request.as_ref())) } }
                @else { p #to-all.remark { "A pull request has " a href=(super::changes_address(&conversation.id, None)) { "all changes" } "." } }
            }
            @match diff {
                Some(diff) => (changes::patch(view, diff, scope)),
                None if conversation.repo.is_none() => (components::empty("This conversation has no repository.", html! { "To see changes, choose a repository when you start a job." })),
                None if chat.active.is_some() => (components::empty("No changes yet.", html! { "They appear when the turn ends. " a href=(chat.address()) { "Follow its messages" } "." })),
                None => (components::empty("No file was changed.", html! { "Ask for a change in a message, and it will appear here." })),
            }
        }
    })
}
