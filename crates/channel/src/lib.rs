//! Channels and the streams that they carry, for the client, the console, the agent and the
//! supervisor alike. `protocol/README.md` specifies them.
//!
//! ```text
//! client ══ WebSocket ══ console ══ link ══ agent ══ socket ══ supervisor
//! Stream                  relay             relay              Stream
//! ```
//!
//! - A [`Connection`] carries encoded messages over one hop, and a [`Multiplexer`] makes those of a link.
//! - [`relay()`] joins two connections, and keeps nothing.
//! - A [`Stream`] is one end. It keeps what the other end may lack, and sends that over the next connection.
//! - A [`Bridge`] joins a stream to a socket, a pipe or a thread.
//!
//! The only lasting background task is that of each connection over a socket.

mod bridge;
mod connection;
mod ends;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod last_output;
mod multiplexer;
mod relay;
pub mod signing;
mod stream;
mod window;

use ac_protocol::{ErrorCode, Fault};
pub use bridge::Bridge;
pub use connection::{Attachment, Connection};
pub use ends::{Ends, Incoming, Outgoing};
pub use last_output::LastOutput;
pub use multiplexer::Multiplexer;
pub use relay::{Traffic, relay};
pub use stream::{Remainder, Stopped, Stream};

/// A failure of one channel, after which another may work.
pub fn transient(message: impl Into<String>) -> Fault {
    Fault::new(ErrorCode::Busy, message).with(Fault::RETRY, true)
}

/// The failure of a connection that has ended with no word.
pub fn lost() -> Fault {
    transient("the connection was lost")
}

fn violation(message: &str) -> Fault {
    Fault::new(ErrorCode::Protocol, format!("the other end broke the protocol: {message}"))
}
