//! Decides which line each byte of a log belongs to, without drawing anything.
//!
//! A line gets its number when it starts, and keeps it. Each line is wholly of standard output or
//! of standard error, and each of the two has a cursor that moves over its own recent lines. A gap
//! or a notice is a line of its own. The state is small, so it is stored at places along a log, and
//! a reader can start from any of them.

use ac_protocol::{Timestamp, job::Event};
use serde::{Deserialize, Serialize};

use super::{
    approvals::Undecided,
    markers::{MAX_MARKER_BYTES, Marker},
};

/// A cursor can go back to this many of the latest lines.
pub const REACH: u64 = u128::BITS as u64;
/// A line can be redrawn for between one and two times this much of the log, since all of that must
/// be read to show it.
const MAX_REDRAW_BYTES: u64 = 1 << 20;
/// A line is ended after the event that makes it this long.
const MAX_LINE_BYTES: usize = 256 << 10;
/// Later headers of sections are ordinary lines.
const MAX_MARKERS: u32 = 2000;
const ESC: u8 = 0x1b;
/// Ends a title, a link or the like.
pub const TERMINATOR: u8 = 0x9c;

/// The state between two events.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// In the log, in bytes.
    pub position: u64,
    /// How many lines have started.
    pub lines: u64,
    /// Standard output and standard error.
    outputs: [Output; 2],
    /// The `position` and `lines` at the last check for lines that are too old to redraw.
    checked: (u64, u64),
    markers: u32,
    #[serde(default)]
    pub approvals: Undecided,
    /// The time of the events that come next. A log from an older agent has none.
    #[serde(default)]
    time: Option<Timestamp>,
}

/// What is done with a log's lines. They are numbered from 1, and outputs from 0.
pub trait Sink {
    /// The first line from `line` on that is wanted. Plain lines before it may be left out.
    fn next_wanted(&self, _line: u64) -> u64 {
        u64::MAX
    }
    fn start(&mut self, _output: usize, _line: u64, _time: Option<Timestamp>) {}
    /// If the output starts this line, that is the rest of its last one, which was ended early.
    fn continue_in(&mut self, _output: usize, _line: u64) {}
    /// Without a line, the bytes print nothing, but may change the colour or the column.
    fn write(&mut self, _output: usize, _line: Option<u64>, _bytes: &[u8]) {}
    fn erase(&mut self, _output: usize, _line: u64) {}
    fn remark(&mut self, _line: u64, _remark: Remark, _text: &[u8], _time: Option<Timestamp>) {}
    fn marker(&mut self, _line: u64, _marker: Marker) {}
}

/// A line that the job did not print.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remark {
    Gap,
    Notice,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Output {
    /// Which lines its cursor can reach. Bit 0 is the log's latest line.
    reachable: u128,
    /// The cursor is on this one of those lines, where 1 is the latest. At 0 it is below them all,
    /// and past their number it is on a line that is out of reach.
    row: u32,
    saved_row: Option<u32>,
    escape: Escape,
    /// Since the last line feed or carriage return.
    line_bytes: usize,
    /// The start of the cursor's line, if that may be a marker.
    prefix: Vec<u8>,
}

/// How far an escape sequence has been read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Escape {
    #[default]
    None,
    Started,
    Intermediate,
    /// A control sequence, with its parameter if it has only a plain one.
    Control(Option<u32>),
    /// A title, a link or the like.
    Text,
    /// In such a text, a character lacks this many bytes.
    Character(u8),
    /// In such a text, after the first byte of what may be an 8-bit control in UTF-8.
    MaybeControl,
}

/// What an escape sequence does to other lines than the cursor's.
enum Motion {
    Up(u32),
    Down(u32),
    /// To a row of the screen. A log has no screen, so it goes on below all that it has.
    Absolute,
    EraseBelow,
    Save,
    Restore,
}

impl Layout {
    /// Moves past an event, to `end`.
    pub fn advance(&mut self, event: &Event, end: u64, sink: &mut impl Sink) {
        self.settle_old_lines();
        match event.kind.as_str() {
            Event::STDOUT => self.write(0, &event.data, sink),
            Event::STDERR => self.write(1, &event.data, sink),
            Event::GAP => self.remark(Remark::Gap, &event.data, sink),
            Event::NOTICE => self.remark(Remark::Notice, &event.data, sink),
            Event::TIME => self.time = Event::time(Event::TIME, &event.data),
            _ => self.approvals.note(event, self.position),
        }
        self.position = end;
    }

    /// No line before this one can change any more.
    pub fn first_unsettled(&self) -> u64 {
        let reachable = self.outputs[0].reachable | self.outputs[1].reachable;
        self.lines + 1 + u64::from(reachable.leading_zeros()) - REACH
    }

