//! What a named agent's job gets at its launch, and what follows its end.

use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
};

use ac_protocol::{
    ErrorCode, Fault,
    job::{Permission, Status},
};
use futures_util::{FutureExt, future::BoxFuture};

use super::{
    home::Home,
    hooks,
    memory::{self, briefing},
    order::{LeftOut, Order, Surroundings},
    projection::Projections,
    skills::{FILE, Found},
};
use crate::{
    config::Folders,
    jobs::{Fitting, Outfit, Outfitter},
    journal::{Outcome, blocking},
    mask,
    os::tree::Tag,
    sandbox::real,
    verbs::Extensions,
};

struct Agents {
    folders: Folders,
    extensions: Extensions,
    /// Found at the start, since an upgrade may later replace the file.
    program: Option<PathBuf>,
}

pub fn outfitter(folders: &Folders, extensions: Extensions) -> Arc<dyn Outfitter> {
    let program = env::current_exe().ok().map(|path| real(&path));
    Arc::new(Agents { folders: folders.clone(), extensions, program })
}

impl Outfitter for Agents {
    fn outfit<'a>(&'a self, job: Fitting<'a>) -> BoxFuture<'a, Result<Outfit, Fault>> {
        self.prepare(job).boxed()
    }

    fn ended<'a>(&'a self, job: Fitting<'a>, outcome: &'a Outcome) -> BoxFuture<'a, ()> {
        self.conclude(job, outcome).map(drop).boxed()
    }
}

impl Agents {
    async fn prepare(&self, job: Fitting<'_>) -> Result<Outfit, Fault> {
        let order = Order::decode(job.order)?;
        let home = Home::of(&self.folders.state, job.pairing, &order.agent.name);
        mask::refresh(&job.config);
        let prompt = job.plan.input.as_deref().unwrap_or_default();
        // First, so that the skills and the preview are as fresh as they can be.
        let recalled = hooks::recall(&self.extensions, &job.config, &home, prompt).await;
        let (folders, program, tag) = (self.folders.clone(), self.program.clone(), job.tag);
        let (config, can_write) = (job.config, job.plan.permission > Permission::ReadOnly);
        blocking(move || {
            home.establish()?;
            let mut outfit = Outfit { notices: recalled.notices, ..Outfit::default() };
            let (found, left_out) = order.find_skills(&Surroundings::new(&config, &folders));
            outfit.notices.extend(left_out.into_iter().map(|LeftOut { skill, problem }| {
                let name = format!("{}/{}", skill.repo, skill.name);
                format!("the skill {} is left out: {problem}", name.escape_debug())
            }));
            add_skills(&mut outfit, &home, tag, &found)?;
            add_memory(&mut outfit, &home, program.as_deref(), can_write);
            outfit.instructions += &recalled.text;
            Ok(outfit)
        })
        .await
    }

    async fn conclude(&self, job: Fitting<'_>, outcome: &Outcome) -> Option<()> {
        let name = Order::decode(job.order).ok()?.agent.name;
        let (home, tag) = (Home::of(&self.folders.state, job.pairing, &name), job.tag);
        // An ending can be heard again after a crash, and must not be captured again.
        let home = blocking(move || {
            (home.exists() && Projections::open(&home).ok()?.release(tag)).then_some(home)
        })
        .await?;
        if outcome.status == Status::Done && !job.is_scheduled {
            let answer = outcome.conversation.as_ref()?.answer.as_deref()?;
            hooks::capture(&self.extensions, job.config, &home, job.plan.input.as_deref()?, answer);
        }
        Some(())
    }
}

fn add_skills(outfit: &mut Outfit, home: &Home, job: Tag, skills: &[Found]) -> Result<(), Fault> {
    let mut project = || {
        let projections = Projections::open(home)?;
        if let Err(error) = projections.switch(skills) {
            outfit.notices.push(format!("{} keeps its earlier skills: {error}", home.name));
        }
        projections.lend(job)
    };
    let projection = project().map_err(|error| {
        Fault::new(ErrorCode::Internal, format!("cannot use the home of {}: {error}", home.name))
    })?;
    if let Some(projection) = projection {
        outfit.annex.plugin = Some(projection.claude_plugin());
        outfit.annex.root = Some(projection.codex_root());
        outfit.readable.push(projection.0);
    }
    if !skills.is_empty() {
        outfit.annex.summary =
            "You have these skills. When one fits the task, read its file and follow it.\n".into();
    }
    for Found { name, description, folder } in skills {
        let line = format!("\n- {name} ({}): {description}", folder.join(FILE).display());
        outfit.annex.summary += &line;
        outfit.annex.folders.push(folder.clone());
    }
    Ok(())
}

fn add_memory(outfit: &mut Outfit, home: &Home, program: Option<&Path>, can_write: bool) {
    let folder = home.memory();
    outfit.instructions = briefing::guide(&home.name, &folder, program, can_write);
    match briefing::preview(&folder) {
        Ok(preview) => outfit.instructions += &preview,
        Err(error) => outfit.notices.push(format!("the memory is not shown: {error}")),
    }
    outfit.variables.insert(memory::VARIABLE.into(), folder.to_string_lossy().into());
    // An installed program is in the state folder, which is hidden.
    outfit.readable.extend(program.map(Path::to_owned).into_iter().chain([folder.clone()]));
    outfit.annex.writable.extend(can_write.then(|| folder.clone()));
    outfit.annex.folders.push(folder);
}
