//! `ac-agent extension`: managing the MCP servers whose tools become verbs.

mod add;
mod proposals;

use ac_config::{Editor, Folders};
use ac_extensions::{ExtensionStore, Package, capability, manifest::name};
use ac_journal::audit::Audit;
use ac_mcp::McpOp;
use ac_protocol::ErrorCode;
use ac_terminal::{note, out, output, output::Format};
use ac_transport::admin::{AdminRequest, AdminResponse, Channel};
use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{local, policy};

const SKILL: &str = include_str!("../../../docs/extensions/write-extension/SKILL.md");

#[derive(Args)]
pub struct Extension {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Add a stdio MCP server as an extension, and enable it. `add browser` needs no program
    Add(add::Add),
    /// List the extensions and their verbs (the default)
    List,
    /// Enable an extension: trust its files as they are now, and allow its capability in the policy
    Enable {
        /// The extension's name
        #[arg(value_parser = name)]
        name: String,
    },
    /// Disable an extension. Calls that have begun still finish
    Disable {
        /// The extension's name
        #[arg(value_parser = name)]
        name: String,
    },
    /// Delete an extension's folder and all of its data
    Remove {
        /// The extension's name
        #[arg(value_parser = name)]
        name: String,
    },
    /// Reload one enabled extension, or all of them. One that fails to load keeps its previous
    /// version
    Reload {
        /// The extension's name [default: every enabled one]
        #[arg(value_parser = name)]
        name: Option<String>,
        /// Trust files that have changed, without asking
        #[arg(long)]
        trust: bool,
    },
    /// Call one of an extension's verbs, such as notes:search
    Call {
        /// The verb, as NAME:TOOL
        verb: String,
        /// The verb's input, as a JSON object
        #[arg(default_value = "{}", value_name = "JSON")]
        input: String,
    },
    #[command(flatten)]
    Proposals(proposals::Action),
    /// Print a skill that teaches a coding agent to write an extension
    Skill,
}

#[derive(Serialize)]
struct Listed {
    name: String,
    folder: String,
    capability: String,
    enabled: bool,
    /// The files that differ from those that were trusted.
    changed: Vec<String>,
    verbs: Vec<String>,
    problem: Option<String>,
}

impl Extension {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        let store = ExtensionStore::of(folders);
        let existing = |name: String| {
            ensure!(
                store.names().contains(&name),
                "there is no extension {name}; see `ac-agent extension list`"
            );
            Ok(name)
        };
        let names = match self.action.unwrap_or(Action::List) {
            Action::Add(add) => vec![add.run(folders).await?],
            Action::List => store.names().into_iter().collect(),
            Action::Enable { name } => {
                enable(folders, &existing(name.clone())?).await?;
                vec![name]
            }
            Action::Disable { name } => {
                let _lock = store.lock(&existing(name.clone())?)?;
                store.disable(&name)?;
                record_change(folders, "extension.disabled", json!({ "extension": name })).await?;
                vec![name]
            }
            Action::Remove { name } => {
                remove(folders, &existing(name.clone())?).await?;
                return self.format.print(&json!({ "removed": name }), |_| out!("Removed {name}."));
            }
            Action::Reload { name, trust } => {
                reload(folders, name.map(existing).transpose()?, trust).await?
            }
            Action::Call { verb, input } => return call(folders, verb, &input, self.format).await,
            Action::Proposals(action) => return action.run(folders, self.format).await,
            Action::Skill => return output::line(SKILL.trim_end()),
        };
        let listed: Vec<_> = names.into_iter().map(|name| Listed::of(&store, name)).collect();
        if listed.is_empty() {
            note!("there are no extensions; `ac-agent extension add NAME -- PROGRAM` adds one");
        }
        self.format.print(&listed, |listed| listed.iter().try_for_each(Listed::print))
    }
}

async fn enable(folders: &Folders, name: &str) -> Result<()> {
    let _lock = ExtensionStore::of(folders).lock(name)?;
    trust(folders, name, &Package::read(&ExtensionStore::of(folders).source(name)?)?).await?;
    let mut editor = Editor::lock(folders.config_file())?;
    editor.allow(&capability(name));
    policy::apply(folders, editor).await?;
    note!("a console needs `ac-agent console grant MACHINE {}`", capability(name));
    Ok(())
}

async fn trust(folders: &Folders, name: &str, package: &Package) -> Result<()> {
    let config = Editor::open(folders.config_file())?.config()?;
    ExtensionStore::of(folders)
        .trust(name, package, &config, &crate::verbs::declarations())
        .await?;
    record_change(
        folders,
        "extension.enabled",
        json!({ "extension": name, "hash": package.hash(&[]) }),
    )
    .await
}

