//! What stays in view around a conversation: the bar above it, and the reply box below.

use ac_console_api::{ConversationView, Role, shell_of};
use ac_console_store::Result;
use ac_protocol::coding;
use maud::{Markup, html};
use serde_json::json;

use super::{Chat, View, changes_address};
use crate::{
    actions::{Action, Seen},
    activity::pending,
    components,
    job::changes,
    terminal,
};

pub async fn bar(chat: &Chat, view: View) -> Result<Markup> {
    let it = &chat.conversation;
    let mut cancel = None;
    if let Some(row) = chat.active.as_ref().filter(|_| chat.request.may(Role::Operator))
        && pending::cancel(&pending::of_job(&chat.request.app, &row.view).await?).is_none()
    {
        cancel = Some(Action::on(Seen::job(&row.view), format!("jobs/{}/cancel", row.view.job.id)));
    }
    let current = |tab| (view == tab).then_some("page");
    Ok(html! {
        div #chat-bar {
            div.title {
                h1.clip title=(chat.title()) { (chat.title()) }
                span #chat-status role="status" {
                    @match &chat.active { Some(row) => (components::job_status(&row.view)), None => (components::status(it.status)) }
                }
                div.actions { @if let Some(cancel) = cancel { (cancel.button("Cancel", "danger small")) } }
            }
            div.tabs {
                nav aria-label="Views of this conversation" {
                    a href=(chat.address()) aria-current=[current(View::Thread)] { "Messages" }
                    a href=(changes_address(&it.id, None)) aria-current=[current(View::Changes)] { "Changes" }
                }
                @if let Some(changes) = it.changes.as_ref().filter(|it| it.file_count > 0) { span.total { (changes::line_counts(changes.added, changes.removed)) } }
                span #cost { "Cost: " (components::cost(&it.usage)) }
                @if let Some(link) = &it.pull_request { span #pull-request { (changes::pull_request(link)) } }
            }
        }
    })
}

pub async fn dock(chat: &Chat, view: View) -> Result<Markup> {
    let machine = chat.request.app.machines.get(chat.conversation.machine.to_string()).await?;
    let latest = chat.request.app.jobs.get(chat.conversation.latest_turn.clone()).await?;
    let shell = shell_of(&machine.profile.os)[0];
    // A message that is sent from the changes is answered in the thread.
    let then = |action: Action| match view {
        View::Thread => action,
        View::Changes => action.then_open(chat.address()),
    };
    let (action, field) = match &chat.open_turn {
        Some(row) => {
            let input = json!({ "id": row.view.job.id });
            (Action::verb(Seen::job(&row.view), &machine.id, coding::SEND, input), "body.text")
        }
        None => (next_job(&chat.conversation), "job.prompt"),
    };
    let hint = match (view, &chat.open_turn) {
        (View::Changes, _) => "Press a line number to comment",
        (_, Some(_)) => "Add to what it is doing",
        (_, None) => "Say what to do next",
    };
    // One form does both, so that typed text outlasts the end of a turn.
    let reply = html! {
        textarea #message name=(field) rows="1" required aria-label="Message" placeholder=(hint)
            data-missing="Type a message first." data-draft={ "reply-" (chat.conversation.id) } {}
        button.primary { "Send" }
        @if chat.open_turn.is_none() {
            select name="job.permission" aria-label="Permission for the next turn" {
                option value="" { "Same permission" } (components::permissions(None))
            }
        }
    };
    let command = html! {
        input.mono name="job.command" data-as=(shell) required data-missing="Type a command first." aria-label="A command to run in its folder"
            placeholder="cargo test" autocapitalize="none" spellcheck="false";
        button { "Run" }
    };
    Ok(html! {
        div #dock {
            @if view == View::Thread { a #latest.button.small href=(chat.address()) { "Jump to the latest" } }
            @if chat.request.may(Role::Operator) {
                (then(action).id("reply").form("reply", reply))
                details #run-here {
                    summary { "Run a command" }
                    (then(next_job(&chat.conversation)).id("command").form("reply", command))
                    (terminal::shell_button(&machine, Some(&latest.view), "small"))
                }
            } @else {
                p.remark { "You can read this conversation. An operator can reply to it." }
            }
        }
    })
}

/// The action that starts a conversation's next turn or command.
fn next_job(conversation: &ConversationView) -> Action {
    let route = format!("conversations/{}/jobs", conversation.id);
    Action::on(Seen::conversation(conversation), route).with_request_id()
}
