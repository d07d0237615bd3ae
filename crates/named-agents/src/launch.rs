//! What a named agent's job gets at its launch, and what follows its end.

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
    /// Found at the start, since an upgrade may later replace the file.
    program: Option<PathBuf>,
}

impl NamedAgents {
    pub fn new(folders: &Folders, services: Arc<dyn MemoryServices>) -> Self {
        let program = env::current_exe().ok().map(|path| real(&path));
        Self { folders: folders.clone(), services, program }
    }

    /// Gives what a job gets at its launch. After a failed launch or a crash it is called again.
    pub async fn prepare(&self, job: AgentJob<'_>) -> Result<LaunchExtras, Fault> {
        let spec = job.spec.clone();
        AgentSpec::FORMAT.check_reads(spec.format).map_err(|error| {
            Fault::new(
                ErrorCode::Internal,
                format!("the record of the job's agent cannot be used: {error}"),
            )
        })?;
        let home = AgentDir::of(&self.folders.state, job.pairing, &spec.agent.name);
        masking::refresh(&job.config);
        let prompt = job.plan.input.as_deref().unwrap_or_default();
        // First, so that the skills and the preview are as fresh as they can be.
        let recalled = hooks::recall(&self.services, &job.config, &home, prompt).await;
        let (folders, program, tag) = (self.folders.clone(), self.program.clone(), job.tag);
        let (config, can_write) = (job.config, job.plan.permission > Permission::ReadOnly);
        blocking(move || {
            home.establish()?;
            let mut extras = LaunchExtras { notices: recalled.notices, ..LaunchExtras::default() };
            let (found, left_out) = find_skills(&spec, &SkillSources::new(&config, &folders));
            extras.notices.extend(left_out.into_iter().map(|LeftOut { skill, problem }| {
                let name = format!("{}/{}", skill.repo, skill.name);
                format!("the skill {} is left out: {problem}", name.escape_debug())
            }));
            add_skills(&mut extras, &home, tag, &found)?;
            add_memory(&mut extras, &home, program.as_deref(), can_write);
            extras.instructions += &recalled.text;
            Ok(extras)
        })
        .await
    }

    /// Releases an ended job's skills, and has its answer remembered. It need not have been launched.
    pub async fn finish(&self, job: AgentJob<'_>, outcome: &Outcome) -> Option<()> {
        let (home, tag) =
            (AgentDir::of(&self.folders.state, job.pairing, &job.spec.agent.name), job.tag);
        // An ending can be heard again after a crash, and must not be captured again.
        let home = blocking(move || {
            (home.exists() && SkillDirs::open(&home).ok()?.release(tag)).then_some(home)
        })
        .await?;
        if outcome.status == Status::Done && !job.is_scheduled {
            let answer = outcome.conversation.as_ref()?.answer.as_deref()?;
            hooks::capture(&self.services, job.config, &home, job.plan.input.as_deref()?, answer);
        }
        Some(())
    }
}

fn add_skills(
    extras: &mut LaunchExtras,
    home: &AgentDir,
    job: JobTag,
    skills: &[Found],
) -> Result<(), Fault> {
    let mut project = || {
        let projections = SkillDirs::open(home)?;
        if let Err(error) = projections.switch(skills) {
            extras.notices.push(format!("{} keeps its earlier skills: {error}", home.name));
        }
        projections.lend(job)
    };
    let projection = project().map_err(|error| {
        Fault::new(ErrorCode::Internal, format!("cannot use the home of {}: {error}", home.name))
    })?;
    if let Some(projection) = projection {
        extras.annex.plugin = Some(projection.claude_plugin());
        extras.annex.root = Some(projection.codex_root());
        extras.readable.push(projection.0);
    }
    if !skills.is_empty() {
        extras.annex.summary =
            "You have these skills. When one fits the task, read its file and follow it.\n".into();
    }
    for Found { name, description, folder } in skills {
        let line = format!("\n- {name} ({}): {description}", folder.join(FILE).display());
        extras.annex.summary += &line;
        extras.annex.folders.push(folder.clone());
    }
    Ok(())
}

fn add_memory(extras: &mut LaunchExtras, home: &AgentDir, program: Option<&Path>, can_write: bool) {
    let folder = home.memory();
    extras.instructions = briefing::guide(&home.name, &folder, program, can_write);
    match briefing::preview(&folder) {
        Ok(preview) => extras.instructions += &preview,
        Err(error) => extras.notices.push(format!("the memory is not shown: {error}")),
    }
    extras.variables.insert(memory::VARIABLE.into(), folder.to_string_lossy().into());
    // An installed program is in the state folder, which is hidden.
    extras.readable.extend(program.map(Path::to_owned).into_iter().chain([folder.clone()]));
    extras.annex.writable.extend(can_write.then(|| folder.clone()));
    extras.annex.folders.push(folder);
}
