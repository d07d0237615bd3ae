//! Tools on files: the groups `filesystem`, `logs`, `security`, `project`, `planning` and `policy`.

mod browse;
mod caller_file;
mod change;
mod delete;
mod edit;
mod ignores;
mod logs;
mod open;
mod plans;
mod policy;
mod project;
mod read;
mod search;
mod secret_scan;
mod snapshots;
pub(crate) mod text;
mod walk;

use ac_protocol::Fault;
use ac_verb::{Context, PathScope, Verb};
use futures_util::{FutureExt, future::BoxFuture};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most text in one answer: about 25,000 tokens, beyond which clients cut it themselves.
const MAX_TEXT_BYTES: usize = 100_000;

pub fn verbs() -> Vec<Verb> {
    let groups = [
        browse::verbs(),
        delete::verbs(),
        edit::verbs(),
        logs::verbs(),
        plans::verbs(),
        policy::verbs(),
        project::verbs(),
        read::verbs(),
        search::verbs(),
        secret_scan::verbs(),
        snapshots::verbs(),
    ];
    groups.into_iter().flatten().collect()
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PathInput {
    /// An absolute path, or one that starts with `~`.
    path: String,
}

/// Lines for a reader, as many as one answer holds.
#[derive(Default, Serialize, JsonSchema)]
struct Page {
    text: String,
    /// What was left out, and how to get it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cut: Vec<String>,
}

impl Page {
    /// Appends lines while they fit, and returns how many it appended.
    fn fill(&mut self, lines: impl IntoIterator<Item = String>, advice: &str) -> usize {
        let mut taken = 0;
        for line in lines {
            if self.text.len() + line.len() >= MAX_TEXT_BYTES {
                self.cut.push(format!("an answer holds {MAX_TEXT_BYTES} bytes; {advice}"));
                break;
            }
            self.text.extend([&line, "\n"]);
            taken += 1;
        }
        taken
    }
}

/// Says that a limit has left something out, and how to get it. `limit` is the value that `field` had.
fn more_than(limit: usize, max: usize, what: &str, field: &str, advice: &str) -> String {
    if limit < max {
        format!("there are more {what}; raise `{field}`, or {advice}")
    } else {
        format!("there are more {what}, and `{field}` is capped at {max}; {advice}")
    }
}

/// Turns a blocking function into a tool's handler, and gives it the caller's allowed paths.
fn on_disk<Input: Send + 'static, Output: Send + 'static>(
    work: fn(&Context, &PathScope, Input) -> Result<Output, Fault>,
) -> impl Fn(Context, Input) -> BoxFuture<'static, Result<Output, Fault>> {
    move |context, input| {
        let work_context = context.clone();
        async move {
            PathScope::with(&context, move |path_scope| work(&work_context, path_scope, input))
                .await
        }
        .boxed()
    }
}
