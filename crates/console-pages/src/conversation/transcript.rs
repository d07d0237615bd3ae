//! Reads a stretch of a coding job's log as the entries of a conversation.

use ac_console::services::logs::Logs;
use ac_console_store::{Checkpoint, JobLog, JobRow, Result, reading_logs};
use ac_protocol::{
    coding::{Approval, Decider, Decision, Plan, Report, ToolCall, ToolResult},
    job::Event,
    limits::MAX_EVENT_BYTES,
};

use crate::words;

/// How far back a log is read, one try after another, until there is enough.
const DISTANCES: [u64; 3] = [128 << 10, 512 << 10, MAX_READ_BYTES];
const MAX_READ_BYTES: u64 = 2 << 20;
/// How far past a stretch its tools' results and its decisions are looked for.
const LOOKAHEAD_BYTES: u64 = 128 << 10;

#[derive(Default)]
pub struct Transcript {
    pub entries: Vec<Entry>,
    /// Where in the log it starts.
    pub start: u64,
    /// Where it ends, if the log goes on.
    pub end: Option<u64>,
    /// The model's answers come as text, so a `final` event would repeat one.
    has_model_text: bool,
    /// The last event was full, so its message may go on in the next.
    is_mid_message: bool,
}

pub struct Entry {
    /// The position of its first event.
    pub at: u64,
    pub content: Content,
}

pub enum Content {
    Text(Speaker, String),
    Tool(Tool),
    Plan(Plan),
    Approval(Approval, Option<Decision>),
    Note(String),
}

pub struct Tool {
    pub call: ToolCall,
    /// With its position.
    pub result: Option<(u64, ToolResult)>,
    /// The size of both events.
    pub bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Speaker {
    Person,
    Model,
    Thought,
    Output,
}

impl Transcript {
    /// The last `count` entries that begin before `until`, or before the log's end.
    pub async fn before(
        logs: &Logs,
        row: &JobRow,
        until: Option<u64>,
        count: usize,
    ) -> Result<Self> {
        let length = logs.length(row);
        let until = until.filter(|&until| until < length);
        let end = until.unwrap_or(length);
        let mut read = Self::default();
        for distance in DISTANCES {
            let start = start_before(logs, row, end, distance).await?;
            let file = logs.file(row.seq);
            let limit = length.min(end + LOOKAHEAD_BYTES);
            read = reading_logs(move || Self::read(&file, start, limit, usize::MAX)).await;
            read.entries.retain(|entry| entry.at < end);
            if start == 0 || read.entries.len() > count {
                break;
            }
        }
        if let extra @ 1.. = read.entries.len().saturating_sub(count) {
            read.entries.drain(..extra);
            read.start = read.entries.first().map_or(end, |entry| entry.at);
        }
        Ok(Self { end: until, ..read })
    }

    /// The first `count` entries from a position on.
    pub async fn after(logs: &Logs, row: &JobRow, from: u64, count: usize) -> Self {
        let file = logs.file(row.seq);
        let length = logs.length(row);
        let mut read =
            reading_logs(move || Self::read(&file, from.min(length), length, count)).await;
        if let Some(next) = read.entries.get(count) {
            read.end = Some(next.at);
            read.entries.truncate(count);
        }
        read
    }

    pub fn count_prompts(&self) -> usize {
        let is_prompt = |entry: &&Entry| matches!(entry.content, Content::Text(Speaker::Person, _));
        self.entries.iter().filter(is_prompt).count()
    }

    /// Stops early once it has more than `count` entries, or has read as much as a page can need.
    fn read(file: &JobLog, start: u64, limit: u64, count: usize) -> Self {
        let mut read = Self { start, ..Self::default() };
        let mut position = start;
        while position < limit {
            if read.entries.len() > count || position - start > 2 * MAX_READ_BYTES {
                read.end = Some(position);
                break;
            }
            let batch = file.read(position, limit);
            let mut place = Checkpoint { cursor: position, ..Checkpoint::default() };
            for event in &batch.events {
                read.add(place.cursor, event);
                place.advance(event);
            }
            position = batch.end;
        }
        read
    }

