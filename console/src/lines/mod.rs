//! A log as numbered lines, any stretch of which can be read without reading all before it.
//!
//! Standard output and error run together, as on a terminal. A gap or a notice is a line of its own.

mod screen;

pub use screen::{Colour, Span};

use std::{
    collections::VecDeque,
    io,
    ops::{ControlFlow, Range},
    sync::{Arc, Mutex, PoisonError},
};

use ac_protocol::job::Event;
use schemars::JsonSchema;
use serde::Serialize;

use self::screen::Screen;
use crate::{
    blocking,
    error::Result,
    hub::Hub,
    log::{LogFile, Record},
    store::JobRow,
};

/// Between two places from which a log can be read.
const MARK_BYTES: u64 = 128 << 10;
/// A line is ended here, so that none takes long to draw.
const MAX_LINE_BYTES: usize = 256 << 10;
const MAX_INDEXES: usize = 64;
const MAX_MATCHES: usize = 10_000;

/// Those of the logs that were looked at last. Each is made when it is first needed, and grows with its log.
#[derive(Default)]
pub struct Indexes(Mutex<VecDeque<(i64, Arc<Mutex<Index>>)>>);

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
struct Index {
    marks: Vec<Cursor>,
    end: Cursor,
}

/// A place between two records.
#[derive(Debug, Clone, Copy, Default)]
struct Cursor {
    position: u64,
    /// How many lines have ended, and how much there is of the next.
    ended: u64,
    open_bytes: usize,
}

/// Some of a line.
struct Piece<'a> {
    /// From 0.
    line: u64,
    remark: Option<&'static str>,
    bytes: &'a [u8],
    is_last: bool,
}

impl Hub {
    /// How much of a log can be read, which can be more than the database counts yet.
    pub fn log_length(&self, row: &JobRow) -> u64 {
        let written = (!row.view.job.status.is_final())
            .then(|| self.jobs.get(row.view.job.id.clone()).borrow().log_bytes);
        row.mark.log_bytes.max(written.unwrap_or(0))
    }

    /// Gives how many lines there are, and those that `pick` chooses by that, counting from 0.
    pub async fn log_lines(
        &self,
        row: &JobRow,
        pick: impl FnOnce(u64) -> Range<u64> + Send + 'static,
    ) -> Result<(u64, Vec<Line>)> {
        self.with_index(row, move |index, file| {
            let count = index.end.ended + u64::from(index.end.open_bytes > 0);
            let (wanted, mut lines) = (pick(count), Vec::new());
            // From a mark before the line, in order to have its start and the colour that it begins in.
            let from =
                index.marks[..index.marks.partition_point(|mark| mark.ended < wanted.start)].last();
            draw(
                file,
                from.copied().unwrap_or_default(),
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
            )?;
            Ok((count, lines))
        })
        .await
    }

    /// The start of a record that is about this far before a position.
    pub async fn log_position_before(
        &self,
        row: &JobRow,
        position: u64,
        distance: u64,
    ) -> Result<u64> {
        self.with_index(row, move |index, _| {
            let far_enough = index
                .marks
                .partition_point(|mark| mark.position.saturating_add(distance) <= position);
            Ok(index.marks[..far_enough].last().map_or(0, |mark| mark.position))
        })
        .await
    }

    /// Looks at each line as it is shown.
    pub async fn search_log(&self, row: &JobRow, text: String) -> Result<Matches> {
        let (file, length, wanted) =
            (self.log_file(row), self.log_length(row), text.to_lowercase());
        blocking(move || {
            let mut matches = Matches { lines: Vec::new(), more: false };
            draw(
                &file,
                Cursor::default(),
                if wanted.is_empty() { 0 } else { length },
                |number, _, screen| {
                    if screen.holds(&wanted) {
                        matches.more = matches.lines.len() == MAX_MATCHES;
                        matches.lines.extend((!matches.more).then_some(number + 1));
                    }
                    if matches.more { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                },
            )?;
            Ok(matches)
        })
        .await
    }

    async fn with_index<T: Send + 'static>(
        &self,
        row: &JobRow,
        work: impl FnOnce(&Index, &LogFile) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (index, file, length) =
            (self.indexes.of(row.seq), self.log_file(row), self.log_length(row));
        blocking(move || {
            let mut index = index.lock().unwrap_or_else(PoisonError::into_inner);
            index.extend(&file, length)?;
            Ok(work(&index, &file)?)
        })
        .await
    }
}

impl Indexes {
    fn of(&self, job: i64) -> Arc<Mutex<Index>> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = all.iter().position(|(seq, _)| *seq == job).and_then(|place| all.remove(place));
        let index = known.map(|(_, index)| index).unwrap_or_default();
        all.truncate(MAX_INDEXES - 1);
        all.push_front((job, index.clone()));
        index
    }
}

impl Index {
    fn extend(&mut self, file: &LogFile, length: u64) -> io::Result<()> {
        // What was written and not recorded can be taken back, and come again in other pieces.
        if length < self.end.position {
            *self = Self::default();
        }
        while self.end.position < length {
            for record in Record::split(file.read(self.end.position, length)?) {
                self.end.pass(&record, |_| {});
                if self.end.position
                    >= self.marks.last().map_or(0, |mark| mark.position) + MARK_BYTES
                {
                    self.marks.push(self.end);
                }
            }
        }
        Ok(())
    }
}

impl Cursor {
    fn pass(&mut self, record: &Record, mut take: impl FnMut(Piece)) {
        self.position += record.len() as u64;
        let mut give = |this: &mut Self, remark, bytes: &[u8], is_last| {
            take(Piece { line: this.ended, remark, bytes, is_last });
            (this.ended, this.open_bytes) = if is_last {
                (this.ended + 1, 0)
            } else {
                (this.ended, this.open_bytes + bytes.len())
            };
        };
        if let Some(kind) = [Event::GAP, Event::NOTICE].into_iter().find(|kind| record.is(kind)) {
            if self.open_bytes > 0 {
                give(self, None, &[], true);
            }
            give(self, Some(kind), &record.data, true);
        } else if record.is(Event::STDOUT) || record.is(Event::STDERR) {
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &record.data) {
                give(self, None, &record.data[std::mem::replace(&mut start, end + 1)..end], true);
            }
            let rest = &record.data[start..];
            if !rest.is_empty() {
                give(self, None, rest, self.open_bytes + rest.len() >= MAX_LINE_BYTES);
            }
        }
    }
}

/// Draws each line from a place on, the unfinished last one too, until `look` has seen enough.
fn draw(
    file: &LogFile,
    mut at: Cursor,
    length: u64,
    mut look: impl FnMut(u64, Option<&'static str>, &Screen) -> ControlFlow<()>,
) -> io::Result<()> {
    let (mut screen, mut flow) = (Screen::default(), ControlFlow::Continue(()));
    while at.position < length && flow.is_continue() {
        for record in Record::split(file.read(at.position, length)?) {
            at.pass(&record, |Piece { line, remark, bytes, is_last }| {
                if flow.is_continue() {
                    screen.write(bytes);
                    if is_last {
                        flow = look(line, remark, &screen);
                        screen.next_line();
                    }
                }
            });
        }
    }
    if at.open_bytes > 0 && flow.is_continue() {
        let _ = look(at.ended, None, &screen);
    }
    Ok(())
}
