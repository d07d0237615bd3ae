//! A loose test for credentials, for callers that can afford to withhold a whole text.

use std::sync::LazyLock;

use regex::bytes::RegexSet;

use crate::{MARK, Secrets};

/// Patterns that suggest a credential. They have too many false positives to mask by.
const HINTS: [&str; 9] = [
    r#"\bauthorization["']?\s*[:=]\s*\S"#,
    r"\bbearer\s+[\w.~+/=-]{16}",
    r"PRIVATE KEY( BLOCK)?-----",
    r"[a-z]://[^\s/:@]*:[^\s/@]+@",
    r#"\bcookie["']?\s*[:=]\s*["']?[^\s=]+="#,
    r"\beyJ[\w-]{8,}\.[\w-]{8,}\.",
    r#"(password|passwd|secret|token|session_?id|(api|access|secret)[_-]?key|密码|密钥|令牌)["'*`]*\s*([:=]|：)[\s"'*`]*[^\s"']{6}"#,
    r"--(password|token)\s+\S{6}",
    r"\s(-u|--user)\s+[^\s:]+:\S{6}",
];

static ANY_HINT: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new(HINTS.map(|hint| format!("(?i-u){hint}"))).expect("the patterns are valid")
});

/// Whether a text might hold a credential. A masked text counts, since what stood beside the secret
/// may be as private.
pub fn resembles_credential(secrets: &Secrets, text: &str) -> bool {
    text.contains(MARK) || secrets.are_in(text.as_bytes()) || ANY_HINT.is_match(text.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_talk_of_them() {
        let secrets = Secrets::new(["made-up-known-value".into()].into());
        let token = format!("ghp_{}", "a".repeat(36));
        let suspect = [
            "it is made-up-known-value",
            "it was ***",
            &token,
            "curl -H 'Authorization: Basic eDp5'",
            "-----BEGIN OPENSSH PRIVATE KEY-----",
            "postgres://app:hunter2@db/app",
            "Set-Cookie: sid=1",
            "DB_PASSWORD=hunter22",
            "**Password:** hunter22",
            "`API_KEY`: hunter22",
            "密码：hunter22",
            "psql --password hunter22",
            "curl -u me:hunter22",
        ];
        for text in suspect {
            assert!(resembles_credential(&secrets, text), "{text}");
        }
        for text in ["rotate the token", "see https://a.example:8080/x@y", "修复 cookie 的问题"]
        {
            assert!(!resembles_credential(&secrets, text), "{text}");
        }
    }
}