    fn add(&mut self, at: u64, event: &Event) {
        let kind = event.kind.as_str();
        let text = || String::from_utf8_lossy(&event.data).into_owned();
        let content = match kind {
            Event::NOTICE | Event::GAP => Content::Note(words::sentences(&text())),
            Event::STDOUT | Event::STDERR => Content::Text(Speaker::Output, text()),
            "prompt" => Content::Text(Speaker::Person, text()),
            "reasoning" => Content::Text(Speaker::Thought, text()),
            "text" => Content::Text(Speaker::Model, text()),
            "final" if !self.has_model_text => Content::Text(Speaker::Model, text()),
            "final" | "usage" | "unknown" => return,
            _ => match Report::from_event(kind, &event.data) {
                Some(Report::ToolCall(call)) => {
                    Content::Tool(Tool { call, result: None, bytes: event.data.len() })
                }
                Some(Report::ToolResult(result)) => {
                    return self.add_result(at, result, event.data.len());
                }
                Some(Report::Plan(plan)) => Content::Plan(plan),
                Some(Report::Approval(approval)) => Content::Approval(approval, None),
                Some(Report::Decision(decision)) => return self.add_decision(decision),
                Some(Report::Retry(retry)) => {
                    Content::Note(format!("{} It will try again.", words::sentences(&retry.cause)))
                }
                _ => return,
            },
        };
        self.has_model_text |= kind == "text";
        let goes_on = self.is_mid_message || !matches!(kind, "prompt" | "final");
        // An event ends early so as not to split a character.
        self.is_mid_message = event.data.len() > MAX_EVENT_BYTES - char::MAX_LEN_UTF8;
        match (self.entries.last_mut().map(|entry| &mut entry.content), content) {
            (Some(Content::Text(last, so_far)), Content::Text(speaker, more))
                if *last == speaker && goes_on =>
            {
                so_far.push_str(&more)
            }
            (Some(Content::Plan(last)), Content::Plan(plan)) => *last = plan,
            (_, content) => self.entries.push(Entry { at, content }),
        }
    }

    fn add_result(&mut self, at: u64, result: ToolResult, bytes: usize) {
        let tool = self.entries.iter_mut().rev().find_map(|entry| match &mut entry.content {
            Content::Tool(tool) if tool.call.id == result.id => Some(tool),
            _ => None,
        });
        if let Some(tool) = tool {
            tool.result = Some((at, result));
            tool.bytes += bytes;
        }
    }

    fn add_decision(&mut self, decision: Decision) {
        let is_asked = |entry: &Entry| matches!(&entry.content, Content::Approval(it, _) if it.id == decision.approval);
        let Some(index) = self.entries.iter().rposition(is_asked) else { return };
        if decision.allow && decision.by == Decider::Rule {
            // Nobody was asked, and the tool's call says the rest.
            self.entries.remove(index);
        } else if let Content::Approval(_, slot) = &mut self.entries[index].content {
            *slot = Some(decision);
        }
    }
}

/// Those of the approvals that a job waits on which its log has. Only there do they have their input.
pub async fn whole_approvals(logs: &Logs, row: &JobRow) -> Result<Vec<Approval>> {
    let undecided = logs.outline(row).await?.approvals;
    let mut found = Vec::new();
    for listed in crate::job::approvals::waiting(&row.view) {
        if let Some(at) = undecided.position_of(&listed.id)
            && let Some(Report::Approval(approval)) = report_at(logs, row, at).await
        {
            found.push(approval);
        }
    }
    Ok(found)
}

/// The report at a position that an [`Entry`] or the log's outline has given.
pub async fn report_at(logs: &Logs, row: &JobRow, at: u64) -> Option<Report> {
    let file = logs.file(row.seq);
    let length = Some(logs.length(row)).filter(|&length| at < length)?;
    let event = reading_logs(move || file.read(at, length)).await.events.into_iter().next()?;
    Report::from_event(event.kind.as_str(), &event.data)
}

async fn start_before(logs: &Logs, row: &JobRow, end: u64, distance: u64) -> Result<u64> {
    if end <= distance { Ok(0) } else { logs.position_before(row, end, distance).await }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn messages(events: &[(&str, &str)]) -> Vec<String> {
        let mut read = Transcript::default();
        for (kind, data) in events {
            read.add(0, &Event::new(kind.parse().unwrap(), data.as_bytes().to_vec().into()));
        }
        let text = |entry: Entry| match entry.content {
            Content::Text(_, text) => Some(text),
            _ => None,
        };
        read.entries.into_iter().filter_map(text).collect()
    }

    #[test]
    fn two_prompts_are_two_messages_unless_the_first_filled_its_event() {
        assert_eq!(messages(&[("prompt", "one"), ("prompt", "two")]), ["one", "two"]);
        let full = "x".repeat(MAX_EVENT_BYTES - 3);
        assert_eq!(messages(&[("prompt", &full), ("prompt", "y")]), [format!("{full}y")]);
    }

    #[test]
    fn an_answer_is_shown_once() {
        let streamed = [("text", "a"), ("text", "b"), ("prompt", "more"), ("final", "ab")];
        assert_eq!(messages(&streamed), ["ab", "more"]);
        assert_eq!(messages(&[("final", "a"), ("final", "b")]), ["a", "b"]);
    }
}
