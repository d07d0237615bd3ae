//! Channels, which carry a job's input, terminals, copies and forwarded connections.
//!
//! A channel joins one client to one [`Target`] on a machine, and a console only passes its
//! [`Message`]s on. It ends with either of the two connections that it crosses. The *stream* that
//! it carries is kept at both ends, and goes on over the next channel.

mod message;

use std::{num::NonZeroU16, time::Duration};

use derive_new::new;
pub use message::{Control, Message, Resume};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Blob, Id, is_default, signing::Signature};

/// The feature of an agent that has channels, and takes `stdin` and `terminal` in `jobs.start`.
pub const FEATURE: &str = "channels";
/// Stands for both the request's id and its verb in the signature of an [`Opening`].
pub const OPEN: &str = "channel.open";
/// The capability to copy files to and from a machine.
pub const COPY: &str = "agent.files.copy";
/// The capability to connect to a machine's ports.
pub const FORWARD: &str = "agent.net.forward";

/// The bytes in one [`Message::Data`].
pub const MAX_DATA_BYTES: usize = 64 << 10;
/// One encoded message, with its signature.
pub const MAX_MESSAGE_BYTES: usize = MAX_DATA_BYTES + 1024;
/// How far a stream may run ahead of its last [`Control::Ack`].
pub const STREAM_WINDOW: usize = 2 << 20;
/// What each message of a stream adds to the offset besides its data, which bounds their number.
pub const MESSAGE_COST: usize = 64;
/// The channels that may be open on one link.
pub const MAX_OPEN_CHANNELS: usize = 128;
/// How long a machine keeps a terminal's output, or a forwarded connection, for a client that is away.
pub const RESUME_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Opens a channel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ChannelOpen {
    /// New each time.
    pub id: Id,
    /// On whose behalf the console asks.
    pub plugin: Id,
    /// An [`Opening`], as JSON.
    pub body: Blob,
    /// The revision of the grants that the console holds now.
    pub grants_revision: String,
    /// For a machine that trusts keys rather than its console.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<Box<Signature>>,
    /// The person or token that asks, as the console names them. It goes into the audit log.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

/// One message of a channel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct ChannelData {
    /// The number to confirm in a `credit`.
    #[new(default)]
    pub seq: u64,
    /// The channel.
    pub id: Id,
    /// An encoded [`Message`].
    pub data: Blob,
}

/// The sender has no more messages for a channel, and takes none.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct ChannelClose {
    /// The channel.
    pub id: Id,
}

/// What a client asks for when it opens a channel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Opening {
    /// What the channel leads to.
    pub target: Target,
    /// The Ed25519 public key with which the client signs each of its messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Blob>,
}

/// The far end of a channel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Target {
    /// The input of a job that was started with `stdin`.
    Stdin {
        /// The job.
        job: Id,
    },
    /// The terminal of a job that was started with one.
    Terminal {
        /// The job.
        job: Id,
    },
    /// A TCP port on the machine's loopback.
    Forward {
        /// The port.
        port: NonZeroU16,
        /// The job whose loopback is meant.
        #[serde(skip_serializing_if = "Option::is_none")]
        job: Option<Id>,
    },
    /// A file or a folder to copy to the machine.
    Upload {
        /// Where it goes. If that is a folder, it goes inside.
        path: String,
        /// Its name inside such a folder.
        name: String,
    },
    /// A file or a folder to copy from the machine.
    Download {
        /// Where it is.
        path: String,
    },
}

/// The terminal that a job starts in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct TerminalSpec {
    /// Its size until a client gives another.
    #[serde(default)]
    pub size: TerminalSize,
    /// No client is about to attach, so the job does not keep its output for one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub detached: bool,
}

/// A terminal's size in characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TerminalSize {
    /// Its width.
    pub cols: u16,
    /// Its height.
    pub rows: u16,
}

impl Target {
    /// What the plugin's grants and the machine's policy must both hold.
    pub fn capability(&self) -> &'static str {
        match self {
            Self::Stdin { .. } | Self::Terminal { .. } => "agent.exec.command",
            Self::Forward { .. } => FORWARD,
            Self::Upload { .. } | Self::Download { .. } => COPY,
        }
    }

    /// The job that it belongs to.
    pub fn job(&self) -> Option<&Id> {
        match self {
            Self::Stdin { job } | Self::Terminal { job } => Some(job),
            Self::Forward { job, .. } => job.as_ref(),
            Self::Upload { .. } | Self::Download { .. } => None,
        }
    }
}

impl TerminalSize {
    /// The nearest size that a machine takes. It keeps the screen in memory.
    #[must_use]
    pub fn bounded(self) -> Self {
        Self { cols: self.cols.clamp(2, 1000), rows: self.rows.clamp(2, 300) }
    }
}

impl Default for TerminalSize {
    fn default() -> Self {
        Self { cols: 80, rows: 24 }
    }
}
