//! What a job runs under, settled at its launch from the policy as it is then.

use ac_config::{Config, ConfigError, Confinement, Folders, Tokens, masking};
use ac_git::{Catalog, TaintedRepos};
use ac_journal::{JobFolder, Plan, Principal, Workspace};
use ac_named_agents::LaunchExtras;
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault, job::Permission};
use ac_runtimes::{SessionConfig, SessionLimits};
use ac_sandbox::{JobDirs, PathPolicy, Sandbox};

/// The owner may have revoked or narrowed the token of a job that has waited.
pub fn check_token(folders: &Folders, pairing: &Principal, plan: &Plan) -> Result<(), Fault> {
    let Some(id) = pairing.token_id() else { return Ok(()) };
    let terms = Tokens::of(&folders.state).require(id)?.terms;
    let place = plan.place.checkout().or(plan.place.lent()).map(ac_sandbox::real);
    let reaches =
        place.is_none_or(|it| terms.allowed_paths.iter().any(|root| it.starts_with(root)));
    let hides = terms.denied_paths.iter().all(|path| plan.hidden.contains(&ac_sandbox::real(path)));
    if terms.shell && !terms.read_only && reaches && hides {
        return Ok(());
    }
    Err(Fault::new(ErrorCode::NotGranted, "the job's token has changed, and no longer allows it"))
}

/// Draws a job's sandbox up, once git's settings in all that it could change have been noted.
pub async fn sandbox(
    config: &Config,
    folders: &Folders,
    job: &JobFolder,
    plan: &Plan,
) -> Result<Option<Sandbox>, Fault> {
    if plan.confinement != Confinement::Sandbox {
        return Ok(None);
    }
    let site = JobDirs {
        checkout: plan.place.lent(),
        scratch: plan.place.directory(job),
        temporary: job.temporary(),
        caches: super::caches::lease(job).await?,
    };
    let path_policy = PathPolicy::new(config, folders).hiding(&plan.hidden);
    let sandbox =
        Sandbox::new(&path_policy, plan.permission, &site, masking::secret_variables(config))?;
    // It was a real path at admission, and a job that was lent a wider folder can replace it.
    if let Workspace::Within { root, .. } = &plan.place
        && sandbox.lent().first().is_some_and(|lent| lent != root)
    {
        let message = format!("{} became a link while the job waited", root.display());
        return Err(Fault::new(ErrorCode::Policy, message));
    }
    if !sandbox.lent().is_empty() {
        expose(config, folders, &sandbox)
            .await
            .map_err(|error| Fault::new(ErrorCode::Internal, describe(&error)))?;
    }
    Ok(Some(sandbox))
}

/// What a coding job's runtime is started for, and within which limits.
pub fn dialogue(
    config: &Config,
    job: &JobFolder,
    plan: &Plan,
    repo: Option<&str>,
    sandbox: Option<&Sandbox>,
    extras: &LaunchExtras,
) -> Option<Box<(SessionConfig, SessionLimits)>> {
    let (assignment, settings) = (plan.assignment()?, &config.jobs);
    // With no sandbox, a hook would take the job past its permission.
    let can_trust = sandbox.is_some() || plan.permission == Permission::FullAccess;
    let mut instructions = vec![&*assignment.system_prompt, &extras.instructions];
    instructions.retain(|part| !part.is_empty());
    let brief = SessionConfig {
        directory: ac_os::paths::real_path(&plan.place.directory(job)),
        instructions: instructions.join("\n\n"),
        // What is added can differ from one job to the next.
        is_briefed: assignment.is_briefed && extras.instructions.is_empty(),
        annex: extras.annex.clone(),
        model: assignment.model.clone(),
        effort: assignment.effort.clone(),
        session: assignment.session.clone(),
        permission: plan.permission,
        approvals: assignment.approvals,
        is_confined: sandbox.is_some(),
        is_offline: sandbox.is_some_and(|sandbox| !sandbox.has_network()),
        is_trusted: can_trust && repo.is_some_and(|name| config.policy.trusts_repo(name)),
        inquiry: None,
    };
    let terms = SessionLimits {
        budget: assignment.budget,
        startup_timeout: settings.startup_timeout,
        first_output_timeout: settings.first_output_timeout,
        approval_timeout: settings.approval_timeout,
        prices: config.scans.models.clone(),
    };
    Some(Box::new((brief, terms)))
}

async fn expose(config: &Config, folders: &Folders, sandbox: &Sandbox) -> Result<(), ConfigError> {
    let (mut exposure, turn) = TaintedRepos::open(&folders.state).await?;
    if sandbox.lent().iter().all(|folder| exposure.covers(folder)) {
        return Ok(());
    }
    let mut untouched = Catalog::unfiltered(config).repos;
    untouched.retain(|repo| !exposure.reaches(&ac_sandbox::places_of(&repo.path)));
    exposure.add(sandbox.lent());
    for repo in untouched {
        // One whose settings cannot be read now is simply not trusted later.
        if exposure.reaches(&ac_sandbox::places_of(&repo.path)) {
            let _ = exposure.trust(&repo.path).await;
        }
    }
    exposure.save(turn).await
}
