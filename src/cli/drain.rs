//! `ac-agent drain`: refusing new jobs while the others finish.

use std::time::Duration;

use ac_config::Folders;
use ac_jobs::Load;
use ac_service::{Drainer, Maintenance};
use ac_terminal::{note, out, output::Format};
use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use super::local;

const WAIT_POLL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Drain {
    /// Wait until no job is running or queued
    #[arg(long)]
    wait: bool,
    /// End the drain, and accept new jobs again
    #[arg(long, conflicts_with = "wait")]
    undo: bool,
    #[command(flatten)]
    format: Format,
}

impl Drain {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        let maintenance = Maintenance::new(folders, false);
        maintenance.set_drained(Drainer::Owner, !self.undo)?;
        if self.undo {
            maintenance.set_drained(Drainer::Console, false)?;
        }
        let mut load = local::status(folders).await?.map(|daemon| daemon.jobs);
        if self.wait {
            load = Some(until_idle(folders).await?);
        }
        self.format.print(&json!({ "draining": !self.undo, "jobs": load }), |_| {
            let undo = folders.command("drain --undo");
            match load {
                _ if self.undo => out!("The machine takes jobs again."),
                Some(Load { running, queued }) if running + queued > 0 => {
                    out!("Draining: {running} running and {queued} queued. New jobs are refused until {undo}.")
                }
                _ => out!("Drained. New jobs are refused until {undo}."),
            }
        })
    }
}

pub async fn until_idle(folders: &Folders) -> Result<Load> {
    let mut last_reported = 0;
    loop {
        let load = local::status(folders).await?.with_context(|| local::not_running(folders))?.jobs;
        let left = load.running + load.queued;
        if left == 0 {
            return Ok(load);
        }
        if left != last_reported {
            note!("jobs yet to end: {left}");
            last_reported = left;
        }
        tokio::time::sleep(WAIT_POLL).await;
    }
}
