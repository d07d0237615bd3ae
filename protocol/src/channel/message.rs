//! What the two ends of a channel say to each other.

use bytes::Bytes;
use derive_new::new;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MAX_DATA_BYTES, MESSAGE_COST, TerminalSize};
use crate::{Blob, ErrorCode, Fault, Id, is_default};

const DATA: u8 = 0;
const SIGNED: u8 = 1;
const SIGNATURE_BYTES: usize = 64;

/// One message. Its first byte tells the kind: 0 for data, and `{` for JSON.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message {
    /// The next bytes of the stream.
    Data(Bytes),
    /// Anything else.
    Control(Control),
}

/// A message that is not data.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Control {
    /// From the machine, first: it allows the channel.
    Opened {
        /// Random bytes, which each signature on this channel covers.
        challenge: Blob,
    },
    /// From the client and then from the machine: where the other's stream is to go on.
    Resume(Resume),
    /// The sender has passed on what it received before this offset.
    Ack {
        /// The offset.
        offset: u64,
    },
    /// In the stream, from a client: its terminal has a new size.
    Resize(TerminalSize),
    /// In the stream: no data follows.
    End,
    /// The sender gives the stream up. If the error has `retry`, only this channel has failed.
    Close {
        /// Why, unless it is done or detaches.
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<Fault>,
    },
    /// A type from a later version, which is ignored.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// Names a stream, and says how much of it the sender has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Resume {
    /// Chosen by the client, at random.
    pub stream: Id,
    /// The offset up to which the sender has received it.
    pub offset: u64,
    /// The client has had no `resume` for this stream yet, so the machine may begin it.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub first: bool,
    /// The size of the client's terminal.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<TerminalSize>,
}

impl Resume {
    /// Whether it goes on with a stream, which has no id until its first client has come.
    pub fn continues(&self, stream: Option<&Id>) -> bool {
        stream.map_or(self.first, |id| *id == self.stream)
    }
}

impl Message {
    /// Its bytes on the wire.
    pub fn encode(&self) -> Bytes {
        match self {
            Self::Data(data) => [&[DATA], &data[..]].concat().into(),
            Self::Control(control) => serde_json::json!(control).to_string().into(),
        }
    }

    /// Reads a message that has no signature around it.
    pub fn decode(bytes: &Bytes) -> Result<Self, Fault> {
        let malformed = |cause: String| {
            Fault::new(ErrorCode::Protocol, format!("a channel's message is malformed: {cause}"))
        };
        match bytes.split_first() {
            Some((&DATA, data)) if data.len() <= MAX_DATA_BYTES => Ok(Self::Data(bytes.slice(1..))),
            _ => serde_json::from_slice(bytes)
                .map(Self::Control)
                .map_err(|it| malformed(it.to_string())),
        }
    }

    /// What it adds to the stream's offset. `None` for a message that is not part of the stream.
    pub fn cost(&self) -> Option<u64> {
        let data = match self {
            Self::Data(data) => data.len(),
            Self::Control(Control::Resize(_) | Control::End) => 0,
            Self::Control(_) => return None,
        };
        Some((data + MESSAGE_COST) as u64)
    }

    /// What a client signs for a message, which is the `number`th on its channel, from 0.
    pub fn to_sign(challenge: &[u8], number: u64, encoded: &[u8]) -> Vec<u8> {
        [challenge, &number.to_be_bytes(), encoded].concat()
    }

    /// Puts an Ed25519 signature around an encoded message.
    pub fn with_signature(signature: &[u8], encoded: &[u8]) -> Bytes {
        [&[SIGNED], signature, encoded].concat().into()
    }

    /// Takes the signature, if there is one, from around an encoded message.
    pub fn split_signature(bytes: &Bytes) -> (Option<&[u8]>, Bytes) {
        match bytes.get(..=SIGNATURE_BYTES).and_then(<[u8]>::split_first) {
            Some((&SIGNED, signature)) => (Some(signature), bytes.slice(1 + SIGNATURE_BYTES..)),
            _ => (None, bytes.clone()),
        }
    }
}

impl From<Control> for Message {
    fn from(control: Control) -> Self {
        Self::Control(control)
    }
}
