//! Makes a tool's input readable: an edit as its diff, and anything else as named fields.
//!
//! The input is in its runtime's own form. Only a runtime's bookkeeping is left out, so that an
//! approval shows all that it allows.

use std::time::Duration;

use ac_protocol::job::Job;
use maud::{Markup, html};
use serde_json::{Map, Value};
use similar::TextDiff;

use crate::{
    json::{items, text},
    patch::{self, Row},
    words::visible,
};

const PATH_KEYS: [&str; 5] = ["file_path", "filePath", "filepath", "notebook_path", "path"];
const OLD_KEYS: [&str; 3] = ["old_string", "oldString", "oldText"];
const NEW_KEYS: [&str; 3] = ["new_string", "newString", "newText"];
const CONTENT_KEYS: [&str; 2] = ["content", "new_source"];
const ALL_KEYS: [&str; 2] = ["replace_all", "replaceAll"];
/// What Codex puts around a tool's arguments.
const CODEX_KEYS: [&str; 15] = [
    "aggregatedOutput",
    "approvalId",
    "availableDecisions",
    "commandActions",
    "environmentId",
    "id",
    "itemId",
    "processId",
    "proposedExecpolicyAmendment",
    "source",
    "startedAtMs",
    "status",
    "threadId",
    "turnId",
    "type",
];
/// Each field repeats the names of those that it is in, up to this length.
const MAX_PREFIX_CHARS: usize = 80;
/// After this a diff is still right, though it may not be the shortest.
const DIFF_TIMEOUT: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct ToolInput {
    edits: Vec<Edit>,
    /// Each with its name in words.
    fields: Vec<(String, String)>,
}

struct Edit {
    path: String,
    note: Option<String>,
    /// In the unified format.
    hunks: String,
    /// The hunks count the file's own lines, and not those of an excerpt.
    is_numbered: bool,
}

struct Replacement {
    old: String,
    new: String,
    is_all: bool,
}

impl ToolInput {
    pub fn of(job: &Job, input: &Value) -> Self {
        Self::read(job.conversation.as_ref().map_or("", |it| &it.runtime), input)
    }

    /// The runtime decides what is bookkeeping, since a model can give its input any shape.
    fn read(runtime: &str, input: &Value) -> Self {
        let mut read = Self::default();
        let mut rest = input.clone();
        match runtime {
            "claude" => {}
            "codex" => {
                if let Some(fields) = rest.as_object_mut() {
                    fields.retain(|key, _| !CODEX_KEYS.contains(&&**key));
                    let is_change = |it: &Value| it["path"].is_string() && it["diff"].is_string();
                    let changes = take_list(fields, "changes", is_change);
                    read.edits.extend(changes.iter().flatten().map(Edit::of_codex));
                }
            }
            "opencode" if input["permission"].is_string() && input["sessionID"].is_string() => {
                rest = input["metadata"].clone();
                if let Some(fields) = rest.as_object_mut() {
                    read.edits = Edit::take_of_opencode(fields).unwrap_or_default();
                }
            }
            // An ACP agent asks.
            _ if input["toolCall"].is_object() && input["options"].is_array() => {
                let content = items(&input["toolCall"]["content"]);
                read.edits.extend(content.iter().filter(|it| it["type"] == "diff").map(|it| {
                    Edit::between(text(&it["path"]), text(&it["oldText"]), text(&it["newText"]))
                }));
                rest = input["toolCall"]["rawInput"].clone();
                if !read.edits.is_empty() && rest.get("command").is_none() {
                    return read;
                } else if rest.is_null() {
                    rest = content.iter().filter_map(|it| it["content"]["text"].as_str()).collect();
                }
            }
            _ => {}
        }
        if let Some(fields) = rest.as_object_mut() {
            read.take_edits(fields);
        }
        read.add_fields("", &rest);
        read
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty() && self.fields.is_empty()
    }

    pub fn is_edit(&self) -> bool {
        !self.edits.is_empty()
    }

