//! `console agent` and `console skills`: named agents, and the skills that are bound to them.

use std::{collections::BTreeMap, num::NonZeroU32, path::PathBuf};

use ac_config::BUILT_IN_RUNTIMES;
use ac_console_api::{
    Agent, AgentView, BindingChange, Machine, MachineBindings, NewAgent, skill_path,
    truncate_inventory,
};
use ac_protocol::{
    Id,
    agents::{Inventory, LIST_SKILLS},
    job::Permission,
};
use ac_terminal::{job_summary, limits::AfterLimitOption, note, out, output, output::Format};
use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use crate::{
    bindings::{paths, route},
    client::{Client, escape},
    machines, requests, run,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Manage named agents: a runtime and its settings, saved under a name, with skills and memory
    Agent {
        #[command(subcommand)]
        action: Action,
        #[command(flatten)]
        format: Format,
    },
    /// List the skills in a machine's repositories, and the named agents that they are bound to
    Skills {
        /// The machine's name or id
        machine: String,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Subcommand)]
pub enum Action {
    /// Save a named agent, for use with `console run --agent`
    Add {
        /// A name for the agent
        name: Id,
        /// The runtime to use, such as claude or codex
        #[arg(long, value_name = "NAME")]
        runtime: String,
        /// The model to use, as the runtime names it
        #[arg(long)]
        model: Option<String>,
        /// Add this text to the runtime's system prompt
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        system_prompt: Option<String>,
        /// Add this file's text to the runtime's system prompt
        #[arg(long, value_name = "FILE", conflicts_with = "system_prompt")]
        system_prompt_file: Option<PathBuf>,
        /// How much its jobs may change: read_only, workspace_write or full_access [default:
        /// read_only, or workspace_write in a worktree]
        #[arg(long, value_name = "P")]
        permission: Option<Permission>,
        #[command(flatten)]
        limits: Box<Limits>,
        /// If an agent has this name already, replace all its settings, and keep its skills and
        /// memory
        #[arg(long)]
        replace: bool,
    },
    /// List the named agents
    List,
    /// Show a named agent's settings, and its skills on each machine
    Show {
        /// The agent's name
        name: Id,
    },
    /// Remove a named agent and unbind its skills. Its memory stays on each machine.
    Remove {
        /// The agent's name
        name: Id,
    },
    /// Give a named agent some of a machine's skills
    Bind(Skills),
    /// Take skills on a machine away from a named agent
    Unbind(Skills),
}

#[derive(Args)]
pub struct Limits {
    /// Set this variable for its jobs. It must not be a secret, and each machine's policy must
    /// allow its name
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Run at most this many of its jobs at once on a machine
    #[arg(long, value_name = "N")]
    max_running: Option<NonZeroU32>,
    /// Let at most this many more wait there, and refuse any further job
    #[arg(long, value_name = "N")]
    max_queued: Option<u32>,
    /// Run at most this many of its scheduled jobs at once on a machine
    #[arg(long, value_name = "N")]
    max_scheduled: Option<NonZeroU32>,
    /// Let its jobs cost this many US dollars in a day (UTC)
    #[arg(long, value_name = "USD", value_parser = run::micro_usd)]
    daily_budget: Option<u64>,
    /// Let one job cost this many US dollars. With --daily-budget, jobs run together only if they
    /// have this limit
    #[arg(long, value_name = "USD", value_parser = run::micro_usd)]
    max_cost: Option<u64>,
    #[command(flatten)]
    after_limit: AfterLimitOption,
}

#[derive(Args)]
pub struct Skills {
    /// The agent's name
    name: Id,
    /// The machine's name or id. The machine may be offline.
    machine: String,
    /// The skills, as `console skills` lists them
    #[arg(required = true, value_name = "REPO/SKILL")]
    skills: Vec<String>,
}

impl Command {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self {
            Self::Agent { action, format } => action.run(client, format).await,
            Self::Skills { machine, format } => list_skills(client, &machine, format).await,
        }
    }
}

impl Action {
    async fn run(self, client: &mut Client, format: Format) -> Result<()> {
        match self {
            Self::Add {
                name,
                runtime,
                model,
                system_prompt,
                system_prompt_file,
                permission,
                limits,
                replace,
            } => {
                let system_prompt =
                    system_prompt_file.as_deref().map(run::read).transpose()?.or(system_prompt);
                let new = NewAgent {
                    name,
                    runtime,
                    model,
                    system_prompt,
                    permission,
                    replace,
                    variables: limits.env.into_iter().collect(),
                    max_running: limits.max_running,
                    max_queued: limits.max_queued,
                    max_scheduled: limits.max_scheduled,
                    daily_micro_usd: limits.daily_budget,
                    job_micro_usd: limits.max_cost,
                    continue_after_limit: limits.after_limit.continue_after_limit,
                };
                let agent: Agent = client.post("agents", &new).await?;
                warn_if_unknown_runtime(client, &agent.runtime).await?;
                format.print(&agent, |it| out!("Saved {}.", it.name))
            }
            Self::List => format.print(&client.get::<Vec<Agent>>("agents").await?, |all| {
                let heads = ["NAME", "RUNTIME", "MODEL", "PERMISSION", "SYSTEM PROMPT"];
                output::table_with_headings(heads, all.iter().map(row))
            }),
            Self::Show { name } => {
                format.print(&client.get(&format!("agents/{name}")).await?, show)
            }
            Self::Remove { name } => {
                let agent: Agent =
                    client.post(&format!("agents/{name}/remove"), &json!({})).await?;
                format.print(&agent, |it| out!("Removed {}.", it.name))
            }
            Self::Bind(Skills { name, machine, skills }) => {
                let change = BindingChange { agent: name, add: skills, remove: Vec::new() };
                change_bindings(client, &machine, &change, format).await
            }
            Self::Unbind(Skills { name, machine, skills }) => {
                let change = BindingChange { agent: name, add: Vec::new(), remove: skills };
                change_bindings(client, &machine, &change, format).await
            }
        }
    }
}

