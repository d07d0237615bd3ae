//! A job's events at a terminal. A command's output passes untouched. Of a coding job, what the model
//! says goes to stdout and the rest of the conversation to stderr.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use ac_protocol::{
    Id,
    coding::{Decider, Report},
    job::{Event, Job},
};

use crate::{
    job_summary,
    json_lines::JsonLines,
    note,
    output::{Format, WriteError, one_line},
    stamps::Stamps,
};

const GAP: &str = "gap in the output: ";
/// How many lines of a prompt or of a tool's output are shown.
const SHOWN_LINES: usize = 3;
/// How many approvals are tracked. This is more than can wait at once.
const MAX_REMEMBERED: usize = 64;

#[derive(Default)]
pub struct Viewer {
    /// Prints each event as a line of JSON instead.
    json: Option<JsonLines>,
    /// Present if lines are to have their times.
    stamps: Option<Stamps>,
    /// How many have been shown.
    gaps: u32,
    /// The kind whose text has left a line unfinished.
    open_line: Option<&'static str>,
    follows_prefixed_lines: bool,
    /// The answer that is being given has come as `text`, so its `final` would repeat it.
    has_streamed_answer: bool,
    /// The titles of the approvals that a rule is about to decide.
    auto_decided: BTreeMap<Id, String>,
    undecided: BTreeSet<Id>,
}

impl Viewer {
    /// With a `machine`, each line of JSON names it.
    pub fn new(format: Format, machine: Option<&str>) -> Self {
        Self { json: format.json.then(|| JsonLines::new(machine)), ..Self::default() }
    }

    #[must_use]
    pub fn with_timestamps(self, is_on: bool) -> Self {
        Self { stamps: is_on.then(Stamps::default), ..self }
    }

    pub fn wants_timestamps(&self) -> bool {
        self.stamps.is_some()
    }

    pub fn show(&mut self, kind: &[u8], data: &[u8]) -> Result<(), WriteError> {
        let kind = str::from_utf8(kind).unwrap_or_default();
        if kind == Event::TIME {
            if let Some(stamps) = &mut self.stamps {
                stamps.time = Event::time(kind, data);
                self.json.iter_mut().for_each(|lines| lines.time = stamps.time);
            }
            return Ok(());
        }
        let text = || String::from_utf8_lossy(data);
        self.gaps += u32::from(kind == Event::GAP);
        if let Some(lines) = &mut self.json {
            if [Event::GAP, Event::NOTICE].contains(&kind) {
                note!("{}{}", if kind == Event::GAP { GAP } else { "" }, text());
            }
            return lines.event(kind, data);
        }
        match kind {
            Event::STDOUT => {
                let mut stdout = io::stdout().lock();
                stdout
                    .write_all(&self.stamped(Event::STDOUT, data))
                    .and_then(|()| stdout.flush())?;
            }
            Event::STDERR => io::stderr().write_all(&self.stamped(Event::STDERR, data))?,
            Event::GAP => {
                self.end_line()?;
                note!("{GAP}{}", text());
            }
            Event::NOTICE => {
                self.end_line()?;
                note!("{}", text());
            }
            _ => {
                if let Some(report) = Report::from_event(kind, data) {
                    self.report(report)?;
                }
            }
        }
        Ok(())
    }

    /// Whether an approval has been shown, and its decision has not.
    pub fn has_shown(&self, approval: &Id) -> bool {
        self.undecided.contains(approval)
    }

    /// Says how a job ended and what its output lacks, and gives the code to exit with.
    pub fn finish(&mut self, job: &Job) -> Result<u8, WriteError> {
        self.end_line()?;
        job_summary::print_outcome(job);
        self.print_result(job, job_summary::exit_code(job))
    }

    /// Like [`Self::finish`], for a command that neither waits for the job nor exits with its code.
    pub fn finish_without_waiting(&mut self, job: &Job) -> Result<u8, WriteError> {
        self.end_line()?;
        if !job.status.is_final() {
            note!("job {} is still {}; --follow waits for the rest", job.id, job.status);
        }
        self.print_result(job, 0)
    }

    fn print_result(&mut self, job: &Job, code: u8) -> Result<u8, WriteError> {
        if job.masked {
            note!("secrets were masked in the output, so it is not exactly what the job wrote");
        }
        if self.gaps > 0 {
            note!("the output of job {} is incomplete", job.id);
        }
        let code = if code == 0 && self.gaps > 0 { job_summary::NO_RESULT } else { code };
        if let Some(lines) = &self.json {
            lines.result(job, self.gaps, code)?;
        }
        Ok(code)
    }

    fn end_line(&mut self) -> Result<(), WriteError> {
        self.open_line.take().map_or(Ok(()), |kind| self.write(kind, "\n"))
    }