    fn settle_old_lines(&mut self) {
        let (position, lines) = self.checked;
        if self.position - position >= MAX_REDRAW_BYTES {
            for output in &mut self.outputs {
                output.reachable &= !shifted(u128::MAX, self.lines - lines);
            }
            self.checked = (self.position, self.lines);
        }
    }

    fn remark(&mut self, remark: Remark, text: &[u8], sink: &mut impl Sink) {
        self.lines += 1;
        for output in &mut self.outputs {
            output.reachable = 0;
            if remark == Remark::Gap {
                output.line_bytes = 0;
            }
        }
        sink.remark(self.lines, remark, text, self.time);
        if remark == Remark::Gap {
            self.mark(self.lines, Marker::Unfold, sink);
        }
    }

    fn write(&mut self, index: usize, bytes: &[u8], sink: &mut impl Sink) {
        let output = &mut self.outputs[index];
        let is_too_long = output.line_bytes >= MAX_LINE_BYTES;
        if is_too_long || output.is_out_of_reach() {
            if output.row == 1 && output.line_bytes > 0 {
                sink.continue_in(index, self.lines + 1);
            }
            if is_too_long {
                output.move_to(0);
            }
            output.line_bytes = 0;
            sink.write(index, None, b"\r");
        }
        output.line_bytes = match memchr::memrchr2(b'\n', b'\r', bytes) {
            Some(at) => bytes.len() - at - 1,
            None => output.line_bytes + bytes.len(),
        };

        // `sink` has been given the bytes before `sent`.
        let mut sent = 0;
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            let output = &mut self.outputs[index];
            if byte != b'\n' && (byte == ESC || output.escape != Escape::None) {
                at += 1;
                if let Some(motion) = output.escape.advance(byte) {
                    sink.write(index, self.line_of(index), &bytes[sent..at]);
                    sent = at;
                    self.apply(index, motion, sink);
                }
                continue;
            }
            let is_new_line = output.row == 0 || output.is_out_of_reach();
            if is_new_line {
                if byte != b'\n' && byte.is_ascii_control() {
                    at += 1;
                    continue;
                }
                output.escape = Escape::None;
                if output.row > 0 {
                    output.start_afresh();
                }
                if sent < at {
                    sink.write(index, None, &bytes[sent..at]);
                }
                let unwanted = sink.next_wanted(self.lines + 1) - self.lines - 1;
                let (count, length) = plain_lines(&bytes[at..], unwanted);
                self.add_lines(index, count.max(1));
                at += length;
                sent = at;
                if count > 0 {
                    sink.write(index, None, b"\r");
                    continue;
                }
                self.outputs[index].row = 1;
                sink.start(index, self.lines, self.time);
            }
            if byte == b'\n' {
                at += 1;
                sink.write(index, self.line_of(index), &bytes[sent..at]);
                sent = at;
                self.line_feed(index, sink);
            } else {
                let rest = &bytes[at..];
                let text = &rest[..memchr::memchr2(b'\n', ESC, rest).unwrap_or(rest.len())];
                let prefix = &mut self.outputs[index].prefix;
                if !prefix.is_empty() || (is_new_line && Marker::can_start_with(byte)) {
                    prefix.extend(text.iter().take(MAX_MARKER_BYTES.saturating_sub(prefix.len())));
                }
                at += text.len();
            }
        }
        if sent < at {
            sink.write(index, self.line_of(index), &bytes[sent..]);
        }
    }

    fn add_lines(&mut self, index: usize, count: u64) {
        self.lines += count;
        for output in &mut self.outputs {
            output.reachable = shifted(output.reachable, count);
        }
        let output = &mut self.outputs[index];
        output.reachable |= !shifted(u128::MAX, count);
        output.saved_row = output.saved_row.map(|row| row.saturating_add(count.min(REACH) as u32));
    }

    fn line_feed(&mut self, index: usize, sink: &mut impl Sink) {
        if let Some(marker) = Marker::parse(&self.outputs[index].prefix)
            && let Some(line) = self.line_of(index)
        {
            self.mark(line, marker, sink);
        }
        let output = &mut self.outputs[index];
        output.escape = Escape::None;
        output.move_to(output.row - 1);
    }

    fn mark(&mut self, line: u64, marker: Marker, sink: &mut impl Sink) {
        if self.markers < MAX_MARKERS {
            self.markers += 1;
            sink.marker(line, marker);
        }
    }

    fn apply(&mut self, index: usize, motion: Motion, sink: &mut impl Sink) {
        // Like a terminal's top row, the log's first line stops the cursor.
        let has_top = self.first_unsettled() == 1;
        let output = &mut self.outputs[index];
        let reach = output.reachable.count_ones();
        let top = if has_top { reach } else { u32::MAX };
        match motion {
            Motion::Up(count) => output.move_to(output.row.saturating_add(count).min(top)),
            Motion::Down(count) => output.move_to(output.row.saturating_sub(count)),
            Motion::Absolute => output.move_to(0),
            Motion::Save => output.saved_row = Some(output.row),
            Motion::Restore => output.move_to(output.saved_row.unwrap_or(output.row)),
            Motion::EraseBelow => {
                let count = output.row.saturating_sub(1) as usize;
                output.row = output.row.min(reach);
                self.lines_of(index).take(count).for_each(|line| sink.erase(index, line));
            }
        }
    }

    fn line_of(&self, index: usize) -> Option<u64> {
        self.lines_of(index).nth(self.outputs[index].row.checked_sub(1)? as usize)
    }

    /// The lines that an output can reach, the latest first.
    fn lines_of(&self, index: usize) -> impl Iterator<Item = u64> {
        let reachable = self.outputs[index].reachable;
        (0..REACH).filter(move |bit| reachable >> bit & 1 == 1).map(|bit| self.lines - bit)
    }
}

