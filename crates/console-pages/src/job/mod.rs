//! One job: what it is, what it says, and all that can be done with it.

pub mod approvals;
pub mod artifacts;
pub mod changes;
pub mod command;
pub mod facts;

use ac_console_api::{AuditEntry, JobView, MachineState, Role};
use ac_protocol::{
    Id,
    job::{self, Job, Status},
};
use maud::{Markup, html};
use serde::Deserialize;

use crate::{
    Page, PageRequest,
    actions::{Action, Seen},
    activity::pending,
    components, conversation, inputs, jobs,
    layout::PageQuery,
    log, terminal, words,
};

#[derive(Deserialize)]
pub struct Params {
    id: Id,
}

pub async fn show(request: PageRequest, PageQuery(Params { id }): PageQuery<Params>) -> Page {
    let row = request.app.jobs.get(id).await?;
    let view = &row.view;
    let request = request.about_job(view).await?;
    let job = &row.view.job;
    let input = request.app.jobs.input(&row).await?;
    if view.conversation_id.is_some() && conversation::is_turn(&row, input.as_ref()) {
        return conversation::show_turn(&request, job.id.clone()).await;
    }
    let actions = pending::of_job(&request.app, view).await?;
    let others = Vec::from_iter(actions.iter().filter(|it| it.what != job::CANCEL).cloned());
    let content = html! {
        // A job that has not been accepted yet can turn out to be a conversation.
        div #job data-pace=[(!job.status.is_final()).then_some("quick")] {
            div.heading {
                h1.label.mono { (jobs::title(view)) }
                span role="status" { (components::job_status(view)) }
                @if request.may(Role::Operator) { div.actions { (terminal::way_in(&request, view).await?) (button(view, &actions)) } }
            }
            (facts::notes(view, &actions))
            (pending::section(&others))
            section #facts.card aria-label="Facts" {
                @if let Some(command) = input.as_ref().map(command::as_typed).filter(|it| command::is_long(it)) { (command::render(&command)) }
                (facts::facts(view))
                @if let Some(input) = &input { (inputs::given(input)) }
            }
            (artifacts::section(&request, &row).await?)
            @if job.terminal { p.muted { "This job has a terminal. What is shown and typed there is not kept in its log." } }
            (log::frame(view))
            (changes::section(&request, &row).await?)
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
        // The console has no request for a job that its machine started, and keeps no job's input.
        } @else if view.started_by.is_some() && view.machine_state != Some(MachineState::Revoked) && !view.job.stdin {
            @let opens = if view.job.terminal { Action::opens_terminal } else { Action::opens_job };
            (opens(action("rerun")).button("Run again", ""))
        }
    }
}
