//! The forms that answer a coding job's approvals and questions.

use ac_console_api::{AuditEntry, JobView, Role};
use ac_console_store::Result;
use ac_protocol::coding::{self, Approval, ApprovalKind};
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::{
    PageRequest,
    actions::{Action, Seen},
    activity::{self, pending},
    components,
    conversation::{
        tool_input::{self, ToolInput},
        transcript,
    },
    markdown,
};

/// How the titles of the runtimes' own edits begin.
const EDIT_TOOLS: [&str; 4] = ["Edit ", "MultiEdit ", "Write ", "edit "];

/// The approvals that a job waits on.
pub fn waiting(view: &JobView) -> impl Iterator<Item = &Approval> {
    view.job.conversation.iter().flat_map(|it| &it.waiting).filter(|_| !view.job.status.is_final())
}

/// `actions` are the job's.
pub async fn render(
    request: &PageRequest,
    view: &JobView,
    actions: &[AuditEntry],
) -> Result<Markup> {
    if waiting(view).next().is_none() {
        return Ok(html! {});
    }
    let row = request.app.jobs.get(view.job.id.clone()).await?;
    let whole = transcript::whole_approvals(&request.app.logs, &row).await?;
    Ok(html! {
        @for listed in waiting(view) {
            // The job's record lacks the input, and may have only the start of the title.
            @let found = whole.iter().find(|it| it.id == listed.id);
            @let approval = found.unwrap_or(listed);
            div.ask.stack id={ "ask-" (view.job.id) "-" (approval.id) } {
                (question(view, approval))
                @if let Some(answer) = pending::answer_to(&approval.id, actions) { (activity::list([answer])) }
                @else if !request.may(Role::Operator) { p.remark { "An operator can answer this." } }
                @else if found.is_none() {
                    p.remark { "The whole request has not reached the console, so it cannot be allowed here yet." }
                    (answer(view, approval, Some(false)).button("Deny", ""))
                }
                @else if approval.kind == ApprovalKind::Question { (answer_forms(view, approval)) }
                @else { (decision_form(view, approval)) }
            }
        }
    })
}

fn question(view: &JobView, approval: &Approval) -> Markup {
    let heading = |text: &str| {
        html! { p.asks { strong { (text) } @if let Some(deadline) = approval.deadline { span.sub { "Denied " (components::relative_time(deadline)) " if nobody answers" } } } }
    };
    html! {
        @match approval.kind {
            ApprovalKind::Question => { (heading("It has a question")) p.question { (approval.title) } }
            ApprovalKind::Plan => { (heading("It wants to carry out this plan")) div.prose { (markdown::render(&approval.title)) } }
            _ => {
                @let input = ToolInput::read(&approval.input);
                @let title = if input.is_empty() { approval.title.clone() } else { tool_input::without_json(&approval.title) };
                @if input.is_edit() {
                    (heading("It wants to make this change"))
                    // Any other tool may do more with its input than the diff shows.
                    @if !EDIT_TOOLS.iter().any(|tool| title.starts_with(tool)) { p.sub { (tool_input::title(&title, &view.job)) } }
                }
                @else { (heading("It wants to run this")) pre { (title) } }
                (input.render(if input.is_edit() { "" } else { &title }, Some(&view.job)))
                @if input.is_cut() { p.note { "This is too long to show whole. Allowing it allows the rest too." } }
            }
        }
    }
}

fn decision_form(view: &JobView, approval: &Approval) -> Markup {
    let fields = html! {
        div.actions {
            button.primary name="body.allow" value="true" { "Allow" }
            button name="body.allow" value="false" { "Deny" }
        }
        details { summary { "Give a reason" } textarea name="body.text" rows="2" aria-label="The reason for a denial" data-submit="[value=false]" {} }
    };
    answer(view, approval, None).form("stack", fields)
}

fn answer_forms(view: &JobView, approval: &Approval) -> Markup {
    let questions = approval.input["questions"].as_array().map(Vec::as_slice).unwrap_or_default();
    let options = match questions {
        [only] if only["multiSelect"] != true && only["multiple"] != true => {
            only["options"].as_array()
        }
        _ => None,
    };
    let choices =
        Vec::from_iter(options.into_iter().flatten().filter(|it| it["label"].is_string()));
    let buttons = html! {
        @for choice in &choices {
            button name="body.text" value=(choice["label"].to_string()) {
                (choice["label"].as_str().unwrap_or_default())
                @if let Some(more) = choice["description"].as_str() { span.sub { (more) } }
            }
        }
    };
    let hint = if questions.len() > 1 { "One line for each question" } else { "Your answer" };
    let fields = html! {
        textarea name="body.text" rows="2" required data-missing="Type an answer, or decline." aria-label="Your answer" placeholder=(hint)
            data-draft={ "answer-" (view.job.id) "-" (approval.id) } {}
        div.actions {
            button.primary name="body.allow" value="true" { "Answer" }
            button name="body.allow" value="false" formnovalidate { "Decline" }
        }
    };
    html! {
        @if !choices.is_empty() { (answer(view, approval, Some(true)).wrap("choices", buttons)) }
        (answer(view, approval, None).form("stack", fields))
    }
}

/// Without `allow`, the button that is pressed gives it.
fn answer(view: &JobView, approval: &Approval, allow: Option<bool>) -> Action {
    let id = &view.job.id;
    let input = json!({ "id": id, "approval": approval.id, "allow": allow.map_or(Value::Null, Value::Bool) });
    Action::verb(Seen::approval(id, &approval.id), &view.machine, coding::ANSWER, input)
}
