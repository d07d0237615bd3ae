//! This process's own terminal and standard streams.

use std::io;

use ac_protocol::channel::TerminalSize;

use super::{host::StopSignals, sys::terminal as sys};

/// While this lives, each key reaches stdin at once, unchanged and with no echo.
pub struct RawMode {
    _saved: sys::SavedMode,
}

/// The changes of the terminal's size.
pub struct Resizes(sys::Resizes);

/// [`StopSignals`], and the signals of a terminal that closes or quits.
pub struct EndSignals(StopSignals, sys::Hangups);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        Ok(Self { _saved: sys::enter_raw_mode()? })
    }
}

impl Resizes {
    pub fn listen() -> io::Result<Self> {
        sys::Resizes::listen().map(Self)
    }

    /// Waits until the size may have changed. It is cancel safe.
    pub async fn recv(&mut self) {
        self.0.recv().await;
    }
}

impl EndSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self(StopSignals::listen()?, sys::Hangups::listen()?))
    }

    pub async fn recv(&mut self) {
        tokio::select! {
            () = self.0.recv() => {}
            () = self.1.recv() => {}
        }
    }
}

/// The terminal's size, or the usual one if there is no terminal.
pub fn size() -> TerminalSize {
    let found = terminal_size::terminal_size();
    found.map(|(width, height)| TerminalSize { cols: width.0, rows: height.0 }).unwrap_or_default()
}

/// Whether stdin is a pipe, or a file with something in it.
pub fn has_piped_input() -> bool {
    sys::has_piped_input()
}

/// Lets the reader of stdout see its end, while this process goes on.
pub fn close_stdout() {
    sys::close_stdout();
}
