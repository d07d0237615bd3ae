//! The command line: it parses arguments, calls, and prints.

mod audit;
mod config;
#[cfg(feature = "console")]
mod console;
mod doctor;
mod drain;
mod environment;
mod extension;
mod install;
mod jobs;
mod legacy_pair;
mod lifecycle;
mod local;
mod logs;
mod manual;
mod mcp;
mod memory;
mod pair;
mod policy;
mod profile;
mod publish;
mod repos;
mod sandbox;
mod schedule;
mod status;
mod token;
#[cfg(feature = "console")]
mod up;
mod upgrade;
mod verb_reference;
mod worktrees;

use std::{path::PathBuf, process::ExitCode};

use ac_config::{Folders, Profile, VERSION};
use ac_os::confine;
use ac_sandbox::helper;
use ac_service::{
    Releases, Service,
    upgrade::{hand_over, upgrader},
};
use ac_terminal::{job_summary, note, output};
use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};

use crate::daemon;

/// Threads that may wait on the disk at once. Each exists only while it has work. There are more
/// than the transports can keep busy with slow verbs, so that the journal always finds one.
const MAX_BLOCKING_THREADS: usize = 512;

/// Lets a console run git verbs, commands and coding agents on this machine, through any firewall.
#[derive(Parser)]
#[command(version = VERSION, after_help = "To try it on this machine alone, run `ac-agent up`.")]
struct Cli {
    /// Use this one of several agents on the machine [env: AC_AGENT_PROFILE]
    #[arg(long, value_name = "NAME")]
    profile: Option<Profile>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
#[cfg_attr(feature = "console", expect(clippy::large_enum_variant, reason = "a run has only one"))]
enum Command {
    /// Start a console and a paired agent on this machine
    #[cfg(feature = "console")]
    Up(up::Up),
    /// Pair this machine with a console. Without --console, print a code for a legacy one.
    Pair(In<pair::Pair>),
    /// Give up this machine's pairing
    Unpair(In<pair::Unpair>),
    /// Run the agent in the foreground
    Serve(In<Serve>),
    /// Keep the agent running as a service of this user's, and pair it if you wish
    Install(Box<In<install::Install>>),
    /// End every job, and remove the service, its pairings and its journal
    Uninstall(In<lifecycle::Uninstall>),
    /// Start the service
    Start(In<output::Format>),
    /// Stop the service. Its jobs go on.
    Stop(In<lifecycle::Stop>),
    /// Restart the service. Its jobs go on.
    Restart(In<output::Format>),
    /// Print the service's own log
    Logs(In<logs::Logs>),
    /// Check everything that the agent needs, and say how to fix what is wrong
    Doctor(In<output::Format>),
    /// Refuse new jobs, and let the others finish
    Drain(In<drain::Drain>),
    /// Move to another release, without interrupting a job
    Upgrade(In<upgrade::Upgrade>),
    /// Print the environment that a job gets
    Env(In<environment::Environment>),
    /// List, show and remove this user's agents
    Profile(profile::Profiles),
    /// Print the state of the agent, its link and its jobs, as JSON
    Status(In<output::Format>),
    /// Print the agent's Prometheus metrics
    Metrics(FolderArgs),
    /// List, show, follow and cancel this machine's jobs
    Jobs(In<jobs::Jobs>),
    /// Run jobs on a timetable, whether or not the console can be reached
    Schedule(Box<In<schedule::Schedule>>),
    /// List and register the checkouts that a console may name
    Repos(In<repos::Repos>),
    /// List the worktrees that jobs have left, and what would be lost with each
    Worktrees(In<output::Format>),
    /// Show and change what consoles may do on this machine
    Policy(In<policy::Policy>),
    /// Run a command here, confined as a job would be
    Sandbox(In<sandbox::Sandbox>),
    /// Make, change and revoke the tokens of MCP clients
    Token(Box<In<token::Token>>),
    /// Print what to paste into an MCP client
    Url(In<token::Url>),
    /// Serve MCP on standard input and output, for a client that starts its own servers
    Mcp(In<mcp::Mcp>),
    /// Turn MCP servers into verbs of this machine
    Extension(Box<In<extension::Extension>>),
    /// Search, read and add to a named agent's memory
    Memory(Box<In<memory::Memory>>),
    /// Show, export and import agent.toml
    Config(In<config::Config>),
    /// Search the record of every decision, or verify it
    Audit(In<audit::Audit>),
    /// Claim every file in the report mirror for this machine, so that it may prune them
    PublishAdopt(In<output::Format>),
    /// Print the reference of every verb
    Verbs(output::Format),
    /// Serve the reference console, or operate one
    #[cfg(feature = "console")]
    #[command(subcommand)]
    Console(console::Command),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages to a folder
    #[command(hide = true)]
    Manual { dir: PathBuf },
    /// Print the command-line reference, as Markdown
    #[command(hide = true)]
    Reference,
    #[command(name = upgrader::COMMAND, hide = true)]
    RunUpgrade(In<RunUpgrade>),
    #[command(skip)]
    Supervise(PathBuf),
}

#[derive(Args)]
struct Serve {
    /// For the service manager: use what `install` captured, and log to a file
    #[arg(long, hide = true)]
    service: bool,
    /// Take one job from the console, deliver its output and files, leave the fleet and exit
    #[arg(long, conflicts_with = "service")]
    once: bool,
}

#[derive(Args)]
struct RunUpgrade {
    to: Option<semver::Version>,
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
    /// Use this one of several agents on the machine [env: AC_AGENT_PROFILE]
    #[arg(long, global = true, value_name = "NAME")]
    profile: Option<Profile>,
    /// The folder of agent.toml [env: AC_AGENT_CONFIG_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    config_dir: Option<PathBuf>,
    /// The folder of the credential and the journal [env: AC_AGENT_STATE_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

pub fn main() -> ExitCode {
    ac_os::process::restore_name();
    let _in_use = Releases::hold_own();
    let Cli { profile, command } = match &std::env::args_os().collect::<Vec<_>>()[..] {
        // This is on the path of every job, so it does without the parser.
        [_, first, state] if first == ac_config::SUPERVISOR_COMMAND => {
            Cli { profile: None, command: Command::Supervise(state.into()) }
        }
        // These two must have no thread yet.
        [_, first, rest @ ..] if first == helper::COMMAND => return helper::main(rest),
        [_, first, rest @ ..] if first == confine::PROBE_COMMAND => {
            return confine::probe_main(rest);
        }
        _ => Cli::parse(),
    };
    let failure = command.failure_code();
    let shows_a_log = command.shows_a_log();
    let run = || {
        if command.keeps_running() {
            ac_os::process::fork_init_if_first().context("cannot start under an init process")?;
        }
        #[cfg(feature = "console")]
        if let Command::Console(console::Command::Serve(serve)) = &command {
            serve.prepare()?;
        }
        let mut builder = command.runtime();
        let runtime = builder.enable_all().max_blocking_threads(MAX_BLOCKING_THREADS).build()?;
        let result = runtime.block_on(command.run(profile));
        runtime.shutdown_background();
        result
    };
    run().unwrap_or_else(|error| {
        if output::WriteError::is_broken_pipe(&error) {
            // The start of a listing is a fair thing to want, but part of a log must not pass for all of it.
            return if shows_a_log { job_summary::READER_LEFT.into() } else { ExitCode::SUCCESS };
        }
        note!("{error:#}");
        failure
    })
}

impl Command {
    async fn run(self, profile: Option<Profile>) -> Result<ExitCode> {
        let at = |args: FolderArgs| {
            Folders::resolve(args.config_dir, args.state_dir, args.profile.or(profile.clone()))
        };
        let probing = |folders: &Folders| confine::probe_in(&folders.state);
        let in_use = |args| at(args).map(local::or_that_of_up).inspect(probing);
        let at = |args| at(args).inspect(probing);
        match self {
            #[cfg(feature = "console")]
            Self::Up(_) | Self::Console(_) if profile.is_some() => {
                anyhow::bail!("a console has no profiles; set AC_CONSOLE_DIR to use another one")
            }
            #[cfg(feature = "console")]
            Self::Up(up) => up.run().await?,
            Self::Pair(it) if it.args.is_legacy() => it.args.run(&in_use(it.folders)?).await?,
            Self::Pair(it) => it.args.run(&at(it.folders)?).await?,
            Self::Unpair(it) if it.args.legacy => it.args.run(&in_use(it.folders)?).await?,
            Self::Unpair(it) => it.args.run(&at(it.folders)?).await?,
            Self::Serve(it) => it.args.run(at(it.folders)?).await?,
            Self::Install(it) => it.args.run(&at(it.folders)?).await?,
            Self::Uninstall(it) => it.args.run(&at(it.folders)?).await?,
            Self::Start(it) => lifecycle::start(&at(it.folders)?, it.args).await?,
            Self::Stop(it) => it.args.run(&at(it.folders)?).await?,
            Self::Restart(it) => lifecycle::restart(&at(it.folders)?, it.args).await?,
            Self::Logs(it) => it.args.run(&at(it.folders)?).await?,
            Self::Doctor(it) => return doctor::run(&in_use(it.folders)?, it.args).await,
            Self::Drain(it) => it.args.run(&in_use(it.folders)?).await?,
            Self::Upgrade(it) => it.args.run(&at(it.folders)?).await?,
            Self::Env(it) => it.args.run(&in_use(it.folders)?).await?,
            Self::Profile(profiles) => profiles.run(profile).await?,
            Self::Status(it) => output::json(&status::report(&in_use(it.folders)?).await?)?,
            Self::Metrics(folders) => {
                output::line(local::metrics(&in_use(folders)?).await?.trim_end())?
            }
            Self::Jobs(it) => return it.args.run(&in_use(it.folders)?).await,
            Self::Schedule(it) => it.args.run(&in_use(it.folders)?).await?,
            Self::Repos(it) => it.args.run(&in_use(it.folders)?).await?,
            Self::Worktrees(it) => worktrees::run(&in_use(it.folders)?, it.args).await?,
            Self::Policy(it) => it.args.run(&in_use(it.folders)?).await?,
            Self::Sandbox(it) => return it.args.run(&in_use(it.folders)?).await,
            Self::Token(it) => it.args.run(&in_use(it.folders)?).await?,
            Self::Url(it) => it.args.run(&in_use(it.folders)?).await?,
            Self::Mcp(it) => it.args.run(&in_use(it.folders)?).await?,
            Self::Memory(it) => {
                let In { args, folders } = *it;
                args.run(|| Ok(in_use(folders)?)).await?
            }
            Self::Extension(it) => it.args.run(&in_use(it.folders)?).await?,
            Self::Config(it) => it.args.run(&in_use(it.folders)?).await?,
            Self::Audit(it) => return it.args.run(&in_use(it.folders)?).await,
            Self::PublishAdopt(it) => publish::adopt(&at(it.folders)?, it.args)?,
            Self::Verbs(format) => {
                let verbs = crate::verbs::built_in();
                format.print(&verb_reference::as_json(&verbs), |_| {
                    output::line(&verb_reference::as_markdown(&verbs))
                })?;
            }
            #[cfg(feature = "console")]
            Self::Console(command) => return command.run().await,
            Self::Completions { shell } => manual::completions(shell)?,
            Self::Manual { dir } => manual::write_pages(&dir)?,
            Self::Reference => output::line(manual::reference().trim_end())?,
            Self::RunUpgrade(it) => {
                let folders = at(it.folders)?;
                logs::start(Some(&folders))?;
                Service::adopt_environment(&folders)?;
                upgrader::main(folders, it.args.to).await.inspect_err(logs::last_word)?;
            }
            Self::Supervise(state) => ac_supervisor::main(&state).await?,
        }
        Ok(ExitCode::SUCCESS)
    }

