//! Renders a coding job's events as a conversation.

use ac_console_store::{EXPIRED, JobRow, Result};
use ac_os::thread::blocking;
use ac_protocol::{
    Id,
    coding::{Approval, Decider, Decision, Plan, Report, ToolCall, ToolResult},
    job::Event,
};
use maud::{Markup, html};

use crate::markdown;
use ac_console::services::logs::Logs;

/// How much of the log one page shows.
const WINDOW_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Conversation {
    /// Where in the log it starts, and whether that goes on after it.
    start: u64,
    has_later: bool,
    entries: Vec<Entry>,
    pub approvals: Vec<Approval>,
    /// The answer that is being given has come as text, so its `final` would repeat it.
    has_model_text: bool,
}

enum Entry {
    Text(Speaker, String),
    Tool(ToolCall, Option<ToolResult>),
    Plan(Plan),
    Decision(Decision),
    Note(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Speaker {
    Person,
    Model,
    Thought,
    Output,
}

impl Conversation {
    pub async fn read(logs: &Logs, row: &JobRow, until: Option<u64>) -> Result<Self> {
        let file = logs.file(row.seq);
        let length = logs.length(row);
        let end = match until.filter(|&until| until < length) {
            Some(until) => logs.position_before(row, until, 0).await?,
            None => length,
        };
        let start = if end > WINDOW_BYTES {
            logs.position_before(row, end, WINDOW_BYTES).await?
        } else {
            0
        };
        let mut conversation = Self { start, has_later: end < length, ..Self::default() };
        if row.view.log_expired {
            let answer = row.view.job.conversation.as_ref().and_then(|it| it.answer.clone());
            conversation.entries.extend([
                Entry::Note(EXPIRED.into()),
                Entry::Text(Speaker::Model, answer.unwrap_or_default()),
            ]);
        }
        blocking(move || {
            let mut position = start;
            while position < end {
                let batch = file.read(position, end);
                position = batch.end;
                for event in &batch.events {
                    conversation.add(event);
                }
            }
            Ok(conversation)
        })
        .await
    }

    pub fn render(&self, job: &Id) -> Markup {
        html! {
            @if self.start > 0 { p.remark { a href={ "job?id=" (job) "&until=" (self.start) } { "Earlier in this conversation" } } }
            @if self.entries.is_empty() { p.remark { "Nothing has been said yet." } }
            @for entry in &self.entries { (self.show(entry)) }
            @if self.has_later { p.remark { a href={ "job?id=" (job) } { "The end of this conversation" } } }
        }
    }

    fn add(&mut self, event: &Event) {
        let kind = event.kind.as_str();
        let text = || String::from_utf8_lossy(&event.data).into_owned();
        let entry = match (kind, Report::from_event(kind, &event.data)) {
            (Event::NOTICE | Event::GAP, _) => Entry::Note(text()),
            (Event::STDOUT | Event::STDERR, _) => Entry::Text(Speaker::Output, text()),
            (_, Some(Report::Prompt(text))) => {
                self.has_model_text = false;
                Entry::Text(Speaker::Person, text)
            }
            (_, Some(Report::Text(text))) => {
                self.has_model_text = true;
                Entry::Text(Speaker::Model, text)
            }
            (_, Some(Report::Final(text))) if !self.has_model_text => {
                Entry::Text(Speaker::Model, text)
            }
            (_, Some(Report::Reasoning(text))) => Entry::Text(Speaker::Thought, text),
            (_, Some(Report::ToolCall(call))) => Entry::Tool(call, None),
            (_, Some(Report::ToolResult(result))) => {
                let call = self
                    .entries
                    .iter_mut()
                    .rfind(|entry| matches!(entry, Entry::Tool(call, _) if call.id == result.id));
                if let Some(Entry::Tool(_, slot)) = call {
                    *slot = Some(result);
                }
                return;
            }
            (_, Some(Report::Plan(plan))) => Entry::Plan(plan),
            (_, Some(Report::Approval(approval))) => return self.approvals.push(approval),
            (_, Some(Report::Decision(it))) if !(it.allow && it.by == Decider::Rule) => {
                Entry::Decision(it)
            }
            (_, Some(Report::Retry(retry))) => {
                Entry::Note(format!("{}; queued for retry {}", retry.cause, retry.number))
            }
            _ => return,
        };
        match (self.entries.last_mut(), entry) {
            (Some(Entry::Text(last, so_far)), Entry::Text(speaker, more)) if *last == speaker => {
                so_far.push_str(&more)
            }
            (_, entry) => self.entries.push(entry),
        }
    }

    fn show(&self, entry: &Entry) -> Markup {
        html! {
            @match entry {
                Entry::Text(Speaker::Person, text) => div.said { span.unseen { "Prompt: " } (text) },
                Entry::Text(Speaker::Model, text) => div.prose { (markdown::render(text)) },
                Entry::Text(Speaker::Thought, text) => details.tool { summary { span.muted { "Thinking" } } div.prose { (markdown::render(text)) } },
                Entry::Text(Speaker::Output, text) => details.tool { summary { span.muted { "Output" } } pre { (text) } },
                Entry::Tool(call, result) => details.tool {
                    summary {
                        strong { (call.name) } code.clip { (call.title) }
                        @if result.as_ref().is_some_and(|it| it.failed) { span.badge.bad { "failed" } }
                    }
                    @if !call.input.is_null() { pre { (format!("{:#}", call.input)) } }
                    @if let Some(result) = result.as_ref().filter(|it| !it.output.is_empty()) { pre { (result.output) } }
                },
                Entry::Plan(plan) => ul.plan aria-label="Plan" {
                    @for step in &plan.steps { li.done[step.status == "completed"] { (step.text) span.unseen { " (" (step.status) ")" } } }
                },
                Entry::Decision(decision) => p.remark {
                    (match (decision.allow, &decision.by) {
                        (true, _) => "Allowed",
                        (_, Decider::Deadline) => "Denied, since nobody answered in time",
                        (_, Decider::Withdrawn) => "No longer asked",
                        _ => "Denied",
                    })
                    @if let Some(asked) = self.approvals.iter().find(|it| it.id == decision.approval) { ": " (format!("{:.160}", asked.title)) }
                    @if let Some(text) = decision.text.as_ref().filter(|_| decision.by != Decider::Deadline) { " — " (text) }
                },
                Entry::Note(text) => p.remark { (text) },
            }
        }
    }
}