    /// Leaves out a subject that `title` ends with. Paths in the job's worktree are relative.
    pub fn render(&self, title: &str, job: Option<&Job>) -> Markup {
        let is_new = |(name, value): &&(String, String)| {
            !(["Command", "File path", "Plan", "Url"].contains(&&**name) && title.ends_with(value))
        };
        let fields = Vec::from_iter(self.fields.iter().filter(is_new));
        html! {
            @for Edit { path, note, hunks, is_numbered } in &self.edits {
                @let rows = Vec::from_iter(patch::rows(hunks));
                div.edit {
                    p { code { (visible(job.and_then(worktree).and_then(|it| path.strip_prefix(&it)).unwrap_or(path))) } @if let Some(note) = note { span.badge { (visible(note)) } } (patch::counts(&rows)) }
                    div.diff.unnumbered[!is_numbered] tabindex="0" role="group" aria-label="The change" {
                        @for row in rows.iter().skip_while(|it| it.is_header()) { (Row::render(row, false)) }
                    }
                }
            }
            @if !fields.is_empty() {
                dl.fields { @for (name, value) in fields { div { dt { @if name.is_empty() { "Input" } @else { (visible(name)) } } dd { (visible(value)) } } } }
            }
        }
    }

    /// Moves the fields that describe edits into `edits`.
    fn take_edits(&mut self, fields: &mut Map<String, Value>) {
        let Some(path) = find(fields, &PATH_KEYS).map(String::from) else { return };
        let before = self.edits.len();
        let is_only_replacement = |item: &Value| {
            let mut fields = item.as_object().cloned().unwrap_or_default();
            take_replacement(&mut fields).is_some() && fields.is_empty()
        };
        let edit = |Replacement { old, new, is_all }| Edit {
            note: is_all.then(|| "every match".into()),
            ..Edit::between(&path, &old, &new)
        };
        if let Some(mut edits) = take_list(fields, "edits", is_only_replacement) {
            let parts = edits.iter_mut().filter_map(|it| take_replacement(it.as_object_mut()?));
            self.edits.extend(parts.map(edit));
        } else if let Some(replacement) = take_replacement(fields) {
            self.edits.push(edit(replacement));
        } else if let Some(content) = take(fields, &CONTENT_KEYS) {
            let note = Some("whole content".into());
            self.edits.push(Edit { note, is_numbered: true, ..Edit::between(&path, "", &content) });
        }
        if self.edits.len() > before {
            take(fields, &PATH_KEYS);
        }
    }

    fn add_fields(&mut self, name: &str, value: &Value) {
        let within = |part: String| {
            if name.is_empty() { part } else { format!("{name:.MAX_PREFIX_CHARS$} › {part}") }
        };
        let text = match value {
            Value::Null => return,
            Value::Object(fields) => {
                return fields
                    .iter()
                    .for_each(|(key, it)| self.add_fields(&within(words_of(key)), it));
            }
            Value::Array(items) if items.iter().all(Value::is_string) => {
                Vec::from_iter(items.iter().map(text)).join("\n")
            }
            Value::Array(items) => {
                let numbered = (1..).zip(items);
                return numbered
                    .for_each(|(n, it): (u32, _)| self.add_fields(&within(n.to_string()), it));
            }
            Value::Bool(is_so) => if *is_so { "yes" } else { "no" }.into(),
            Value::Number(number) => number.to_string(),
            Value::String(text) if text.is_empty() && !name.is_empty() => "(empty)".into(),
            Value::String(text) => text.clone(),
        };
        if !text.is_empty() {
            self.fields.push((name.into(), text));
        }
    }
}

impl Edit {
    fn between(path: &str, old: &str, new: &str) -> Self {
        // A lone carriage return would end a line of the diff, but not one of the page.
        let [old, new] = [old, new].map(visible);
        let diff =
            TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(old.as_str(), new.as_str());
        let hunks = diff.unified_diff().missing_newline_hint(false).to_string();
        Self { path: path.into(), note: None, hunks, is_numbered: false }
    }

    /// For a new or a deleted file, Codex gives its content in place of a diff.
    fn of_codex(change: &Value) -> Self {
        let (path, diff, kind) = (text(&change["path"]), text(&change["diff"]), &change["kind"]);
        let (edit, note) = match text(&kind["type"]) {
            "add" => (Self::between(path, "", diff), Some("new".into())),
            "delete" => (Self::between(path, diff, ""), Some("deleted".into())),
            _ => {
                let moved = kind["move_path"].as_str().map(|to| format!("moved to {to}"));
                (Self { hunks: diff.into(), ..Self::between(path, "", "") }, moved)
            }
        };
        Self { note, is_numbered: true, ..edit }
    }

