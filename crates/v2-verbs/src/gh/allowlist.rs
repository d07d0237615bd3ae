//! The `gh` commands that a console may run. What is not in the table is refused.

use std::fmt::Display;

const MAX_ARGUMENTS: usize = 32;
const MAX_ARGUMENT_BYTES: usize = 4 << 10;
const MAX_BODY_BYTES: usize = 64 << 10;

const REPO: Flag = ("--repo", ValueKind::Repo);
const JSON: Flag = ("--json", ValueKind::Fields);
const JQ: Flag = ("--jq", ValueKind::Line);
const LIMIT: Flag = ("--limit", ValueKind::Limit);
const LABEL: Flag = ("--label", ValueKind::Line);
const AUTHOR: Flag = ("--author", ValueKind::Line);
const SEARCH: Flag = ("--search", ValueKind::Line);
const ISSUE_STATE: Flag = ("--state", ValueKind::OneOf(&["open", "closed", "all"]));
const PR_STATE: Flag = ("--state", ValueKind::OneOf(&["open", "closed", "merged", "all"]));
const BODY: Flag = ("--body", ValueKind::Body);
const METHOD: Flag = ("--method", ValueKind::OneOf(&["GET"]));

#[rustfmt::skip]
const TABLE: [Subcommand; 9] = [
    reads(&["issue", "view"], Some(ValueKind::Number), &[REPO, JSON, JQ]),
    reads(&["issue", "list"], None, &[REPO, JSON, JQ, LIMIT, LABEL, AUTHOR, SEARCH, ISSUE_STATE]),
    writes(&["issue", "comment"], Some(ValueKind::Number), &[REPO, BODY]),
    reads(&["pr", "view"], Some(ValueKind::Number), &[REPO, JSON, JQ]),
    reads(&["pr", "list"], None, &[REPO, JSON, JQ, LIMIT, LABEL, AUTHOR, SEARCH, PR_STATE]),
    reads(&["pr", "checks"], Some(ValueKind::Number), &[REPO, JSON, JQ]),
    writes(&["pr", "comment"], Some(ValueKind::Number), &[REPO, BODY]),
    reads(&["release", "view"], Some(ValueKind::Tag), &[REPO]),
    reads(&["api"], Some(ValueKind::ApiPath), &[JQ, METHOD]),
];

/// A command line that the table allows.
#[derive(Debug, PartialEq, Eq)]
pub struct Allowed {
    /// The caller's arguments, less `--jq`.
    pub args: Vec<String>,
    pub filter: Option<String>,
    pub writes: bool,
}

struct Subcommand {
    words: &'static [&'static str],
    positional: Option<ValueKind>,
    flags: &'static [Flag],
    writes: bool,
}

type Flag = (&'static str, ValueKind);

#[derive(Clone, Copy, PartialEq, Eq)]
enum ValueKind {
    Number,
    Tag,
    ApiPath,
    Repo,
    Fields,
    Limit,
    OneOf(&'static [&'static str]),
    Line,
    Body,
}

/// Checks a command line against the table. The error names the refused argument, and says why.
pub fn check(args: &[String]) -> Result<Allowed, String> {
    if args.is_empty() || args.len() > MAX_ARGUMENTS {
        return Err(format!("args must have 1 to {MAX_ARGUMENTS} entries"));
    }
    let begins_with =
        |row: &&Subcommand| args.get(..row.words.len()).is_some_and(|it| it == row.words);
    let row = TABLE.iter().find(begins_with).ok_or_else(|| {
        refusal(&args[..args.len().min(2)].join(" "), "is not an allowed subcommand")
    })?;
    let name = row.words.join(" ");
    let (words, rest) = args.split_at(row.words.len());
    let mut allowed = Allowed { args: words.to_vec(), filter: None, writes: row.writes };
    let mut rest = rest.iter();
    let mut positional = row.positional;
    while let Some(token) = rest.next() {
        if !token.starts_with('-') {
            let surplus = || refusal(token, format_args!("is one argument too many for {name}"));
            positional.take().ok_or_else(surplus)?.check(token, &name)?;
            allowed.args.push(token.clone());
            continue;
        }
        let (flag, joined) = token.split_once('=').map_or((&**token, None), |(a, b)| (a, Some(b)));
        let known = row.flags.iter().find(|(known, _)| *known == flag);
        let (_, kind) = known.ok_or_else(|| refusal(flag, format!("is not allowed for {name}")))?;
        let apart = if joined.is_none() { rest.next() } else { None };
        let value = joined.or(apart.map(String::as_str));
        let value = value.ok_or_else(|| refusal(flag, "needs a value"))?;
        kind.check(value, flag)?;
        if flag == JQ.0 {
            // As in gh, the last one counts, and an empty one is none.
            allowed.filter = Some(value.to_owned()).filter(|filter| !filter.is_empty());
        } else {
            allowed.args.extend([token].into_iter().chain(apart).cloned());
        }
    }
    match positional {
        Some(missing) => Err(refusal(&name, format_args!("needs {}", missing.describe()))),
        None => Ok(allowed),
    }
}