impl Output {
    fn move_to(&mut self, row: u32) {
        self.row = row;
        self.prefix.clear();
    }

    fn is_out_of_reach(&self) -> bool {
        self.row > self.reachable.count_ones()
    }

    /// Goes on below all lines. The program thinks that its cursor is elsewhere, so it would
    /// overwrite the wrong ones if it could still reach them.
    fn start_afresh(&mut self) {
        self.saved_row = self.saved_row.map(|row| if row == self.row { 0 } else { u32::MAX });
        self.reachable = 0;
        self.move_to(0);
    }
}

impl Escape {
    fn advance(&mut self, byte: u8) -> Option<Motion> {
        const CANCEL: u8 = 0x18;
        const SUBSTITUTE: u8 = 0x1a;
        let before = *self;
        *self = match (before, byte) {
            (_, ESC) => Self::Started,
            (_, CANCEL | SUBSTITUTE) => Self::None,
            (Self::Text | Self::Character(_) | Self::MaybeControl, _) => before.in_text(byte),
            (_, ..b' ') => before,
            (Self::Started, b'[') => Self::Control(Some(0)),
            (Self::Started, b']' | b'P' | b'X' | b'^' | b'_' | b'k') => Self::Text,
            (Self::Started | Self::Intermediate, b' '..=b'/') => Self::Intermediate,
            (Self::Control(Some(number)), b'0'..=b'9') => {
                Self::Control(Some(number.saturating_mul(10).saturating_add((byte - b'0').into())))
            }
            (Self::Control(_), b' '..=b'?') => Self::Control(None),
            _ => Self::None,
        };
        Some(match (before, byte) {
            (Self::Started, b'M') => Motion::Up(1),
            (Self::Started, b'7') | (Self::Control(Some(0)), b's') => Motion::Save,
            (Self::Started, b'8') | (Self::Control(Some(0)), b'u') => Motion::Restore,
            (Self::Control(Some(count)), b'A' | b'F') => Motion::Up(count.max(1)),
            (Self::Control(Some(count)), b'B' | b'E') => Motion::Down(count.max(1)),
            (Self::Control(Some(0)), b'J') => Motion::EraseBelow,
            (Self::Control(_), b'H' | b'f' | b'd') | (Self::Started, b'c') => Motion::Absolute,
            _ => return None,
        })
    }

    /// The 8-bit terminator ends a text, alone or in UTF-8, but is also a byte of other characters.
    fn in_text(self, byte: u8) -> Self {
        const BELL: u8 = 0x07;
        match (self, byte) {
            (_, BELL) | (Self::Text, TERMINATOR) | (Self::MaybeControl, 0x80..0xa0) => Self::None,
            (Self::Character(left @ 2..), 0x80..0xc0) => Self::Character(left - 1),
            (_, 0xc2) => Self::MaybeControl,
            (_, 0xc3..0xf5) => Self::Character(byte.leading_ones() as u8 - 1),
            _ => Self::Text,
        }
    }
}

/// Counts the leading whole lines, up to `limit`, that have no escape sequence and are no markers.
/// Returns their length too.
fn plain_lines(bytes: &[u8], limit: u64) -> (u64, usize) {
    let mut count = 0;
    let mut length = 0;
    while count < limit
        && let Some(end) = memchr::memchr2(b'\n', ESC, &bytes[length..])
        && bytes[length + end] == b'\n'
        && !Marker::can_start_with(bytes[length])
        && (end == 0 || !bytes[length].is_ascii_control())
    {
        count += 1;
        length += end + 1;
    }
    (count, length)
}

fn shifted(bits: u128, count: u64) -> u128 {
    if count < REACH { bits << count } else { 0 }
}
