//! `ac-agent memory`: a named agent's memory, for its jobs and for the machine's owner.

use std::{num::NonZeroUsize, path::PathBuf};

use ac_config::{Folders, path_variable};
use ac_named_agents::{
    AgentDir, memory,
    memory::{
        INDEX, VARIABLE,
        records::{Fact, Selection},
    },
};
use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;

use super::{output, output::Format};

#[derive(Args)]
pub struct Memory {
    #[command(subcommand)]
    action: Action,
    /// Whose memory, by its name or its key in `memory list`. A job has its own agent's
    #[arg(long, global = true, value_name = "NAME")]
    agent: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Find the lines of a file that have some text, in either case
    Search {
        #[arg(long, allow_hyphen_values = true)]
        query: String,
        /// The last page's nextAfterLine
        #[arg(long, default_value_t = 0, value_name = "LINE")]
        after_line: usize,
        #[command(flatten)]
        source: Source,
    },
    /// Print a page of a file
    Read {
        /// In Unicode characters, such as the last page's nextOffset
        #[arg(long, default_value_t = 0)]
        offset: usize,
        /// The most characters to give
        #[arg(long, default_value = "2000")]
        limit: NonZeroUsize,
        #[command(flatten)]
        source: Source,
    },
    /// Load, search and save structured records
    #[command(subcommand)]
    Records(Records),
    /// List the named agents that have a home on this machine
    List,
    /// Print the folder that holds a memory
    Path,
    /// Delete an agent's home, with all that it remembers
    Forget {
        /// Do not ask first
        #[arg(long)]
        yes: bool,
    },
}

#[derive(Args)]
struct Source {
    /// MEMORY.md, or a Markdown file under notes/
    #[arg(long, default_value = INDEX)]
    file: String,
    /// Stop unless the file still has this hash, from an earlier page
    #[arg(long, value_name = "SHA256")]
    if_hash: Option<String>,
}

#[derive(Subcommand)]
enum Records {
    /// List the namespaces
    Namespaces,
    /// Print a page of records
    Load(Among),
    /// Find the records that have some text, or have it as a subject
    Search {
        #[arg(long, allow_hyphen_values = true)]
        query: String,
        #[command(flatten)]
        among: Among,
    },
    /// Add a record, unless the same one is there
    Save(Save),
}

#[derive(Args)]
struct Among {
    /// [default: all of them]
    namespace: Option<String>,
    /// Include those that have been superseded
    #[arg(long)]
    history: bool,
    /// The last page's nextOffset
    #[arg(long, default_value_t = 0)]
    offset: usize,
}

#[derive(Args)]
struct Save {
    namespace: String,
    #[arg(long, allow_hyphen_values = true)]
    text: String,
    /// Such as fact, preference or decision
    #[arg(long, default_value = "fact")]
    kind: String,
    /// Who or what it is about; may be repeated
    #[arg(long = "subject", value_name = "SUBJECT")]
    subjects: Vec<String>,
    /// Where it was learned
    #[arg(long)]
    source: Option<String>,
    /// The day that it happened, if that is known
    #[arg(long, value_name = "YYYY-MM-DD")]
    event_date: Option<String>,
    /// From 0 to 1
    #[arg(long, default_value_t = 0.5)]
    importance: f64,
    /// From 0 to 1
    #[arg(long, default_value_t = 1.0)]
    confidence: f64,
    /// The record that this one corrects
    #[arg(long, value_name = "ID")]
    supersedes: Option<String>,
}

impl Memory {
    /// A job cannot read the agent's folders, so they are looked for only on the owner's behalf.
    pub async fn run(self, folders: impl FnOnce() -> Result<Folders>) -> Result<()> {
        let agent = self.agent.as_deref();
        let open = |folders| anyhow::Ok(memory::Memory::open(&folder(agent, folders)?)?);
        match self.action {
            Action::Search { query, after_line, source: Source { file, if_hash } } => page(
                &open(folders)?.document(&file, if_hash.as_deref())?.search(&query, after_line)?,
            ),
            Action::Read { offset, limit, source: Source { file, if_hash } } => page(
                &open(folders)?.document(&file, if_hash.as_deref())?.read(offset, limit.get())?,
            ),
            Action::Records(records) => records.run(&open(folders)?),
            Action::List => list(&folders()?, self.format),
            Action::Path if self.format.json => page(&json!({ "path": folder(agent, folders)? })),
            Action::Path => output::line(&folder(agent, folders)?.to_string_lossy()),
            Action::Forget { yes } => {
                let home = home(&folders()?, agent.context("say whose, with --agent NAME")?)?;
                if !yes && !output::confirm(&format!("Delete all that {} remembers?", home.name)) {
                    bail!("nothing was deleted; pass --yes to go ahead without being asked");
                }
                home.remove().with_context(|| format!("cannot delete the home of {}", home.name))
            }
        }
    }
}

impl Records {
    fn run(self, memory: &memory::Memory) -> Result<()> {
        let select = |among: Among, query: Option<&str>| {
            let (namespace, offset) = (among.namespace.as_deref(), among.offset);
            page(&memory.records(&Selection {
                namespace,
                query,
                with_history: among.history,
                offset,
            })?)
        };
        match self {
            Self::Namespaces => page(&json!({ "namespaces": memory.namespaces()? })),
            Self::Load(among) => select(among, None),
            Self::Search { query, among } => select(among, Some(&query)),
            Self::Save(save) => {
                let fact = Fact {
                    text: save.text,
                    kind: save.kind,
                    subjects: save.subjects,
                    source: save.source,
                    event_date: save.event_date,
                    importance: save.importance,
                    confidence: save.confidence,
                    supersedes: save.supersedes,
                };
                page(&memory.save(&save.namespace, fact)?)
            }
        }
    }
}

fn list(folders: &Folders, format: Format) -> Result<()> {
    let rows = AgentDir::all(&folders.state).into_iter().map(|home| {
        let path = home.memory().to_string_lossy().into_owned();
        [home.name.to_string(), home.key(), home.pairing.to_string(), path]
    });
    if !format.json {
        return output::headed(["AGENT", "KEY", "CALLER", "MEMORY"], rows);
    }
    let object = |[name, key, pairing, path]: [String; 4]| json!({ "name": name, "key": key, "pairing": pairing, "path": path });
    output::json(&rows.map(object).collect::<Vec<_>>())
}

fn folder(agent: Option<&str>, folders: impl FnOnce() -> Result<Folders>) -> Result<PathBuf> {
    match agent {
        Some(name) => Ok(home(&folders()?, name)?.memory()),
        None => path_variable(VARIABLE)?
            .context("this is not a named agent's job; say whose memory with --agent NAME"),
    }
}

fn home(folders: &Folders, name: &str) -> Result<AgentDir> {
    let mut homes = AgentDir::all(&folders.state);
    homes.retain(|home| home.name.as_str() == name || home.key() == name);
    let list = folders.command("memory list");
    match &homes[..] {
        [home] => Ok(home.clone()),
        [] => bail!("no agent called {name} has a home on this machine; see {list}"),
        _ => bail!("several callers have an agent called {name}; give its key from {list}"),
    }
}

/// On one line, since a page's limit counts what is printed.
fn page(value: &impl Serialize) -> Result<()> {
    output::line(&serde_json::to_string(value)?)
}
