//! `ac-agent worktrees`: listing the worktrees that jobs have left.

use ac_config::Folders;
use ac_terminal::{
    output::Format,
    reports::{LIST_WORKTREES, print_worktrees},
};
use anyhow::Result;
use serde_json::json;

use super::local;

pub async fn run(folders: &Folders, format: Format) -> Result<()> {
    print_worktrees(&local::call(folders, LIST_WORKTREES, json!({})).await?, format)
}
