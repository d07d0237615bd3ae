//! `ac-agent token`: the tokens of MCP clients, and what each may do.

mod scope;
mod url;

use std::{collections::BTreeSet, path::PathBuf};

use ac_config::{Config, ConfigFile, Folders, TokenScope, Tokens};
use ac_journal::{Principal, audit::Audit, caller_dirs};
use ac_protocol::{Timestamp, job::Permission};
use ac_sandbox::{PathPolicy, real};
use ac_terminal::{note, out, output, output::Format};
use ac_transport::admin::AdminRequest;
use ac_verb::PathScope;
use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;
pub use url::Url;

use self::{
    scope::{ScopeArgs, abbreviated, default_scopes},
    url::Endpoints,
};
use super::local;

/// Bounded because each is compared with every secret that a client presents.
const MAX_TOKENS: usize = 100;
const MAX_NAME_BYTES: usize = 32;
const REVOKED: &str = "token.revoked";

#[derive(Args)]
pub struct Token {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Create a token, and print its secret. The secret is shown only once
    Add {
        /// A name for the token, such as that of the client which will use it
        #[arg(value_parser = name)]
        name: String,
        #[command(flatten)]
        scope: ScopeArgs,
    },
    /// List the tokens (the default)
    List,
    /// Show what a token may do: its scopes, paths and limits
    Show {
        /// The token's name
        name: String,
    },
    /// Change what a token may do, from its next call on. A list that you give replaces the old
    /// list
    Set {
        /// The token's name
        name: String,
        #[command(flatten)]
        scope: ScopeArgs,
    },
    /// Give a token a new secret, and end the sessions that use the old one
    Rotate {
        /// The token's name
        name: String,
    },
    /// Revoke a token, and remove its queued jobs and its schedules
    Revoke {
        /// The token's name
        name: String,
    },
}

/// A token without its hash.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TokenView {
    name: String,
    created_at: Timestamp,
    expired: bool,
    #[serde(flatten)]
    scope: TokenScope,
}

#[derive(Serialize)]
struct Issued {
    #[serde(flatten)]
    view: TokenView,
    /// Null for a token that was made for OAuth.
    token: Option<String>,
    #[serde(flatten)]
    endpoints: Endpoints,
}

impl Token {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        let tokens = Tokens::of(&folders.state);
        let config = || Ok::<_, anyhow::Error>(ConfigFile::open(folders.config_file())?.current());
        let (token, secret) = match self.action.unwrap_or(Action::List) {
            Action::Add { name, scope: asked } => {
                let config = config()?;
                let allowed_paths =
                    PathScope::usual_paths(&config).iter().map(|it| real(it)).collect();
                let mut scope =
                    TokenScope { scopes: default_scopes(), allowed_paths, ..TokenScope::default() };
                asked.apply(&mut scope, &config)?;
                let (token, secret) = ac_config::Token::mint(name, scope);
                change(folders, "token.added", |tokens| add(tokens, token.clone())).await?;
                advise(&token, &config, folders);
                if token.scope.oauth {
                    return print_for_oauth(&token, folders, self.format).await;
                }
                (token, secret)
            }
            Action::Rotate { name } => rotate(folders, &name).await?,
            Action::List => {
                let view: Vec<_> = tokens.all()?.iter().map(TokenView::of).collect();
                return self.format.print(&view, |view| list(view));
            }
            Action::Show { name } => {
                return self
                    .format
                    .print(&TokenView::of(named(&mut tokens.all()?, &name)?), TokenView::print);
            }
            Action::Set { name, scope } => {
                let config = config()?;
                let token = change(folders, "token.changed", |tokens| {
                    let token = named(tokens, &name)?;
                    scope.apply(&mut token.scope, &config).map(|()| token.clone())
                });
                let token = token.await?;
                advise(&token, &config, folders);
                return self.format.print(&TokenView::of(&token), TokenView::print);
            }
            Action::Revoke { name } => {
                let token = change(folders, REVOKED, |tokens| {
                    let token = named(tokens, &name)?.clone();
                    tokens.retain(|it| it.id != token.id);
                    Ok(token)
                });
                let view = TokenView::of(&token.await?);
                return self.format.print(&view, |view| out!("Revoked {}.", view.name));
            }
        };
        let endpoints = Endpoints::find(folders, Some(&token.name), Some(&secret)).await?;
        let issued = Issued { view: TokenView::of(&token), token: Some(secret.clone()), endpoints };
        self.format.print(&issued, |Issued { view, endpoints, .. }| {
            view.print()?;
            out!("")?;
            out!("Secret, shown only now: {secret}")?;
            endpoints.print()
        })
    }
}

