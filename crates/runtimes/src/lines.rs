//! A runtime's output as messages, one to a line.

use std::io;

use bytes::{Bytes, BytesMut};
use futures_util::Stream;
use serde_json::Value;
use tokio::io::AsyncRead;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, Decoder, FramedRead};

/// A tool's result can hold whole pictures.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;

const TOO_LONG: &[u8] = b"(a message of over 32 MiB was left out)";

/// Splits lines, and replaces one that is too long with a note.
struct Lines(AnyDelimiterCodec);

pub fn lines(reader: impl AsyncRead + Unpin) -> impl Stream<Item = io::Result<Bytes>> + Unpin {
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_MESSAGE_BYTES);
    FramedRead::new(reader, Lines(codec))
}

/// Parses a line as JSON, or else keeps it as a string.
pub fn parse(line: &[u8]) -> Value {
    serde_json::from_slice(line).unwrap_or_else(|_| String::from_utf8_lossy(line).trim_end().into())
}

impl Decoder for Lines {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        self.0.decode(buffer).or_else(replace_too_long)
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        self.0.decode_eof(buffer).or_else(replace_too_long)
    }
}

fn replace_too_long(error: AnyDelimiterCodecError) -> io::Result<Option<Bytes>> {
    match error {
        AnyDelimiterCodecError::MaxChunkLengthExceeded => Ok(Some(TOO_LONG.into())),
        AnyDelimiterCodecError::Io(error) => Err(error),
    }
}
