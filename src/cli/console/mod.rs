//! `ac-agent console`: serving the reference console, and operating one through its API.

mod admin;
mod agents;
mod attend;
mod bindings;
pub mod client;
mod coding;
mod follow;
mod install;
mod jobs;
mod keyboard;
mod machines;
mod requests;
mod run;
pub mod serve;
mod signing;
mod upkeep;
mod usage;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Subcommand;

use self::client::Client;
use super::{output, output::Format};

#[derive(Subcommand)]
#[command(defer = true)]
#[command(
    after_help = "These find a console on this machine through AC_CONSOLE_DIR, and one elsewhere \
                        through AC_CONSOLE_URL and AC_CONSOLE_TOKEN."
)]
pub enum Command {
    /// Run the console in the foreground
    Serve(serve::Serve),
    /// Keep the console running as a service of this user's
    Install(install::Install),
    /// Remove that service, and keep the console's data
    Uninstall(Format),
    /// Copy this machine's console to a new folder, whether or not it is running
    Backup {
        to: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Print the OpenAPI document of the console's API
    Openapi,
    #[command(flatten)]
    Admin(admin::Command),
    #[command(flatten)]
    Machines(machines::Command),
    /// Run a command or a coding agent on a machine, show its output, and exit with its code
    Run(Box<run::Run>),
    /// Go on with a coding job that has ended, as a new job in the same session and folder
    Continue(Box<run::Continue>),
    /// Call a verb on a machine, and print its answer
    Call(requests::Call),
    #[command(flatten)]
    Jobs(jobs::Command),
    #[command(flatten)]
    Coding(coding::Command),
    #[command(flatten)]
    Agents(agents::Command),
    /// Show the tokens and money that coding jobs have taken
    Usage(usage::Usage),
    /// Have a machine refuse new jobs, and finish those that it has
    Drain(upkeep::Drain),
    /// Move a machine to another release, or those with some labels one after another
    Upgrade(upkeep::Upgrade),
}

impl Command {
    pub fn follows_a_job(&self) -> bool {
        matches!(
            self,
            Self::Run(_) | Self::Continue(_) | Self::Jobs(jobs::Command::Logs { follow: true, .. })
        )
    }

    pub fn shows_a_log(&self) -> bool {
        self.follows_a_job() || matches!(self, Self::Jobs(jobs::Command::Logs { .. }))
    }

    pub async fn run(self) -> Result<ExitCode> {
        let client = Client::connect;
        match self {
            Self::Run(run) => return run.run(&mut client().await?).await,
            Self::Continue(more) => return more.run(&mut client().await?).await,
            Self::Call(call) => return call.run(&mut client().await?).await,
            Self::Jobs(command) => return command.run(&mut client().await?).await,
            Self::Serve(serve) => serve.run().await?,
            Self::Install(install) => install.run().await?,
            Self::Uninstall(format) => install::uninstall(format).await?,
            Self::Backup { to, format } => admin::backup(&to, format).await?,
            Self::Openapi => output::json(&ac_console::openapi())?,
            Self::Admin(command) => command.run(&mut client().await?).await?,
            Self::Machines(command) => command.run(&mut client().await?).await?,
            Self::Coding(command) => command.run(&mut client().await?).await?,
            Self::Agents(command) => command.run(&mut client().await?).await?,
            Self::Usage(usage) => usage.run(&mut client().await?).await?,
            Self::Drain(drain) => drain.run(&mut client().await?).await?,
            Self::Upgrade(upgrade) => upgrade.run(&mut client().await?).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