impl ValueKind {
    fn check(self, value: &str, of: &str) -> Result<(), String> {
        let (max_bytes, controls) = match self {
            Self::Body => (MAX_BODY_BYTES, "\n\t"),
            _ => (MAX_ARGUMENT_BYTES, ""),
        };
        let why = if value.len() > max_bytes {
            format!("is over {} KiB", max_bytes >> 10)
        } else if value.contains(|c: char| c.is_ascii_control() && !controls.contains(c)) {
            "has a control character".into()
        } else if matches!(value, "-" | "--") {
            "is never allowed".into()
        } else if !self.fits(value) {
            format!("is not {}", self.describe())
        } else {
            return Ok(());
        };
        Err(refusal(value, format_args!("for {of} {why}")))
    }

    fn fits(self, value: &str) -> bool {
        match self {
            Self::Number => value.len() <= 9 && is_made_of(value, |c| c.is_ascii_digit()),
            Self::Tag => {
                let version = value.strip_prefix('v').unwrap_or(value);
                version.starts_with(|c: char| c.is_ascii_digit())
                    && version.len() <= 64
                    && is_segment(version)
            }
            Self::ApiPath => {
                let mut segments = value.strip_prefix('/').unwrap_or(value).split('/');
                matches!(segments.next(), Some("repos" | "orgs" | "users" | "rate_limit"))
                    && segments.all(is_segment)
            }
            Self::Repo => {
                value.split_once('/').is_some_and(|(a, b)| is_segment(a) && is_segment(b))
            }
            Self::Fields => is_made_of(value, |c| c.is_ascii_alphabetic() || c == ','),
            // gh would read a leading zero as octal.
            Self::Limit => !value.starts_with(['0', '+']) && matches!(value.parse(), Ok(1..=200u8)),
            Self::OneOf(choices) => choices.contains(&value),
            Self::Line | Self::Body => true,
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Number => "a number of up to 9 digits",
            Self::Tag => "a version tag, such as v1.2.3",
            Self::ApiPath => "a path under repos, orgs, users or rate_limit, with no query",
            Self::Repo => "OWNER/NAME",
            Self::Fields => "a list of field names",
            Self::Limit => "a number from 1 to 200",
            Self::OneOf(choices) => return choices.join(" or "),
            Self::Line | Self::Body => "text",
        }
        .into()
    }
}

const fn reads(
    words: &'static [&'static str],
    positional: Option<ValueKind>,
    flags: &'static [Flag],
) -> Subcommand {
    Subcommand { words, positional, flags, writes: false }
}

const fn writes(
    words: &'static [&'static str],
    positional: Option<ValueKind>,
    flags: &'static [Flag],
) -> Subcommand {
    Subcommand { writes: true, ..reads(words, positional, flags) }
}

