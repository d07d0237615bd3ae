//! Draws a log's lines with `avt`, the terminal emulator of asciinema.
//!
//! Each output has a terminal with one row for every line that its cursor can reach. [`Layout`]
//! chooses the row, and the terminal does all that happens within it.
//!
//! [`Layout`]: super::layout::Layout

use std::{collections::VecDeque, ops::Range};

use ac_protocol::Timestamp;
pub use avt::{Color, Pen};
use avt::{
    Parser, Terminal,
    ansi::{EdScope, ElScope, Function, ParserState},
};

use super::layout::{REACH, Remark, Sink, TERMINATOR};

/// Text past this column is kept, but cannot be overwritten in part.
const COLUMNS: usize = 500;
/// A cell past those, and past the half of a wide character, where the current pen is read.
const PROBE_COLUMN: usize = COLUMNS + 2;

#[derive(Debug, Default, PartialEq)]
pub struct Line {
    /// From 1.
    pub number: u64,
    /// When it was begun, by its machine's clock.
    pub time: Option<Timestamp>,
    pub remark: Option<Remark>,
    /// Standard output is 0, and standard error 1.
    pub output: usize,
    /// It is the rest of that output's last line, which was ended early.
    pub is_continuation: bool,
    pub text: String,
    /// Each pen, with the place in `text` from which it is used.
    pub pens: Vec<(usize, Pen)>,
}

/// Hands each wanted line to `visit`, in order, once it can no longer change.
pub struct Renderer<F> {
    /// Sorted.
    wanted: Vec<Range<u64>>,
    screens: [Screen; 2],
    unsettled: VecDeque<Row>,
    /// The output and the line of the latest [`Sink::continue_in`].
    continuation: Option<(usize, u64)>,
    visit: F,
}

struct Screen {
    parser: Parser,
    terminal: Terminal,
    /// The first bytes of a character whose rest is in the next event.
    partial: Vec<u8>,
}

#[derive(Default)]
struct Row {
    /// How many of its cells have been written.
    width: usize,
    /// With only the text that is past `COLUMNS`.
    line: Line,
}

impl Line {
    fn push(&mut self, text: &str, pen: Pen) {
        if self.pens.last().is_none_or(|last| last.1 != pen) {
            self.pens.push((self.text.len(), pen));
        }
        self.text.push_str(text);
    }

    fn clear(&mut self) {
        self.text.clear();
        self.pens.clear();
    }
}

impl<F: FnMut(Line)> Renderer<F> {
    pub fn new(wanted: Vec<Range<u64>>, visit: F) -> Self {
        Self {
            wanted,
            screens: [Screen::new(), Screen::new()],
            unsettled: VecDeque::new(),
            continuation: None,
            visit,
        }
    }

    /// Hands over the lines before this one.
    pub fn settle_before(&mut self, number: u64) {
        while self.unsettled.front().is_some_and(|row| row.line.number < number)
            && let Some(row) = self.unsettled.pop_front()
        {
            (self.visit)(self.screens[row.line.output].read(row));
        }
    }

    /// Hands over every line, and forgets the colours, so that it can go on at another place.
    pub fn finish(&mut self) {
        self.settle_before(u64::MAX);
        for screen in &mut self.screens {
            screen.write(None, b"\x18\x1b[m\n");
        }
    }

    fn add(&mut self, row: Row) -> bool {
        let number = row.line.number;
        self.settle_before((number + 1).saturating_sub(REACH));
        let is_wanted = self.next_wanted(number) == number;
        if is_wanted {
            self.unsettled.push_back(row);
        }
        is_wanted
    }
}

impl<F: FnMut(Line)> Sink for Renderer<F> {
    fn next_wanted(&self, line: u64) -> u64 {
        let next = self.wanted.get(self.wanted.partition_point(|range| range.end <= line));
        next.map_or(u64::MAX, |range| range.start.max(line))
    }

