use anyhow::Result;
use clap::Args;

use crate::config::Folders;

#[derive(Args)]
pub struct Memory {}

impl Memory {
    pub async fn run(self, _folders: impl FnOnce() -> Result<Folders>) -> Result<()> {
        Ok(())
    }
}
