//! Named agents. Their names are kept in lower case, since a machine finds a memory by the name.

use ac_console_api::{Agent, NewAgent};
use ac_protocol::{ErrorCode, Id, agents::AgentSettings, job::JobSpec};

use super::{Db, json};
use crate::{Error, Result};

const MAX_AGENTS: u32 = 100;
/// A name must fit in menus and tables.
const MAX_AGENT_NAME_BYTES: usize = 64;
const MAX_MODEL_BYTES: usize = 200;
/// A runtime may get it as one argument, and Linux allows those 128 KiB.
pub const MAX_SYSTEM_PROMPT_BYTES: usize = 32 << 10;

impl Db<'_> {
    /// Saves an agent. Returns it as stored, and whether it replaced another.
    pub fn save_agent(self, new: NewAgent) -> Result<(Agent, bool)> {
        let may_replace = new.replace;
        let agent = validate(new)?;
        let name = agent.name.as_str();
        let is_known = self.count("SELECT count(*) FROM agents WHERE name = ?", [name])? > 0;
        if is_known && !may_replace {
            let message = format!("there is an agent {name} already; `--replace` replaces it");
            return Err(Error::refused(ErrorCode::Conflict, message).about("name"));
        }
        if !is_known && self.count("SELECT count(*) FROM agents", [])? >= MAX_AGENTS {
            let message = format!("there are {MAX_AGENTS} agents; remove some");
            return Err(Error::refused(ErrorCode::TooLarge, message));
        }
        let sql = "INSERT INTO agents VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET agent = ?2";
        self.execute(sql, (name, serde_json::to_string(&agent)?))?;
        Ok((agent, is_known))
    }

    pub fn agents(self) -> Result<Vec<Agent>> {
        self.all("SELECT agent FROM agents ORDER BY name", [], |row| json(row, 0))
    }

    pub fn agent(self, name: &Id) -> Result<Agent> {
        let sql = "SELECT agent FROM agents WHERE name = lower(?)";
        let unknown =
            || format!("there is no agent {name}; `ac-agent console agent list` lists them");
        self.first(sql, [name.as_str()], |row| json(row, 0))?
            .ok_or_else(|| Error::refused(ErrorCode::NotFound, unknown()))
    }

    /// Removes an agent and its bindings. Returns it, and the machines on which it had skills.
    pub fn remove_agent(self, name: &Id) -> Result<(Agent, Vec<Id>)> {
        let agent = self.agent(name)?;
        let machines = self.unbind_everywhere(&agent.name)?;
        self.execute("DELETE FROM agents WHERE name = ?", [agent.name.as_str()])?;
        Ok((agent, machines))
    }
}

fn validate(new: NewAgent) -> Result<Agent> {
    let invalid = |message: String| Error::refused(ErrorCode::Invalid, message);
    let name = new.name.as_str().to_ascii_lowercase().parse::<Id>().ok();
    let name =
        name.filter(|name| name.as_str().len() <= MAX_AGENT_NAME_BYTES).ok_or_else(|| {
            invalid(format!("an agent's name has at most {MAX_AGENT_NAME_BYTES} characters"))
                .about("name")
        })?;
    let runtime = new.runtime.trim().to_lowercase();
    if runtime.parse::<Id>().is_err() {
        return Err(invalid("name a runtime, such as claude or codex".into()).about("runtime"));
    }
    let model = new.model.and_then(normalize_text);
    let system_prompt = new.system_prompt.and_then(normalize_text);
    if model.as_ref().is_some_and(|it| it.len() > MAX_MODEL_BYTES || it.contains(char::is_control))
    {
        return Err(invalid(format!("a model is one line of at most {MAX_MODEL_BYTES} bytes"))
            .about("model"));
    }
    let prompt = system_prompt.as_deref().unwrap_or_default();
    if prompt.len() > MAX_SYSTEM_PROMPT_BYTES {
        let message = format!("a system prompt may be at most {MAX_SYSTEM_PROMPT_BYTES} bytes");
        return Err(Error::refused(ErrorCode::TooLarge, message).about("systemPrompt"));
    }
    if prompt.contains('\0') {
        return Err(invalid("the system prompt has a NUL byte; save it as UTF-8".into()));
    }
    let most = JobSpec::MAX_CONTINUES_AFTER_LIMIT;
    if new.continue_after_limit > Some(most) {
        return Err(invalid(format!("an agent may continue after a limit {most} times in a row")));
    }
    let mut settings = AgentSettings::default();
    settings.variables = new.variables;
    settings.max_running = new.max_running;
    settings.max_queued = new.max_queued;
    settings.max_scheduled = new.max_scheduled;
    settings.daily_micro_usd = new.daily_micro_usd;
    Ok(Agent {
        name,
        runtime,
        model,
        system_prompt,
        permission: new.permission,
        settings,
        job_micro_usd: new.job_micro_usd,
        continue_after_limit: new.continue_after_limit.filter(|&times| times > 0),
    })
}

/// Normalises a byte order mark, outer spaces and line endings. Returns `None` for blank text.
fn normalize_text(text: String) -> Option<String> {
    let text = text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n");
    if text.is_empty() { None } else { Some(text) }
}