    fn start(&mut self, output: usize, number: u64, time: Option<Timestamp>) {
        let is_continuation = self.continuation == Some((output, number));
        let line = Line { number, time, output, is_continuation, ..Line::default() };
        // The terminal's row still holds an earlier line.
        if self.add(Row { width: COLUMNS, line }) {
            self.erase(output, number);
        }
    }

    fn continue_in(&mut self, output: usize, line: u64) {
        self.continuation = Some((output, line));
    }

    fn write(&mut self, output: usize, line: Option<u64>, bytes: &[u8]) {
        self.screens[output].write(line.and_then(|line| find(&mut self.unsettled, line)), bytes);
    }

    fn erase(&mut self, output: usize, line: u64) {
        // Three bytes erase every line in reach, so doing that again must be cheap.
        let is_written = |row: &&mut Row| row.width > 0 || !row.line.text.is_empty();
        if let Some(row) = find(&mut self.unsettled, line).filter(is_written) {
            let screen = &mut self.screens[output];
            screen.go_to(line);
            screen.execute(Some(row), Function::El(ElScope::All));
        }
    }

    fn remark(&mut self, number: u64, remark: Remark, text: &[u8], time: Option<Timestamp>) {
        let mut line = Line { number, time, remark: Some(remark), ..Line::default() };
        let text = String::from_utf8_lossy(text).replace(char::is_control, " ");
        line.push(text.trim_end(), Pen::default());
        self.add(Row { line, ..Row::default() });
    }
}

impl Screen {
    fn new() -> Self {
        let terminal = Terminal::new(PROBE_COLUMN + 2, REACH as usize).expect("neither size is 0");
        Self { parser: Parser::new(), terminal, partial: Vec::new() }
    }

