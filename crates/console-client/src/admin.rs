//! The owner's commands: tokens, notifiers, the record of who did what, and backups.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use ac_console_api::{
    AuditEntry, LoginLink, NewLoginLink, NewNotifier, NewToken, Notifier, NotifierKind, Role, Token,
};
use ac_protocol::Id;
use ac_terminal::{note, out, output, output::Format};
use anyhow::Result;
use clap::{ArgGroup, Subcommand};
use qrcode::{EcLevel, QrCode, render::unicode::Dense1x2};
use serde_json::json;

use crate::{
    client::{Client, escape},
    requests::millis,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Print a link that signs a browser in, once
    Login {
        /// Draw it as a QR code too, for a phone
        #[arg(long)]
        qr: bool,
        /// Sign in as this named token [default: your own]
        #[arg(long = "as", value_name = "NAME")]
        name: Option<Id>,
        #[command(flatten)]
        format: Format,
    },
    /// Make, list and revoke tokens for people and plugins
    Token {
        #[command(subcommand)]
        action: TokenAction,
        #[command(flatten)]
        format: Format,
    },
    /// Have a webhook or an ntfy topic told of approvals and of jobs that end
    Notify {
        #[command(subcommand)]
        action: NotifyAction,
        #[command(flatten)]
        format: Format,
    },
    /// List who did what, newest first
    Activity {
        /// Only what this token did
        #[arg(long, value_name = "NAME")]
        who: Option<String>,
        /// How many
        #[arg(long, default_value_t = 50)]
        limit: u32,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Subcommand)]
pub enum TokenAction {
    /// Make one, and print it this once
    Add {
        name: Id,
        /// owner, operator or viewer
        #[arg(long, default_value = "operator")]
        role: Role,
        /// Bind it to this plugin, whose grants and jobs are all that it then has
        #[arg(long, value_name = "ID")]
        plugin: Option<Id>,
        /// How long it lasts, such as 90d [default: until it is revoked]
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        expires: Option<Duration>,
    },
    /// List them
    List,
    /// Void one, with its sessions and enrolment tokens
    Revoke { name: Id },
}

#[derive(Subcommand)]
pub enum NotifyAction {
    /// Add a webhook or a topic
    #[command(group(ArgGroup::new("place").required(true).args(["webhook", "ntfy"])))]
    Add {
        name: Id,
        #[arg(long, value_name = "URL")]
        webhook: Option<String>,
        /// The topic's URL
        #[arg(long, value_name = "URL")]
        ntfy: Option<String>,
        /// Such as approval, job.failed or job.* [default: all]
        #[arg(long, value_name = "EVENT,...", value_delimiter = ',')]
        events: Vec<String>,
        /// Read the secret that signs a webhook, or ntfy's access token, from stdin
        #[arg(long)]
        secret_stdin: bool,
    },
    /// List them
    List,
    /// Send one a test
    Test { name: Id },
    /// Remove one
    Remove { name: Id },
}

impl Command {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self {
            Self::Login { qr, name, format } => {
                let link: LoginLink = client.post("login-links", &NewLoginLink { name }).await?;
                format.print(&link, |link| {
                    qr.then(|| draw_code(&link.url)).transpose()?;
                    out!("{}", link.url)
                })
            }
            Self::Token { action, format } => action.run(client, format).await,
            Self::Notify { action, format } => action.run(client, format).await,
            Self::Activity { who, limit, format } => {
                let who = who.map(|who| format!("&who={}", escape(&who))).unwrap_or_default();
                let actions: Vec<AuditEntry> =
                    client.get(&format!("activity?limit={limit}{who}")).await?;
                let row = |it: &AuditEntry| {
                    let job = it.job.as_ref().map(Id::to_string).unwrap_or_default();
                    [
                        output::time(it.at),
                        it.who.clone(),
                        it.what.clone(),
                        it.machine_name.clone().unwrap_or_default(),
                        job,
                        output::one_line(&it.detail),
                    ]
                };
                format.print(&actions, |all| {
                    output::headed(
                        ["WHEN", "WHO", "WHAT", "MACHINE", "JOB", "DETAIL"],
                        all.iter().map(row),
                    )
                })
            }
        }
    }
}

