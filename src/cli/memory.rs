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
use ac_terminal::{output, output::Format};
use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;

#[derive(Args)]
pub struct Memory {
    #[command(subcommand)]
    action: Action,
    /// The named agent, by its name or by its key from `memory list` [default: the one whose job
    /// runs this command]
    #[arg(long, global = true, value_name = "NAME")]
    agent: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Find the lines of a memory file that contain some text, ignoring case
    Search {
        /// The text to find
        #[arg(long, allow_hyphen_values = true)]
        query: String,
        /// Start after this line. For the next page, give the last page's nextAfterLine
        #[arg(long, default_value_t = 0, value_name = "LINE")]
        after_line: usize,
        #[command(flatten)]
        source: FileArgs,
    },
    /// Print one page of a memory file
    Read {
        /// Start at this Unicode character. For the next page, give the last page's nextOffset
        #[arg(long, default_value_t = 0)]
        offset: usize,
        /// The most characters to print
        #[arg(long, default_value = "2000")]
        limit: NonZeroUsize,
        #[command(flatten)]
        source: FileArgs,
    },
    /// Load, search and save structured records
    #[command(subcommand)]
    Records(Records),
    /// List the named agents that have a home (memory and skills) on this machine
    List,
    /// Print the folder that holds a named agent's memory
    Path,
    /// Delete a named agent's home on this machine, with all of its memory
    Forget {
        /// Do not ask for confirmation
        #[arg(long)]
        yes: bool,
    },
}

#[derive(Args)]
struct FileArgs {
    /// The file: MEMORY.md, or a Markdown file under notes/
    #[arg(long, default_value = INDEX)]
    file: String,
    /// Fail if the file no longer has this hash, which an earlier page gave
    #[arg(long, value_name = "SHA256")]
    if_hash: Option<String>,
}

#[derive(Subcommand)]
enum Records {
    /// List the namespaces that hold records
    Namespaces,
    /// Print one page of records
    Load(RecordFilter),
    /// Find the records that contain some text, or have it as a subject
    Search {
        /// The text to find
        #[arg(long, allow_hyphen_values = true)]
        query: String,
        #[command(flatten)]
        filter: RecordFilter,
    },
    /// Add a record, unless an identical one exists
    Save(Save),
}

#[derive(Args)]
struct RecordFilter {
    /// The namespace to look in [default: all of them]
    namespace: Option<String>,
    /// Include records that a later one has superseded
    #[arg(long)]
    history: bool,
    /// Skip this many records. For the next page, give the last page's nextOffset
    #[arg(long, default_value_t = 0)]
    offset: usize,
}

#[derive(Args)]
struct Save {
    /// The namespace to save the record in
    namespace: String,
    /// What to remember
    #[arg(long, allow_hyphen_values = true)]
    text: String,
    /// The kind of record, such as fact, preference or decision
    #[arg(long, default_value = "fact")]
    kind: String,
    /// Who or what the record is about; may be repeated
    #[arg(long = "subject", value_name = "SUBJECT")]
    subjects: Vec<String>,
    /// Where the information came from
    #[arg(long)]
    source: Option<String>,
    /// The day that it happened, if that is known
    #[arg(long, value_name = "YYYY-MM-DD")]
    event_date: Option<String>,
    /// How important the record is, from 0 to 1
    #[arg(long, default_value_t = 0.5)]
    importance: f64,
    /// How certain the record is, from 0 to 1
    #[arg(long, default_value_t = 1.0)]
    confidence: f64,
    /// The id of an earlier record that this one corrects
    #[arg(long, value_name = "ID")]
    supersedes: Option<String>,
}

impl Memory {
    /// A job cannot read the daemon's folders, so `folders` is called only for the owner's
    /// commands.
    pub async fn run(self, folders: impl FnOnce() -> Result<Folders>) -> Result<()> {
        let agent = self.agent.as_deref();
        let open = |folders| anyhow::Ok(memory::Memory::open(&folder(agent, folders)?)?);
        match self.action {
            Action::Search { query, after_line, source: FileArgs { file, if_hash } } => page(
                &open(folders)?.document(&file, if_hash.as_deref())?.search(&query, after_line)?,
            ),
            Action::Read { offset, limit, source: FileArgs { file, if_hash } } => page(
                &open(folders)?.document(&file, if_hash.as_deref())?.read(offset, limit.get())?,
            ),
            Action::Records(records) => records.run(&open(folders)?),
            Action::List => list(&folders()?, self.format),
            Action::Path if self.format.json => page(&json!({ "path": folder(agent, folders)? })),
            Action::Path => output::line(&folder(agent, folders)?.to_string_lossy()),
            Action::Forget { yes } => {
                let home = home(
                    &folders()?,
                    agent.context("say whose memory to delete with --agent NAME")?,
                )?;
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
        let select = |filter: RecordFilter, query: Option<&str>| {
            let namespace = filter.namespace.as_deref();
            let offset = filter.offset;
            page(&memory.records(&Selection {
                namespace,
                query,
                with_history: filter.history,
                offset,
            })?)
        };
        match self {
            Self::Namespaces => page(&json!({ "namespaces": memory.namespaces()? })),
            Self::Load(filter) => select(filter, None),
            Self::Search { query, filter } => select(filter, Some(&query)),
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
        return output::table_with_headings(["AGENT", "KEY", "CALLER", "MEMORY"], rows);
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

/// Prints JSON on one line, since a page's limit counts what is printed.
fn page(value: &impl Serialize) -> Result<()> {
    output::line(&serde_json::to_string(value)?)
}
