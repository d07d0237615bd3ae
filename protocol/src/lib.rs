//! The wire protocol between `ac-agent` and a console.
//!
//! This crate holds the [`Frame`]s, their two [`Codec`]s, the bodies of the job verbs and of
//! pairing, and the flow control that both ends need ([`Outbox`], [`Inbox`]). It does no I/O and
//! is handed the time. The specification is `README.md`, beside this crate's manifest.
//!
//! ```
//! use ac_protocol::{Codec, Frame, frame::Ack};
//!
//! let frame = Frame::Ack(Ack::new("build-7".parse()?, 4096));
//! let bytes = Codec::Json.encode(&frame)?;
//! assert_eq!(bytes, br#"{"type":"ack","job":"build-7","offset":4096}"#);
//! assert_eq!(Codec::Json.decode(&bytes)?, frame);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

pub mod agents;
mod blob;
pub mod channel;
mod codec;
pub mod coding;
mod fault;
pub mod fetch;
pub mod files;
mod flow;
pub mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod grants;
mod id;
pub mod inputs;
pub mod job;
pub mod limits;
pub mod pairing;
pub mod relay;
pub mod resources;
pub mod signing;
pub mod upgrade;

pub use blob::Blob;
pub use codec::{Codec, CodecError};
pub use fault::{ErrorCode, Fault};
pub use flow::{Inbox, Outbox, Received};
pub use frame::Frame;
pub use grants::Grants;
pub use id::{Id, InvalidId};

/// The link's path, relative to the console's URL.
pub const LINK_PATH: &str = "link";

/// The plugin that stands for the console's own page and command line.
pub const CONSOLE_PLUGIN: &str = "console";

/// The feature of an agent that starts nothing after a request's `deadline`.
pub const DEADLINES: &str = "deadlines";

/// The feature of an agent that refuses a request with side effects whose input has an unknown field.
pub const STRICT_INPUT: &str = "strict_input";

/// Milliseconds since the Unix epoch.
pub type Timestamp = i64;

/// Converts a reading of the wall clock to the protocol's form.
pub fn timestamp(time: std::time::SystemTime) -> Timestamp {
    let elapsed = time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    Timestamp::try_from(elapsed.as_millis()).unwrap_or(Timestamp::MAX)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
