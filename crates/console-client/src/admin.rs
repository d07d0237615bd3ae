//! Commands for sign-in links, tokens, notifiers and the activity log.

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
    people::RoleLimits,
    requests::millis,
    run::text_or_stdin,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Print a single-use link that signs a browser in to the console
    Login {
        /// Also draw the link as a QR code, for a phone
        #[arg(long)]
        qr: bool,
        /// Sign in as the token with this name [default: your own token]
        #[arg(long = "as", value_name = "NAME")]
        name: Option<Id>,
        #[command(flatten)]
        format: Format,
    },
    /// Create, list and revoke console tokens for scripts and plugins
    Token {
        #[command(subcommand)]
        action: TokenAction,
        #[command(flatten)]
        format: Format,
    },
    /// Manage notifiers: webhooks and ntfy topics that are told about approvals and ended jobs
    Notify {
        #[command(subcommand)]
        action: NotifyAction,
        #[command(flatten)]
        format: Format,
    },
    /// List who did what on the console, newest first
    Activity {
        /// List only what this person or token did
        #[arg(long, value_name = "NAME")]
        who: Option<String>,
        /// The most entries to list
        #[arg(long, default_value_t = 50)]
        limit: u32,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Subcommand)]
pub enum TokenAction {
    /// Create a token and print its secret, which is shown only once
    Add {
        /// A name for the token
        name: Id,
        /// What the token may do: viewer, operator or owner
        #[arg(long, default_value = "operator")]
        role: Role,
        #[command(flatten)]
        limits: RoleLimits,
        /// Limit the token to this plugin's grants and jobs
        #[arg(long, value_name = "ID")]
        plugin: Option<Id>,
        /// How long the token lasts, such as 90d [default: until it is revoked]
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        expires: Option<Duration>,
    },
    /// List the tokens
    List,
    /// Revoke a token, along with its browser sessions and enrolment tokens
    Revoke {
        /// The token's name
        name: Id,
        /// Whose token it is, if several people have one of that name
        #[arg(long, value_name = "ADDRESS")]
        person: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum NotifyAction {
    /// Add a webhook or an ntfy topic as a notifier
    #[command(group(ArgGroup::new("place").required(true).args(["webhook", "ntfy"])))]
    Add {
        /// A name for the notifier
        name: Id,
        /// Post each event as JSON to this URL
        #[arg(long, value_name = "URL")]
        webhook: Option<String>,
        /// Publish each event to the ntfy topic at this URL
        #[arg(long, value_name = "URL")]
        ntfy: Option<String>,
        /// The events to send, such as approval, job.failed or job.* [default: all]
        #[arg(long, value_name = "EVENT,...", value_delimiter = ',')]
        events: Vec<String>,
        /// Read the webhook's signing secret, or ntfy's access token, from stdin
        #[arg(long)]
        secret_stdin: bool,
        /// Send everyone's jobs on shared machines. Without this, a person's notifier gets their own jobs.
        #[arg(long)]
        shared: bool,
    },
    /// List the notifiers, each with its last error
    List,
    /// Send a test message to a notifier
    Test {
        /// The notifier's name
        name: Id,
    },
    /// Remove a notifier
    Remove {
        /// The notifier's name
        name: Id,
    },
}

impl Command {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self {
            Self::Login { qr, name, format } => {
                let link: LoginLink = client.post("login-links", &NewLoginLink { name }).await?;
                format.print(&link, |link| {
                    if qr {
                        print_qr_code(&link.url)?;
                    }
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
                        it.address.clone().unwrap_or_default(),
                        it.what.clone(),
                        it.machine_name.clone().unwrap_or_default(),
                        job,
                        output::one_line(&it.detail),
                    ]
                };
                format.print(&actions, |all| {
                    output::table_with_headings(
                        ["WHEN", "WHO", "FROM", "WHAT", "MACHINE", "JOB", "DETAIL"],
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
            Self::Add { name, role, limits, plugin, expires } => {
                let (labels, machines) =
                    (limits.label.into_iter().collect(), limits.machine.into_iter().collect());
                let token: Token = client
                    .post(
                        "tokens",
                        &NewToken {
                            name,
                            role,
                            plugin,
                            lifetime_ms: expires.map(millis),
                            labels,
                            machines,
                        },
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
                        it.last_used_at.map_or("never".into(), output::time),
                        it.person.clone().unwrap_or_default(),
                    ]
                };
                let tokens: Vec<Token> = client.get("tokens").await?;
                format.print(&tokens, |all| {
                    output::table_with_headings(
                        ["NAME", "ROLE", "PLUGIN", "MADE", "EXPIRES", "LAST USED", "PERSON"],
                        all.iter().map(row),
                    )
                })
            }
            Self::Revoke { name, person } => {
                let token: Token = client
                    .post(&format!("tokens/{name}/revoke"), &json!({ "person": person }))
                    .await?;
                format.print(&token, |it| out!("Revoked {}.", it.name))
            }
        }
    }
}

impl NotifyAction {
    async fn run(self, client: &mut Client, format: Format) -> Result<()> {
        match self {
            Self::Add { name, webhook, ntfy, events, secret_stdin, shared } => {
                let kind = if ntfy.is_some() { NotifierKind::Ntfy } else { NotifierKind::Webhook };
                let url = ntfy.or(webhook).unwrap_or_default();
                let secret = if secret_stdin { Some(text_or_stdin("-".into())?) } else { None };
                let new = NewNotifier { name, kind, url, secret, events, shared };
                let notifier: Notifier = client.post("notifiers", &new).await?;
                format.print(&notifier, |it| out!("Added {}.", it.name))
            }
            Self::Test { name } => {
                let notifier: Notifier =
                    client.post(&format!("notifiers/{name}/test"), &json!({})).await?;
                format.print(&notifier, |it| out!("Delivered a test to {}.", it.name))
            }
            Self::Remove { name } => {
                let notifier: Notifier =
                    client.post(&format!("notifiers/{name}/remove"), &json!({})).await?;
                format.print(&notifier, |it| out!("Removed {}.", it.name))
            }
            Self::List => {
                let row = |it: &Notifier| {
                    let events =
                        if it.events.is_empty() { "all".into() } else { it.events.join(",") };
                    [
                        it.name.to_string(),
                        it.host.clone(),
                        events,
                        if it.person.is_some() { "yours" } else { "shared" }.into(),
                        it.last_error.clone().unwrap_or_default(),
                    ]
                };
                let notifiers: Vec<Notifier> = client.get("notifiers").await?;
                format.print(&notifiers, |all| {
                    output::table_with_headings(
                        ["NAME", "HOST", "EVENTS", "JOBS", "LAST ERROR"],
                        all.iter().map(row),
                    )
                })
            }
        }
    }
}

fn print_qr_code(url: &str) -> Result<()> {
    if ac_config::is_loopback(&url.parse()?) {
        note!("a phone cannot reach this address; give the console a --public-url");
    }
    let code = QrCode::with_error_correction_level(url, EcLevel::L)?.render::<Dense1x2>().build();
    // Dark on light, whatever the terminal's own colours are.
    let (on, off) = if io::stdout().is_terminal() { ("\x1b[30;107m", "\x1b[0m") } else { ("", "") };
    code.lines().try_for_each(|line| output::line(&format!("{on}{line}{off}")))
}
