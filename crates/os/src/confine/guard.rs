//! The decisions that a sandbox leaves to its caller.

use std::{
    io,
    net::{SocketAddr, TcpStream},
    path::{Path, PathBuf},
};

/// With mounts, this leads to the command's own root. Outside the sandbox it leads nowhere, and nor
/// does a link that goes through it.
pub const INNER_ROOT: &str = "/dev/.sandbox";
/// What [`Verdict::SetAside`] adds to a name.
pub const SET_ASIDE_EXTENSION: &str = "disabled";

/// Answers for a sandboxed command's calls. It runs in the helper process, outside the sandbox.
pub trait Guard: Sync {
    /// Decides about a change to a path under [`Access::Write`](super::Access::Write).
    fn check(&self, path: &Path, change: Change<'_>) -> Verdict;

    /// Takes the content that [`Verdict::Review`] has kept from a path, and returns what to write
    /// there, if anything.
    fn review(&self, path: &Path, content: &[u8]) -> io::Result<Option<Vec<u8>>>;

    /// Decides about a TCP connection. `is_own` says that the peer is an address of this machine.
    fn route(&self, peer: SocketAddr, is_own: bool) -> Route;

    /// Takes the other end of a connection that got [`Route::Relay`]. It must not block.
    fn relay(&self, peer: SocketAddr, stream: TcpStream);

    /// Answers a DNS query. It may block.
    fn resolve(&self, query: &[u8]) -> Option<Vec<u8>>;

    /// The command has tried to reach another program's server on this machine.
    fn refused(&self, peer: SocketAddr);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change<'a> {
    /// Writing a plain file, which need not exist, or changing its attributes.
    Write,
    /// Setting its times.
    Touch,
    MakeFolder,
    /// Making a symbolic link with this target.
    MakeLink(&'a Path),
    /// Making a pipe or a socket.
    MakeSpecial,
    Remove,
    /// Moving it elsewhere.
    Move,
    /// Giving it a further name.
    Link,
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
    /// The command cannot write the file itself. What it means to put there goes to
    /// [`Guard::review`].
    Review,
    /// The new entry's name gets [`SET_ASIDE_EXTENSION`]. With mounts, the name that was asked for
    /// becomes a link to it through [`INNER_ROOT`].
    SetAside,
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

/// The path through [`INNER_ROOT`] to an absolute one.
pub fn inner_path(path: &Path) -> PathBuf {
    Path::new(INNER_ROOT).join(path.strip_prefix("/").unwrap_or(path))
}
