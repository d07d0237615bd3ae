//! Which skills each agent has on each machine. These are only names, so a machine need not be asked.

use ac_console_api::{BindingChange, Machine, MachineBindings, SkillsOnMachine, skill_path};
use ac_protocol::{
    ErrorCode, Id,
    agents::{NamedAgent, SkillRef},
};

use super::{Db, id};
use crate::{Error, Result};

/// These four limits keep a machine's bindings well within the 1 MiB of a verb's input.
const MAX_SKILLS_PER_AGENT: u32 = 64;
const MAX_BINDINGS_PER_MACHINE: u32 = 1000;
const MAX_REPO_BYTES: usize = 255;
const MAX_SKILL_BYTES: usize = 128;
const MAX_REFUSAL_CHARS: usize = 300;

impl Db<'_> {
    /// Binds and unbinds skills, and returns whether anything changed. Binding is idempotent.
    /// Unbinding a skill that is not bound is an error, since a typo would otherwise leave the
    /// skill in place.
    pub fn change_bindings(self, machine: &Id, change: &BindingChange) -> Result<bool> {
        let agent = self.agent(&change.agent)?.name;
        let key = (machine.as_str(), agent.as_str());
        let before = self.skills_of(machine, &agent)?;
        let mut after = before.clone();
        for skill in change.remove.iter().map(|text| parse(text)) {
            let skill = skill?;
            if !before.contains(&skill) {
                let message = format!("{} is not bound to {agent} there", skill_path(&skill));
                return Err(Error::refused(ErrorCode::NotFound, message));
            }
            after.retain(|it| *it != skill);
        }
        for skill in change.add.iter().map(|text| parse(text)) {
            add(&mut after, skill?)?;
        }
        after.sort();
        if after == before {
            return Ok(false);
        }
        self.execute("DELETE FROM bindings WHERE machine = ? AND agent = ?", key)?;
        for SkillRef { repo, name, .. } in &after {
            self.execute("INSERT INTO bindings VALUES (?, ?, ?, ?)", (key.0, key.1, repo, name))?;
        }
        if self.count("SELECT count(*) FROM bindings WHERE machine = ?", [key.0])?
            > MAX_BINDINGS_PER_MACHINE
        {
            let message = format!("a machine has at most {MAX_BINDINGS_PER_MACHINE} bindings");
            return Err(Error::refused(ErrorCode::TooLarge, message));
        }
        self.bump_bindings_revision(machine).map(|()| true)
    }

    pub fn skills_of(self, machine: &Id, agent: &Id) -> Result<Vec<SkillRef>> {
        let sql = "SELECT repo, skill FROM bindings WHERE machine = ? AND agent = ? ORDER BY 1, 2";
        self.all(sql, [machine.as_str(), agent.as_str()], |row| {
            Ok(SkillRef::new(row.get(0)?, row.get(1)?))
        })
    }

    pub fn skills_by_machine(self, agent: &Id) -> Result<Vec<SkillsOnMachine>> {
        let sql = format!(
            "SELECT id, name FROM machines WHERE id IN (SELECT machine FROM bindings WHERE agent = ?) AND {} ORDER BY name COLLATE NOCASE",
            self.visible("id")?
        );
        let machines = self.all(&sql, [agent.as_str()], |row| Ok((id(row, 0)?, row.get(1)?)))?;
        let describe = |(machine, machine_name)| {
            Ok(SkillsOnMachine { machine_name, skills: self.skills_of(&machine, agent)? })
        };
        machines.into_iter().map(describe).collect()
    }

    /// The agents that have skills on a machine.
    pub fn bound_agents(self, machine: &Id) -> Result<Vec<NamedAgent>> {
        let sql = "SELECT DISTINCT agent FROM bindings WHERE machine = ? ORDER BY agent";
        let describe = |name| {
            let mut agent = NamedAgent::new(name);
            agent.skills = self.skills_of(machine, &agent.name)?;
            Ok(agent)
        };
        self.all(sql, [machine.as_str()], |row| id(row, 0))?.into_iter().map(describe).collect()
    }

    pub fn bindings(self, machine: &Machine) -> Result<MachineBindings> {
        let sql = "SELECT answered = revision AND refusal IS NULL, refusal FROM binding_sets WHERE machine = ?";
        let (delivered, mut refusal): (bool, Option<String>) =
            self.first(sql, [machine.id.as_str()], |row| row.try_into())?.unwrap_or((true, None));
        if !delivered && machine.profile.offer.signature_required {
            refusal = Some("it takes only signed requests".into());
        }
        Ok(MachineBindings { agents: self.bound_agents(&machine.id)?, delivered, refusal })
    }

    /// The revision of a machine's bindings, or `None` if nothing was ever bound on it.
    pub fn bindings_revision(self, machine: &Id) -> Result<Option<i64>> {
        let sql = "SELECT revision FROM binding_sets WHERE machine = ?";
        self.first(sql, [machine.as_str()], |row| row.get(0))
    }

    /// Records whether a machine accepted one revision of its bindings.
    pub fn record_bindings_answer(
        self,
        machine: &Id,
        revision: i64,
        refusal: Option<&str>,
    ) -> Result<()> {
        let refusal = refusal.map(|text| format!("{text:.MAX_REFUSAL_CHARS$}"));
        let sql = "UPDATE binding_sets SET answered = ?, refusal = ? WHERE machine = ?";
        self.execute(sql, (revision, refusal, machine.as_str())).map(drop)
    }

    /// Removes all of an agent's bindings, and returns the machines that had some.
    pub(super) fn unbind_everywhere(self, agent: &Id) -> Result<Vec<Id>> {
        let sql = "SELECT DISTINCT machine FROM bindings WHERE agent = ?";
        let machines = self.all(sql, [agent.as_str()], |row| id(row, 0))?;
        self.execute("DELETE FROM bindings WHERE agent = ?", [agent.as_str()])?;
        machines.iter().try_for_each(|machine| self.bump_bindings_revision(machine))?;
        Ok(machines)
    }

    fn bump_bindings_revision(self, machine: &Id) -> Result<()> {
        let sql = "INSERT INTO binding_sets (machine) VALUES (?) ON CONFLICT (machine) DO UPDATE SET revision = binding_sets.revision + 1";
        self.execute(sql, [machine.as_str()]).map(drop)
    }
}

