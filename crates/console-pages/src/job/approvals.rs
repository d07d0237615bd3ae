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
    json::{items, text},
    markdown, words,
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
    let request = request.about_job(view).await?;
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
                @else { (forms(view, listed, found)) }
            }
        }
    })
}

/// `whole` is the approval with its input, once the console has that.
fn forms(view: &JobView, listed: &Approval, whole: Option<&Approval>) -> Markup {
    match whole {
        None => html! {
            p.remark { "The whole request has not reached the console, so it cannot be allowed here yet." }
            (answer(view, listed, Some(false)).button("Deny", ""))
        },
        Some(approval) if lacks_its_edit(approval) => html! {
            p.note { "Codex has not said what it would change, so this cannot be allowed here. Deny it, and ask for the edit again." }
            (answer(view, listed, Some(false)).button("Deny", ""))
        },
        Some(approval) if approval.kind == ApprovalKind::Question => answer_forms(view, approval),
        Some(approval) => decision_form(view, approval),
    }
}

/// Codex's request only names an item, whose changes the machine adds if it has seen them.
fn lacks_its_edit(Approval { title, input, .. }: &Approval) -> bool {
    let is_edit = title.starts_with("edit ") && input["command"].is_null();
    is_edit && input["itemId"].is_string() && items(&input["changes"]).is_empty()
}

/// Claude Code's name for its shell would read as the command's first word.
fn without_tool<'a>(title: &'a str, approval: &Approval) -> &'a str {
    title.strip_prefix("Bash ").filter(|rest| approval.input["command"] == *rest).unwrap_or(title)
}

fn question(view: &JobView, approval: &Approval) -> Markup {
    let heading = |text: &str| {
        html! { p.asks { strong { (text) } @if let Some(deadline) = approval.deadline { span.sub { "Denied " (components::relative_time(deadline)) " if nobody answers" } } } }
    };
    let input = ToolInput::of(&view.job, &approval.input);
    html! {
        @match approval.kind {
            ApprovalKind::Question => { (heading("It has a question")) p.question { (approval.title) } }
            ApprovalKind::Plan => {
                (heading("It wants to carry out this plan"))
                div.prose { (markdown::render(&approval.title)) }
                // Markdown has more ways to hide text than a page can undo.
                details { summary { "Its exact text" } pre { (words::visible(&approval.title)) } }
                // An ACP agent's title is not its plan.
                (input.render(&approval.title, Some(&view.job)))
            }
            _ if lacks_its_edit(approval) => (heading("It wants to change files")),
            _ => {
                @let title = if input.is_empty() { approval.title.clone() } else { tool_input::without_json(&approval.title) };
                @if input.is_edit() {
                    (heading("It wants to make this change"))
                    // Any other tool may do more with its input than the diff shows.
                    @if !EDIT_TOOLS.iter().any(|tool| title.starts_with(tool)) { p.sub { (tool_input::title(&title, &view.job)) } }
                }
                @else { (heading("It wants to run this")) pre { (words::visible(without_tool(&title, approval))) } }
                (input.render(if input.is_edit() { "" } else { &title }, Some(&view.job)))
            }
        }
    }
}

fn decision_form(view: &JobView, approval: &Approval) -> Markup {
    let title = tool_input::without_json(&approval.title).into();
    let is_cut = [&title, &approval.input].into_iter().any(tool_input::is_cut);
    let fields = html! {
        @if is_cut { p.note { "This is too long to show whole. Allowing it allows the rest too." } }
        div.actions {
            button.primary[!is_cut] name="body.allow" value="true" { @if is_cut { "Allow the unseen part too" } @else { "Allow" } }
            button name="body.allow" value="false" { "Deny" }
        }
        details { summary { "Give a reason" } textarea name="body.text" rows="2" aria-label="The reason for a denial" data-submit="[value=false]" {} }
    };
    answer(view, approval, None).form("stack", fields)
}

