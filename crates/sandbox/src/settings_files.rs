//! Takes the credentials out of a tool's settings, so that a job can have the rest.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

/// A setting whose key has one of these is left out.
const SECRET_WORDS: [&str; 12] = [
    "auth",
    "apikey",
    "cookie",
    "credential",
    "extraheader",
    "gpgsign",
    "httpheaders",
    "login",
    "pass",
    "pwd",
    "secret",
    "token",
];
/// These have one of those words, and name no secret.
const PLAIN_WORDS: [&str; 3] = ["author", "bypass", "passthrough"];
const SECRET_SECTIONS: [&str; 3] = ["[credential", "[imap", "[sendemail"];
/// A build's properties can have any name, so only Gradle's own are kept.
const GRADLE_PREFIXES: [&str; 4] = ["android.", "kotlin.", "org.gradle.", "systemprop."];
/// Maven's elements for logins, and for a build's properties.
const SECRET_ELEMENTS: [&str; 2] = ["properties", "servers"];
/// Git's keys that name further files, and among them those that are settings too.
const GIT_FILE_KEYS: [&str; 5] =
    ["attributesfile", "excludesfile", "hookspath", "template", "templatedir"];
const GIT_INCLUDE_KEY: &str = "path";

/// Works on INI, TOML, YAML, Yarn's and Gradle's settings, and Maven's XML.
pub fn without_credentials(file: &Path, text: &str) -> String {
    if file.extension().is_some_and(|it| it == "xml") {
        return without_passwords(&without_secret_elements(text));
    }
    let is_gradle = file.ends_with("gradle.properties");
    let mut is_in_secret_section = false;
    // The brackets that a dropped value has left open, and whether its line goes on.
    let (mut open, mut goes_on) = (0, false);
    let mut dropped_indent = None;
    let is_kept = |whole: &&str| {
        let line = whole.trim_start_matches('\u{feff}').trim().to_lowercase();
        let indent = whole.len() - whole.trim_start().len();
        let is_continued = open > 0 || goes_on || dropped_indent.is_some_and(|it| indent > it);
        if !is_continued && line.starts_with('[') && line.ends_with(']') {
            is_in_secret_section = SECRET_SECTIONS.iter().any(|it| line.starts_with(it));
            dropped_indent = None;
            return true;
        } else if line.starts_with(['#', ';']) {
            return false;
        }
        let is_foreign = is_gradle && !GRADLE_PREFIXES.iter().any(|it| line.starts_with(it));
        let is_dropped =
            is_continued || is_in_secret_section || is_foreign || names_a_secret(&line);
        if !is_continued {
            // In YAML, the value of a key that stands alone is on the lines below it.
            dropped_indent = (is_dropped && line.ends_with([':', '|', '>', '='])).then_some(indent);
        }
        let opens_list = open > 0 || line.ends_with(['[', '{', ',']);
        let count = |brackets: [char; 2]| line.matches(brackets).count();
        open = if is_dropped && opens_list {
            (open + count(['[', '{'])).saturating_sub(count([']', '}']))
        } else {
            0
        };
        goes_on = is_dropped && line.ends_with('\\');
        !is_dropped
    };
    without_passwords(&text.split_inclusive('\n').filter(is_kept).collect::<String>())
}

/// For a repository's own config, where build servers and people put a remote's token.
pub fn without_remote_credentials(text: &str) -> String {
    let mut goes_on = false;
    let mut kept = String::new();
    for line in text.split_inclusive('\n') {
        let start = if goes_on { Some(0) } else { extra_header_in(line) };
        goes_on = start.is_some() && line.trim_end().ends_with('\\');
        match start.map(|at| line[..at].trim()) {
            None => kept += line,
            Some("") => {}
            Some(section) => kept.extend([section, "\n"]),
        }
    }
    without_passwords(&kept)
}

/// Whether such a config has more than user names in its remotes. A token can stand in a name's place.
pub fn has_remote_secret(text: &str) -> bool {
    const MIN_TOKEN_BYTES: usize = 32;
    let is_secret = |login: &str| {
        login.contains(':') || login.len() > MIN_TOKEN_BYTES || login.starts_with("glpat-")
    };
    text.lines().any(|line| {
        extra_header_in(line).is_some() || logins_in(line).any(|at| is_secret(&line[at]))
    })
}

/// Where that key begins. Git lets it follow its section's header on one line.
fn extra_header_in(line: &str) -> Option<usize> {
    let is_key = |&at: &usize| line[..at].trim_end().chars().next_back().is_none_or(|it| it == ']');
    line.to_ascii_lowercase().match_indices("extraheader").map(|(at, _)| at).find(is_key)
}

/// A line can hold several keys, as an inline table does. Yarn puts only a space after its key.
fn names_a_secret(line: &str) -> bool {
    let before = line.match_indices(['=', ':']).map(|(at, _)| line[..at].trim_end());
    let first = line.split([' ', '\t', '=']).next();
    let last_word = |text| str::rsplit(text, [' ', ',', '{', '=', '/']).next();
    before.chain(first).filter_map(last_word).any(is_secret_key)
}

fn is_secret_key(key: &str) -> bool {
    let key = PLAIN_WORDS.iter().fold(key.to_lowercase(), |key, plain| key.replace(plain, ""));
    key.trim_end_matches(['"', '\'', ':']).ends_with("key")
        || SECRET_WORDS.iter().any(|it| key.contains(it))
}