fn add(skills: &mut Vec<SkillRef>, new: SkillRef) -> Result<()> {
    // An agent's skills share one folder, on a disk that may ignore case.
    match skills.iter().find(|it| it.name.to_lowercase() == new.name.to_lowercase()) {
        Some(same) if *same == new => Ok(()),
        Some(other) => Err(Error::refused(
            ErrorCode::Conflict,
            format!(
                "{} and {} have the same name, and an agent can have only one of them",
                skill_path(other),
                skill_path(&new)
            ),
        )),
        None if skills.len() >= MAX_SKILLS_PER_AGENT as usize => Err(Error::refused(
            ErrorCode::TooLarge,
            format!("an agent has at most {MAX_SKILLS_PER_AGENT} skills on a machine"),
        )),
        None => {
            skills.push(new);
            Ok(())
        }
    }
}

fn parse(text: &str) -> Result<SkillRef> {
    let is_name = |name: &str, max_bytes| {
        !["", ".", ".."].contains(&name)
            && name.len() <= max_bytes
            && !name.contains(|c: char| c.is_control() || c == '/' || c == '\\')
    };
    match text.trim().trim_end_matches('/').split_once('/') {
        Some((repo, name)) if is_name(repo, MAX_REPO_BYTES) && is_name(name, MAX_SKILL_BYTES) => {
            Ok(SkillRef::new(repo.into(), name.into()))
        }
        _ => Err(Error::refused(
            ErrorCode::Invalid,
            format!("{text:.80} is not REPO/SKILL; `ac-agent console skills MACHINE` lists them"),
        )),
    }
}
