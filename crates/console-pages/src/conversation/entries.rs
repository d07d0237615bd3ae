//! Renders one entry of a turn: a message, a folded tool call, a plan or a decision.

use ac_console_store::{Error, JobRow, Result};
use ac_protocol::{
    ErrorCode, Id,
    coding::{Approval, ApprovalKind, Decider, Decision, Report, ToolCall, ToolResult},
};
use maud::{Markup, html};

use super::{
    tool_input::{self, ToolInput},
    transcript::{self, Content, Entry, Speaker, Tool},
};
use crate::{PageRequest, markdown, panels};

/// A larger call is fetched when it is unfolded, so that polling does not carry it.
const MAX_INLINE_BYTES: usize = 1200;
const MAX_SUMMARY_CHARS: usize = 200;

pub fn render(row: &JobRow, Entry { at, content }: &Entry) -> Markup {
    let id = format!("at-{}-{at}", row.view.job.id);
    html! {
        @match content {
            Content::Text(_, text) if text.trim().is_empty() => {}
            Content::Text(Speaker::Person, text) => div.said id=(id) { span.unseen { "Prompt: " } span.words { (text) } },
            Content::Text(Speaker::Model, text) => div.prose id=(id) { (markdown::render(text)) },
            Content::Text(Speaker::Thought, text) => details.tool id=(id) { summary { "Thinking" } div.inside.prose { (markdown::render(text)) } },
            Content::Text(Speaker::Output, text) => details.tool id=(id) { summary { "Output" } div.inside { pre { (text) } } },
            Content::Tool(it) => details.tool id=(id) { (tool(row, *at, it)) },
            Content::Plan(plan) => ul.plan id=(id) aria-label="Plan" {
                @for step in &plan.steps {
                    @let (class, state) = match &*step.status { "completed" => ("done", "done"), "in_progress" => ("begun", "begun"), _ => ("to-do", "to do") };
                    li class=(class) { (step.text) span.unseen { " (" (state) ")" } }
                }
            },
            Content::Approval(approval, Some(decision)) => div.decided id=(id) { (decided(row, approval, decision)) },
            // One that waits is shown with its buttons, at the end of the turn.
            Content::Approval(_, None) => {}
            Content::Note(text) => p.remark id=(id) { (text) },
        }
    }
}

/// The inside of a large tool call. `at` has the positions of the call and of its result.
pub async fn tool_panel(request: &PageRequest, job: &str, at: &str) -> Result<Markup> {
    let gone = || Error::refused(ErrorCode::NotFound, "the console no longer has this");
    let row = request.app.jobs.get(job.parse::<Id>().map_err(|_| gone())?).await?;
    let mut reports = Vec::new();
    for at in at.split('-').take(2).filter_map(|at| at.parse().ok()) {
        reports.extend(transcript::report_at(&request.app.logs, &row, at).await);
    }
    match &reports[..] {
        [Report::ToolCall(call), Report::ToolResult(result)] => {
            Ok(inside(&row, call, Some(result)))
        }
        [Report::ToolCall(call), ..] => Ok(inside(&row, call, None)),
        _ => Err(gone()),
    }
}

fn tool(row: &JobRow, at: u64, Tool { call, result, bytes }: &Tool) -> Markup {
    let title = tool_input::title(&call.title, &row.view.job);
    html! {
        summary {
            strong { (tool_input::name(&call.name)) } code.clip { (format!("{title:.MAX_SUMMARY_CHARS$}")) }
            @if result.as_ref().is_some_and(|(_, it)| it.failed) { span.badge.bad { "failed" } }
        }
        div.inside {
            @if *bytes <= MAX_INLINE_BYTES { (inside(row, call, result.as_ref().map(|(_, it)| it))) } @else if let Some(machine) = &row.view.machine {
                @let at = result.as_ref().map_or(at.to_string(), |(result, _)| format!("{at}-{result}"));
                (panels::frame_at(machine, "tool", row.view.job.id.as_str(), &at))
            }
        }
    }
}

fn inside(row: &JobRow, call: &ToolCall, result: Option<&ToolResult>) -> Markup {
    let input = ToolInput::of(&row.view.job, &call.input);
    html! {
        @if input.is_empty() && !call.title.is_empty() { pre { (call.title) } }
        (input.render("", None))
        @match result {
            Some(it) if !it.output.trim().is_empty() => pre.result tabindex="0" role="group" aria-label="Result" { (it.output) },
            Some(_) => p.remark { "It gave no output." },
            None => p.remark { "There is no result yet." },
        }
    }
}

fn decided(row: &JobRow, approval: &Approval, decision: &Decision) -> Markup {
    let is_question = approval.kind == ApprovalKind::Question;
    let outcome = match (decision.allow, &decision.by) {
        (true, _) if is_question => "Answered",
        (true, _) => "Allowed",
        (_, Decider::Deadline) => "Denied, since nobody answered in time",
        (_, Decider::Withdrawn) => "No longer asked",
        _ if is_question => "Declined",
        _ => "Denied",
    };
    let title = tool_input::title(&approval.title, &row.view.job);
    html! {
        @if approval.kind == ApprovalKind::Plan {
            details.tool { summary { (outcome) ": its plan" } div.inside.prose { (markdown::render(&approval.title)) } }
        } @else if is_question {
            p.question { (title) } p.remark { (outcome) }
        } @else {
            p.remark.clip { span class=(if decision.allow { "good" } else { "bad" }) { (outcome) ": " } (format!("{title:.MAX_SUMMARY_CHARS$}")) }
        }
        @if let Some(text) = decision.text.as_ref().filter(|_| decision.by != Decider::Deadline) {
            @if matches!(decision.by, Decider::Console | Decider::Owner) { div.said { span.words { (text) } } } @else { p.remark { (text) } }
        }
    }
}
