//! Parses the file of headers that an access proxy needs.

use hyper::header::{HeaderName, HeaderValue};

/// Headers that the dialler sets itself.
const RESERVED: [&str; 7] = [
    "authorization",
    "connection",
    "content-length",
    "content-type",
    "host",
    "transfer-encoding",
    "upgrade",
];

/// Reads `Name: value` lines. An error names the line and never repeats it, as it holds a secret.
pub fn parse_header_file(text: &str) -> Result<Vec<(String, String)>, String> {
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    let headers: Vec<_> = lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| parse_line(line).map_err(|cause| format!("line {number} {cause}")))
        .collect::<Result<_, _>>()?;
    if headers.is_empty() {
        return Err("it has no `Name: value` line".into());
    }
    Ok(headers)
}

fn parse_line(line: &str) -> Result<(String, String), String> {
    let (name, value) = line.split_once(':').ok_or("is not of the form `Name: value`")?;
    let name =
        HeaderName::try_from(name.trim()).map_err(|_| "does not start with a header's name")?;
    if RESERVED.contains(&name.as_str()) || name.as_str().starts_with("sec-websocket-") {
        return Err(format!("sets {name}, which the agent needs for itself"));
    }
    let value = value.trim();
    HeaderValue::try_from(value).map_err(|_| "has a control character in its value")?;
    Ok((name.to_string(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let saved = "\u{feff}CF-Access-Client-Id : a:b \r\n\r\n# note\r\nX-Key:c\r\n";
        assert_eq!(
            parse_header_file(saved),
            parse_header_file("cf-access-client-id: a:b\nx-key: c")
        );
        assert_eq!(parse_header_file(saved).unwrap()[0].1, "a:b");
    }

    #[test]
    fn a_bad_line_is_named_and_not_repeated() {
        let error = parse_header_file("A: b\nKEY=hunter2").unwrap_err();
        assert_eq!(error, "line 2 is not of the form `Name: value`");
        assert!(parse_header_file("Authorization: x").unwrap_err().contains("authorization"));
    }
}
