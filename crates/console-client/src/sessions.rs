//! Commands that show who the user is, and that list and end sessions.

use ac_console_api::{Identity, Session};
use ac_protocol::Id;
use ac_terminal::{out, output, output::Format};
use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use crate::client::Client;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Show whom the console takes you for, and your roles
    Whoami(Format),
    /// List and end the sessions of browsers, command lines and MCP clients
    Session {
        #[command(subcommand)]
        action: Option<Action>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Subcommand)]
pub enum Action {
    /// List your sessions, or everyone's if you own the console (the default)
    List,
    /// End a session at once
    End {
        /// The session's id
        id: Id,
    },
}

impl Command {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self {
            Self::Whoami(format) => format.print(&client.get("identity").await?, print_identity),
            Self::Session { action: Some(Action::End { id }), format } => {
                let session: Session =
                    client.post(&format!("sessions/{id}/end"), &json!({})).await?;
                format.print(&session, |it| {
                    out!("Ended the {} session of {}.", it.kind.describe(), it.who)
                })
            }
            Self::Session { format, .. } => {
                let sessions: Vec<Session> = client.get("sessions").await?;
                let heads = ["ID", "WHO", "KIND", "CLIENT", "FROM", "LAST USED", "ENDS"];
                format
                    .print(&sessions, |all| output::table_with_headings(heads, all.iter().map(row)))
            }
        }
    }
}

pub fn print_identity(Identity { name, roles, limit, expires_at }: &Identity) -> Result<()> {
    let until = expires_at.map(|at| format!(", until {}", output::time(at))).unwrap_or_default();
    out!("Signed in as {name}{until}.")?;
    roles.iter().try_for_each(|role| out!("Role: {role}"))?;
    limit.iter().try_for_each(|limit| out!("This token is limited to: {limit}"))
}

fn row(it: &Session) -> [String; 7] {
    let machine = it.machine_name.as_ref().map(|name| format!(" for {name}")).unwrap_or_default();
    let current = if it.current { " (this one)" } else { "" };
    [
        it.id.to_string(),
        it.who.clone(),
        format!("{}{machine}{current}", it.kind.describe()),
        output::one_line(&it.client),
        it.address.clone().unwrap_or_default(),
        output::time(it.last_used_at.unwrap_or(it.created_at)),
        output::time(it.expires_at),
    ]
}
