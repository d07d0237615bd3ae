//! The pseudo-terminal that a job runs in.
//!
//! Whoever starts the job's program makes the terminal, since a sandbox has terminals of its own.
//! Both of its ends then come back to the supervisor over a socket.

use std::{io, process::Command};

use ac_protocol::channel::TerminalSize;

use super::sys::pty as sys;

/// Whether a job can have a terminal on this system.
pub const IS_SUPPORTED: bool = cfg!(unix);

/// The terminal of a command that has yet to start.
pub struct PendingPty(sys::PendingPty);

/// The supervisor's end of a terminal. Dropping it hangs the terminal up.
pub struct Pty(sys::Pty);

impl PendingPty {
    /// Makes the command lead a session in a new terminal, which is all three of its streams.
    pub fn for_command(command: &mut Command, size: TerminalSize) -> io::Result<Self> {
        sys::PendingPty::for_command(command, size).map(Self)
    }

    /// Prepares the command of a sandbox's helper, whose rules ask for a terminal.
    pub fn for_helper(helper: &mut Command) -> io::Result<Self> {
        sys::PendingPty::for_helper(helper).map(Self)
    }

    /// Blocks until the terminal is there, or the helper has failed. Drop the command first.
    pub fn wait(self) -> io::Result<Pty> {
        self.0.wait().map(Pty)
    }
}

impl Pty {
    /// Reads what the programs have written. It is cancel safe.
    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).await
    }

    /// The same, without waiting. It gives 0 if there is nothing.
    pub fn read_now(&self, buffer: &mut [u8]) -> usize {
        self.0.read_now(buffer)
    }

    /// Types some of these keys, and says how many. It is cancel safe.
    pub async fn write(&self, keys: &[u8]) -> io::Result<usize> {
        self.0.write(keys).await
    }

    pub fn resize(&self, size: TerminalSize) -> io::Result<()> {
        self.0.resize(size)
    }
}
