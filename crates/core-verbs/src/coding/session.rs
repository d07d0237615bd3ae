//! `jobs.session`: what the owner needs to go on with a conversation in a terminal.

use std::{collections::BTreeSet, path::PathBuf};

use ac_journal::{JobFolder, Phase};
use ac_protocol::{ErrorCode, Fault, job::JobRef};
use ac_verb::{Idempotency, Requirement, invalid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{check_worktree_is_there, find};
use crate::{Context, Verb};

pub const SESSION: &str = "jobs.session";

pub fn verbs() -> Vec<Verb> {
    vec![
        Verb::new(SESSION, Requirement::Owner, Idempotency::Safe, session)
            .about("Gives the runtime's session of a conversation in which nothing is running."),
    ]
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeSession {
    pub runtime: String,
    /// The runtime's own id for it.
    pub session: String,
    /// The conversation's folder.
    pub directory: PathBuf,
    /// The policy trusts its repository's own settings.
    pub is_trusted: bool,
    /// The files that its jobs changed and that tools run by themselves.
    pub auto_run_files: BTreeSet<String>,
}

async fn session(context: Context, JobRef { id, .. }: JobRef) -> Result<RuntimeSession, Fault> {
    // Retention may have deleted the first job, which names the conversation.
    let member = find(&context, &id).await;
    let first = member.as_ref().ok().and_then(|(_, plan)| plan.conversation(&id));
    let (scope, first) = (context.scope.clone(), first.unwrap_or(&id).clone());
    let jobs = context.journal.read(move |db| db.jobs_of_conversation(&scope, &first)).await?;
    if let Some(open) = jobs.iter().find(|it| it.phase == Phase::Open) {
        let message = format!(
            "job {} of that conversation has not ended; wait for it, or cancel it",
            open.job.id
        );
        return Err(Fault::new(ErrorCode::Conflict, message));
    }
    let latest = jobs.iter().find_map(|it| Some((it, it.session()?, it.plan.as_ref()?)));
    let Some((turn, session, plan)) = latest else {
        return Err(member
            .err()
            .unwrap_or_else(|| invalid("that job has opened no runtime's session")));
    };
    check_worktree_is_there(plan)?;
    // A runtime chose the id, and it becomes an argument.
    if !session.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err(invalid("the runtime gave its session an id that cannot be resumed"));
    }
    let config = &context.config;
    Ok(RuntimeSession {
        runtime: plan.coding().map(|it| it.runtime.clone()).unwrap_or_default(),
        session: session.clone(),
        directory: plan.directory(&JobFolder::new(context.journal.dir(), turn.tag)),
        is_trusted: turn.job.repo.as_ref().is_some_and(|name| config.policy.trusts_repo(name)),
        auto_run_files: jobs.iter().flat_map(|it| it.job.auto_run_files.clone()).collect(),
    })
}
