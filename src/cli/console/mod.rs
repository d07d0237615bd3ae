//! `ac-agent console`: serving the reference console, and operating one through its API.

mod config_file;
mod install;
pub mod options;
pub mod serve;
mod storage;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use ac_config::Folders;
use ac_console_client::sign_in::{SignIn, SignOut};
use ac_os::blocking;
use ac_terminal::{
    out,
    output::{self, Format},
};
use anyhow::{Context, Result};
use clap::Subcommand;
use serde_json::json;

#[derive(Subcommand)]
#[command(defer = true)]
#[command(
    after_help = "These find a console on this machine through AC_CONSOLE_DIR, and one elsewhere \
                        through `signin`, or through AC_CONSOLE_URL and AC_CONSOLE_TOKEN."
)]
pub enum Command {
    /// Run the console in the foreground
    Serve(serve::Serve),
    /// Install the console as a service for this user, and start it
    Install(install::Install),
    /// Remove the console's service, and keep its data
    Uninstall(Format),
    /// Copy the data of this computer's console to a new folder, whether or not it is running
    Backup {
        /// The folder to create
        to: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Copy this computer's console, which must be stopped, to the storage that replicas share
    Migrate(storage::Migrate),
    /// Print the OpenAPI document of the console's API
    Openapi,
    /// Sign this command line in to a console, through a browser on any device
    Signin(SignIn),
    /// End the session that `signin` opened
    Signout(SignOut),
    #[command(flatten)]
    Client(ac_console_client::Command),
}

impl Command {
    pub fn follows_a_job(&self) -> bool {
        matches!(self, Self::Client(command) if command.follows_a_job())
    }

    pub fn shows_a_log(&self) -> bool {
        matches!(self, Self::Client(command) if command.shows_a_log())
    }

    pub async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Client(command) => return command.run().await,
            Self::Serve(serve) => serve.run().await?,
            Self::Install(install) => install.run().await?,
            Self::Uninstall(format) => install::uninstall(format).await?,
            Self::Backup { to, format } => backup(&to, format).await?,
            Self::Migrate(migrate) => migrate.run().await?,
            Self::Signin(sign_in) => sign_in.run().await?,
            Self::Signout(sign_out) => sign_out.run().await?,
            Self::Openapi => output::json(&ac_console::openapi())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn backup(to: &Path, format: Format) -> Result<()> {
    let dir = Folders::console()?;
    let to = std::path::absolute(to).context("name a folder to make")?;
    let copy = to.clone();
    let logs = blocking(move || ac_console::backup(&dir, &copy)).await?;
    format.print(&json!({ "path": to, "logs": logs }), |_| {
        out!("Copied the console, with {logs} logs, to {}.", to.display())
    })
}