    fn report(&mut self, report: Report) -> Result<(), WriteError> {
        match report {
            Report::Prompt(text) => {
                self.has_streamed_answer = false;
                self.print_prefixed("> ", &text, SHOWN_LINES)
            }
            Report::Text(text) => {
                self.has_streamed_answer = true;
                self.print_streamed("text", &text)
            }
            Report::Final(_) if self.has_streamed_answer => self.end_line(),
            Report::Final(text) => self.print_streamed("text", &text),
            Report::Reasoning(text) => self.print_streamed("reasoning", &text),
            Report::ToolCall(call) => {
                self.print_prefixed("* ", &one_line(&format!("{} {}", call.name, call.title)), 1)
            }
            Report::ToolResult(result) if result.failed && result.output.trim().is_empty() => {
                self.print_prefixed("  ! ", "failed", 1)
            }
            Report::ToolResult(result) => self.print_prefixed(
                if result.failed { "  ! " } else { "    " },
                &result.output,
                SHOWN_LINES,
            ),
            Report::Plan(plan) => plan.steps.iter().try_for_each(|step| {
                self.print_prefixed(
                    if step.status == "completed" { "  [x] " } else { "  [ ] " },
                    &one_line(&step.text),
                    1,
                )
            }),
            // Nobody should approve what they have seen only the start of.
            Report::Approval(approval) if approval.deadline.is_some() => {
                if self.undecided.len() < MAX_REMEMBERED {
                    self.undecided.insert(approval.id.clone());
                }
                self.print_prefixed(&format!("? {}: ", approval.id), &approval.title, usize::MAX)
            }
            Report::Approval(approval) => {
                if self.auto_decided.len() < MAX_REMEMBERED {
                    self.auto_decided.insert(approval.id, approval.title);
                }
                Ok(())
            }
            Report::Decision(decision) => {
                self.undecided.remove(&decision.approval);
                let title = self.auto_decided.remove(&decision.approval);
                let verdict = match (decision.allow, decision.by) {
                    (true, _) if title.is_some() => return Ok(()),
                    (true, _) => "allowed",
                    (false, Decider::Deadline) => "denied, since nobody answered in time",
                    (false, Decider::Ceiling) => "denied by the job's permission",
                    (false, Decider::Withdrawn) => "withdrawn",
                    (false, _) => "denied",
                };
                let what = title.as_deref().map_or_else(|| decision.approval.to_string(), one_line);
                self.print_prefixed("  ", &format!("{what}: {verdict}"), 1)
            }
            Report::Retry(retry) => {
                self.end_line()?;
                note!("{}; queued for retry {}", retry.cause, retry.number);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// More of a text that comes in pieces.
    fn print_streamed(&mut self, kind: &'static str, text: &str) -> Result<(), WriteError> {
        // Other lines have set it apart already.
        let text = if self.follows_prefixed_lines { text.trim_start_matches('\n') } else { text };
        self.follows_prefixed_lines &= text.is_empty();
        if self.open_line != Some(kind) {
            self.end_line()?;
        }
        if !text.is_empty() {
            self.open_line = (!text.ends_with('\n')).then_some(kind);
        }
        self.write(kind, text)
    }

    fn print_prefixed(&mut self, mark: &str, text: &str, limit: usize) -> Result<(), WriteError> {
        self.follows_prefixed_lines = true;
        self.end_line()?;
        let shorten = |line| if limit == usize::MAX { String::from(line) } else { one_line(line) };
        let mut lines = text.trim().lines();
        let mut shown: String =
            lines.by_ref().take(limit).map(|line| format!("{mark}{}\n", shorten(line))).collect();
        if let more @ 1.. = lines.count() {
            shown += &format!("{mark}… {more} more lines\n");
        }
        self.write("", &shown)
    }

    /// Prints a model's text with its newlines and tabs, and no other control characters.
    fn write(&mut self, kind: &str, text: &str) -> Result<(), WriteError> {
        let text = text
            .replace('\r', "")
            .replace(|c: char| c.is_control() && !"\n\t".contains(c), "\u{fffd}");
        let (mut sink, output): (Box<dyn Write>, _) = match kind {
            "text" => (Box::new(io::stdout()), Event::STDOUT),
            _ => (Box::new(io::stderr()), Event::STDERR),
        };
        Ok(sink.write_all(&self.stamped(output, text.as_bytes())).and_then(|()| sink.flush())?)
    }

    fn stamped<'a>(&mut self, output: &'static str, data: &'a [u8]) -> Cow<'a, [u8]> {
        self.stamps.as_mut().map_or(data.into(), |stamps| stamps.apply(output, data).into())
    }
}
