//! The ways in which programs write a value out.

use std::collections::BTreeSet;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Anything shorter turns up in ordinary output.
pub const MIN_BYTES: usize = 8;
/// As RFC 3986, JavaScript's `encodeURIComponent` and Python's `quote` leave characters alone.
const URL_SETS: [&AsciiSet; 3] = [
    UNRESERVED,
    &UNRESERVED.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')'),
    &UNRESERVED.remove(b'/'),
];
const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// Where `base64` and OpenSSL break their lines.
const LINE_WIDTHS: [usize; 2] = [76, 64];

pub fn of(value: &str) -> BTreeSet<Vec<u8>> {
    let value = value.trim();
    if value.len() < MIN_BYTES {
        return BTreeSet::new();
    }
    let mut forms = BTreeSet::new();
    let unix = value.replace("\r\n", "\n");
    for text in BTreeSet::from([unix.replace('\n', "\r\n"), unix, value.to_owned()]) {
        forms.extend(
            in_json(&text).into_iter().chain(in_urls(&text)).chain(in_base64(text.as_bytes())),
        );
        forms.insert(text);
    }
    // Indented or prefixed, a value of several lines is in none of those forms.
    forms.extend(
        value.lines().map(str::trim).filter(|line| !line.starts_with("-----")).map(String::from),
    );
    forms.into_iter().map(String::into_bytes).filter(|form| form.len() >= MIN_BYTES).collect()
}

/// As serde, PHP and Python write it.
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

/// The characters that the value alone decides, at each of the three places where it can begin.
fn in_base64(bytes: &[u8]) -> Vec<String> {
    let mut forms = Vec::new();
    for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
        for shift in 0..3 {
            let encoded = engine.encode([&[0; 2][..shift], bytes].concat());
            forms.push(encoded[(shift * 8).div_ceil(6)..(shift + bytes.len()) * 8 / 6].to_owned());
        }
    }
    let wrap = |width| {
        forms[0]
            .as_bytes()
            .chunks(width)
            .map(String::from_utf8_lossy)
            .collect::<Vec<_>>()
            .join("\n")
    };
    let wrapped = LINE_WIDTHS.map(wrap);
    forms.extend(wrapped);
    forms
}