fn without_secret_elements(mut text: &str) -> String {
    let mut kept = String::new();
    while let Some(at) = text.find('<') {
        kept += &text[..at];
        text = &text[at..];
        let name =
            text[1..].split(|it: char| it == '>' || it.is_whitespace()).next().unwrap_or_default();
        let is_secret =
            !name.contains('/') && (SECRET_ELEMENTS.contains(&name) || is_secret_key(name));
        let is_empty = text.split('>').next().is_some_and(|tag| tag.ends_with('/'));
        let end = match name {
            _ if name.starts_with("!--") => "-->".into(),
            _ if is_secret && is_empty => ">".into(),
            _ if is_secret => format!("</{name}>"),
            _ => {
                kept.push('<');
                "<".into()
            }
        };
        text = text.split_once(&end).map_or("", |(_, rest)| rest);
    }
    kept + text
}

fn without_passwords(text: &str) -> String {
    let mut kept = String::new();
    for line in text.split_inclusive('\n') {
        let mut end = 0;
        let mut logins = Vec::from_iter(logins_in(line));
        logins.sort_by_key(|login| login.start);
        for login in logins {
            kept += &line[end..login.start.max(end)];
            end = login.end.max(end);
        }
        kept += &line[end..];
    }
    kept
}

/// Where a line has the whole login of a web address or a proxy, or the password of another URL,
/// whose user name ssh may need.
fn logins_in(line: &str) -> impl Iterator<Item = Range<usize>> {
    let ends_with = |text: &str, end: &str| {
        text.get(text.len().saturating_sub(end.len())..)
            .is_some_and(|it| it.eq_ignore_ascii_case(end))
    };
    let urls = line.match_indices("://").map(move |(at, mark)| {
        (at + mark.len(), ["http", "https"].iter().any(|it| ends_with(&line[..at], it)))
    });
    // A proxy can be written with no scheme.
    let proxy = line.split_once('=').filter(|(key, _)| ends_with(key.trim_end(), "proxy"));
    let proxy = proxy.map(|(_, value)| value.trim_start_matches([' ', '\t', '"', '\'']));
    proxy.map(|value| (line.len() - value.len(), true)).into_iter().chain(urls).filter_map(
        |(start, is_whole)| {
            let authority = line[start..].split(|c: char| c == '/' || c.is_whitespace()).next()?;
            let at = authority.rfind('@')?;
            let login = if is_whole { 0..at + 1 } else { authority[..at].find(':')?..at };
            Some(start + login.start..start + login.end)
        },
    )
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
        for (name, text, kept) in [
            (
                ".npmrc",
                "\u{feff}_auth=S\r\nregistry = https://r.test/\r\n//r.test/:_authToken=S\r\n; a=S\n",
                "registry = https://r.test/\r\n",
            ),
            (
                ".yarnrc",
                "\"//r.test/:_authToken\" \"S\"\nregistry \"https://r.test\"\n",
                "registry \"https://r.test\"\n",
            ),
            (".yarnrc.yml", "a:\n  npmAuthToken: >\n    S\n  b: c\n", "a:\n  b: c\n"),
            (
                ".gitconfig",
                "[user]\n\tname = Secret Agent\n\tsigningKey = S\n[sendemail]\n\tx = S\n[url \"https://S@h/\"]\n",
                "[user]\n\tname = Secret Agent\n[sendemail]\n[url \"https://h/\"]\n",
            ),
            (
                "config.toml",
                "a = { index = 'x', token = 'S' }\ncredential-provider = [\n'S',\n]\nb = 'ssh://git@h/tokens'\n",
                "b = 'ssh://git@h/tokens'\n",
            ),
            ("pip.conf", "index-url = https://u:S@h/simple\n", "index-url = https://h/simple\n"),
            (
                "pip.conf",
                "proxy = u:S@h:3128\na = HTTPS://S@h\n",
                "proxy = h:3128\na = HTTPS://h\n",
            ),
            (".condarc", "a: socks5://u:S@h\n", "a: socks5://u@h\n"),
            ("settings.xml", "<a><servers /><mirror>m</mirror></a>", "<a><mirror>m</mirror></a>"),
            (
                "gradle.properties",
                "nexus=S\norg.gradle.daemon=true\nsystemProp.http.proxyPassword=S\\\nS\n",
                "org.gradle.daemon=true\n",
            ),
            (
                "settings.xml",
                "<a><servers>\n<b>S</b>\n</servers><!-- <x>S --><x.token>S</x.token><servers/><mirror>m</mirror></a>",
                "<a><servers/><mirror>m</mirror></a>",
            ),
        ] {
            assert_eq!(without_credentials(name.as_ref(), text), kept);
        }
    }

    #[test]
    fn a_remotes_token_goes_however_git_lets_it_be_written() {
        for (text, kept) in [
            (
                "[http \"https://h/\"] extraHeader = S\r\n\ta = b\r\n",
                "[http \"https://h/\"]\n\ta = b\r\n",
            ),
            ("[http]\n\textraheader = a \\\n S\n\tb = c\n", "[http]\n\tb = c\n"),
            ("\turl = HTTPS://u:S@h/r\n", "\turl = HTTPS://h/r\n"),
            ("\turl = ftp://u:S@h/r\n", "\turl = ftp://u@h/r\n"),
            ("\tproxy = \"u:S@h:3128\"\n", "\tproxy = \"h:3128\"\n"),
        ] {
            assert!(has_remote_secret(text), "{text}");
            assert_eq!(without_remote_credentials(text), kept);
        }
    }
}
