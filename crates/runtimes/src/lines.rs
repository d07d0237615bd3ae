//! A runtime's output as messages, one to a line.

use std::{io, sync::LazyLock};

use bytes::{Bytes, BytesMut};
use futures_util::Stream;
use regex::{Captures, Regex};
use serde_json::Value;
use tokio::io::AsyncRead;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, Decoder, FramedRead};

use crate::adapter::Fields;

/// A tool's result can hold whole pictures.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// The field that marks a request of which only the start could be read.
pub const UNREADABLE: &str = "acAgentUnreadable";

/// A request's id and kind are within this.
const HEAD_BYTES: usize = 1024;
const TOO_LONG: &str = "(a message of over 32 MiB was left out)";

/// Splits lines. Of one that is too long, it keeps the start and adds a note.
struct Lines(AnyDelimiterCodec);

pub fn lines(reader: impl AsyncRead + Unpin) -> impl Stream<Item = io::Result<Bytes>> + Unpin {
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_MESSAGE_BYTES);
    FramedRead::new(reader, Lines(codec))
}

/// Parses a line as JSON, or else keeps it as a string. A request is never left as a string, since
/// its runtime would wait for an answer for ever.
pub fn parse(line: &[u8]) -> Value {
    serde_json::from_slice(line).unwrap_or_else(|_| {
        let text = String::from_utf8_lossy(line);
        let repaired = serde_json::from_str(&without_lone_surrogates(&text)).ok();
        // The start may end in the middle of a secret, which masking would then miss.
        let rest = if text.ends_with(TOO_LONG) { TOO_LONG } else { text.trim_end() };
        repaired.or_else(|| start_of_request(&text)).unwrap_or_else(|| rest.into())
    })
}

/// JavaScript writes half a surrogate pair when it has cut a string. Each becomes U+FFFD.
fn without_lone_surrogates(text: &str) -> std::borrow::Cow<'_, str> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let high = r"\\u[dD][89abAB][0-9a-fA-F]{2}";
        let low = r"\\u[dD][c-fC-F][0-9a-fA-F]{2}";
        Regex::new(&format!(r"(\\\\|{high}{low})|{high}|{low}")).expect("the pattern is valid")
    });
    ESCAPE.replace_all(text, |it: &Captures| {
        it.get(1).map_or("\u{fffd}", |it| it.as_str()).to_owned()
    })
}

/// The first fields of a request, down to one level of nesting.
fn start_of_request(text: &str) -> Option<Value> {
    let head = &text[..text.floor_char_boundary(HEAD_BYTES)];
    let cuts = head.rmatch_indices(',').flat_map(|(at, _)| ["}", "}}"].map(|end| (at, end)));
    let mut start = cuts.into_iter().find_map(|(at, end)| {
        serde_json::from_str::<serde_json::Map<_, _>>(&format!("{}{end}", &head[..at])).ok()
    })?;
    let kind = start.get("type").map_or("", Fields::text);
    let is_request = kind == "control_request"
        || kind.ends_with(".asked")
        || start.contains_key("id") && start.contains_key("method");
    start.insert(UNREADABLE.into(), true.into());
    is_request.then(|| start.into())
}

impl Decoder for Lines {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        self.0.decode(buffer).or_else(|error| cut_too_long(error, buffer))
    }

    fn decode_eof(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        self.0.decode_eof(buffer).or_else(|error| cut_too_long(error, buffer))
    }
}

fn cut_too_long(error: AnyDelimiterCodecError, line: &[u8]) -> io::Result<Option<Bytes>> {
    match error {
        AnyDelimiterCodecError::MaxChunkLengthExceeded => {
            let head = &line[..line.len().min(HEAD_BYTES)];
            Ok(Some([head, TOO_LONG.as_bytes()].concat().into()))
        }
        AnyDelimiterCodecError::Io(error) => Err(error),
    }
}