async fn remove(folders: &Folders, name: &str) -> Result<()> {
    let store = ExtensionStore::of(folders);
    let _lock = store.lock(name)?;
    // One whose record is damaged can still be removed.
    let _ = store.disable(name);
    record_change(folders, "extension.removed", json!({ "extension": name })).await?;
    store.remove(name).await?;
    let mut editor = Editor::lock(folders.config_file())?;
    let allowed = editor.policy_list("allow").into_iter().filter(|it| *it != capability(name));
    editor.set_policy("allow", Some(allowed.collect::<toml_edit::Array>().into()));
    policy::apply(folders, editor).await
}

/// Reloads the enabled extensions, or one, and returns the names of those that were reloaded.
async fn reload(folders: &Folders, only: Option<String>, trusts: bool) -> Result<Vec<String>> {
    let store = ExtensionStore::of(folders);
    let mut reloaded = Vec::new();
    let mut failures = 0;
    for name in only.clone().map_or_else(|| store.names(), |name| [name].into()) {
        let attempt = async {
            let _lock = store.lock(&name)?;
            let Some(record) = store.record(&name)?.filter(|it| it.enabled) else {
                ensure!(
                    only.is_none(),
                    "{name} is off; `ac-agent extension enable {name}` reads it"
                );
                return Ok(false);
            };
            let package = Package::read(&store.source(&name)?)?;
            let changed = output::one_line(&package.differences(&record.files).join(", "));
            if !changed.is_empty()
                && !trusts
                && !output::confirm(&format!(
                    "{name} has changed: {}. Trust it?",
                    output::sanitize(&changed)
                ))
            {
                bail!("these files have changed, and need --trust: {changed}");
            }
            trust(folders, &name, &package).await.map(|()| true)
        };
        match attempt.await {
            Ok(true) => reloaded.push(name),
            Ok(false) => {}
            Err(error) => {
                note!("{name} stays as it was: {error:#}");
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of the extensions could not be reloaded");
    Ok(reloaded)
}

async fn call(folders: &Folders, tool: String, input: &str, format: Format) -> Result<()> {
    ensure!(tool.contains(':'), "give the verb as NAME:TOOL; see `ac-agent extension list`");
    let arguments: Map<_, _> =
        serde_json::from_str(input).context("the input must be a JSON object")?;
    let op = McpOp::Call { id: ac_os::new_id(), tool, arguments };
    let channel = Channel::ask(&folders.state, &AdminRequest::McpOp { token: None, op }).await;
    let response = channel.with_context(|| local::not_running(folders))?.receive().await;
    let answer: Value = match response
        .context("the agent stopped, so the call may or may not have taken effect")?
    {
        AdminResponse::Body(body) => serde_json::from_slice(&body)?,
        AdminResponse::Refusal(fault) if fault.code == ErrorCode::UnknownVerb => {
            bail!("no enabled extension has that tool; see `ac-agent extension list`")
        }
        AdminResponse::Refusal(fault) => bail!(fault),
        response => bail!("the agent said {response:?}"),
    };
    if answer["masked"] == true {
        note!("a secret in the answer is masked");
    }
    format.print(&answer, |answer| {
        let blocks = answer["content"].as_array().into_iter().flatten();
        let texts = blocks.map(|it| it["text"].as_str().unwrap_or("[not text; add --json]"));
        texts.flat_map(str::lines).try_for_each(|line| out!("{}", line.replace('\t', "    ")))
    })
}

/// Records a change in the audit log, and notifies a running daemon.
async fn record_change(folders: &Folders, event: &str, detail: Value) -> Result<()> {
    Audit::of(&folders.state).record(event, detail);
    local::ask(folders, &AdminRequest::ExtensionsChanged).await.map(drop)
}

impl Listed {
    fn of(store: &ExtensionStore, name: String) -> Self {
        let loaded = store.load(name.clone());
        let unusable = loaded.as_ref().err().map(ToString::to_string);
        let extension = loaded.ok().flatten();
        let changed = || -> Result<Vec<String>> {
            let source = store.source(&name)?;
            let package = Package::read(&source)?;
            let Some(record) = store.record(&name)? else {
                return Ok(package.manifest(&source).map(|_| Vec::new())?);
            };
            Ok(package.differences(&record.files))
        };
        let changed = changed();
        Self {
            folder: store.source(&name).unwrap_or_default().display().to_string(),
            capability: capability(&name),
            enabled: extension.is_some(),
            problem: unusable.or_else(|| changed.as_ref().err().map(ToString::to_string)),
            changed: changed.unwrap_or_default(),
            verbs: extension.map(|it| it.verb_names()).unwrap_or_default(),
            name,
        }
    }

    fn print(&self) -> Result<()> {
        out!("{} is {}, in {}", self.name, if self.enabled { "on" } else { "off" }, self.folder)?;
        let changed = output::one_line(&self.changed.join(", "));
        let lines = [
            ("verbs", self.verbs.join(" ")),
            ("changed, and not trusted yet", changed),
            ("problem", self.problem.clone().unwrap_or_default()),
        ];
        lines
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(head, text)| out!("  {head}: {text}"))
    }
}
