//! Results go to stdout and everything else to stderr. Control characters are replaced, so that
//! text from another machine cannot control the terminal.

use std::{
    io::{self, IsTerminal, Write},
    sync::{Mutex, MutexGuard, PoisonError},
};

pub use ac_os::rfc3339 as time;
use anyhow::Result;
use clap::Args;
use serde::Serialize;

/// Prints a line of the result.
#[macro_export]
macro_rules! out {
    ($($format:tt)*) => { $crate::output::line(&$crate::output::sanitize(&format!($($format)*))) };
}

/// Tells the person at the terminal something that is not the result.
#[macro_export]
macro_rules! note {
    ($($format:tt)*) => { $crate::output::note(&format!($($format)*)) };
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write the output")]
pub struct WriteError(#[from] pub io::Error);

impl WriteError {
    /// The reader has left, as `head` does when it has seen enough.
    pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
        error.downcast_ref().is_some_and(|Self(cause)| cause.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Format {
    /// Prints the value as JSON, or else as `for_people` does.
    pub fn print<T: Serialize>(
        self,
        value: &T,
        for_people: impl FnOnce(&T) -> Result<()>,
    ) -> Result<()> {
        if self.json { json(value) } else { for_people(value) }
    }
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(&serde_json::to_string_pretty(value)?)
}

pub fn line(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}").map_err(WriteError)?)
}

pub fn note(text: &str) {
    if let Some(held) = &mut *held_notes() {
        held.retain(|earlier| earlier != text);
        held.push(text.into());
        held.drain(..held.len().saturating_sub(MAX_HELD_NOTES));
        return;
    }
    let _ = io::stderr().write_all(format!("ac-agent: {}\n", sanitize(text)).as_bytes());
}

/// For what will no longer be true when held notes are shown.
pub fn passing_note(text: &str) {
    if held_notes().is_none() {
        note(text);
    }
}

/// While this lives, another program has the screen, and notes wait until it is dropped.
pub struct HeldNotes(());

const MAX_HELD_NOTES: usize = 100;

impl HeldNotes {
    pub fn begin() -> Self {
        held_notes().get_or_insert_default();
        Self(())
    }
}

impl Drop for HeldNotes {
    fn drop(&mut self) {
        let held = held_notes().take();
        held.iter().flatten().for_each(|text| note(text));
    }
}

fn held_notes() -> MutexGuard<'static, Option<Vec<String>>> {
    static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Prints rows in aligned columns. A column with nothing in it takes no room.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max());
    rows.iter().try_for_each(|row| {
        let cells = row
            .iter()
            .zip(widths)
            .filter(|(_, width)| *width != Some(0))
            .map(|(cell, width)| format!("{cell:0$}  ", width.unwrap_or(0).min(MAX_COLUMN)));
        out!("{}", cells.collect::<String>().trim_end())
    })
}

pub fn table_with_headings<const N: usize>(
    heads: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    table([heads.map(String::from)].into_iter().chain(rows))
}

/// One long cell should not push every other row off the screen.
const MAX_COLUMN: usize = 48;

/// Replaces the control characters that could command a terminal.
pub fn sanitize(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

/// The start of a text, to stand in a line of a listing.
pub fn one_line(text: &str) -> String {
    const MAX_CHARS: usize = 160;
    let mut chars =
        text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let mut line: String = chars.by_ref().take(MAX_CHARS).collect();
    if chars.next().is_some() {
        line.push('…');
    }
    line
}

/// Asks the person at the terminal. With nobody there, the answer is no.
pub fn confirm(question: &str) -> bool {
    let mut answer = String::new();
    has_terminal()
        && write!(io::stderr(), "{question} [y/N] ").is_ok()
        && io::stdin().read_line(&mut answer).is_ok()
        && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}

pub fn has_terminal() -> bool {
    io::stdin().is_terminal()
}
