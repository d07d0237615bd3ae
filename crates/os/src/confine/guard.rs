//! The decisions that a sandbox leaves to its caller.

use std::{
    fs::File,
    io,
    net::{SocketAddr, TcpStream},
    path::Path,
};

/// Answers for a sandboxed command's calls. It runs in the helper process, outside the sandbox.
pub trait Guard: Sync {
    /// Decides about a change to a path under [`Access::Write`](super::Access::Write).
    fn check(&self, path: &Path, change: Change<'_>) -> Verdict;

    /// Takes the content that [`Verdict::Divert`] has kept from a path.
    fn divert(&self, path: &Path, content: File) -> io::Result<()>;

    /// Decides about a TCP connection. `is_own` says that the peer is an address of this machine.
    fn route(&self, peer: SocketAddr, is_own: bool) -> Route;

    /// Takes the other end of a connection that got [`Route::Relay`]. It must not block.
    fn relay(&self, peer: SocketAddr, stream: TcpStream);

    /// Answers a DNS query. It may block.
    fn resolve(&self, query: &[u8]) -> Option<Vec<u8>>;

    /// The command has tried to reach another program's server on this machine.
    fn refused(&self, peer: SocketAddr);

    fn start_failed(&self, error: StartError);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change<'a> {
    /// Writing a plain file, which need not exist, or changing its attributes.
    Write,
    /// Setting its times.
    Touch,
    MakeFolder,
    /// Making a symbolic link, a pipe or a socket.
    MakeSpecial,
    Remove,
    /// Moving or linking it elsewhere.
    Move,
    /// Moving or linking what is at another path to here.
    From {
        source: &'a Path,
        is_plain_file: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Allow,
    Deny,
    /// The call succeeds, and nothing changes.
    Ignore,
    /// For a rename: the source is removed, and its content goes to [`Guard::divert`].
    Divert,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Connect from the machine's own network.
    Direct,
    /// Connect to the guard, which carries the bytes on.
    Relay,
    /// Connect only to a server of the command's own.
    Loopback,
    Refuse,
}

#[derive(Debug)]
pub enum StartError {
    Sandbox(io::Error),
    Program(io::Error),
}
