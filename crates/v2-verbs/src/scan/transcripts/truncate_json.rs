//! Makes a JSON line of any length safe to parse as a stream.
//!
//! A streaming parser still holds each key, each wanted string and a byte for each open bracket.

use std::io::{self, BufRead, Cursor, Read};

/// Room for any path, which is the longest of the wanted strings.
pub const MAX_STRING_BYTES: usize = 4096;
const MAX_DEPTH: usize = 4096;

/// Reads one line, with every long string emptied. A line that nests too deeply is cut short.
pub struct TruncatedJson<R> {
    source: R,
    ready: Cursor<Vec<u8>>,
    lexer: Lexer,
    line_has_ended: bool,
}

#[derive(Default)]
struct Lexer {
    state: LexerState,
    /// The open string, up to one byte past the limit.
    string: Vec<u8>,
    depth: usize,
}

#[derive(Default, Clone, Copy)]
enum LexerState {
    #[default]
    Outside,
    InString,
    AfterBackslash,
    TooDeep,
}

impl<R: BufRead> TruncatedJson<R> {
    pub fn new(source: R) -> Self {
        Self { source, ready: Cursor::default(), lexer: Lexer::default(), line_has_ended: false }
    }

    /// Leaves the source at the start of the next line.
    pub fn skip_rest(mut self) -> io::Result<()> {
        if !self.line_has_ended {
            self.source.skip_until(b'\n')?;
        }
        Ok(())
    }
}

impl<R: BufRead> Read for TruncatedJson<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() && !self.line_has_ended {
            let chunk = self.source.fill_buf()?;
            let end = memchr::memchr(b'\n', chunk);
            self.line_has_ended = end.is_some() || chunk.is_empty();
            self.ready.set_position(0);
            self.ready.get_mut().clear();
            self.lexer.feed(&chunk[..end.unwrap_or(chunk.len())], self.ready.get_mut());
            let used = end.map_or(chunk.len(), |end| end + 1);
            self.source.consume(used);
        }
        self.ready.read(buffer)
    }
}

impl Lexer {
    fn feed(&mut self, mut input: &[u8], output: &mut Vec<u8>) {
        while let Some(&byte) = input.first() {
            let mut used = 1;
            match (self.state, byte) {
                (LexerState::TooDeep, _) => return,
                (LexerState::Outside, _) => {
                    output.push(byte);
                    self.step_outside(byte);
                }
                (LexerState::InString, b'"') => {
                    if self.string.len() <= MAX_STRING_BYTES {
                        output.extend(&self.string);
                    }
                    output.push(byte);
                    self.string.clear();
                    self.state = LexerState::Outside;
                }
                (LexerState::InString, b'\\') => self.keep(&[byte], LexerState::AfterBackslash),
                (LexerState::AfterBackslash, _) => self.keep(&[byte], LexerState::InString),
                (LexerState::InString, _) => {
                    used = memchr::memchr2(b'"', b'\\', input).unwrap_or(input.len());
                    self.keep(&input[..used], LexerState::InString);
                }
            }
            input = &input[used..];
        }
    }

    fn step_outside(&mut self, byte: u8) {
        match byte {
            b'"' => self.state = LexerState::InString,
            b'[' | b'{' if self.depth == MAX_DEPTH => self.state = LexerState::TooDeep,
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    fn keep(&mut self, text: &[u8], next: LexerState) {
        let room = MAX_STRING_BYTES + 1 - self.string.len();
        self.string.extend(&text[..text.len().min(room)]);
        self.state = next;
    }
}
