//! Completions, manual pages and the command-line reference, from the same declarations as `--help`.

use std::{fs, path::Path};

use ac_terminal::output;
use anyhow::{Context, Result};
use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;

use super::Cli;

const INTRODUCTION: &str = "\
# Command-line reference

This page is generated from the same declarations as `--help`. [How the commands behave](commands.md)
explains what they have in common.

Each command that works on an agent's own files also takes these flags:

| Argument | Meaning |
| --- | --- |
| `--profile <NAME>` | Use this one of several agents on the machine [env: AC_AGENT_PROFILE] |
| `--config-dir <DIR>` | The folder of agent.toml [env: AC_AGENT_CONFIG_DIR] |
| `--state-dir <DIR>` | The folder of the credential and the journal [env: AC_AGENT_STATE_DIR] |
";
/// The introduction describes these once.
const COMMON_ARGUMENTS: [&str; 4] = ["help", "profile", "config_dir", "state_dir"];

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

/// Writes `docs/cli.md`: every command with its arguments.
pub fn reference() -> String {
    let mut cli = Cli::command();
    cli.build();
    let mut page = INTRODUCTION.to_owned();
    describe_subcommands(&cli, &mut page);
    page
}

fn describe_subcommands(parent: &Command, page: &mut String) {
    let shown = parent.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
    for command in shown {
        let name = command.get_bin_name().unwrap_or_default();
        let about = command.get_long_about().or(command.get_about()).cloned().unwrap_or_default();
        let usage = command.clone().render_usage().to_string();
        let usage = usage.lines().map(|line| line.trim_start_matches("Usage:").trim());
        let usage = usage.collect::<Vec<_>>().join("\n");
        *page += &format!("\n## {name}\n\n{about}\n\n```text\n{usage}\n```\n");
        let is_own =
            |arg: &&Arg| !arg.is_hide_set() && !COMMON_ARGUMENTS.contains(&arg.get_id().as_str());
        let rows: String = command.get_arguments().filter(is_own).map(row).collect();
        if !rows.is_empty() {
            *page += &format!("\n| Argument | Meaning |\n| --- | --- |\n{rows}");
        }
        describe_subcommands(command, page);
    }
}

fn row(arg: &Arg) -> String {
    let mut meaning =
        arg.get_long_help().or(arg.get_help()).cloned().unwrap_or_default().to_string();
    let mut add = |label: &str, values: Vec<String>| {
        if !values.is_empty() && arg.get_action().takes_values() {
            meaning += &format!(" [{label}: {}]", values.join(", "));
        }
    };
    add("one of", arg.get_possible_values().iter().map(|it| it.get_name().into()).collect());
    add("default", arg.get_default_values().iter().map(|it| it.display().to_string()).collect());
    add("env", arg.get_env().iter().map(|it| it.display().to_string()).collect());
    let short = arg.get_short().filter(|_| arg.get_long().is_some());
    let short = short.map(|letter| format!("-{letter}, ")).unwrap_or_default();
    let cell = |text: &str| text.trim().replace('|', "\\|").replace('\n', " ");
    format!("| `{}` | {} |\n", cell(&format!("{short}{arg}")), cell(&meaning))
}