    fn write(&mut self, mut row: Option<&mut Row>, bytes: &[u8]) {
        if let Some(row) = &row {
            self.go_to(row.line.number);
        }
        let mut joined = std::mem::take(&mut self.partial);
        joined.extend(bytes);
        let mut parser = std::mem::take(&mut self.parser);
        let mut chunks = joined.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            parser.feed(chunk.valid()).for_each(|it| self.execute(row.as_deref_mut(), it));
            let ends_text = chunk.invalid() == [TERMINATOR] && parser.state != ParserState::Ground;
            let mut replacement = "";
            match str::from_utf8(chunk.invalid()) {
                Ok(_) => {}
                Err(error) if error.error_len().is_none() && chunks.peek().is_none() => {
                    self.partial = chunk.invalid().into();
                }
                Err(_) if ends_text => replacement = "\u{9c}",
                Err(_) => replacement = "\u{fffd}",
            }
            parser.feed(replacement).for_each(|it| self.execute(row.as_deref_mut(), it));
        }
        // An unfinished sequence ends with its line, or it could hide the rest of the log.
        if parser.state == ParserState::Ground || !bytes.ends_with(b"\n") {
            self.parser = parser;
        } else {
            self.terminal.execute(Function::Cr);
        }
    }

    /// Does the part of a function that stays within a row.
    fn execute(&mut self, row: Option<&mut Row>, function: Function) {
        use Function::*;
        let column = self.column();
        match (function, row) {
            (Print(text), Some(row)) => self.print(row, &text),
            (Ht, Some(row)) if column >= COLUMNS => self.print(row, "\t"),
            (Lf | Cnl(_) | Cpl(_), _) => self.terminal.execute(Cr),
            (Cup(_, column), _) => self.terminal.execute(Cha(column)),
            (Ris, _) => self.terminal.execute([Decstr, Cr]),
            (Rep(count), Some(row)) if column > 0 => self.repeat(row, count.max(1)),
            (Ed(EdScope::Below) | El(ElScope::ToRight), Some(row)) if column < COLUMNS => {
                self.terminal.execute(El(ElScope::ToRight));
                row.width = row.width.min(column);
                row.line.clear();
            }
            (El(ElScope::All), Some(row)) => {
                self.terminal.execute(El(ElScope::All));
                row.width = 0;
                row.line.clear();
            }
            (Ich(count), Some(row)) => {
                self.terminal.execute(Ich(count));
                row.width += usize::from(count.max(1));
            }
            (edit @ (El(ElScope::ToLeft) | Ech(_) | Dch(_)), Some(_)) => {
                self.terminal.execute(edit);
            }
            (restore @ (Decrc | Scorc), row) => {
                self.terminal.execute(restore);
                if let Some(row) = row {
                    self.go_to(row.line.number);
                }
            }
            (
                other @ (Sgr(_) | Cr | Bs | Ht | Cha(_) | Cuf(_) | Cub(_) | Cht(_) | Cbt(_) | Decsc
                | Scosc | Gzd4(_) | G1d4(_) | Si | So),
                _,
            ) => self.terminal.execute(other),
            _ => {}
        }
    }

    /// Repeats the last character up to the last column, and says how many more were asked for.
    fn repeat(&mut self, row: &mut Row, mut count: u16) {
        while let room @ 1.. = COLUMNS.saturating_sub(self.column())
            && count > 0
        {
            // The character may be a wide one.
            let part = count.min(room.div_ceil(2) as u16);
            self.terminal.execute(Function::Rep(part));
            count -= part;
            self.note_printed(row);
        }
        if count > 0 {
            self.print(row, &format!("[and {count} more]"));
        }
    }

    fn note_printed(&self, row: &mut Row) {
        row.width = row.width.max(self.column());
        if self.column() >= COLUMNS {
            row.line.clear();
        }
    }

    fn print(&mut self, row: &mut Row, mut text: &str) {
        while let room @ 1.. = COLUMNS.saturating_sub(self.column())
            && !text.is_empty()
        {
            // No character takes more columns than bytes.
            let end = (room..text.len()).find(|&at| text.is_char_boundary(at));
            let (fitting, rest) = text.split_at(end.unwrap_or(text.len()));
            self.terminal.execute(Function::Print(fitting.into()));
            self.note_printed(row);
            text = rest;
        }
        if !text.is_empty() {
            let back = Function::Cha(self.column() as u16 + 1);
            let probe = Function::Cha(PROBE_COLUMN as u16 + 1);
            self.terminal.execute([probe, Function::Print(" ".into()), back]);
            row.line.push(text, *self.cells(row.line.number)[PROBE_COLUMN].pen());
        }
    }

    fn read(&self, Row { width, line: rest }: Row) -> Line {
        let mut cells = &self.cells(rest.number)[..width.min(PROBE_COLUMN)];
        while let [others @ .., last] = cells
            && rest.text.is_empty()
            && last.char() == ' '
            && last.pen().background().is_none()
            && !last.pen().is_inverse()
        {
            cells = others;
        }
        let mut line = Line { text: String::new(), pens: Vec::new(), ..rest };
        for run in cells.chunk_by(|a, b| a.pen() == b.pen()) {
            line.push("", *run[0].pen());
            line.text.extend(run.iter().filter(|cell| cell.width() > 0).map(avt::Cell::char));
        }
        let offset = line.text.len();
        line.pens.extend(rest.pens.into_iter().map(|(start, pen)| (offset + start, pen)));
        line.text.push_str(&rest.text);
        line
    }

    fn cells(&self, line: u64) -> &[avt::Cell] {
        self.terminal.screen().row((line % REACH) as usize).expect("it has REACH rows").cells()
    }

    fn column(&self) -> usize {
        self.terminal.cursor().col
    }

    fn go_to(&mut self, line: u64) {
        self.terminal.execute(Function::Vpa((line % REACH) as u16 + 1));
    }
}

fn find(rows: &mut VecDeque<Row>, line: u64) -> Option<&mut Row> {
    let index = rows.binary_search_by_key(&line, |row| row.line.number).ok()?;
    rows.get_mut(index)
}
