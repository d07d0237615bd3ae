use std::{fs::File, io, os::fd::AsRawFd};

use rustix::{
    fs::FileType,
    termios::{self, OptionalActions, Termios},
};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Dropping it restores the terminal's settings.
pub struct SavedMode(Termios);

pub struct Resizes(Signal);

pub struct Hangups(Signal, Signal);

pub fn enter_raw_mode() -> io::Result<SavedMode> {
    let saved = termios::tcgetattr(io::stdin())?;
    let mut raw = saved.clone();
    raw.make_raw();
    termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
    Ok(SavedMode(saved))
}

impl Drop for SavedMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

impl Resizes {
    pub fn listen() -> io::Result<Self> {
        signal(SignalKind::window_change()).map(Self)
    }

    pub async fn recv(&mut self) {
        self.0.recv().await;
    }
}

impl Hangups {
    pub fn listen() -> io::Result<Self> {
        Ok(Self(signal(SignalKind::hangup())?, signal(SignalKind::quit())?))
    }

    pub async fn recv(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}

pub fn has_piped_input() -> bool {
    rustix::fs::fstat(io::stdin()).is_ok_and(|it| match FileType::from_raw_mode(it.st_mode) {
        FileType::RegularFile => it.st_size > 0,
        kind => kind == FileType::Fifo,
    })
}

#[expect(unsafe_code, reason = "std cannot replace a standard stream")]
pub fn close_stdout() {
    // A socket may be stdin too, and then closing one descriptor would not end it.
    let _ = rustix::net::shutdown(io::stdout(), rustix::net::Shutdown::Write);
    if let Ok(null) = File::options().write(true).open(super::files::NULL_DEVICE) {
        // SAFETY: both descriptors are open, and the standard one stays so.
        unsafe { libc::dup2(null.as_raw_fd(), libc::STDOUT_FILENO) };
    }
}
