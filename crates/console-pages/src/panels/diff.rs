//! Renders a job's patch.

use ac_protocol::coding::Content;
use maud::{Markup, html};

/// A longer patch is cut here. `console diff` prints all of it.
const MAX_LINES: usize = 5000;
const MAX_LINE_CHARS: usize = 2000;
/// Longer files start folded.
const MAX_UNFOLDED_LINES: usize = 300;

pub fn render(patch: &Content) -> Markup {
    let text = String::from_utf8_lossy(&patch.data);
    let mut all = text.lines();
    let lines: Vec<_> = all.by_ref().take(MAX_LINES).collect();
    html! {
        @if patch.masked { p.note { "A secret in this patch is masked." } }
        @for file in lines.chunk_by(|_, next| !next.starts_with("diff --git ")) { (one_file(file)) }
        @if all.next().is_some() { p.note { "The patch goes on. " code { "ac-agent console diff" } " prints all of it." } }
    }
}

fn one_file(lines: &[&str]) -> Markup {
    let (head, body) =
        lines.split_at(lines.iter().position(|line| line.starts_with("@@")).unwrap_or(lines.len()));
    // Both names are the same, since renames are not looked for.
    let names = head.first().map_or("", |line| line.trim_start_matches("diff --git "));
    let name = names[..names.floor_char_boundary(names.len() / 2)].trim_matches('"');
    let kinds = [
        ("new file", "new"),
        ("deleted file", "deleted"),
        ("new mode", "mode changed"),
        ("GIT binary", "binary"),
        ("Binary files", "binary"),
    ];
    let mut old = 0;
    let mut new = 0;
    html! {
        details.file open[(1..=MAX_UNFOLDED_LINES).contains(&body.len())] {
            summary {
                code { (name.strip_prefix("a/").unwrap_or(name)) }
                @for (_, kind) in kinds.into_iter().filter(|(start, _)| head.iter().any(|line| line.starts_with(start))) { span.badge { (kind) } }
            }
            div.diff {
                @for line in body {
                    @let (class, number) = advance(line, &mut old, &mut new);
                    div class=(class) { span aria-hidden="true" { @if let Some(number) = number { (number) } } span { (format!("{line:.MAX_LINE_CHARS$}")) } }
                }
            }
        }
    }
}

/// A line's class, and its number in the new file or, if it is gone, in the old.
fn advance(line: &str, old: &mut u64, new: &mut u64) -> (&'static str, Option<u64>) {
    let step = |number: &mut u64| std::mem::replace(number, number.saturating_add(1));
    match line.bytes().next() {
        Some(b'+') => ("added", Some(step(new))),
        Some(b'-') => ("removed", Some(step(old))),
        Some(b' ') => {
            step(old);
            ("same", Some(step(new)))
        }
        _ => {
            let start = |mark| {
                line.strip_prefix("@@")?.split_once(mark)?.1.split([',', ' ']).next()?.parse().ok()
            };
            *old = start(" -").unwrap_or(*old);
            *new = start(" +").unwrap_or(*new);
            ("hunk", None)
        }
    }
}
