//! `ac-agent worktrees`: listing the worktrees that jobs have left.

use ac_config::Folders;
use anyhow::Result;
use serde_json::{Value, json};

use super::{local, output, output::Format};

pub const LIST: &str = "worktrees.list";

pub async fn run(folders: &Folders, format: Format) -> Result<()> {
    print(&local::call(folders, LIST, json!({})).await?, format)
}

pub fn print(answer: &Value, format: Format) -> Result<()> {
    let row = |tree: &Value| {
        let text = |key: &str| tree[key].as_str().unwrap_or_default().to_owned();
        let used = output::time(tree["usedAt"].as_i64().unwrap_or_default());
        [text("repo"), text("branch"), text("state"), used, text("job"), text("path")]
    };
    format.print(&answer["worktrees"], |trees| {
        let trees = trees.as_array().into_iter().flatten();
        output::headed(["REPO", "BRANCH", "STATE", "USED", "JOB", "PATH"], trees.map(row))
    })
}
