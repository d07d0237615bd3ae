//! The commands that operate a console, on this machine or another, through its HTTP API.
//!
//! This crate knows the API's types and nothing of the console's server. Its background tasks are
//! the threads that read stdin and write stdout, and those of a channel.

mod admin;
mod agents;
mod artifacts;
mod bindings;
mod channel;
pub mod client;
mod coding;
mod conversations;
mod copy;
mod follow;
mod foreground;
mod forward;
mod jobs;
mod keyboard;
mod machines;
mod maintenance;
mod many_jobs;
mod people;
mod requests;
mod run;
mod secrets;
mod sessions;
pub mod sign_in;
mod signing;
mod stdin;
mod terminal;
mod upload;
mod usage;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use self::client::Client;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    #[command(flatten)]
    Admin(admin::Command),
    #[command(flatten)]
    Machines(machines::Command),
    /// Admit people by address, domain or group, list them, and remove them
    People(people::People),
    #[command(flatten)]
    Sessions(sessions::Command),
    /// Run a command or a coding agent on a machine, show its output, and exit with its code
    Run(Box<run::Run>),
    /// Start a conversation's next turn, as a new job in the same session and folder
    Continue(Box<run::Continue>),
    /// Open a shell on a machine, under the same sandbox as any job
    Shell(Box<terminal::Shell>),
    /// Go back to the terminal of a job, as it is now
    Attach(terminal::Attach),
    /// Copy a file or a folder to or from a machine
    Cp(copy::Cp),
    /// Reach a port of a machine, or of one of its jobs, from this computer
    Forward(forward::Forward),
    /// Call a verb on a machine, and print its answer as JSON
    Call(requests::Call),
    #[command(flatten)]
    Jobs(jobs::Command),
    /// Wait until jobs have ended, and exit with the first code that is not 0
    Wait(many_jobs::Wait),
    /// Stop jobs and all of their processes
    Cancel(many_jobs::Cancel),
    /// List or download the files that a job has left
    Artifacts(artifacts::Artifacts),
    /// Set, list and remove the secrets that jobs can be given
    Secret(secrets::Secrets),
    #[command(flatten)]
    Conversations(conversations::Command),
    #[command(flatten)]
    Coding(coding::Command),
    #[command(flatten)]
    Agents(agents::Command),
    /// Show how many model tokens coding jobs have used, and what they cost
    Usage(usage::Usage),
    /// Make a machine refuse new jobs while it finishes those that it has
    Drain(maintenance::Drain),
    /// Upgrade one machine, or all the machines with a label, to another release
    Upgrade(maintenance::Upgrade),
}

impl Command {
    pub fn follows_a_job(&self) -> bool {
        matches!(
            self,
            Self::Run(_)
                | Self::Continue(_)
                | Self::Shell(_)
                | Self::Attach(_)
                | Self::Wait(_)
                | Self::Jobs(jobs::Command::Logs { follow: true, .. })
        )
    }

    pub fn shows_a_log(&self) -> bool {
        self.follows_a_job() || matches!(self, Self::Jobs(jobs::Command::Logs { .. }))
    }

    pub async fn run(self) -> Result<ExitCode> {
        let client = &mut Client::connect().await?;
        match self {
            Self::Run(run) => return run.run(client).await,
            Self::Continue(more) => return more.run(client).await,
            Self::Shell(shell) => return shell.run(client).await,
            Self::Attach(attach) => return attach.run(client).await,
            Self::Cp(copy) => return copy.run(client).await,
            Self::Forward(forward) => return forward.run(client).await,
            Self::Call(call) => return call.run(client).await,
            Self::Jobs(command) => return command.run(client).await,
            Self::Wait(wait) => return wait.run(client).await,
            Self::Artifacts(artifacts) => return artifacts.run(client).await,
            Self::Cancel(cancel) => cancel.run(client).await?,
            Self::Secret(secrets) => secrets.run(client).await?,
            Self::People(people) => people.run(client).await?,
            Self::Sessions(command) => command.run(client).await?,
            Self::Admin(command) => command.run(client).await?,
            Self::Machines(command) => command.run(client).await?,
            Self::Conversations(command) => command.run(client).await?,
            Self::Coding(command) => command.run(client).await?,
            Self::Agents(command) => command.run(client).await?,
            Self::Usage(usage) => usage.run(client).await?,
            Self::Drain(drain) => drain.run(client).await?,
            Self::Upgrade(upgrade) => upgrade.run(client).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Whether `console signin` has left a session, to which commands then go.
pub fn is_signed_in() -> bool {
    sign_in::StoredSession::load().is_ok_and(|it| it.is_some())
}
