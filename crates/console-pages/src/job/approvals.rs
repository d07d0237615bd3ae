//! The forms that answer a coding job's approvals and questions.

use ac_console_api::{AuditEntry, JobView, Role};
use ac_protocol::coding::{self, Approval, ApprovalKind};
use maud::{Markup, html};
use serde_json::json;

use crate::{
    PageRequest,
    actions::{Action, Seen},
    activity::{self, pending},
    components, markdown,
};

/// A title this long may have been truncated in the job's record. It cannot be allowed from a page
/// that lacks the whole text.
const MAYBE_CUT_BYTES: usize = 1000;

/// The approvals that a job waits on.
pub fn waiting(view: &JobView) -> impl Iterator<Item = &Approval> {
    view.job.conversation.iter().flat_map(|it| &it.waiting).filter(|_| !view.job.status.is_final())
}

/// `whole` may have the approvals with their input and nothing cut. `actions` are the job's.
pub fn render(
    request: &PageRequest,
    view: &JobView,
    whole: &[Approval],
    actions: &[AuditEntry],
) -> Markup {
    let id = &view.job.id;
    html! {
        @for approval in waiting(view).map(|it| whole.iter().find(|whole| whole.id == it.id).unwrap_or(it)) {
            div.ask.stack id={ "ask-" (id) "-" (approval.id) } {
                p { strong { @match approval.kind {
                    ApprovalKind::Question => "It has a question",
                    ApprovalKind::Plan => "It wants to carry out this plan",
                    _ => "It wants to run this",
                } } @if let Some(deadline) = approval.deadline { span.sub { " · denied " (components::relative_time(deadline)) } } }
                @if approval.kind == ApprovalKind::Plan { div.prose { (markdown::render(&approval.title)) } } @else { pre { (approval.title) } }
                @if whole.is_empty() { p.sub { a href={ "job?id=" (id) "#waiting" } { "See it in its conversation" } } }
                @if let Some(answer) = pending::answer_to(&approval.id, actions) { (activity::list([answer])) }
                @else if request.may(Role::Operator) && !(whole.is_empty() && approval.title.len() >= MAYBE_CUT_BYTES) { (form(view, approval)) }
            }
        }
    }
}

fn form(view: &JobView, approval: &Approval) -> Markup {
    let id = &view.job.id;
    let is_question = approval.kind == ApprovalKind::Question;
    let fields = html! {
        @if is_question { textarea name="body.text" rows="2" required data-missing="Type an answer, or decline." aria-label="Your answer" placeholder="Your answer" {} }
        div.actions {
            button.primary name="body.allow" value="true" { @if is_question { "Answer" } @else { "Allow" } }
            button name="body.allow" value="false" formnovalidate { @if is_question { "Decline" } @else { "Deny" } }
        }
        @if !is_question { details { summary { "Give a reason" } textarea name="body.text" rows="2" aria-label="The reason for a denial" data-submit="[value=false]" {} } }
    };
    let input = json!({ "id": id, "approval": approval.id });
    Action::verb(Seen::approval(id, &approval.id), &view.machine, coding::ANSWER, input)
        .form("stack", fields)
}
