//! Prepares a named agent's job for its launch, and cleans up after its end.

use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
};

use ac_config::{Folders, masking};
use ac_journal::{AgentSpec, Outcome};
use ac_os::{blocking, tree::JobTag};
use ac_protocol::{
    ErrorCode, Fault,
    job::{Permission, Status},
};
use ac_sandbox::real;

use crate::{
    AgentJob, LaunchExtras, MemoryServices,
    agent_dir::AgentDir,
    find_skills, hooks, memory,
    memory::briefing,
    skill_dirs::SkillDirs,
    skill_set::{LeftOut, SkillSources},
    skills::{FILE, Found},
};

/// Adds named agents' skills and memory to their jobs.
pub struct NamedAgents {
    folders: Folders,
    services: Arc<dyn MemoryServices>,
    /// This program's path. It is found at startup, since an upgrade may later replace the file.
    program: Option<PathBuf>,
}

impl NamedAgents {
    pub fn new(folders: &Folders, services: Arc<dyn MemoryServices>) -> Self {
        let program = env::current_exe().ok().map(|path| real(&path));
        Self { folders: folders.clone(), services, program }
    }

    /// Returns what to add to a job at its launch. It is called again after a failed launch or a
    /// crash.
    pub async fn prepare(&self, job: AgentJob<'_>) -> Result<LaunchExtras, Fault> {
        let spec = job.spec.clone();
        AgentSpec::FORMAT.check_reads(spec.format).map_err(|error| {
            Fault::new(
                ErrorCode::Internal,
                format!("the record of the job's agent cannot be used: {error}"),
            )
        })?;
        let agent_dir = AgentDir::of(&self.folders.state, job.pairing, &spec.agent.name);
        masking::refresh(&job.config);
        let prompt = job.plan.input.as_deref().unwrap_or_default();
        // Recall first, since it can be slow, and the skills and the preview should be fresh.
        let recalled = hooks::recall(&self.services, &job.config, &agent_dir, prompt).await;
        let folders = self.folders.clone();
        let program = self.program.clone();
        let tag = job.tag;
        let config = job.config;
        let can_write = job.plan.permission > Permission::ReadOnly;
        blocking(move || {
            agent_dir.create()?;
            let mut extras = LaunchExtras { notices: recalled.notices, ..LaunchExtras::default() };
            let (found, left_out) = find_skills(&spec, &SkillSources::new(&config, &folders));
            extras.notices.extend(left_out.into_iter().map(|LeftOut { skill, problem }| {
                let name = format!("{}/{}", skill.repo, skill.name);
                format!("the skill {} is left out: {problem}", name.escape_debug())
            }));
            add_skills(&mut extras, &agent_dir, tag, &found)?;
            add_memory(&mut extras, &agent_dir, program.as_deref(), can_write);
            extras.instructions += &recalled.text;
            Ok(extras)
        })
        .await
    }

    /// Releases an ended job's skills, and captures its answer. The job need not have been
    /// launched.
    pub async fn finish(&self, job: AgentJob<'_>, outcome: &Outcome) -> Option<()> {
        let agent_dir = AgentDir::of(&self.folders.state, job.pairing, &job.spec.agent.name);
        let tag = job.tag;
        // A job's end can be reported again after a crash, and must not be captured twice.
        let agent_dir = blocking(move || {
            (agent_dir.exists() && SkillDirs::open(&agent_dir).ok()?.release(tag))
                .then_some(agent_dir)
        })
        .await?;
        if outcome.status == Status::Done && !job.is_scheduled {
            let answer = outcome.conversation.as_ref()?.answer.as_deref()?;
            hooks::capture(
                &self.services,
                job.config,
                &agent_dir,
                job.plan.input.as_deref()?,
                answer,
            );
        }
        Some(())
    }
}

fn add_skills(
    extras: &mut LaunchExtras,
    agent_dir: &AgentDir,
    job: JobTag,
    skills: &[Found],
) -> Result<(), Fault> {
    let mut hold_skills = || {
        let skill_dirs = SkillDirs::open(agent_dir)?;
        if let Err(error) = skill_dirs.switch(skills) {
            extras.notices.push(format!("{} keeps its earlier skills: {error}", agent_dir.name));
        }
        skill_dirs.hold_for(job)
    };
    let skill_dir = hold_skills().map_err(|error| {
        Fault::new(
            ErrorCode::Internal,
            format!("cannot use the home of {}: {error}", agent_dir.name),
        )
    })?;
    if let Some(skill_dir) = skill_dir {
        extras.extra_dirs.plugin = Some(skill_dir.claude_plugin());
        extras.extra_dirs.root = Some(skill_dir.codex_root());
        extras.readable.push(skill_dir.0);
    }
    if !skills.is_empty() {
        extras.extra_dirs.summary =
            "You have these skills. When one fits the task, read its file and follow it.\n".into();
    }
    for Found { name, description, folder } in skills {
        let line = format!("\n- {name} ({}): {description}", folder.join(FILE).display());
        extras.extra_dirs.summary += &line;
        extras.extra_dirs.folders.push(folder.clone());
        extras.readable.push(folder.clone());
    }
    Ok(())
}

fn add_memory(
    extras: &mut LaunchExtras,
    agent_dir: &AgentDir,
    program: Option<&Path>,
    can_write: bool,
) {
    let folder = agent_dir.memory();
    extras.instructions = briefing::guide(&agent_dir.name, &folder, program, can_write);
    match briefing::preview(&folder) {
        Ok(preview) => extras.instructions += &preview,
        Err(error) => extras.notices.push(format!("the memory is not shown: {error}")),
    }
    extras.variables.insert(memory::VARIABLE.into(), folder.to_string_lossy().into());
    // An installed program is in the state folder, which is hidden.
    extras.readable.extend(program.map(Path::to_owned).into_iter().chain([folder.clone()]));
    if can_write {
        extras.extra_dirs.writable.push(folder.clone());
    }
    extras.extra_dirs.folders.push(folder);
}
