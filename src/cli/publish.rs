//! `ac-agent publish-adopt`: taking over the files in the report mirror.

use ac_config::{ConfigFile, Folders};
use ac_terminal::{out, output::Format};
use ac_v2_verbs::publish;
use anyhow::{Context, Result};

pub fn adopt(folders: &Folders, format: Format) -> Result<()> {
    let file = folders.config_file();
    let dest = ConfigFile::open(file.clone())?.current().publish_dir().with_context(|| {
        format!("publish target not configured; set publish_dir in {}", file.display())
    })?;
    format.print(&publish::adopt(&dest, &folders.state)?, |adopted| {
        let html = adopted.html;
        let pdf = adopted.pdf;
        out!("This machine now owns the {html} HTML and {pdf} PDF files in {}.", adopted.dest)
    })
}
