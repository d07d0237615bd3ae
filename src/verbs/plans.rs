//! What the verbs that start jobs have in common: where a job works, and what it is called.

use std::{path::Path, time::Duration};

use ac_protocol::{
    ErrorCode, Fault, Id,
    job::{JobSpec, Permission},
};

use super::{Context, Restraints, invalid, repos};
use crate::{
    config::Confinement,
    jobs::worktrees,
    journal::{Place, Plan},
    mask,
    os::tree::Tag,
    sandbox::Boundary,
};

pub const REPO_HINT: &str =
    "`ac-agent repos` on the machine lists and registers them, and policy.repos can hide some";

/// Where a new job is to work.
pub async fn place(context: &Context, spec: &JobSpec, id: &Id) -> Result<Place, Fault> {
    let Some(name) = &spec.repo else {
        return match spec.runtime {
            _ if spec.worktree => Err(invalid("a worktree needs a `repo`")),
            Some(_) => Ok(Place::Kept(Tag::random())),
            None => Ok(Place::Scratch),
        };
    };
    let repo = repos::resolve(context, name).await.map_err(|fault| match fault.code {
        ErrorCode::NotFound => fault.with("hint", REPO_HINT),
        _ => fault,
    })?;
    if spec.worktree {
        let purpose =
            label(spec).trim_start_matches(spec.runtime.as_deref().unwrap_or_default()).into();
        return Ok(Place::Worktree(
            worktrees::plan(&context.config, repo, id, purpose).await?.into(),
        ));
    }
    Ok(Place::Checkout(repo.path))
}

/// Refuses at once what the launch would.
pub fn check_workspace(
    context: &Context,
    Restraints { permission, confinement, hidden }: &Restraints,
    checkout: Option<&Path>,
) -> Result<(), Fault> {
    if (*confinement, *permission) == (Confinement::Sandbox, Permission::WorkspaceWrite)
        && checkout.is_some()
    {
        Boundary::new(&context.config, context.standing.folders())
            .hiding(hidden)
            .writable(checkout)?;
    }
    Ok(())
}

/// Says what a job gets less of than its caller asked for.
pub fn lowered(
    plan: &Plan,
    permission: Option<Permission>,
    timeout: Option<Duration>,
) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(asked) = permission.filter(|&asked| asked > plan.permission) {
        warnings.push(format!(
            "the job has {} and not {asked}, which is more than this machine allows it",
            plan.permission
        ));
    }
    if let Some(asked) = timeout.filter(|&asked| asked > plan.timeout) {
        let [given, asked] = [plan.timeout, asked].map(humantime::format_duration);
        warnings.push(format!(
            "the job's timeout is {given} and not {asked}, which is more than this machine allows"
        ));
    }
    warnings
}

/// Masked before it is cut short, or half a secret would show.
pub fn label(spec: &JobSpec) -> String {
    let (secrets, mut masked) = (mask::current(), spec.clone());
    masked
        .command
        .iter_mut()
        .chain(&mut masked.prompt)
        .for_each(|word| *word = secrets.mask_text(word));
    masked.label()
}
