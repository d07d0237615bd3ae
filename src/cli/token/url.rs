//! `ac-agent url`: printing how an MCP client can connect.

use ac_config::{Credential, Folders, Tokens};
use ac_service::Releases;
use ac_terminal::{note, out, output::Format};
use anyhow::Result;
use clap::Args;
use serde::Serialize;
use serde_json::json;

use crate::cli::local;

#[derive(Args)]
pub struct Url {
    /// The token that the client will use
    name: Option<String>,
    /// Give the token a new secret, and print the URLs with the secret in them
    #[arg(long, requires = "name")]
    rotate: bool,
    #[command(flatten)]
    format: Format,
}

/// The ways to connect, for one token or for any.
#[derive(Serialize)]
pub struct Endpoints {
    /// The program and its arguments.
    stdio: Vec<String>,
    /// Null while the daemon is not listening.
    local: Option<String>,
    /// Null unless the machine is paired.
    console: Option<String>,
    #[serde(skip)]
    has_secret: bool,
}

impl Url {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        let Some(name) = self.name else {
            if Tokens::of(&folders.state).all()?.is_empty() {
                note!("a URL needs a token; {} makes one", folders.command("token add NAME"));
            }
            let endpoints = Endpoints::find(folders, None, None).await?;
            return self.format.print(&endpoints, Endpoints::print);
        };
        let secret = if self.rotate {
            Some(super::rotate(folders, &name).await?.1)
        } else {
            super::named(&mut Tokens::of(&folders.state).all()?, &name)?;
            note!("only the secret's hash is kept; if you have lost it, add --rotate");
            None
        };
        let endpoints = Endpoints::find(folders, Some(&name), secret.as_deref()).await?;
        self.format.print(&endpoints, Endpoints::print)
    }
}

impl Endpoints {
    pub async fn find(
        folders: &Folders,
        token: Option<&str>,
        secret: Option<&str>,
    ) -> Result<Self> {
        let listener = local::status(folders).await?.map(|daemon| daemon.mcp);
        match &listener {
            None => note!("{}", local::not_running(folders)),
            Some(listener) => listener.error.iter().for_each(|error| note!("{error}")),
        }
        let path = secret.map_or("mcp".into(), |secret| format!("{secret}/mcp"));
        let relayed =
            |it: Credential| format!("{}relay/{}/{path}", it.access.url.as_url(), it.machine_id);
        // A client starts the program with few of the user's variables, and a short PATH.
        let program = Some(Releases::of(folders).linked_program()).filter(|it| it.is_file());
        let program = program.map_or_else(std::env::current_exe, Ok)?;
        let words = [program.into(), "mcp".into()].into_iter().chain(folders.flags());
        let words = words.map(|word| word.to_string_lossy().into_owned());
        Ok(Self {
            stdio: words.chain(token.map(|name| format!("--token={name}"))).collect(),
            local: listener.and_then(|it| it.url).map(|url| format!("{url}/{path}")),
            console: Credential::load(folders)?.map(relayed),
            has_secret: secret.is_some(),
        })
    }

    pub fn print_for_oauth(&self) -> Result<()> {
        match &self.console {
            Some(url) => out!("Give the client this URL. It will ask you to sign in:\n  {url}"),
            None => out!("OAuth needs a console. Pair with one, and then run `ac-agent url`."),
        }
    }

    pub fn print(&self) -> Result<()> {
        let urls = [("On this machine:    ", &self.local), ("Through the console:", &self.console)];
        for (place, url) in urls {
            url.iter().try_for_each(|url| out!("{place} {url}"))?;
        }
        if !self.has_secret && (self.local.is_some() || self.console.is_some()) {
            out!("Send the header `Authorization: Bearer SECRET`, or put /SECRET before /mcp.")?;
            out!("Through the console, a token with --oauth needs neither.")?;
        }
        let server = json!({ "command": self.stdio[0], "args": self.stdio[1..] });
        out!("For a client that starts its own servers, which needs no secret:")?;
        out!("  {}", json!({ "mcpServers": { "ac-agent": server } }))
    }
}
