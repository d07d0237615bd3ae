//! Makes a tool's input readable: an edit as its diff, and anything else as named fields.
//!
//! The input is in its runtime's own form. Only a runtime's bookkeeping is left out, so that an
//! approval shows all that it allows.

use std::time::Duration;

use ac_protocol::job::Job;
use maud::{Markup, html};
use serde_json::{Map, Value};
use similar::TextDiff;

use crate::patch::{self, Row};

const PATH_KEYS: [&str; 5] = ["file_path", "filePath", "filepath", "notebook_path", "path"];
const OLD_KEYS: [&str; 3] = ["old_string", "oldString", "oldText"];
const NEW_KEYS: [&str; 3] = ["new_string", "newString", "newText"];
const CONTENT_KEYS: [&str; 2] = ["content", "new_source"];
const CODEX_ITEMS: [&str; 6] =
    ["commandExecution", "dynamicToolCall", "fileChange", "imageView", "mcpToolCall", "webSearch"];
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

impl ToolInput {
    pub fn read(input: &Value) -> Self {
        let mut read = Self::default();
        let mut rest = input.clone();
        if let Some(call) = input.get("toolCall").filter(|_| input.get("options").is_some()) {
            // An ACP agent asks.
            let diffs = items(&call["content"]).iter().filter(|it| it["type"] == "diff");
            read.edits.extend(diffs.map(|it| {
                Edit::between(text(&it["path"]), text(&it["oldText"]), text(&it["newText"]))
            }));
            rest = call["rawInput"].clone();
            if !read.edits.is_empty() && rest.get("command").is_none() {
                return read;
            }
        } else if input.get("permission").is_some() && input.get("sessionID").is_some() {
            // OpenCode asks.
            rest = input["metadata"].clone();
        }
        if let Some(fields) = rest.as_object_mut() {
            let kind = fields.get("type").map(text).unwrap_or_default();
            let is_codex = CODEX_ITEMS.contains(&kind)
                || ["threadId", "turnId"].iter().all(|key| fields.contains_key(*key));
            fields.retain(|key, _| !(is_codex && CODEX_KEYS.contains(&&**key)));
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

    /// Whether the machine has shortened a text, so that the input fits in one event.
    pub fn is_cut(&self) -> bool {
        let texts = self.edits.iter().map(|it| &it.hunks).chain(self.fields.iter().map(|it| &it.1));
        texts.flat_map(|text| text.lines()).any(|line| {
            line.ends_with(" more bytes)") && line.contains("… (")
                || line == "(too long, and left out)"
        })
    }

    /// Leaves out a command or a path that `title` ends with. Paths in the job's worktree are relative.
    pub fn render(&self, title: &str, job: Option<&Job>) -> Markup {
        let is_new = |(name, value): &&(String, String)| {
            !(["Command", "File path", "Url"].contains(&&**name) && title.ends_with(value))
        };
        let fields = Vec::from_iter(self.fields.iter().filter(is_new));
        html! {
            @for Edit { path, note, hunks, is_numbered } in &self.edits {
                @let rows = Vec::from_iter(patch::rows(hunks));
                div.edit {
                    p { code { (job.map_or(path.clone(), |job| relative(path, job))) } @if let Some(note) = note { span.badge { (note) } } (patch::counts(&rows)) }
                    div.diff.unnumbered[!is_numbered] tabindex="0" role="group" aria-label="The change" {
                        @for row in rows.iter().skip_while(|it| it.is_header()) { (Row::render(row, false)) }
                    }
                }
            }
            @if !fields.is_empty() {
                dl.fields { @for (name, value) in fields { div { dt { @if name.is_empty() { "Input" } @else { (name) } } dd { (value) } } } }
            }
        }
    }

    /// Moves the fields that describe edits into `edits`.
    fn take_edits(&mut self, fields: &mut Map<String, Value>) {
        let is_change = |it: &Value| it["path"].is_string() && it["diff"].is_string();
        if let Some(changes) = take_list(fields, "changes", is_change) {
            self.edits.extend(changes.iter().map(Edit::of_codex));
        }
        let Some(path) = find(fields, &PATH_KEYS).map(String::from) else { return };
        let before = self.edits.len();
        let is_replacement =
            |it: &Value| it.as_object().and_then(|it| replacement("", it)).is_some();
        if let Some(edits) = take_list(fields, "edits", is_replacement) {
            self.edits.extend(edits.iter().filter_map(|it| replacement(&path, it.as_object()?)));
        } else if let Some(edit) = replacement(&path, fields) {
            self.edits.push(edit);
            let used = [&OLD_KEYS[..], &NEW_KEYS, &["replace_all", "replaceAll"]].concat();
            fields.retain(|key, _| !used.contains(&&**key));
        } else if let Some(diff) = find(fields, &["diff"]).filter(|it| it.contains("@@")) {
            self.edits.extend(Edit::of_opencode(&path, diff));
            fields.retain(|key, _| key != "diff" && key != "files");
        } else if let Some(content) = find(fields, &CONTENT_KEYS) {
            let note = Some("whole content".into());
            self.edits.push(Edit { note, is_numbered: true, ..Edit::between(&path, "", content) });
            fields.retain(|key, _| !CONTENT_KEYS.contains(&&**key));
        }
        if self.edits.len() > before {
            fields.retain(|key, value| !(PATH_KEYS.contains(&&**key) && *value == *path));
        }
    }

    fn add_fields(&mut self, name: &str, value: &Value) {
        let within =
            |part: String| if name.is_empty() { part } else { format!("{name} › {part}") };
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
            Value::String(text) => text.clone(),
        };
        if !text.is_empty() {
            self.fields.push((name.into(), text));
        }
    }
}

impl Edit {
    fn between(path: &str, old: &str, new: &str) -> Self {
        let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(old, new);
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

    /// OpenCode begins each file's diff with an `Index:` line.
    fn of_opencode(path: &str, diff: &str) -> Vec<Self> {
        let file = |part: &str| {
            let named = part.lines().next().filter(|_| diff.starts_with("Index: "));
            let path = named.map_or(path, |line| line.trim_start_matches("Index: ")).into();
            let hunks = if part.starts_with("@@") { part } else { patch::split_head(part).1 };
            Self { path, note: None, hunks: hunks.into(), is_numbered: true }
        };
        diff.split("\nIndex: ").map(file).collect()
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
    relative(&without_json(title), job)
}

/// A tool that names no command or file has all its input in its title, as JSON.
pub fn without_json(title: &str) -> String {
    match title.split_once(' ') {
        Some((tool, rest)) if rest.starts_with("{\"") || rest == "{}" => name(tool),
        _ => title.into(),
    }
}

fn relative(text: &str, job: &Job) -> String {
    let tree = job.worktree.as_ref().filter(|tree| !tree.path.is_empty());
    tree.map_or(text.into(), |tree| text.replace(&format!("{}/", tree.path), ""))
}

fn replacement(path: &str, fields: &Map<String, Value>) -> Option<Edit> {
    let edit = Edit::between(path, find(fields, &OLD_KEYS)?, find(fields, &NEW_KEYS)?);
    let is_all =
        ["replace_all", "replaceAll"].iter().any(|key| fields.get(*key) == Some(&true.into()));
    Some(Edit { note: is_all.then(|| "every match".into()), ..edit })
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

fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each edit's path and changed lines, and then each field.
    fn shown(input: Value) -> String {
        let ToolInput { edits, fields } = ToolInput::read(&input);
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
        for (input, expected) in cases {
            assert_eq!(shown(input), expected);
        }
    }

    #[test]
    fn what_is_not_part_of_an_edit_is_named_in_words() {
        let input = json!({ "path": "f", "content": "a", "runAfter": { "argv": ["rm", "x"], "as_root": true } });
        assert_eq!(shown(input), "f +a; Run after › Argv=rm\nx; Run after › As root=yes");
        assert_eq!(without_json(r#"mcp__tracker__close_issue {"id":7}"#), "tracker: close issue");
    }

    #[test]
    fn a_text_that_the_machine_shortened_is_noticed() {
        let cut =
            |content| ToolInput::read(&json!({ "file_path": "f", "content": content })).is_cut();
        assert!(cut("a\nb… (70000 more bytes)") && !cut("a\nb"));
    }
}
