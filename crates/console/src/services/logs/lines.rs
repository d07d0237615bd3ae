//! A log as numbered lines, any stretch of which can be read without reading all before it.
//!
//! Each line is wholly of standard output or of standard error, and lines are numbered in the order
//! that they end. A gap or a notice is a line of its own.

use std::{
    collections::VecDeque,
    ops::{ControlFlow, Range},
    sync::{Arc, Mutex, PoisonError},
};

use ac_console_store::{JobLog, JobRow, Result};
use ac_os::thread::blocking;
use ac_protocol::job::Event;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Logs,
    screen::{Screen, Span},
};

/// The distance between two positions from which lines can be read.
const SEEK_POINT_BYTES: u64 = 128 << 10;
/// A line is ended here, so that none takes long to draw.
const MAX_LINE_BYTES: usize = 256 << 10;
/// A line is also ended once this much of the log follows its start, since all of that must be read
/// to render it.
const MAX_LINE_SPAN: u64 = 1 << 20;
const MAX_INDEXES: usize = 64;
const MAX_MATCHES: usize = 10_000;

/// The line indexes of the most recently viewed logs. Each is built on first use, and grows with
/// its log.
#[derive(Default)]
pub struct LineIndexes(Mutex<VecDeque<(i64, Arc<Mutex<LineIndex>>)>>);

pub struct Line {
    /// From 1.
    pub number: u64,
    /// The kind of the event, if it is not output.
    pub remark: Option<&'static str>,
    pub spans: Vec<Span>,
}

#[derive(Serialize, JsonSchema)]
pub struct Matches {
    /// Counted from 1.
    pub lines: Vec<u64>,
    /// There are more than these first 10,000.
    pub more: bool,
}

#[derive(Default)]
struct LineIndex {
    seek_points: Vec<Cursor>,
    end: Cursor,
}

/// A position between two events.
#[derive(Debug, Clone, Copy, Default)]
struct Cursor {
    position: u64,
    /// How many lines have ended.
    ended: u64,
    /// The unfinished lines of standard output and of standard error.
    open: [Option<OpenLine>; 2],
}

#[derive(Debug, Clone, Copy)]
struct OpenLine {
    /// The position of the record that it starts in.
    start: u64,
    bytes: usize,
}

/// A part of one line.
struct Fragment<'a> {
    source: Source,
    bytes: &'a [u8],
    /// If the line ends with this: its number, from 0.
    ends: Option<u64>,
}

#[derive(Clone, Copy)]
enum Source {
    /// By its index in a [`Cursor`].
    Output(usize),
    /// By its kind.
    Remark(&'static str),
}

impl Logs {
    /// Returns the number of lines, and the lines in a range. `pick` gets that number and chooses
    /// the range, counting from 0.
    pub async fn lines(
        &self,
        row: &JobRow,
        pick: impl FnOnce(u64) -> Range<u64> + Send + 'static,
    ) -> Result<(u64, Vec<Line>)> {
        self.with_index(row, move |index, file| {
            let count = index.end.ended + index.end.open.iter().flatten().count() as u64;
            let wanted = pick(count);
            let mut lines = Vec::new();
            render_lines(
                file,
                index.seek_point_before(wanted.start),
                index.end.position,
                |number, remark, screen| {
                    if wanted.contains(&number) {
                        lines.push(Line { number: number + 1, remark, spans: screen.spans() });
                    }
                    if number + 1 < wanted.end {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    }
                },
            );
            (count, lines)
        })
        .await
    }

    /// The start of a record that is about this far before a position.
    pub async fn position_before(&self, row: &JobRow, position: u64, distance: u64) -> Result<u64> {
        self.with_index(row, move |index, _| {
            let far_enough = index
                .seek_points
                .partition_point(|point| point.position.saturating_add(distance) <= position);
            index.seek_points[..far_enough].last().map_or(0, |point| point.position)
        })
        .await
    }

    /// Finds the lines whose rendered text contains `text`, in any letter case.
    pub async fn search(&self, row: &JobRow, text: String) -> Result<Matches> {
        let file = self.file(row.seq);
        let length = self.length(row);
        let wanted = text.to_lowercase();
        blocking(move || {
            let mut matches = Matches { lines: Vec::new(), more: false };
            render_lines(
                &file,
                Cursor::default(),
                if wanted.is_empty() { 0 } else { length },
                |number, _, screen| {
                    if screen.contains(&wanted) {
                        matches.more = matches.lines.len() == MAX_MATCHES;
                        if !matches.more {
                            matches.lines.push(number + 1);
                        }
                    }
                    if matches.more { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                },
            );
            Ok(matches)
        })
        .await
    }

    async fn with_index<T: Send + 'static>(
        &self,
        row: &JobRow,
        work: impl FnOnce(&LineIndex, &JobLog) -> T + Send + 'static,
    ) -> Result<T> {
        let index = self.indexes.of(row.seq);
        let file = self.file(row.seq);
        let length = self.length(row);
        blocking(move || {
            let mut index = index.lock().unwrap_or_else(PoisonError::into_inner);
            index.extend(&file, length);
            Ok(work(&index, &file))
        })
        .await
    }
}

impl LineIndexes {
    fn of(&self, job: i64) -> Arc<Mutex<LineIndex>> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = all.iter().position(|(seq, _)| *seq == job).and_then(|place| all.remove(place));
        let index = known.map(|(_, index)| index).unwrap_or_default();
        all.truncate(MAX_INDEXES - 1);
        all.push_front((job, index.clone()));
        index
    }
}

