//! `ac-agent console`: serving the reference console, and operating one through its API.

pub mod client;
mod coding;
mod follow;
mod jobs;
mod keyboard;
mod machines;
mod requests;
mod run;
pub mod serve;
mod signing;
mod upkeep;
mod usage;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use self::client::Client;

#[derive(Subcommand)]
#[command(defer = true)]
#[command(
    after_help = "These find a console on this machine through AC_CONSOLE_DIR, and one elsewhere \
                        through AC_CONSOLE_URL and AC_CONSOLE_TOKEN."
)]
pub enum Command {
    /// Run the console in the foreground
    Serve(serve::Serve),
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
    /// Show the tokens and money that coding jobs have taken
    Usage(usage::Usage),
    /// Have a machine refuse new jobs, and finish those that it has
    Drain(upkeep::Drain),
    /// Move a machine to another release, and wait until that has reconnected
    Upgrade(upkeep::Upgrade),
}

impl Command {
    pub fn follows_a_job(&self) -> bool {
        matches!(
            self,
            Self::Run(_) | Self::Continue(_) | Self::Jobs(jobs::Command::Logs { follow: true, .. })
        )
    }

    pub async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Serve(serve) => serve.run().await.map(|()| ExitCode::SUCCESS),
            Self::Machines(command) => {
                command.run(&mut Client::connect().await?).await.map(|()| ExitCode::SUCCESS)
            }
            Self::Run(run) => run.run(&mut Client::connect().await?).await,
            Self::Continue(more) => more.run(&mut Client::connect().await?).await,
            Self::Coding(command) => {
                command.run(&mut Client::connect().await?).await.map(|()| ExitCode::SUCCESS)
            }
            Self::Usage(usage) => {
                usage.run(&mut Client::connect().await?).await.map(|()| ExitCode::SUCCESS)
            }
            Self::Call(call) => call.run(&mut Client::connect().await?).await,
            Self::Jobs(command) => command.run(&mut Client::connect().await?).await,
            Self::Drain(drain) => {
                drain.run(&mut Client::connect().await?).await.map(|()| ExitCode::SUCCESS)
            }
            Self::Upgrade(upgrade) => {
                upgrade.run(&mut Client::connect().await?).await.map(|()| ExitCode::SUCCESS)
            }
        }
    }
}
