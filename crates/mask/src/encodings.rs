//! The encodings in which programs print a value: JSON, URL and base64.

use std::collections::BTreeSet;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// The shortest text that is masked. Anything shorter turns up in ordinary output.
pub const MIN_BYTES: usize = 8;
/// The characters that RFC 3986, JavaScript's `encodeURIComponent` and Python's `quote` each
/// escape.
const URL_SETS: [&AsciiSet; 3] = [
    UNRESERVED,
    &UNRESERVED.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')'),
    &UNRESERVED.remove(b'/'),
];
const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Every encoding of a value that is long enough to mask.
pub fn of(value: &str) -> BTreeSet<Vec<u8>> {
    let value = value.trim();
    if value.len() < MIN_BYTES {
        return BTreeSet::new();
    }
    let mut encodings = BTreeSet::new();
    let unix = value.replace("\r\n", "\n");
    for text in BTreeSet::from([unix.replace('\n', "\r\n"), unix, value.to_owned()]) {
        encodings.extend(
            in_json(&text).into_iter().chain(in_urls(&text)).chain(in_base64(text.as_bytes())),
        );
        encodings.insert(text);
    }
    // Mask each line by itself too, since a value of several lines may be indented or prefixed.
    encodings.extend(
        value.lines().map(str::trim).filter(|line| !line.starts_with("-----")).map(String::from),
    );
    encodings
        .into_iter()
        .map(String::into_bytes)
        .filter(|encoding| encoding.len() >= MIN_BYTES)
        .collect()
}

/// The text as serde, PHP and Python each escape it in JSON.
fn in_json(text: &str) -> [String; 3] {
    let quoted = serde_json::Value::from(text).to_string();
    let plain = &quoted[1..quoted.len() - 1];
    let escape = |unit: u16| {
        u8::try_from(unit)
            .ok()
            .filter(u8::is_ascii)
            .map_or_else(|| format!("\\u{unit:04x}"), |it| char::from(it).into())
    };
    [plain.to_owned(), plain.replace('/', r"\/"), plain.encode_utf16().map(escape).collect()]
}

fn in_urls(text: &str) -> Vec<String> {
    let encoded = URL_SETS.map(|set| utf8_percent_encode(text, set).to_string());
    let lower_hex = |piece: &str| format!("%{}{}", piece[..2].to_lowercase(), &piece[2..]);
    let (start, rest) = encoded[0].split_once('%').unwrap_or((&encoded[0], ""));
    let lower = start.to_owned() + &rest.split_terminator('%').map(lower_hex).collect::<String>();
    [lower, encoded[0].replace("%20", "+")].into_iter().chain(encoded).collect()
}

/// The base64 characters that depend only on the value, for each of its three possible alignments.
fn in_base64(bytes: &[u8]) -> Vec<String> {
    let mut encodings = Vec::new();
    for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
        for shift in 0..3 {
            let encoded = engine.encode([&[0; 2][..shift], bytes].concat());
            encodings
                .push(encoded[(shift * 8).div_ceil(6)..(shift + bytes.len()) * 8 / 6].to_owned());
        }
    }
    encodings
}
