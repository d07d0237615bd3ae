//! One job: what it is, what it says, and all that can be done with it.

pub mod approvals;
mod changes;
pub mod command;
mod facts;

use ac_console_api::{AuditEntry, ConversationView, JobView, Role, shell_of};
use ac_protocol::{
    Id, coding,
    job::{self, Job, Status},
};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Page, PageRequest,
    actions::{Action, Seen},
    activity::pending,
    components,
    conversation::Conversation,
    conversations, jobs,
    layout::PageQuery,
    log, words,
};

#[derive(Deserialize)]
pub struct Params {
    id: Id,
    /// Show the part of a conversation that ends at this place in its log.
    until: Option<u64>,
}

pub async fn show(
    request: PageRequest,
    PageQuery(Params { id, until }): PageQuery<Params>,
) -> Page {
    let row = request.app.jobs.get(id).await?;
    let view = &row.view;
    let job = &row.view.job;
    let conversation = match job.conversation {
        Some(_) => Some(Conversation::read(&request.app.logs, &row, until).await?),
        None => None,
    };
    let mut whole = None;
    if let Some(id) = view.conversation_id.clone() {
        let details = request.app.conversations.get(&request.session.caller, id).await?;
        let machine = request.app.machines.get(view.machine.to_string()).await?;
        whole = Some((details, shell_of(&machine.profile.os)[0]));
    }
    let thread = whole.as_ref().map(|(details, _)| &details.conversation);
    let input = request.app.jobs.input(&row).await?;
    let actions = pending::of_job(&request.app, view).await?;
    let others = Vec::from_iter(actions.iter().filter(|it| it.what != job::CANCEL).cloned());
    let content = html! {
        // A job that has not been accepted yet can turn out to be a conversation.
        div #job data-pace=[(!job.status.is_final()).then_some("quick")] {
            div.heading {
                h1.label.mono[conversation.is_none()] { (jobs::title(view)) }
                span role="status" { (components::job_status(view)) }
                @if request.may(Role::Operator) { div.actions { (button(view, &actions)) } }
            }
            (facts::notes(view, &actions))
            (pending::section(&others))
            section #facts.card aria-label="Facts" {
                @if let Some(command) = input.as_ref().map(command::as_typed).filter(|it| command::is_long(it)) { (command::render(&command)) }
                (facts::facts(view))
            }
            @if let Some(conversation) = &conversation {
                section #conversation.card.conversation aria-label="Conversation" {
                    div #turns { (conversation.render(&job.id)) }
                    div #waiting { (approvals::render(&request, view, &conversation.approvals, &actions)) }
                    @if request.may(Role::Operator) { (reply(view, thread)) }
                }
            } @else {
                (log::frame(view))
            }
            @if let Some((details, shell)) = &whole { (conversations::overview(&request, details, &job.id, shell)) }
            (changes::section(&request, view, thread))
        }
    };
    request.page("Jobs", &jobs::title(view), content).await
}

/// How a job ended, in a few words.
pub fn result(job: &Job) -> Option<String> {
    let error = job.error.as_ref().filter(|_| job.status != Status::Cancelled);
    let signal = || job.signal.as_ref().map(|it| format!("Killed by {}", it.name));
    error.map(words::refusal).or_else(signal).or(job.exit_code.map(|it| format!("Exit code {it}")))
}

/// Cancel, or Run again once the job has ended.
fn button(view: &JobView, actions: &[AuditEntry]) -> Markup {
    let action = |route: &str| Action::on(Seen::job(view), format!("jobs/{}/{route}", view.job.id));
    html! {
        @if !view.job.status.is_final() {
            @if pending::cancel(actions).is_none() { (action("cancel").button("Cancel", "danger")) }
        // The console has no request for a job that its machine started.
        } @else if view.started_by.is_some() {
            (action("rerun").opens_job().button("Run again", ""))
        }
    }
}

/// The form that sends a follow-up while the job runs, and a continuation afterwards. One form does
/// both, so that typed text survives the job's end.
fn reply(view: &JobView, thread: Option<&ConversationView>) -> Markup {
    let job = &view.job;
    let (action, field, label) = match thread.filter(|_| job.status.is_final()) {
        Some(thread) => (conversations::next_job(thread), "job.prompt", "Continue"),
        None => {
            let send =
                Action::verb(Seen::job(view), &view.machine, coding::SEND, json!({ "id": job.id }));
            (send.done("Sent."), "body.text", "Send")
        }
    };
    let fields = html! {
        textarea name=(field) rows="2" required aria-label="Follow-up" placeholder="Tell it more" {}
        button.primary { (label) }
        @if job.status.is_final() {
            label #next-permission { "Permission for the next turn"
                select name="job.permission" { option value="" { "As in the last turn" } (components::permissions(None)) }
            }
        }
    };
    action.id("reply").form("reply", fields)
}
