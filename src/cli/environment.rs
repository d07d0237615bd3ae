//! `ac-agent env`: the environment that a job gets.

use ac_config::Folders;
use ac_terminal::{out, output::Format};
use anyhow::{Context, Result};
use clap::Args;
use serde::de::IgnoredAny;
use serde_json::json;

use super::local;

#[derive(Args)]
pub struct Environment {
    /// Make the agent read your login environment again first, for example after you install a tool
    #[arg(long)]
    refresh: bool,
    #[command(flatten)]
    format: Format,
}

impl Environment {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        if self.refresh {
            local::call::<IgnoredAny>(folders, "environment.refresh", json!({})).await?;
        }
        let variables =
            local::environment(folders).await?.with_context(|| local::not_running(folders))?;
        self.format.print(&variables, |variables| {
            variables.iter().try_for_each(|(name, value)| out!("{name}={value}"))
        })
    }
}