impl TokenAction {
    async fn run(self, client: &mut Client, format: Format) -> Result<()> {
        match self {
            Self::Add { name, role, plugin, expires } => {
                let token: Token = client
                    .post(
                        "tokens",
                        &NewToken { name, role, plugin, lifetime_ms: expires.map(millis) },
                    )
                    .await?;
                let or_page = if token.plugin.is_none() { ", or in the sign-in page" } else { "" };
                note!("this is shown once; it goes in AC_CONSOLE_TOKEN{or_page}");
                format.print(&token, |it| out!("{}", it.token.as_deref().unwrap_or_default()))
            }
            Self::List => {
                let row = |it: &Token| {
                    let plugin = it.plugin.as_ref().map(Id::to_string).unwrap_or_default();
                    [
                        it.name.to_string(),
                        it.role.to_string(),
                        plugin,
                        output::time(it.created_at),
                        it.expires_at.map_or("never".into(), output::time),
                    ]
                };
                let tokens: Vec<Token> = client.get("tokens").await?;
                format.print(&tokens, |all| {
                    output::headed(
                        ["NAME", "ROLE", "PLUGIN", "MADE", "EXPIRES"],
                        all.iter().map(row),
                    )
                })
            }
            Self::Revoke { name } => {
                let token: Token =
                    client.post(&format!("tokens/{name}/revoke"), &json!({})).await?;
                format.print(&token, |it| out!("Revoked {}.", it.name))
            }
        }
    }
}

impl NotifyAction {
    async fn run(self, client: &mut Client, format: Format) -> Result<()> {
        let (path, body, done) = match self {
            Self::Add { name, webhook, ntfy, events, secret_stdin } => {
                let kind = if ntfy.is_some() { NotifierKind::Ntfy } else { NotifierKind::Webhook };
                let secret =
                    secret_stdin.then(|| super::run::text_or_stdin("-".into())).transpose()?;
                (
                    "notifiers".into(),
                    json!(NewNotifier {
                        name,
                        kind,
                        url: ntfy.or(webhook).unwrap_or_default(),
                        secret,
                        events
                    }),
                    "Added",
                )
            }
            Self::Test { name } => {
                (format!("notifiers/{name}/test"), json!({}), "Delivered a test to")
            }
            Self::Remove { name } => (format!("notifiers/{name}/remove"), json!({}), "Removed"),
            Self::List => {
                let row = |it: &Notifier| {
                    let events =
                        if it.events.is_empty() { "all".into() } else { it.events.join(",") };
                    [
                        it.name.to_string(),
                        it.host.clone(),
                        events,
                        it.last_error.clone().unwrap_or_default(),
                    ]
                };
                let notifiers: Vec<Notifier> = client.get("notifiers").await?;
                return format.print(&notifiers, |all| {
                    output::headed(["NAME", "HOST", "EVENTS", "LAST ERROR"], all.iter().map(row))
                });
            }
        };
        format
            .print(&client.post::<Notifier>(&path, &body).await?, |it| out!("{done} {}.", it.name))
    }
}

fn draw_code(url: &str) -> Result<()> {
    let is_local = url::Url::parse(url)?
        .host_str()
        .is_some_and(|host| ["localhost", "127.0.0.1", "[::1]"].contains(&host));
    if is_local {
        note!("a phone cannot reach this address; give the console a --public-url");
    }
    let code = QrCode::with_error_correction_level(url, EcLevel::L)?.render::<Dense1x2>().build();
    // Dark on light, whatever the terminal's own colours are.
    let (on, off) = if io::stdout().is_terminal() { ("\x1b[30;107m", "\x1b[0m") } else { ("", "") };
    code.lines().try_for_each(|line| output::line(&format!("{on}{line}{off}")))
}