impl LineIndex {
    fn extend(&mut self, log: &JobLog, length: u64) {
        // Uncommitted output can be discarded and arrive again in other pieces, so a shorter log is
        // indexed anew.
        if length < self.end.position {
            *self = Self::default();
        }
        while self.end.position < length {
            for (event, end) in read(log, self.end.position, length) {
                self.end.advance(&event, end, |_| {});
                if end
                    >= self.seek_points.last().map_or(0, |point| point.position) + SEEK_POINT_BYTES
                {
                    self.seek_points.push(self.end);
                }
            }
        }
    }

    /// A seek point before the start of a line and of every later one, early enough to get their
    /// colours right.
    fn seek_point_before(&self, line: u64) -> Cursor {
        let earlier =
            &self.seek_points[..self.seek_points.partition_point(|point| point.ended < line)];
        let Some(last) = earlier.last() else { return Cursor::default() };
        let start =
            last.open.iter().flatten().map(|open| open.start).min().unwrap_or(last.position);
        earlier.iter().rfind(|point| point.position <= start).copied().unwrap_or_default()
    }
}

impl Cursor {
    /// Moves past an event, to `end`.
    fn advance(&mut self, event: &Event, end: u64, mut take: impl FnMut(Fragment)) {
        let remark =
            [Event::GAP, Event::NOTICE].into_iter().find(|kind| *kind == event.kind.as_str());
        for output in 0..self.open.len() {
            if self.open[output]
                .is_some_and(|open| remark.is_some() || self.position - open.start > MAX_LINE_SPAN)
            {
                take(self.end_line(Source::Output(output), &[]));
            }
        }
        if let Some(kind) = remark {
            take(self.end_line(Source::Remark(kind), &event.data));
        } else if let Some(output) =
            [Event::STDOUT, Event::STDERR].iter().position(|kind| *kind == event.kind.as_str())
        {
            let source = Source::Output(output);
            let mut start = 0;
            for line_feed in memchr::memchr_iter(b'\n', &event.data) {
                take(self.end_line(source, &event.data[start..line_feed]));
                start = line_feed + 1;
            }
            if let bytes @ [_, ..] = &event.data[start..] {
                let open =
                    self.open[output].get_or_insert(OpenLine { start: self.position, bytes: 0 });
                open.bytes += bytes.len();
                let is_too_long = open.bytes >= MAX_LINE_BYTES;
                take(if is_too_long {
                    self.end_line(source, bytes)
                } else {
                    Fragment { source, bytes, ends: None }
                });
            }
        }
        self.position = end;
    }

    fn end_line<'a>(&mut self, source: Source, bytes: &'a [u8]) -> Fragment<'a> {
        if let Source::Output(output) = source {
            self.open[output] = None;
        }
        self.ended += 1;
        Fragment { source, bytes, ends: Some(self.ended - 1) }
    }
}

/// Some events, each with the position after it.
fn read(
    log: &JobLog,
    mut position: u64,
    length: u64,
) -> impl Iterator<Item = (Event, u64)> + use<> {
    let batch = log.read(position, length);
    batch.events.into_iter().map(move |event| {
        position =
            if batch.loss.is_some() { batch.end } else { position + ac_log::encoded_len(&event) };
        (event, position)
    })
}

/// Renders each line from a position on, the unfinished ones last, until `visit` breaks.
fn render_lines(
    log: &JobLog,
    mut at: Cursor,
    length: u64,
    mut visit: impl FnMut(u64, Option<&'static str>, &Screen) -> ControlFlow<()>,
) {
    let mut outputs = [Screen::default(), Screen::default()];
    let mut remarks = Screen::default();
    let mut is_done = false;
    let mut show = |Fragment { source, bytes, ends }: Fragment| {
        let (screen, remark) = match source {
            Source::Output(output) => (&mut outputs[output], None),
            Source::Remark(kind) => (&mut remarks, Some(kind)),
        };
        if !is_done {
            screen.write(bytes);
            if let Some(line) = ends {
                is_done = visit(line, remark, screen).is_break();
                screen.next_line();
            }
        }
        is_done
    };
    while at.position < length {
        for (event, end) in read(log, at.position, length) {
            let mut has_seen_enough = false;
            at.advance(&event, end, |fragment| has_seen_enough = show(fragment));
            if has_seen_enough {
                return;
            }
        }
    }
    for output in 0..at.open.len() {
        if at.open[output].is_some() {
            show(at.end_line(Source::Output(output), &[]));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_whole_and_alike_from_wherever_they_are_drawn() {
        let dir = tempfile::tempdir().unwrap();
        let log = JobLog::new(dir.path(), 1);
        let filler = format!("{}\n", "x".repeat(60_000));
        let mut events = vec![Event::stderr("+ ec"), Event::stdout("a\nb")];
        events.extend([Event::stdout("c\n"), Event::stdout(filler.clone())]);
        events.extend(std::iter::repeat_n(Event::stdout(filler), 7));
        events.extend([Event::stderr("ho\nopen"), Event::stdout("last")]);
        log.write(0, &events).unwrap();
        let mut index = LineIndex::default();
        index.extend(&log, log.end());
        assert!(index.seek_points.len() > 1);

        let drawn = |wanted: u64| {
            let mut text = None;
            render_lines(&log, index.seek_point_before(wanted), log.end(), |line, _, screen| {
                text = (line == wanted).then(|| screen.spans().remove(0).text);
                if text.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            text.unwrap()
        };
        assert_eq!([0, 1, 10, 11, 12].map(drawn), ["a", "bc", "+ echo", "last", "open"]);
    }
}