    /// OpenCode begins each file's diff with an `Index:` line. Only `files` says that one moves.
    fn take_of_opencode(fields: &mut Map<String, Value>) -> Option<Vec<Self>> {
        find(fields, &["diff"]).filter(|it| it.starts_with("Index: "))?;
        let diff = take(fields, &["diff"])?;
        let files = fields.remove("files").unwrap_or_default();
        take(fields, &PATH_KEYS);
        let file = |part: &str| {
            let path = part.lines().next().unwrap_or_default().trim_start_matches("Index: ");
            let about = items(&files).iter().find(|it| it["filePath"] == path);
            let note = about.and_then(|it| match it["movePath"].as_str() {
                Some(to) => Some(format!("moved to {to}")),
                None => (it["type"] == "delete").then(|| "deleted".into()),
            });
            let hunks = patch::split_head(part).1.into();
            Self { path: path.into(), note, hunks, is_numbered: true }
        };
        Some(diff.split("\nIndex: ").map(file).collect())
    }
}

/// Whether the machine has shortened a text or a list, so that the input fits in one event.
pub fn is_cut(input: &Value) -> bool {
    match input {
        Value::String(text) => {
            let is_counted = text.ends_with(" more bytes)") || text.ends_with(" more items)");
            is_counted && text.contains("… (") || text == "(too long, and left out)"
        }
        Value::Array(items) => items.iter().any(is_cut),
        Value::Object(fields) => fields.values().any(is_cut),
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}

/// A tool's name, where an MCP server's is `mcp__SERVER__TOOL`.
pub fn name(name: &str) -> String {
    match name.strip_prefix("mcp__").and_then(|rest| rest.split_once("__")) {
        Some((server, tool)) => format!("{server}: {}", tool.replace('_', " ")),
        None if name == "other" => "Tool".into(),
        None => words_of(name),
    }
}

/// A call's title, with paths in the job's worktree made relative.
pub fn title(title: &str, job: &Job) -> String {
    let title = without_json(title);
    worktree(job).map(|it| title.replace(&it, "")).unwrap_or(title)
}

/// A tool that names no command or file has all its input in its title, as JSON.
pub fn without_json(title: &str) -> String {
    match title.split_once(' ') {
        Some((tool, rest)) if rest.starts_with("{\"") || rest == "{}" => name(tool),
        _ => title.into(),
    }
}

/// What the paths in a job's worktree begin with.
fn worktree(job: &Job) -> Option<String> {
    job.worktree.as_ref().filter(|tree| !tree.path.is_empty()).map(|it| format!("{}/", it.path))
}

fn take_replacement(fields: &mut Map<String, Value>) -> Option<Replacement> {
    find(fields, &NEW_KEYS)?;
    let old = take(fields, &OLD_KEYS)?;
    let new = take(fields, &NEW_KEYS)?;
    let key = ALL_KEYS.iter().find(|key| fields.get(**key).is_some_and(Value::is_boolean));
    let is_all = key.and_then(|key| fields.remove(*key)).is_some_and(|it| it == true);
    Some(Replacement { old, new, is_all })
}

/// Removes the text that [`find`] gives. Any under another of the keys stays, to be shown.
fn take(fields: &mut Map<String, Value>, keys: &[&str]) -> Option<String> {
    let key = keys.iter().find(|key| fields.get(**key).is_some_and(Value::is_string))?;
    fields.remove(*key).map(|it| text(&it).into())
}

/// Removes a list, if all of its items are of one form.
fn take_list(
    fields: &mut Map<String, Value>,
    key: &str,
    has_form: impl Fn(&Value) -> bool,
) -> Option<Vec<Value>> {
    let list = fields.get(key)?.as_array().filter(|it| it.iter().all(has_form))?.clone();
    fields.remove(key).map(|_| list)
}

fn find<'a>(fields: &'a Map<String, Value>, keys: &[&str]) -> Option<&'a str> {
    keys.iter().find_map(|key| fields.get(*key)?.as_str())
}

