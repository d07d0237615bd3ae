//! `ac-agent console`: serving the reference console, and operating one through its API.

pub mod client;
mod follow;
mod jobs;
mod machines;
mod requests;
pub mod serve;
mod upkeep;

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
    /// Run a command on a machine, pass its output through, and exit with its code
    Run(requests::Run),
    /// Call a verb on a machine, and print its answer
    Call(requests::Call),
    #[command(flatten)]
    Jobs(jobs::Command),
    /// Have a machine refuse new jobs, and finish those that it has
    Drain(upkeep::Drain),
    /// Move a machine to another release, and wait until that has reconnected
    Upgrade(upkeep::Upgrade),
}

impl Command {
    pub fn follows_a_job(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Jobs(jobs::Command::Logs { follow: true, .. }))
    }

    pub async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Serve(serve) => serve.run().await.map(|()| ExitCode::SUCCESS),
            Self::Machines(command) => {
                command.run(&mut Client::connect().await?).await.map(|()| ExitCode::SUCCESS)
            }
            Self::Run(run) => run.run(&mut Client::connect().await?).await,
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
