//! `ac-agent policy`: showing and changing `[policy]` in `agent.toml`.

use std::{fs, path::Path};

use ac_config::{
    Capability, Config, ConfigError, ConfigFile, Editor, Folders, POLICY_KEYS, Unconfined,
    exec_capability,
};
use ac_journal::audit::Audit;
use ac_os::describe;
use ac_sandbox::{PathPolicy, real};
use ac_terminal::{note, out, output, output::Format};
use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use serde_json::Value;

use super::local;

const KEYS_HELP: &str = "\
Keys for `set`:
  max_permission P             the highest permission of a job: read_only, workspace_write or full_access
  read_only true|false         refuse every change, and lower every job to read_only
  repos NAME...                the only repositories that a console may name
  repo_urls URL...             the URLs that a job may be cloned from, such as https://example.com/team/*
  trusted_repos NAME...        repositories whose own hooks a coding runtime may run
  mcp_servers NAME...          your MCP servers that a sandboxed runtime may use, and `connectors` for your account's
  paths PATH...                the only paths that the toolbox and `console cp` may reach, in place of the repositories
  readable PATH...             more files and folders that sandboxed jobs may read
  writable PATH...             more folders that a workspace_write job may change
  hidden PATH...               more paths that sandboxed jobs and the toolbox can never read
  network true|false           whether workspace_write jobs may use the network
  hosts HOST...                the only public hosts that sandboxed jobs may reach, such as *.example.com
  local_network HOST...        loopback and private hosts that they may reach, such as localhost:5432
  forward_ports PORT...        the ports that `console forward` may reach, such as 22 or 3000-3999
  unconfined CHOICE            allow, approve or refuse jobs on a machine that has no sandbox
  max_timeout DURATION         lower any longer timeout of a job to this
  max_idle DURATION            end a terminal that has been unused for this long
  max_memory SIZE              the most memory of one job, such as 4GiB
  max_cpus N                   the most CPUs whose time one job may use, such as 1.5
  max_processes N              the most processes and threads of one job
  max_prompt SIZE              refuse a longer prompt
  max_requests_per_minute N    limit the requests of all callers together
  trusted_keys FILE.pub...     act only on requests that one of these SSH keys has signed
  variables NAME...            the variables that a console may set, such as APP_*. A lone * is most names, for commands
  allow_downgrade true|false   whether a console may move this machine to an older release";

#[derive(Args)]
#[command(after_help = KEYS_HELP)]
pub struct Policy {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Print the current value of every rule (the default)
    Show,
    /// Allow capabilities, such as agent.exec.command. `ac-agent verbs` shows which one each verb
    /// needs
    Allow {
        /// The full names of the capabilities
        #[arg(required = true, value_name = "CAPABILITY")]
        capabilities: Vec<Capability>,
    },
    /// Deny capabilities, even those that are allowed by default
    Deny {
        /// The full names of the capabilities
        #[arg(required = true, value_name = "CAPABILITY")]
        capabilities: Vec<Capability>,
    },
    /// Set a rule
    #[command(after_help = KEYS_HELP)]
    Set {
        /// The rule's key, from the list below
        key: String,
        /// Its new value, or the items of a list
        #[arg(required = true, value_name = "VALUE")]
        values: Vec<String>,
        /// Add to a list, rather than replace it
        #[arg(long)]
        add: bool,
    },
    /// Reset a rule to its default
    Unset {
        /// The rule's key, as for `set`
        key: String,
    },
}

impl Policy {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        let Some(action) = self.action.filter(|action| !matches!(action, Action::Show)) else {
            return show(folders, self.format).await;
        };
        let mut editor = Editor::lock(folders.config_file())?;
        let was_valid = editor.config().is_ok();
        match action {
            Action::Show => {}
            Action::Allow { capabilities } => {
                note_unknown(&capabilities, &editor.config()?);
                capabilities.iter().for_each(|it| editor.allow(&it.0))
            }
            Action::Deny { capabilities } => {
                note_unknown(&capabilities, &editor.config()?);
                capabilities.iter().for_each(|it| editor.deny(&it.0))
            }
            Action::Unset { key } => editor.set_policy(known_key(&key)?, None),
            Action::Set { key, values, add } => {
                let key = known_key(&key)?;
                let mut earlier = editor.policy_list(key);
                // Adding to this list must not take its default away.
                if key == "variables"
                    && let Ok(config) = editor.config()
                {
                    earlier = config.policy.variables().into_iter().map(String::from).collect();
                }
                let value = value_of(key, values, add.then_some(earlier))?;
                editor.set_policy(key, Some(value));
                if key == "writable" {
                    PathPolicy::new(&editor.config()?, folders).writable(None)?;
                }
            }
        }
        let config = match editor.config() {
            Err(
                ConfigError::Invalid { cause, .. } | ConfigError::Mistyped { advice: cause, .. },
            ) if was_valid => {
                bail!("the policy is unchanged: {cause}")
            }
            config => config.context("the policy is unchanged")?,
        };
        let summary = config.policy.summary();
        apply(folders, editor).await?;
        note_unenforceable(folders, &config).await?;
        self.format.print(&summary, |_| {
            out!(
                "Changed {}. Running jobs keep the policy that they started with.",
                folders.config_file().display()
            )
        })
    }
}

/// Saves an edit. A running daemon records the change in the audit log; without one, this does.
pub async fn apply(folders: &Folders, editor: Editor) -> Result<()> {
    let old = ConfigFile::open(folders.config_file()).map(|file| file.current().policy.summary());
    let new = editor.config()?.policy.summary();
    local::save(folders, editor).await?;
    if local::status(folders).await?.is_none() {
        Audit::of(&folders.state).record_policy_change(&old.unwrap_or_default(), &new);
    }
    Ok(())
}