/// Turns `file_path` and `filePath` into "File path".
fn words_of(key: &str) -> String {
    let mut words = String::new();
    let mut is_after_lowercase = false;
    for c in key.chars() {
        match c {
            '_' => words.push(' '),
            _ if words.is_empty() => words.extend(c.to_uppercase()),
            'A'..='Z' if is_after_lowercase => words.extend([' ', c.to_ascii_lowercase()]),
            _ => words.push(c),
        }
        is_after_lowercase = c.is_lowercase();
    }
    words
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each edit's path and changed lines, and then each field.
    fn shown(runtime: &str, input: Value) -> String {
        let ToolInput { edits, fields } = ToolInput::read(runtime, &input);
        let edits = edits.iter().map(|edit| {
            let changed = edit.hunks.lines().filter(|line| line.starts_with(['+', '-']));
            format!("{} {}", edit.path, Vec::from_iter(changed).join(" "))
        });
        let fields = fields.iter().map(|(name, value)| format!("{name}={value}"));
        Vec::from_iter(edits.chain(fields)).join("; ")
    }

    #[test]
    fn each_runtimes_edit_is_a_diff() {
        let edit = json!({ "old_string": "k\na", "new_string": "k\nb" });
        let hunk = "@@ -1 +1 @@\n-a\n+b\n";
        let index = |name| format!("Index: {name}\n====\n--- {name}\n+++ {name}\n{hunk}");
        let changes = json!([
            { "path": "f", "kind": { "type": "update" }, "diff": hunk },
            { "path": "g", "kind": { "type": "add" }, "diff": "-x\n" },
            { "path": "h", "kind": { "type": "delete" }, "diff": "y\n" },
        ]);
        let acp = json!([{ "type": "diff", "path": "f", "oldText": "a\n", "newText": "b\n" }]);
        let metadata = json!({ "filepath": "f, g", "diff": index("f") + &index("g") });
        let cases = [
            (
                json!({ "file_path": "f", "old_string": "a", "new_string": "b", "replace_all": false }),
                "f -a +b",
            ),
            (json!({ "file_path": "f", "edits": [edit, edit] }), "f -a +b; f -a +b"),
            (json!({ "file_path": "f", "content": "a\nb" }), "f +a +b"),
            (json!({ "filePath": "f", "oldString": "a", "newString": "b" }), "f -a +b"),
            (
                json!({ "threadId": "t", "turnId": "u", "reason": null, "changes": changes }),
                "f -a +b; g +-x; h -y",
            ),
            (
                json!({ "sessionID": "s", "permission": "edit", "metadata": metadata }),
                "f -a +b; g -a +b",
            ),
            (json!({ "options": [], "toolCall": { "content": acp } }), "f -a +b"),
        ];
        let runtimes = ["claude", "claude", "claude", "opencode", "codex", "opencode", "hermes"];
        for (runtime, (input, expected)) in runtimes.into_iter().zip(cases) {
            assert_eq!(shown(runtime, input), expected);
        }
    }

    #[test]
    fn what_is_not_part_of_an_edit_is_named_in_words() {
        let input = json!({ "path": "f", "content": "a", "runAfter": { "argv": ["rm", "x"], "as_root": true } });
        assert_eq!(shown("claude", input), "f +a; Run after › Argv=rm\nx; Run after › As root=yes");
        assert_eq!(without_json(r#"mcp__tracker__close_issue {"id":7}"#), "tracker: close issue");
    }

    #[test]
    fn no_shape_of_a_models_input_hides_a_part_of_it() {
        let cases = [
            json!({ "threadId": "t", "turnId": "u", "status": "HERE" }),
            json!({ "permission": "p", "sessionID": "s", "run": "HERE" }),
            json!({ "toolCall": {}, "options": [], "run": "HERE" }),
            json!({ "path": "f", "content": "a", "new_source": "HERE" }),
            json!({ "path": "f", "oldText": "a", "newString": "b", "newText": "HERE" }),
            json!({ "path": "f", "edits": [{ "oldText": "a", "newText": "b", "path": "HERE" }] }),
            json!({ "path": "f", "diff": "HERE\n@@ -1 +1 @@\n+a" }),
        ];
        for input in cases {
            assert!(shown("claude", input.clone()).contains("HERE"), "{input}");
        }
        assert_eq!(shown("claude", json!({ "body": "" })), "Body=(empty)");
    }

    #[test]
    fn a_file_that_opencode_moves_says_where_to() {
        let files = json!([{ "filePath": "f", "type": "move", "movePath": "g" }]);
        let metadata = json!({ "filepath": "f", "diff": "Index: f\n", "files": files });
        let input = json!({ "sessionID": "s", "permission": "edit", "metadata": metadata });
        assert_eq!(
            ToolInput::read("opencode", &input).edits[0].note.as_deref(),
            Some("moved to g")
        );
    }

    #[test]
    fn characters_that_hide_or_reorder_text_are_spelled_out() {
        let input = json!({ "path": "f", "content": "# a\rb\r\n", "then": "c\u{202e}d" });
        let page = ToolInput::read("claude", &input).render("", None).into_string();
        assert!(page.contains(r"<code># a\rb</code>") && page.contains(r"c\u{202e}d"), "{page}");
    }

    #[test]
    fn a_long_name_is_not_repeated_for_each_of_its_items() {
        let input = json!({ "k".repeat(20_000): vec![0; 1000] });
        assert!(shown("claude", input).len() < 1000 * 2 * MAX_PREFIX_CHARS);
    }
}