/// Whether the text is one path segment. `.` and `..` are refused, since they could lead to a path
/// that is not allowed.
fn is_segment(text: &str) -> bool {
    !matches!(text, "." | "..")
        && is_made_of(text, |c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn is_made_of(text: &str, is_allowed: impl Fn(char) -> bool) -> bool {
    !text.is_empty() && text.chars().all(is_allowed)
}

/// Formats a refusal. The argument is truncated and escaped, since this goes into the log.
fn refusal(token: &str, why: impl Display) -> String {
    format!("{:?} {why}", format!("{token:.80}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_line(line: &str) -> Result<Allowed, String> {
        check(&line.split(' ').map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn each_row_is_passed_on_as_it_was_given() {
        for line in [
            "issue view 7 --repo o/my.repo --json title,body",
            "issue list --repo=o/r --json number --limit 200 --label a --label b --author @me --search -label:x --state all",
            "issue comment 7 --repo o/r --body one\n\t$(id)",
            "pr view --repo o/r --json url 123456789",
            "pr list --repo o/r --json url --limit=1 --label a --author b --search c --state merged",
            "pr checks 1 --repo o/r --json state",
            "release view v1.2.3-rc.1 --repo o/r",
            "api /repos/o/r/pulls --method GET",
        ] {
            let allowed = check_line(line).unwrap();
            assert_eq!(allowed.args, Vec::from_iter(line.split(' ')));
            assert_eq!(allowed.filter, None);
        }
    }

    #[test]
    fn anything_else_is_refused_with_its_cause() {
        for (line, saying) in [
            ("repo delete o/r", r#""repo delete" is not an allowed subcommand"#),
            ("issue delete 1", "issue delete"),
            ("--repo o/r pr list", "--repo"),
            (
                "pr comment 1 --body-file /etc/passwd",
                r#""--body-file" is not allowed for pr comment"#,
            ),
            ("issue comment 1 --editor", "--editor"),
            ("pr view 1 --web", "--web"),
            ("pr view 1 -R o/r", "-R"),
            ("release view v1 --json name", "--json"),
            ("api users/a --hostname=elsewhere", "--hostname"),
            ("api repos/o/r -f a=b", "-f"),
            ("api repos/o/r -F a=b", "-F"),
            ("api repos/o/r --input x", "--input"),
            ("api repos/o/r --method=DELETE", r#""DELETE" for --method is not GET"#),
            ("api /repos/../search/issues", "/repos/../search/issues"),
            ("api repos/o/r/issues?state=all", "no query"),
            ("pr view -- 1", r#""--""#),
            ("pr comment 1 --body -", "never allowed"),
            ("pr view", "needs a number"),
            ("pr view 1 2", "one argument too many"),
            ("pr list --repo", "needs a value"),
            ("pr list --repo ../r", "OWNER/NAME"),
            ("pr list --limit 201", "1 to 200"),
            ("pr list --search a\nb", r#""a\nb" for --search has a control character"#),
            ("pr comment 1 --body a\rb", "control character"),
            (&format!("pr list --search {}", "x".repeat(4097)), "over 4 KiB"),
            (&format!("pr comment 1 --body {}", "x".repeat(65537)), "over 64 KiB"),
            (&format!("pr list{}", " --label=a".repeat(31)), "1 to 32"),
        ] {
            let refusal = check_line(line).map(drop).expect_err(line);
            assert!(refusal.contains(saying), "{refusal}");
        }
    }

    #[test]
    fn each_shape_takes_its_edge_cases_and_nothing_past_them() {
        let tag = format!("v1{}", "a".repeat(63));
        let long_tag = format!("1{}", "a".repeat(64));
        let cases: [(&str, &[&str], &[&str]); 8] = [
            ("pr view ", &["0", "123456789"], &["", "1234567890", "1a", "+1", "٣", "main"]),
            ("release view ", &["1", "v2.0-rc_1", &tag], &["v", "vv1", "latest", "1/2", &long_tag]),
            (
                "api ",
                &["rate_limit", "/repos/o/my.repo/pulls", "orgs/...", "users/a"],
                &["graphql", "user", "repos/", "//repos", "repos/../search", "repos/.", "reposx"],
            ),
            ("api repos/", &["a-b"], &["a?b=c", "a#b", "%2e%2e", "{owner}", ":owner", "a//b"]),
            ("pr list --repo ", &["o/r", ".o/r."], &["o", "o/", "../r", "o/..", "host/o/r"]),
            ("pr list --json=", &["a", "number,headRefName"], &["", "a1", "a.b"]),
            ("pr list --limit ", &["1", "200"], &["0", "201", "-1", "+5", "010", "1e2", ""]),
            ("issue list --state ", &["open", "closed", "all"], &["merged", "OPEN"]),
        ];
        for (start, good, bad) in cases {
            for value in good.iter().chain(bad) {
                let verdict = check_line(&format!("{start}{value}"));
                assert_eq!(verdict.is_ok(), good.contains(value), "{start}{value}: {verdict:?}");
            }
        }
    }

    #[test]
    fn the_filter_is_taken_out_but_a_value_that_looks_like_it_stays() {
        let allowed = check_line("pr list --jq .a --search --jq --jq=.b=1 --label=x").unwrap();
        assert_eq!(allowed.args, ["pr", "list", "--search", "--jq", "--label=x"]);
        assert_eq!(allowed.filter.as_deref(), Some(".b=1"));
        assert_eq!(check_line("api users --jq .a --jq=").unwrap().filter, None);
    }
}
