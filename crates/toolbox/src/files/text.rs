//! Decodes a file's bytes as text, and encodes text back to the same bytes.

use std::io::{self, Read, Seek, SeekFrom};

use ac_config::masking;
use cap_std::fs::File;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
pub enum Encoding {
    #[serde(rename = "utf-8")]
    Utf8,
    #[serde(rename = "utf-8-bom")]
    Utf8Bom,
    #[serde(rename = "utf-16le")]
    Utf16Le,
    #[serde(rename = "utf-16be")]
    Utf16Be,
}

pub struct Decoded {
    /// Without the byte order mark.
    pub text: String,
    pub encoding: Encoding,
    /// Some bytes were not valid, and U+FFFD stands for them.
    pub is_lossy: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum NotText {
    #[error("it holds a NUL, so it is binary, UTF-32, or UTF-16 with no byte order mark")]
    Binary,
    #[error("it is neither valid UTF-8 nor valid UTF-16, so other bytes could change")]
    UnknownEncoding,
}

impl Decoded {
    pub fn of(bytes: &[u8]) -> Result<Self, NotText> {
        let encoding = Encoding::of(bytes);
        let decoded = encoding.decode(&bytes[encoding.bom().len()..]);
        if decoded.text.contains('\0') { Err(NotText::Binary) } else { Ok(decoded) }
    }

    /// Decodes bytes, and fails unless encoding the text again would give the same bytes.
    pub fn exactly(bytes: &[u8]) -> Result<Self, NotText> {
        Some(Self::of(bytes)?).filter(|it| !it.is_lossy).ok_or(NotText::UnknownEncoding)
    }
}

impl Encoding {
    /// Detects the encoding from the byte order mark at a file's start.
    pub fn of(start: &[u8]) -> Self {
        let marked = [Self::Utf8Bom, Self::Utf16Le, Self::Utf16Be];
        marked.into_iter().find(|it| start.starts_with(it.bom())).unwrap_or(Self::Utf8)
    }

    pub fn bom(self) -> &'static [u8] {
        match self {
            Self::Utf8 => b"",
            Self::Utf8Bom => b"\xEF\xBB\xBF",
            Self::Utf16Le => b"\xFF\xFE",
            Self::Utf16Be => b"\xFE\xFF",
        }
    }

    pub fn is_usual(&self) -> bool {
        *self == Self::Utf8
    }

    /// Decodes bytes that come after the mark.
    pub fn decode(self, bytes: &[u8]) -> Decoded {
        let wide = |unit: fn([u8; 2]) -> u16| {
            let (pairs, odd) = bytes.as_chunks();
            let units: Vec<_> = pairs.iter().copied().map(unit).collect();
            String::from_utf16(&units).map_or_else(
                |_| (String::from_utf16_lossy(&units), true),
                |text| (text, !odd.is_empty()),
            )
        };
        let (text, is_lossy) = match self {
            Self::Utf8 | Self::Utf8Bom => {
                let text = String::from_utf8_lossy(bytes).into_owned();
                let is_lossy = text.as_bytes() != bytes;
                (text, is_lossy)
            }
            Self::Utf16Le => wide(u16::from_le_bytes),
            Self::Utf16Be => wide(u16::from_be_bytes),
        };
        Decoded { text, encoding: self, is_lossy }
    }

    /// Encodes a whole file, with its byte order mark.
    pub fn encode(self, text: &str) -> Vec<u8> {
        let mut bytes = self.bom().to_vec();
        match self {
            Self::Utf8 | Self::Utf8Bom => bytes.extend(text.as_bytes()),
            Self::Utf16Le => bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Self::Utf16Be => bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
        }
        bytes
    }
}

/// Returns a part of a text, masked. Masking it later would miss a secret that is cut in half.
pub fn excerpt(text: &[u8], part: std::ops::Range<usize>) -> String {
    String::from_utf8_lossy(&masking::current().excerpt(text, part)).into_owned()
}

/// Returns a line that a search has found, without its ending, masked and cut to `max_bytes`.
///
/// One line of a private key looks like any other text, so what is around it is read too. `offset`
/// counts the decoded text, as the searcher does.
pub fn found_line(
    mut file: &File,
    offset: u64,
    line: &[u8],
    max_bytes: usize,
) -> io::Result<String> {
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let mut read = |start: u64, len: u64| {
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(start))?;
        file.take(len).read_to_end(&mut bytes).map(|_| bytes)
    };
    let encoding = Encoding::of(&read(0, 3)?);
    let unit = if matches!(encoding, Encoding::Utf16Le | Encoding::Utf16Be) { 2 } else { 1 };
    let mut text = |start: u64, len: u64| {
        read(encoding.bom().len() as u64 + start * unit, len * unit)
            .map(|it| encoding.decode(&it).text)
    };
    let margin = masking::current().margin() as u64;
    let mut before = text(offset.saturating_sub(margin), offset.min(margin))?;
    // After other letters than ASCII's, the offset does not lead to a line of UTF-16.
    if unit > 1 && text(offset, line.len() as u64)?.as_bytes() != line {
        before = "-----BEGIN PRIVATE KEY-----\n".into();
    }
    let after = text(offset + line.len() as u64, margin)?;
    let whole = [before.as_bytes(), line, after.as_bytes()].concat();
    let shown = excerpt(&whole, before.len()..before.len() + line.len().min(max_bytes));
    Ok(match line.len().saturating_sub(max_bytes) {
        0 => shown,
        more => format!("{shown} [{more} more bytes]"),
    })
}

pub fn count_lines(text: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', text).count()
        + usize::from(text.last().is_some_and(|it| *it != b'\n'))
}
