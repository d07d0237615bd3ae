//! The command line: it parses arguments, calls, and prints.

#[macro_use]
mod output;

mod access;
#[cfg(feature = "console")]
mod console;
mod jobs;
mod legacy_pair;
mod local;
mod pair;
mod publish;
mod repos;
mod status;
#[cfg(feature = "console")]
mod up;
mod watch;

use std::{io, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::{
    config::Folders,
    daemon, os, supervisor,
    verbs::{Registry, reference},
};

/// Threads that may wait on the disk at once. Each exists only while it has work.
const MAX_BLOCKING_THREADS: usize = 32;

/// Lets a console run git verbs and commands on this machine, through any firewall.
#[derive(Parser)]
#[command(version, after_help = "To try it on this machine alone, run `ac-agent up`.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Start a console and a paired agent on this machine
    #[cfg(feature = "console")]
    Up(up::Up),
    /// Pair this machine with a console
    Pair(In<pair::Pair>),
    /// Give up this machine's pairing
    Unpair(In<pair::Unpair>),
    /// Run the agent in the foreground
    Serve(FolderArgs),
    /// Print the state of the agent, its link and its jobs, as JSON
    Status(In<output::Format>),
    /// List, show, follow and cancel this machine's jobs
    Jobs(In<jobs::Jobs>),
    /// List and register the checkouts that a console may name
    Repos(In<repos::Repos>),
    /// Claim every file in the report mirror for this machine, so that it may prune them
    PublishAdopt(In<output::Format>),
    /// Print the reference of every verb
    Verbs(output::Format),
    /// Serve the reference console, or operate one
    #[cfg(feature = "console")]
    #[command(subcommand)]
    Console(console::Command),
    #[command(skip)]
    Supervise(PathBuf),
}

// A command that works in one agent's folders. A doc comment here would become its help.
#[derive(Args)]
struct In<T: Args> {
    #[command(flatten)]
    args: T,
    #[command(flatten)]
    folders: FolderArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Folders")]
struct FolderArgs {
    /// The folder of agent.toml [env: AC_AGENT_CONFIG_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    config_dir: Option<PathBuf>,
    /// The folder of the credential and the journal [env: AC_AGENT_STATE_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

pub fn main() -> ExitCode {
    os::process::restore_name();
    let command = match &std::env::args_os().collect::<Vec<_>>()[..] {
        // This is on the path of every job, so it does without the parser.
        [_, first, state] if first == supervisor::COMMAND => Command::Supervise(state.into()),
        _ => Cli::parse().command,
    };
    let failure = command.failure_code();
    let run = || {
        // The work is waiting, not computing, so one thread serves and memory stays small.
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().max_blocking_threads(MAX_BLOCKING_THREADS).build()?;
        let result = runtime.block_on(command.run());
        runtime.shutdown_background();
        result
    };
    run().unwrap_or_else(|error| {
        // A reader that has seen enough, such as `head`, is no failure.
        if error
            .downcast_ref()
            .is_some_and(|output::Closed(cause)| cause.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        note!("{error:#}");
        failure
    })
}

impl Command {
    async fn run(self) -> Result<ExitCode> {
        match self {
            #[cfg(feature = "console")]
            Self::Up(up) => up.run().await?,
            Self::Pair(pair) => pair.args.run(&pair.folders.resolve()?).await?,
            Self::Unpair(unpair) => unpair.args.run(&unpair.folders.resolve()?).await?,
            Self::Serve(folders) => {
                start_logging()?;
                daemon::serve(folders.resolve()?).await?;
            }
            Self::Status(status) => status::run(&status.folders.resolve()?).await?,
            Self::Jobs(jobs) => return jobs.args.run(&jobs.folders.resolve()?).await,
            Self::Repos(repos) => repos.args.run(&repos.folders.resolve()?)?,
            Self::PublishAdopt(adopt) => publish::adopt(&adopt.folders.resolve()?, adopt.args)?,
            Self::Verbs(format) => {
                let verbs = Registry::built_in();
                format.print(&reference::as_json(&verbs), |_| {
                    output::line(&reference::as_markdown(&verbs))
                })?;
            }
            #[cfg(feature = "console")]
            Self::Console(command) => return command.run().await,
            Self::Supervise(state) => supervisor::main(&state).await?,
        }
        Ok(ExitCode::SUCCESS)
    }

    /// A command that exits with a job's code must not fail with one that jobs commonly use.
    fn failure_code(&self) -> ExitCode {
        match self {
            Self::Jobs(jobs) if jobs.args.follows_a_job() => watch::NO_RESULT.into(),
            #[cfg(feature = "console")]
            Self::Console(command) if command.follows_a_job() => watch::NO_RESULT.into(),
            _ => ExitCode::FAILURE,
        }
    }
}

impl FolderArgs {
    fn resolve(self) -> Result<Folders> {
        Ok(Folders::resolve(self.config_dir, self.state_dir)?)
    }
}

fn start_logging() -> Result<()> {
    let level = match std::env::var("AC_AGENT_LOG") {
        Ok(level) if !level.trim().is_empty() => level
            .trim()
            .parse()
            .map_err(|_| anyhow::anyhow!("AC_AGENT_LOG must be off, error, warn or info"))?,
        _ => LevelFilter::INFO,
    };
    let log =
        tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(level).with_target(false);
    log.log_internal_errors(false).init();
    Ok(())
}