    fn shows_a_log(&self) -> bool {
        match self {
            Self::Jobs(jobs) => jobs.args.shows_a_log(),
            #[cfg(feature = "console")]
            Self::Console(command) => command.shows_a_log(),
            _ => false,
        }
    }

    /// Whether it runs until it is stopped, and so may be a container's first process.
    fn keeps_running(&self) -> bool {
        match self {
            Self::Serve(_) => true,
            #[cfg(feature = "console")]
            Self::Up(_) | Self::Console(console::Command::Serve(_)) => true,
            _ => false,
        }
    }

    /// The console serves a whole fleet, so it uses every core. Other commands mostly wait, so one
    /// thread serves them and memory stays small.
    fn runtime(&self) -> tokio::runtime::Builder {
        match self {
            #[cfg(feature = "console")]
            Self::Console(console::Command::Serve(_)) => {
                tokio::runtime::Builder::new_multi_thread()
            }
            _ => tokio::runtime::Builder::new_current_thread(),
        }
    }

    /// A command that exits with a job's code must not fail with one that jobs commonly use.
    fn failure_code(&self) -> ExitCode {
        match self {
            Self::Jobs(jobs) if jobs.args.follows_a_job() => job_summary::NO_RESULT.into(),
            Self::Sandbox(_) => job_summary::NO_RESULT.into(),
            #[cfg(feature = "console")]
            Self::Console(command) if command.follows_a_job() => job_summary::NO_RESULT.into(),
            _ => ExitCode::FAILURE,
        }
    }
}

impl Serve {
    async fn run(self, folders: Folders) -> Result<()> {
        logs::start(self.service.then_some(&folders))?;
        if self.service {
            hand_over(&folders).await.inspect_err(logs::last_word)?;
        }
        let serve = async {
            if self.service {
                Service::adopt_environment(&folders)?;
            }
            folders.claim_port()?;
            let mode = match self {
                Self { service: true, .. } => daemon::Mode::Service,
                Self { once: true, .. } => daemon::Mode::Once,
                Self { .. } => daemon::Mode::Foreground,
            };
            daemon::serve(folders, mode).await
        };
        let ended = serve.await;
        Ok(if self.service { ended.inspect_err(logs::last_word) } else { ended }?)
    }
}
