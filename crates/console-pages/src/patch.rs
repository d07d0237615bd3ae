//! Reads git's patches, and renders their lines.

use maud::{Markup, html};

use crate::{job::changes::line_counts, words};

const FILE_START: &str = "diff --git ";

pub struct File<'a> {
    pub name: String,
    /// Such as "new" or "binary".
    pub kinds: Vec<&'static str>,
    pub hunks: &'a str,
}

#[derive(Debug, PartialEq)]
pub struct Row<'a> {
    pub kind: Kind,
    /// Its number in the new file or, if it was removed, in the old.
    pub number: u64,
    pub text: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Added,
    Removed,
    Same,
    /// A hunk's header, or a remark of git's.
    Other,
}

pub fn files(patch: &str) -> Vec<File<'_>> {
    let is_line_start = |&at: &usize| at == 0 || patch.as_bytes()[at - 1] == b'\n';
    let starts = patch.match_indices(FILE_START).map(|(at, _)| at).filter(is_line_start);
    let bounds = Vec::from_iter(starts.chain([patch.len()]));
    bounds.windows(2).map(|pair| file(&patch[pair[0]..pair[1]])).collect()
}

/// Splits one file's patch into its header lines and its hunks.
pub fn split_head(patch: &str) -> (&str, &str) {
    patch.split_at(patch.find("\n@@").map_or(patch.len(), |at| at + 1))
}

pub fn rows(hunks: &str) -> impl Iterator<Item = Row<'_>> {
    let mut old = 0;
    let mut new = 0;
    let step = |number: &mut u64| std::mem::replace(number, number.saturating_add(1));
    hunks.lines().map(move |line| match line.split_at_checked(1) {
        Some(("+", text)) => Row { kind: Kind::Added, number: step(&mut new), text },
        Some(("-", text)) => Row { kind: Kind::Removed, number: step(&mut old), text },
        Some((" ", text)) => {
            step(&mut old);
            Row { kind: Kind::Same, number: step(&mut new), text }
        }
        _ => {
            let start = |mark| {
                line.strip_prefix("@@")?.split_once(mark)?.1.split([',', ' ']).next()?.parse().ok()
            };
            old = start(" -").unwrap_or(old);
            new = start(" +").unwrap_or(new);
            Row { kind: Kind::Other, number: 0, text: line }
        }
    })
}

pub fn counts(rows: &[Row]) -> Markup {
    let count = |kind| rows.iter().filter(|row| row.kind == kind).count() as u64;
    line_counts(count(Kind::Added), count(Kind::Removed))
}

impl Row<'_> {
    pub fn is_header(&self) -> bool {
        self.kind == Kind::Other && self.text.starts_with("@@")
    }

    /// With `takes_comments`, its number is a button for `assets/review.js`.
    pub fn render(&self, takes_comments: bool) -> Markup {
        let Self { kind, number, text } = *self;
        let class = match kind {
            Kind::Added => "added",
            Kind::Removed => "removed",
            Kind::Same => "same",
            Kind::Other => {
                // After a header's numbers, git names the function that the hunk is in.
                let context = text.strip_prefix("@@").and_then(|it| it.split_once("@@"));
                let text = context.map_or(text.trim_start_matches("\\ "), |(_, name)| name.trim());
                return html! { div.hunk { span aria-hidden="true" { "⋯" } code { (text) } } };
            }
        };
        let which = if kind == Kind::Removed { "removed line" } else { "line" };
        html! {
            div class=(class) {
                @if takes_comments { button type="button" tabindex="-1" aria-label={ "Comment on " (which) " " (number) } { (number) } }
                @else { span { (number) } }
                code { (words::visible(text)) }
            }
        }
    }
}

fn file(patch: &str) -> File<'_> {
    let (head, hunks) = split_head(patch);
    // Both names are the same, since renames are not looked for.
    let names = head.lines().next().unwrap_or_default().trim_start_matches(FILE_START);
    let name = unquoted(&names[..names.floor_char_boundary(names.len() / 2)]);
    let kinds = [
        ("\nnew file", "new"),
        ("\ndeleted file", "deleted"),
        ("\nnew mode", "mode changed"),
        ("\nGIT binary", "binary"),
        ("\nBinary files", "binary"),
    ];
    let kinds = kinds.into_iter().filter(|(start, _)| head.contains(start)).map(|(_, kind)| kind);
    File { name: name.strip_prefix("a/").unwrap_or(&name).into(), kinds: kinds.collect(), hunks }
}

/// Undoes git's quoting of a name that has unusual bytes.
fn unquoted(name: &str) -> String {
    let Some(inner) = name.strip_prefix('"').and_then(|it| it.strip_suffix('"')) else {
        return name.into();
    };
    let mut rest = inner.bytes();
    let mut bytes = Vec::new();
    while let Some(byte) = rest.next() {
        bytes.push(match (byte == b'\\').then(|| rest.next()).flatten() {
            None => byte,
            Some(first @ b'0'..=b'3') => {
                rest.by_ref().take(2).fold(first & 7, |value, digit| value << 3 | digit & 7)
            }
            // The escapes from `\a` to `\r` stand for the bytes from 7 on.
            Some(letter) => {
                (7..).zip(b"abtnvfr").find(|it| *it.1 == letter).map_or(letter, |it| it.0)
            }
        });
    }
    String::from_utf8_lossy(&bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_has_its_real_name() {
        let patch = r#"diff --git "a/caf\303\251 \303\274.txt" "b/caf\303\251 \303\274.txt"
new file mode 100644
@@ -0,0 +1 @@
+diff --git a/not b/not
diff --git a/a b/c b/a b/c
diff --git "a/\"\t\\" "b/\"\t\\"
"#;
        let names = Vec::from_iter(files(patch).into_iter().map(|it| it.name));
        assert_eq!(names, ["café ü.txt", "a b/c", "\"\t\\"]);
    }

    #[test]
    fn a_line_has_its_number_in_the_file_that_has_it() {
        let numbers = rows("@@ -7,2 +9,2 @@ fn f\n same\n-old\n+new\n").map(|row| row.number);
        assert_eq!(Vec::from_iter(numbers), [0, 9, 8, 10]);
    }
}
