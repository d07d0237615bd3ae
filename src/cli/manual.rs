//! Completions and manual pages, from the same declarations as `--help`.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, output};

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ac-agent", &mut script);
    // For bash, clap spells a name with a hyphen in two ways, which then never match.
    output::line(&String::from_utf8(script)?.replace("ac__subcmd__agent", "ac__agent"))
}

pub fn write_pages(dir: &Path) -> Result<()> {
    let write =
        || fs::create_dir_all(dir).and_then(|()| clap_mangen::generate_to(Cli::command(), dir));
    write().with_context(|| format!("cannot write the manual to {}", dir.display()))
}
