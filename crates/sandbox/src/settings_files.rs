//! Takes the credentials out of a tool's settings, so that a job can have the rest.

use std::path::{Path, PathBuf};

/// A line whose key has one of these is left out.
const SECRET_WORDS: [&str; 12] = [
    "_auth",
    "apikey",
    "api_key",
    "api-key",
    "authident",
    "cookie",
    "credential",
    "extraheader",
    "gpgsign",
    "passw",
    "secret",
    "token",
];
const SECRET_ELEMENTS: [&str; 3] = ["servers", "password", "passphrase"];
/// Git's keys that name further files, and among them those that are settings too.
const GIT_FILE_KEYS: [&str; 5] =
    ["attributesfile", "excludesfile", "hookspath", "template", "templatedir"];
const GIT_INCLUDE_KEY: &str = "path";

/// Works on INI, TOML, YAML, Java properties and Maven's XML.
pub fn without_credentials(text: &str) -> String {
    let mut text = text.to_owned();
    for name in SECRET_ELEMENTS {
        let (open, close) = (format!("<{name}>"), format!("</{name}>"));
        while let Some(start) = text.find(&open) {
            let end = text[start..].find(&close).map_or(text.len(), |at| start + at + close.len());
            text.replace_range(start..end, "");
        }
    }
    if text.trim_start_matches('\u{feff}').trim_start().starts_with('<') {
        return without_passwords(&text);
    }
    let mut is_in_secret_section = false;
    let is_kept = |line: &&str| {
        let line = line.trim_start_matches('\u{feff}').trim().to_lowercase();
        if line.starts_with('[') && line.ends_with(']') {
            is_in_secret_section = line.starts_with("[credential");
            return true;
        }
        !is_in_secret_section && !names_a_secret(&line)
    };
    without_passwords(&text.split_inclusive('\n').filter(is_kept).collect::<String>())
}

/// A line can hold several keys, as an inline table does.
fn names_a_secret(line: &str) -> bool {
    let keys = line.match_indices(['=', ':']).map(|(at, _)| line[..at].trim_end());
    let mut keys =
        keys.map(|before| before.rsplit([' ', ',', '{', '=', '/']).next().unwrap_or_default());
    line.starts_with(['#', ';'])
        || keys
            .any(|key| key.ends_with("key") || SECRET_WORDS.iter().any(|word| key.contains(word)))
}

/// Drops the user and the password from each `http` and `https` URL.
fn without_passwords(text: &str) -> String {
    let mut parts = text.split("://");
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority =
            part.split(|c: char| c == '/' || c.is_whitespace()).next().unwrap_or_default();
        let is_web = kept.ends_with("http") || kept.ends_with("https");
        kept += "://";
        kept += &part[authority.rfind('@').filter(|_| is_web).map_or(0, |at| at + 1)..];
    }
    kept
}

/// The files that one of git's config files names, and whether each is an included config.
pub fn named_by_git(text: &str, file: &Path, home: &Path) -> Vec<(PathBuf, bool)> {
    let named = |line: &str| {
        let (key, value) = line.split_once('=')?;
        let (key, value) = (key.trim().to_lowercase(), value.trim().trim_matches('"'));
        let is_include = key == GIT_INCLUDE_KEY;
        let path = match value.strip_prefix("~/") {
            Some(inside) => home.join(inside),
            None if is_include => file.parent()?.join(value),
            None => value.into(),
        };
        (path.is_absolute() && (is_include || GIT_FILE_KEYS.contains(&&*key)))
            .then_some((path, is_include))
    };
    text.lines().filter_map(named).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_the_rest_stays_as_it_was_saved() {
        for (text, kept) in [
            (
                "\u{feff}_auth=S\r\nregistry = https://r.test/\r\n//r.test/:_authToken=S\r\n; _authToken=S\n",
                "registry = https://r.test/\r\n",
            ),
            (
                "[user]\n\tname = Secret Agent\n\tsigningKey = S\n[credential]\n\thelper = S\n[url \"https://S@h/\"]\n",
                "[user]\n\tname = Secret Agent\n[credential]\n[url \"https://h/\"]\n",
            ),
            (
                "a = { index = 'x', token = 'S' }\nb = 'ssh://git@h/tokens'\n",
                "b = 'ssh://git@h/tokens'\n",
            ),
            (
                "index-url = https://u:S@h/simple\nnpmAuthToken: S\n",
                "index-url = https://h/simple\n",
            ),
            ("<a><servers>\n<b>S</b>\n</servers><mirror/></a>", "<a><mirror/></a>"),
        ] {
            assert_eq!(without_credentials(text), kept);
        }
    }
}
