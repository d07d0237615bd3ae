use anyhow::Result;
use clap::Args;

use crate::config::Folders;

#[derive(Args)]
pub struct Schedule {}

impl Schedule {
    pub async fn run(self, _folders: &Folders) -> Result<()> {
        Ok(())
    }
}
