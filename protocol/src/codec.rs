use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    Frame, Id,
    limits::{MAX_FRAME_BYTES, MAX_NESTING},
};

/// How frames become WebSocket messages. The subprotocol chooses it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// Binary messages, with structs as maps.
    #[default]
    MessagePack,
    /// Text messages.
    Json,
}

/// A frame could not be encoded or decoded.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CodecError {
    /// The message has this many bytes, which is past [`MAX_FRAME_BYTES`].
    #[error("a frame of {0} bytes is past the limit of {MAX_FRAME_BYTES}")]
    TooLarge(usize),
    /// The message is not a frame.
    #[error("malformed frame: {0}")]
    Malformed(String),
}

impl Codec {
    /// Every codec, the preferred one first.
    pub const ALL: &[Self] = &[Self::MessagePack, Self::Json];

    /// The codec's name in `Sec-WebSocket-Protocol`.
    pub fn subprotocol(self) -> &'static str {
        match self {
            Self::MessagePack => "ac.v1.msgpack",
            Self::Json => "ac.v1.json",
        }
    }

    /// The codec that a subprotocol names.
    pub fn from_subprotocol(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|codec| codec.subprotocol() == name)
    }

    /// Whether frames travel as text messages rather than binary ones.
    pub fn is_text(self) -> bool {
        self == Self::Json
    }

    /// Turns a frame into one message.
    pub fn encode(self, frame: &Frame) -> Result<Vec<u8>, CodecError> {
        // Room for the payload up front saves copying it as the buffer grows.
        let mut message = Vec::with_capacity(frame.payload_len() + 512);
        match self {
            Self::MessagePack => {
                rmp_serde::encode::write_named(&mut message, frame).map_err(malformed)?
            }
            Self::Json => serde_json::to_writer(&mut message, frame).map_err(malformed)?,
        }
        check_size(&message)?;
        Ok(message)
    }

    /// Turns one message into a frame. A type from a later version gives [`Frame::Unknown`].
    pub fn decode(self, message: &[u8]) -> Result<Frame, CodecError> {
        self.read(message)
    }

    /// The id and plugin of a `request` that does not decode, so that it can still be answered.
    pub fn malformed_request(self, message: &[u8]) -> Option<(Id, Id)> {
        #[derive(Deserialize)]
        struct Head {
            r#type: String,
            id: Id,
            plugin: Option<Id>,
        }
        let head: Head = self.read(message).ok()?;
        (head.r#type == "request")
            .then(|| (head.id, head.plugin.unwrap_or_else(Id::console_plugin)))
    }

    fn read<T: DeserializeOwned>(self, message: &[u8]) -> Result<T, CodecError> {
        check_size(message)?;
        match self {
            Self::MessagePack => {
                let mut deserializer = rmp_serde::Deserializer::from_read_ref(message);
                deserializer.set_max_depth(MAX_NESTING);
                T::deserialize(&mut deserializer).map_err(malformed)
            }
            Self::Json => serde_json::from_slice(message).map_err(malformed),
        }
    }
}

fn check_size(message: &[u8]) -> Result<(), CodecError> {
    match message.len() {
        0..=MAX_FRAME_BYTES => Ok(()),
        len => Err(CodecError::TooLarge(len)),
    }
}

fn malformed(error: impl ToString) -> CodecError {
    CodecError::Malformed(error.to_string())
}