/// The options that get buttons: those of a lone question that takes one answer.
fn choices(approval: &Approval) -> Vec<&Value> {
    match items(&approval.input["questions"]) {
        [only] if only["multiSelect"] != true && only["multiple"] != true => {
            items(&only["options"]).iter().filter(|it| it["label"].is_string()).collect()
        }
        _ => Vec::new(),
    }
}

fn answer_forms(view: &JobView, approval: &Approval) -> Markup {
    let choices = choices(approval);
    let buttons = html! {
        @for choice in &choices {
            button name="body.text" value=(choice["label"].to_string()) {
                (text(&choice["label"]))
                @if let Some(more) = choice["description"].as_str() { span.sub { (more) } }
            }
        }
    };
    let hint = match items(&approval.input["questions"]) {
        [_, _, ..] => "One line for each question",
        _ if choices.is_empty() => "Your answer",
        _ => "Or type another answer",
    };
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
    Action::verb_for(Seen::approval(id, &approval.id), view, coding::ANSWER, input)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view() -> JobView {
        let view = json!({
            "id": "j", "plugin": "agent", "status": "running", "createdAt": 0, "machine": "m",
            "machineName": "box", "machineState": "online", "gaps": 0, "logExpired": false,
        });
        serde_json::from_value(view).unwrap()
    }

    fn approval(kind: ApprovalKind, input: Value) -> Approval {
        Approval::new("a1".parse().unwrap(), kind, "Edit f".into(), input)
    }

    fn buttons(listed: &Approval, whole: Option<&Approval>) -> Vec<String> {
        let page = forms(&view(), listed, whole).into_string();
        let label = |rest: &str| rest.split(['<', '>']).nth(1).unwrap().into();
        page.split("<button").skip(1).map(label).collect()
    }

    #[test]
    fn nothing_can_be_allowed_until_the_console_has_its_input() {
        for (kind, expected) in [
            (ApprovalKind::Tool, ["Allow", "Deny"]),
            (ApprovalKind::Plan, ["Allow", "Deny"]),
            (ApprovalKind::Question, ["Answer", "Decline"]),
        ] {
            let listed = approval(kind.clone(), Value::Null);
            assert_eq!(buttons(&listed, None), ["Deny"]);
            assert_eq!(buttons(&listed, Some(&approval(kind, json!({ "a": "b" })))), expected);
        }
    }

    #[test]
    fn a_request_that_the_machine_shortened_has_no_plain_allow() {
        // The two differ only past the cut, so their diff is empty.
        let text = "a… (70000 more bytes)";
        let edit = json!({ "file_path": "f", "old_string": text, "new_string": text });
        for (kind, input) in [
            (ApprovalKind::Tool, edit),
            (ApprovalKind::Tool, json!({ "paths": ["a", "… (9 more items)"] })),
            (ApprovalKind::Tool, json!("(too long, and left out)")),
            (ApprovalKind::Plan, json!({ "plan": text })),
        ] {
            let cut = approval(kind, input);
            assert_eq!(buttons(&cut, Some(&cut)), ["Allow the unseen part too", "Deny"]);
        }
    }

    #[test]
    fn an_edit_that_codex_has_not_shown_cannot_be_allowed() {
        let offered = |input| {
            let mut asked = approval(ApprovalKind::Tool, input);
            asked.title = "edit f".into();
            buttons(&asked, Some(&asked))
        };
        assert_eq!(offered(json!({ "itemId": "3" })), ["Deny"]);
        assert_eq!(offered(json!({ "itemId": "3", "changes": [] })), ["Deny"]);
        let changes = json!([{ "path": "f", "diff": "+a" }]);
        assert_eq!(offered(json!({ "itemId": "3", "changes": changes })), ["Allow", "Deny"]);
        assert_eq!(offered(json!({ "itemId": "3", "command": "edit f" })), ["Allow", "Deny"]);
    }

    #[test]
    fn an_acp_agents_plan_is_shown() {
        let content = json!([{ "type": "content", "content": { "text": "Drop the table" } }]);
        let input = json!({ "options": [], "toolCall": { "content": content } });
        let page = question(&view(), &approval(ApprovalKind::Plan, input)).into_string();
        assert!(page.contains("Drop the table"));
    }
}