/// Leaves the secret out, so that nobody has it.
async fn print_for_oauth(
    token: &ac_config::Token,
    folders: &Folders,
    format: Format,
) -> Result<()> {
    let endpoints = Endpoints::find(folders, Some(&token.name), None).await?;
    let issued = Issued { view: TokenView::of(token), token: None, endpoints };
    format.print(&issued, |Issued { view, endpoints, .. }| {
        view.print()?;
        out!("")?;
        endpoints.print_for_oauth()
    })
}

pub fn named<'a>(
    tokens: &'a mut [ac_config::Token],
    name: &str,
) -> Result<&'a mut ac_config::Token> {
    let found = tokens.iter_mut().find(|token| token.name.eq_ignore_ascii_case(name.trim()));
    found.with_context(|| format!("there is no token {name:?}; see `ac-agent token list`"))
}

/// Replaces a token's secret, and returns the token and the new secret.
async fn rotate(folders: &Folders, name: &str) -> Result<(ac_config::Token, String)> {
    let mut secret = String::new();
    let token = change(folders, "token.rotated", |tokens| {
        let token = named(tokens, name)?;
        secret = token.rotate();
        Ok(token.clone())
    });
    Ok((token.await?, secret))
}

/// Changes one token, records that in the audit log, and notifies a running daemon.
async fn change(
    folders: &Folders,
    event: &str,
    change: impl FnOnce(&mut Vec<ac_config::Token>) -> Result<ac_config::Token>,
) -> Result<ac_config::Token> {
    let token = Tokens::of(&folders.state).change(change)?;
    let detail = json!({ "token": token.name, "id": token.id, "terms": token.scope });
    Audit::of(&folders.state).record(event, detail);
    let revoked = Some(token.id.clone()).filter(|_| event == REVOKED);
    local::ask(folders, &AdminRequest::TokensChanged { revoked: revoked.clone() }).await?;
    if let Some(id) = revoked {
        ac_os::files::remove_tree(&caller_dirs::of_pairing(&folders.state, &Principal::token(&id)))
            .context("the token is revoked, but not all that it kept is deleted")?;
    }
    Ok(token)
}

fn add(tokens: &mut Vec<ac_config::Token>, token: ac_config::Token) -> Result<ac_config::Token> {
    if named(tokens, &token.name).is_ok() {
        bail!("there is already a token {}; `set`, `rotate` or `revoke` it", token.name);
    }
    ensure!(tokens.len() < MAX_TOKENS, "there are {MAX_TOKENS} tokens already; revoke one");
    tokens.push(token.clone());
    Ok(token)
}

