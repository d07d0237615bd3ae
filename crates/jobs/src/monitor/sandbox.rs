//! Builds a confined job's sandbox from its plan and the current settings.

use std::{path::PathBuf, sync::Arc};

use ac_config::{Config, Folders, Tokens};
use ac_journal::{JobFolder, Origin, Plan, Principal, Workspace};
use ac_protocol::{ErrorCode, Fault, channel, job::Permission};
use ac_sandbox::{PathPolicy, Request, Sandbox, real};

use crate::homes;

/// Gives the work to do on a thread that may block.
pub fn builder(
    config: &Arc<Config>,
    folders: &Arc<Folders>,
    job: &JobFolder,
    caller: &Principal,
    plan: &Plan,
) -> impl FnOnce() -> Result<Sandbox, Fault> + Send + use<> {
    homes::note_use();
    let (config, folders, job) = (config.clone(), folders.clone(), job.clone());
    let (caller, plan) = (caller.clone(), plan.clone());
    move || build(&config, &folders, &job, &caller, &plan)
}

fn build(
    config: &Config,
    folders: &Folders,
    job: &JobFolder,
    caller: &Principal,
    plan: &Plan,
) -> Result<Sandbox, Fault> {
    let readable = match (caller.token_id(), &plan.workspace) {
        (Some(id), Workspace::Path { .. }) => {
            Tokens::of(&folders.state).require(id)?.scope.allowed_paths
        }
        _ => Vec::new(),
    };
    let workspace = plan.workspace.writable_root();
    let request = Request { permission: plan.permission, workspace, hidden: &plan.hidden };
    let sandbox = Sandbox::new(config, folders, &request)?.supervised(&job.temporary());
    // The root was a real path at admission, but a job that can write its parent can replace it.
    if let Workspace::Path { root, .. } = &plan.workspace
        && sandbox.writable_roots().first().is_some_and(|writable| writable != root)
    {
        let message = format!("{} became a link while the job waited", root.display());
        return Err(Fault::new(ErrorCode::Policy, message));
    }
    let mut sandbox = sandbox.with_readable(within_policy(config, folders, readable));
    if config.policy.check(channel::FORWARD).is_ok() {
        sandbox = sandbox.with_inbound();
    }
    if !plan.parameters.secrets.is_empty() {
        // It could leave a secret there, or find a setting that another job left to catch one.
        sandbox = sandbox.with_new_home();
    } else if let Some(origin) = plan.parameters.origin()
        && plan.permission > Permission::ReadOnly
    {
        // A repository's clean checkouts share a home, so that a second build is warm.
        sandbox = sandbox.with_lasting_home(match origin {
            Origin::Checkout(path) => path,
            Origin::Url(url) => url.as_ref(),
        });
    }
    Ok(match workspace {
        Some(_) => sandbox,
        None => sandbox.with_scratch(&plan.workspace.directory(job)),
    })
}

/// The parts of a token's paths that its other tools may read, and so its shell commands too.
fn within_policy(config: &Config, folders: &Folders, paths: Vec<PathBuf>) -> Vec<PathBuf> {
    if paths.is_empty() {
        return paths;
    }
    let limits = config.policy.paths().unwrap_or_else(|| paths.clone());
    let pairs = paths.iter().flat_map(|path| limits.iter().map(|limit| (real(path), real(limit))));
    let narrower = pairs.filter_map(|(path, limit)| match path.starts_with(&limit) {
        true => Some(path),
        false => limit.starts_with(path).then_some(limit),
    });
    let policy = PathPolicy::new(config, folders);
    narrower.filter(|path| !policy.hides(path)).collect()
}
