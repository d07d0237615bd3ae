//! Truncates text. It is masked first, since half of a secret would no longer be recognised.

use std::sync::LazyLock;

use ac_config::masking;
use ac_mask::Masker;
use regex::bytes::Regex;

pub const MASK: &str = "***";

/// Returns at most `limit` bytes from the start, with an ellipsis if there was more.
pub fn start(text: &str, limit: usize) -> String {
    let mut text = masking::current().mask_text(&without_url_passwords(text));
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit));
        text.push('…');
    }
    text
}

/// Returns at most `limit` bytes from the end, and whether there was more.
pub fn end(text: &str, limit: usize) -> (String, bool) {
    let mut text = masking::current().mask_text(text);
    let cut = text.ceil_char_boundary(text.len().saturating_sub(limit));
    (text.split_off(cut), cut > 0)
}

/// Decodes bytes. If they were truncated, an ending that may be the start of a secret is dropped.
pub fn decode(bytes: &[u8], is_cut: bool) -> String {
    if is_cut {
        String::from_utf8_lossy(&Masker::new(masking::current()).push(bytes)).into_owned()
    } else {
        String::from_utf8_lossy(bytes).into_owned()
    }
}

pub fn without_url_passwords(text: &str) -> String {
    static PASSWORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"(://[^\s/:@]*:)[^\s/]+@"));
    String::from_utf8_lossy(&PASSWORD.replace_all(text.as_bytes(), b"${1}***@")).into_owned()
}

/// Compiles a built-in pattern, as ASCII and ignoring case.
pub fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?i-u){source}")).expect("the pattern is valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_between_characters() {
        assert_eq!(start("aéé", 4), "aé…");
        assert_eq!(end("éébc", 5), ("ébc".into(), true));
        assert_eq!(end("abc", 3), ("abc".into(), false));
    }

    #[test]
    fn a_short_password_in_a_url_is_masked() {
        assert_eq!(start("db://me:p@w@host:5/a@b", 99), "db://me:***@host:5/a@b");
    }
}