/// Warns where the policy allows less than a token's own settings suggest.
fn advise(token: &ac_config::Token, config: &Config, folders: &Folders) {
    let verbs = crate::verbs::built_in().all();
    let scopes = &token.scope.scopes;
    let in_scope = verbs.iter().filter(|verb| {
        scopes.is_empty() || verb.scopes().any(|it| scopes.iter().any(|scope| scope == it))
    });
    let off: BTreeSet<_> = in_scope
        .flat_map(|verb| verb.need.capabilities())
        .filter(|it| it.starts_with("agent.tools.") && config.policy.check(it).is_err())
        .map(String::as_str)
        .collect();
    if !off.is_empty() {
        let off = Vec::from_iter(off).join(" ");
        note!("these groups stay off until you name them to `ac-agent policy allow`: {off}");
    }
    if let Some(max_permission) = config.policy.paths() {
        let max_permission: Vec<_> = max_permission.iter().map(|it| real(it)).collect();
        for path in &token.scope.allowed_paths {
            if !max_permission.iter().any(|it| path.starts_with(it) || it.starts_with(path)) {
                note!(
                    "{} stays out of reach until you name it to `ac-agent policy set paths --add`",
                    path.display()
                );
            }
        }
    }
    if token.scope.shell && !token.scope.read_only {
        advise_on_shell(&token.scope, config, folders);
    }
    if token.scope.allowed_paths.is_empty() {
        note!(
            "it can reach no file; `ac-agent token set {} --paths PATH` gives it some",
            token.name
        );
    }
}

/// Warns of the paths in which a token's commands will not be able to write.
fn advise_on_shell(scope: &TokenScope, config: &Config, folders: &Folders) {
    let max_permission = config.policy.max_permission();
    if max_permission == Permission::ReadOnly {
        return note!(
            "its commands are read-only and have no network, since the policy allows no more"
        );
    }
    let has_all =
        scope.denied_paths.is_empty() && scope.allowed_paths.iter().any(|it| it.parent().is_none());
    if ac_os::confine::available().is_err() || has_all && max_permission == Permission::FullAccess {
        return;
    }
    let path_policy = PathPolicy::new(config, folders).hiding(&scope.denied_paths);
    for path in &scope.allowed_paths {
        if let Some(why) = path_policy.why_unwritable(path) {
            note!(
                "a command that runs in {} itself is read-only and has no network, because {why}; \
                 a command whose `cwd` is in a project below it can write in that project",
                path.display()
            );
        }
    }
}

impl TokenView {
    fn of(token: &ac_config::Token) -> Self {
        let ac_config::Token { name, created_at, scope, .. } = token.clone();
        Self { name, created_at, expired: token.has_expired(), scope }
    }

    fn print(&self) -> Result<()> {
        output::table(
            HEADS.into_iter().zip(self.cells()).map(|(head, cell)| [head.to_lowercase(), cell]),
        )
    }

    fn cells(&self) -> [String; HEADS.len()] {
        let scope = &self.scope;
        let or = |words: Vec<String>, none: &str| {
            if words.is_empty() { none.into() } else { words.join(", ") }
        };
        let paths = |paths: &[PathBuf]| {
            or(paths.iter().map(|it| it.display().to_string()).collect(), "none")
        };
        let flag = |is_set| if is_set { "yes" } else { "no" }.to_owned();
        let state = if self.expired { " (expired)" } else { "" };
        [
            self.name.clone(),
            or(abbreviated(&scope.scopes), "all"),
            flag(scope.shell),
            flag(scope.read_only),
            flag(scope.oauth),
            scope.max_requests_per_minute.map_or("any".into(), |it| format!("{it}/min")),
            scope.expires_at.map_or("never".into(), |at| output::time(at) + state),
            paths(&scope.allowed_paths),
            paths(&scope.denied_paths),
        ]
    }
}

const HEADS: [&str; 9] =
    ["NAME", "SCOPES", "SHELL", "READ-ONLY", "OAUTH", "RATE", "EXPIRES", "PATHS", "DENIED"];

fn list(tokens: &[TokenView]) -> Result<()> {
    if tokens.is_empty() {
        note!("there are no tokens; `ac-agent token add NAME` makes one");
        return Ok(());
    }
    output::table_with_headings(HEADS, tokens.iter().map(TokenView::cells))
}

fn name(text: &str) -> Result<String> {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    ensure!(
        is_plain && text.len() <= MAX_NAME_BYTES,
        "use up to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`"
    );
    Ok(text.into())
}