/// Warns if no machine has the runtime. That is not an error, because a machine that defines it
/// may be paired later.
async fn warn_if_unknown_runtime(client: &mut Client, runtime: &str) -> Result<()> {
    if BUILT_IN_RUNTIMES.contains(&runtime) {
        return Ok(());
    }
    let machines = machines::with_labels(client, &[]).await?;
    let mut offered = machines
        .iter()
        .flat_map(|it| it.profile.offer.runtimes.iter().chain(&it.profile.offer.detected_runtimes));
    if !offered.any(|it| it.name == runtime) {
        note!(
            "no machine has a runtime named {runtime}, and the built-in ones are {}; to correct it, add --replace",
            BUILT_IN_RUNTIMES.join(", ")
        );
    }
    Ok(())
}

async fn change_bindings(
    client: &mut Client,
    key: &str,
    change: &BindingChange,
    format: Format,
) -> Result<()> {
    let machine: Machine = client.get(&format!("machines/{}", escape(key))).await?;
    let bindings: MachineBindings = client.post(&route(key), change).await?;
    warn_if_undelivered(&machine, &bindings);
    let agent: Id = change.agent.as_str().to_lowercase().parse()?;
    format.print(&bindings, |it| {
        out!("The skills of {agent} on {}: {}", machine.name, paths(it.skills_of(&agent)))
    })
}

async fn list_skills(client: &mut Client, key: &str, format: Format) -> Result<()> {
    let machine: Machine = client.get(&format!("machines/{}", escape(key))).await?;
    let inventory = if machine.online {
        let answer = requests::call(client, key, LIST_SKILLS, &json!({})).await?;
        let inventory = serde_json::from_value(answer);
        Some(truncate_inventory(
            inventory.map_err(|_| anyhow::anyhow!("the machine's answer has an unknown form"))?,
        ))
    } else {
        note!("{} is not connected, so this is only what is bound", machine.name);
        None
    };
    let bindings: MachineBindings = client.get(&route(key)).await?;
    warn_if_undelivered(&machine, &bindings);
    if inventory.as_ref().is_some_and(|it| it.truncated) {
        note!("{} has more skills than these", machine.name);
    }
    format.print(&json!({ "inventory": inventory, "bindings": bindings }), |_| {
        print_skills(inventory.as_ref(), &bindings)
    })
}

/// Prints a table of skills. A bound skill is marked as missing only if the inventory is complete.
fn print_skills(inventory: Option<&Inventory>, bindings: &MachineBindings) -> Result<()> {
    let unlisted =
        if inventory.is_some_and(|it| !it.truncated) { "missing: not on the machine" } else { "" };
    let mut rows = BTreeMap::new();
    for skill in inventory.iter().flat_map(|it| &it.skills) {
        let problem = skill.problem.as_ref().map(|problem| format!("unusable: {problem}"));
        rows.insert(
            &skill.id,
            (Vec::new(), output::one_line(problem.as_ref().unwrap_or(&skill.description))),
        );
    }
    for agent in &bindings.agents {
        for skill in &agent.skills {
            rows.entry(skill)
                .or_insert_with(|| (Vec::new(), unlisted.into()))
                .0
                .push(agent.name.as_str());
        }
    }
    let rows = rows
        .into_iter()
        .map(|(skill, (agents, about))| [skill_path(skill), agents.join(","), about]);
    output::table_with_headings(["SKILL", "BOUND TO", "DESCRIPTION"], rows)
}

fn warn_if_undelivered(machine: &Machine, bindings: &MachineBindings) {
    if let Some(why) = &bindings.refusal {
        note!("{} gets an agent's skills only with each job: {why}", machine.name);
    } else if !bindings.delivered && !machine.online {
        note!("{} will be told when it connects", machine.name);
    }
}

fn show(AgentView { agent, machines, today }: &AgentView) -> Result<()> {
    let settings = ["agent", "runtime", "model", "permission"].into_iter().zip(row(agent));
    let settings =
        settings.filter(|(_, value)| !value.is_empty()).map(|(name, value)| [name.into(), value]);
    let skills = machines.iter().map(|it| [format!("on {}", it.machine_name), paths(&it.skills)]);
    let spent = (today.requests > 0).then(|| ("spent today", job_summary::cost(today)));
    let limits = agent.describe_settings().into_iter().chain(spent);
    output::table(settings.chain(limits.map(|(name, value)| [name.into(), value])).chain(skills))?;
    let Some(prompt) = &agent.system_prompt else { return Ok(()) };
    [""].into_iter()
        .chain(prompt.lines())
        .try_for_each(|line| out!("{}", line.replace('\t', "    ")))
}

fn row(agent: &Agent) -> [String; 5] {
    [
        agent.name.to_string(),
        agent.runtime.clone(),
        agent.model.clone().unwrap_or_default(),
        agent.describe_permission(),
        agent.system_prompt.as_deref().map(output::one_line).unwrap_or_default(),
    ]
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("give a name and a value, such as TEAM=web")?;
    Ok((name.trim().into(), value.into()))
}
