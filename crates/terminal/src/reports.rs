//! Reports that read the same whether they come from this machine or through a console.

use ac_protocol::{
    job::Job,
    upgrade::{Phase, Upgrade},
};
use anyhow::{Result, bail};
use serde_json::Value;

use crate::{
    note, out,
    output::{self, Format},
};

/// The verb whose answer [`print_worktrees`] prints.
pub const LIST_WORKTREES: &str = "worktrees.list";

pub fn print_cancelled(job: &Job) -> Result<()> {
    if job.status.is_final() {
        out!("Job {} has ended: {}.", job.id, job.status)
    } else {
        out!("Job {} is being cancelled.", job.id)
    }
}

/// Reports an upgrade's phase. Returns the phase if the upgrade has completed, and an error if it
/// has failed.
pub fn report_upgrade(Upgrade { from, to, phase, error, .. }: &Upgrade) -> Result<Option<Phase>> {
    let cause = error.as_ref().map_or("", |fault| &fault.message);
    match phase {
        Phase::Completed => return Ok(Some(Phase::Completed)),
        Phase::Failed => bail!("the upgrade to {to} failed, and {from} goes on: {cause}"),
        Phase::RolledBack => bail!("the upgrade to {to} was rolled back to {from}: {cause}"),
        phase => note!("{to}: {}", phase.as_str()),
    }
    Ok(None)
}

pub fn print_worktrees(answer: &Value, format: Format) -> Result<()> {
    let row = |tree: &Value| {
        let text = |key: &str| tree[key].as_str().unwrap_or_default().to_owned();
        let used = output::time(tree["usedAt"].as_i64().unwrap_or_default());
        [text("repo"), text("branch"), text("state"), used, text("job"), text("path")]
    };
    format.print(&answer["worktrees"], |trees| {
        let trees = trees.as_array().into_iter().flatten();
        output::table_with_headings(
            ["REPO", "BRANCH", "STATE", "USED", "JOB", "PATH"],
            trees.map(row),
        )
    })
}
