//! One line of a terminal: colours, carriage returns and erasing. Other control sequences do nothing.

use vte::{Params, Parser, Perform};

/// The rest of a longer line is only in the download.
const MAX_COLUMNS: usize = 4000;
const TAB: usize = 8;

#[derive(Default)]
pub struct Screen {
    parser: Parser,
    row: Row,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Span {
    pub text: String,
    pub style: Style,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Style {
    pub text: Option<Colour>,
    pub background: Option<Colour>,
    pub is_bold: bool,
    pub is_faint: bool,
    pub is_italic: bool,
    pub is_underlined: bool,
}

/// One of the eight: black, red, green, yellow, blue, magenta, cyan and white. Any other colour
/// becomes the nearest of these, so that the page's palette keeps it readable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Colour(pub u8);

#[derive(Default)]
struct Row {
    cells: Vec<(char, Style)>,
    column: usize,
    style: Style,
    is_cut: bool,
}

impl Screen {
    pub fn write(&mut self, bytes: &[u8]) {
        self.parser.advance(&mut self.row, bytes);
    }

    /// Starts a new line. The style carries over, and an unfinished escape sequence does not.
    pub fn next_line(&mut self) {
        const CANCEL: &[u8] = b"\x18";
        self.write(CANCEL);
        self.row.cells.clear();
        self.row.column = 0;
        self.row.is_cut = false;
    }

    pub fn spans(&self) -> Vec<Span> {
        let runs = self.row.cells.chunk_by(|a, b| a.1 == b.1);
        let spans =
            runs.map(|run| Span { text: run.iter().map(|cell| cell.0).collect(), style: run[0].1 });
        let rest = || Span {
            text: " … (the download has the rest)".into(),
            style: Style { is_faint: true, ..Style::default() },
        };
        spans.chain(self.row.is_cut.then(rest)).collect()
    }

    /// Whether the line contains `wanted`, which must be in lower case.
    pub fn contains(&self, wanted: &str) -> bool {
        self.row.cells.iter().map(|cell| cell.0).collect::<String>().to_lowercase().contains(wanted)
    }
}

impl Perform for Row {
    fn print(&mut self, c: char) {
        if self.column >= MAX_COLUMNS {
            self.is_cut = true;
            return;
        }
        if self.cells.len() <= self.column {
            self.cells.resize(self.column + 1, (' ', Style::default()));
        }
        self.cells[self.column] = (c, self.style);
        self.column += 1;
    }

    fn execute(&mut self, control: u8) {
        match control {
            b'\r' => self.column = 0,
            b'\t' => self.column = MAX_COLUMNS.min((self.column / TAB + 1) * TAB),
            0x08 => self.column = self.column.saturating_sub(1),
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, private: &[u8], _: bool, action: char) {
        let first = params.iter().flatten().next().map_or(0, |&number| usize::from(number));
        match (action, first) {
            _ if !private.is_empty() => {}
            ('m', _) => self.style.apply(params.iter().flatten().copied()),
            ('K', 0) => self.cells.truncate(self.column),
            ('K', 1) => self.cells.iter_mut().take(self.column + 1).for_each(|cell| cell.0 = ' '),
            ('K', _) => self.cells.clear(),
            ('G', column) => self.column = MAX_COLUMNS.min(column.saturating_sub(1)),
            ('C', count) => self.column = MAX_COLUMNS.min(self.column + count.max(1)),
            ('D', count) => self.column = self.column.saturating_sub(count.max(1)),
            _ => {}
        }
    }
}

impl Style {
    fn apply(&mut self, mut codes: impl Iterator<Item = u16>) {
        while let Some(code) = codes.next() {
            match code {
                0 => *self = Self::default(),
                1 => self.is_bold = true,
                2 => self.is_faint = true,
                22 => {
                    self.is_bold = false;
                    self.is_faint = false;
                }
                3 | 23 => self.is_italic = code == 3,
                4 | 24 => self.is_underlined = code == 4,
                30..=37 | 90..=97 => self.text = Some(Colour((code % 10) as u8)),
                40..=47 | 100..=107 => self.background = Some(Colour((code % 10) as u8)),
                38 => self.text = Colour::extended(&mut codes),
                48 => self.background = Colour::extended(&mut codes),
                39 => self.text = None,
                49 => self.background = None,
                _ => {}
            }
        }
    }
}

impl Colour {
    fn extended(codes: &mut impl Iterator<Item = u16>) -> Option<Self> {
        let channels = match (codes.next()?, codes.next()?) {
            (5, basic @ 0..16) => return Some(Self(basic as u8 % 8)),
            (5, cube @ 16..232) => [36, 6, 1].map(|place| (cube - 16) / place % 6),
            (2, red) => [red, codes.next()?, codes.next()?],
            _ => return None,
        };
        let [low, high] = [channels.iter().min()?, channels.iter().max()?].map(|&it| u32::from(it));
        let is_lit = |channel: u16| u8::from(2 * u32::from(channel) > low + high);
        (low != high).then(|| {
            Self(is_lit(channels[0]) | is_lit(channels[1]) << 1 | is_lit(channels[2]) << 2)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(screen: &Screen) -> Vec<(String, Option<u8>)> {
        screen.spans().into_iter().map(|span| (span.text, span.style.text.map(|it| it.0))).collect()
    }

    #[test]
    fn a_line_looks_the_same_wherever_it_is_cut() {
        let line =
            "10%\r\x1b[31m55% é\x1b[0m long\r\x1b[38;5;46mdone\x1b[K\x1b]0;title\x07\x1b[m ✓\r"
                .as_bytes();
        for cut in 0..line.len() {
            let mut screen = Screen::default();
            screen.write(&line[..cut]);
            screen.write(&line[cut..]);
            assert_eq!(shown(&screen), [("done".into(), Some(2)), (" ✓".into(), None)], "{cut}");
        }
    }

    #[test]
    fn a_colour_carries_over_to_the_next_line_and_an_open_sequence_does_not() {
        let mut screen = Screen::default();
        screen.write(b"\x1b[1;34mblue\x1b]never ended");
        screen.next_line();
        screen.write(b"still");
        assert_eq!(shown(&screen), [("still".into(), Some(4))]);
    }
}
