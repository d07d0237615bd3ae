//! Reads verbs' input and writes their answers. Input is checked against limits before it is parsed.
//!
//! Its length alone is no bound: `0,` is two bytes of text, and over seventy as a parsed value.

use ac_protocol::{Blob, ErrorCode, Fault};
use serde::{Serialize, de::DeserializeOwned};

/// Well under the depth at which the parser gives up, so that a transport can wrap what passes.
const MAX_DEPTH: usize = 64;
/// Room for the longest list that a verb takes.
const MAX_VALUES: usize = 1 << 17;

/// Gives about how many values the text has. Whether it is JSON at all is for the parser to say.
pub fn count_values(mut text: &[u8]) -> Result<usize, Fault> {
    let mut depth = 0_usize;
    let mut values = 0;
    while let Some((byte, rest)) = text.split_first() {
        text = rest;
        match byte {
            b'"' => text = after_string(text),
            b'[' | b'{' => {
                depth += 1;
                values += 1;
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(over_limit(format!("the JSON is nested more than {MAX_DEPTH} deep")));
        } else if values > MAX_VALUES {
            return Err(over_limit(format!("the JSON has more than {MAX_VALUES} values")));
        }
    }
    Ok(values)
}

fn after_string(mut text: &[u8]) -> &[u8] {
    while let Some(at) = memchr::memchr2(b'"', b'\\', text) {
        if text[at] == b'"' {
            return &text[at + 1..];
        }
        text = text.get(at + 2..).unwrap_or_default();
    }
    &[]
}

fn over_limit(message: String) -> Fault {
    Fault::new(ErrorCode::TooLarge, message)
}

/// The body of a successful answer.
pub fn success(output: &impl Serialize) -> Result<Blob, Fault> {
    #[derive(Serialize)]
    struct Success<T> {
        ok: bool,
        #[serde(flatten)]
        output: T,
    }
    let body = serde_json::to_vec(&Success { ok: true, output });
    body.map(Blob::from).map_err(|error| {
        Fault::new(ErrorCode::Internal, format!("cannot write the answer: {error}"))
    })
}

pub fn parse<Input: DeserializeOwned>(body: &[u8]) -> Result<Input, Fault> {
    check_object(body)?;
    serde_json::from_slice(body).map_err(unreadable)
}

pub fn invalid(message: impl Into<String>) -> Fault {
    Fault::new(ErrorCode::Invalid, message)
}

pub fn too_large() -> Fault {
    Fault::new(ErrorCode::TooLarge, "request body too large")
}

pub(crate) fn check_object(body: &[u8]) -> Result<(), Fault> {
    // serde would take an array for the fields in their order.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(invalid("invalid input: expected a JSON object"));
    }
    count_values(body).map(drop)
}

fn unreadable(error: serde_json::Error) -> Fault {
    // Its message can quote the input.
    invalid(format!("invalid input: {:.300}", error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_hide_what_they_hold_and_nothing_else() {
        for (text, values) in [
            (r#"{"a": [1, 2], "b": 3}"#, 4),
            (r#"["[,{\",", 1]"#, 2),
            (r#"["\\", 1, 2]"#, 3),
            (r#"["cut short, \"#, 1),
        ] {
            assert_eq!(count_values(text.as_bytes()), Ok(values), "{text}");
        }
    }

    #[test]
    fn each_limit_is_exact() {
        let passes = |text: String| count_values(text.as_bytes()).is_ok();
        let list = |len: usize| format!("[{}0]", "0,".repeat(len - 1));
        assert!(passes("[".repeat(MAX_DEPTH)) && !passes("[".repeat(MAX_DEPTH + 1)));
        assert!(passes(list(MAX_VALUES)) && !passes(list(MAX_VALUES + 1)));
    }
}