/// Sets `unconfined` from the flag. Without the flag, it asks the owner if the machine has no
/// sandbox and the key is unset.
pub fn settle_unconfined(
    editor: &mut Editor,
    flag: Option<Unconfined>,
) -> Result<Option<Unconfined>> {
    let policy = editor.config()?.policy;
    let choice = match ac_os::confine::available() {
        Err(reason)
            if flag.is_none() && policy.unconfined().is_none() && output::has_terminal() =>
        {
            note!(
                "this machine cannot confine jobs: {reason}. An unconfined job can do all that you can."
            );
            let allows = output::confirm(
                "Run jobs unconfined? If not, each waits for `ac-agent jobs approve`.",
            );
            Some(if allows { Unconfined::Allow } else { Unconfined::Approve })
        }
        _ => flag,
    };
    if let Some(choice) = choice {
        editor.set_policy("unconfined", Some(choice.to_string().into()));
    }
    Ok(choice)
}

async fn show(folders: &Folders, format: Format) -> Result<()> {
    let file = ConfigFile::open(folders.config_file()).map(|file| file.current().policy.summary());
    let summary = match (file, local::status(folders).await?) {
        (file, None) => file?,
        (file, Some(daemon)) => {
            let kept = "the running agent keeps its last good policy, which is this one";
            match file {
                Err(error) => note!("{}; {kept}", describe(&error)),
                Ok(written) if written != daemon.policy => {
                    note!("agent.toml says otherwise, but {kept}")
                }
                Ok(_) => {}
            }
            daemon.policy
        }
    };
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let rows = |(key, value): (&String, &Value)| match value {
        Value::Array(items) if !items.is_empty() => {
            let keys = [key.clone()].into_iter().chain(std::iter::repeat(String::new()));
            keys.zip(items).map(|(key, item)| [key, text(item)]).collect()
        }
        Value::Array(_) => vec![[key.clone(), "none".into()]],
        Value::Null if key == "paths" => {
            vec![[key.clone(), "the repositories (an MCP token has its own paths)".into()]]
        }
        Value::Null => vec![[key.clone(), "no limit".into()]],
        value => vec![[key.clone(), text(value)]],
    };
    format.print(&summary, |summary| {
        output::table(summary.as_object().into_iter().flatten().flat_map(rows))
    })
}

fn known_key(typed: &str) -> Result<&'static str> {
    let key = typed.trim().to_lowercase().replace('-', "_");
    let found = POLICY_KEYS.iter().find(|known| **known == key.trim_start_matches("policy."));
    found.copied().with_context(|| format!("{typed:?} is not one of {}", POLICY_KEYS.join(", ")))
}

fn value_of(
    key: &str,
    words: Vec<String>,
    earlier: Option<Vec<String>>,
) -> Result<toml_edit::Value> {
    let item: fn(String) -> Result<String> = match key {
        "allow" | "deny" | "repos" | "repo_urls" | "trusted_repos" | "mcp_servers" | "hosts"
        | "local_network" | "forward_ports" | "variables" => Ok,
        "paths" if words.iter().all(|it| !it.starts_with('~')) => {
            |path| Ok(real(&std::path::absolute(path)?).display().to_string())
        }
        "paths" | "readable" | "writable" | "hidden" => |path| {
            Ok(if path.starts_with('~') {
                path
            } else {
                std::path::absolute(path)?.display().to_string()
            })
        },
        "trusted_keys" => public_key,
        _ => {
            let ([word], None) = (&words[..], earlier) else {
                bail!("{key} takes one value, and is not a list")
            };
            let typed = word.to_lowercase().parse().ok().filter(|it: &toml_edit::Value| {
                it.is_bool() || it.is_integer() || key == "max_cpus" && it.is_float()
            });
            return Ok(typed.unwrap_or_else(|| word.into()));
        }
    };
    let items = earlier.into_iter().flatten().map(Ok).chain(words.into_iter().map(item));
    Ok(items.collect::<Result<toml_edit::Array>>()?.into())
}

/// The key itself, or the file that has it.
fn public_key(word: String) -> Result<String> {
    if !Path::new(&word).is_file() && !word.ends_with(".pub") {
        return Ok(word);
    }
    let text = fs::read_to_string(&word).with_context(|| format!("cannot read {word}"))?;
    ensure!(!text.contains("PRIVATE KEY"), "{word} is a private key; give the .pub file beside it");
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}

/// Warns of a ceiling that the running agent cannot enforce, since it refuses every job.
async fn note_unenforceable(folders: &Folders, config: &Config) -> Result<()> {
    if let Some(Err(cause)) = local::status(folders).await?.and_then(|daemon| daemon.limits) {
        for key in cause.policy_keys(config.policy.ceilings()) {
            note!("{cause}, so {key} refuses every job; {} has the fix", folders.command("doctor"));
        }
    }
    Ok(())
}

/// Warns of capabilities that no verb needs, since a mistyped denial denies nothing. It is not an
/// error, because the name may be from a later version.
fn note_unknown(capabilities: &[Capability], config: &Config) {
    let mut known = ac_dispatch::capabilities(&crate::verbs::built_in());
    known.extend(config.runtimes.keys().map(|name| exec_capability(name)));
    for Capability(name) in capabilities {
        if !known.contains(name) && !name.starts_with(&ac_extensions::capability("")) {
            note!(
                "no verb needs {name}, so this has no effect; `ac-agent verbs` names each one's capability"
            );
        }
    }
}
