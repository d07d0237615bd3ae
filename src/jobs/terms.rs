//! What a job runs under, settled at its launch from the policy as it is then.

use std::path::Path;

use ac_protocol::{ErrorCode, Fault, job::Permission};

use super::Outfit;
use crate::{
    config::{Config, ConfigError, Confinement, Folders, Tokens, describe},
    git::{Catalog, Exposure, Guard},
    journal::{JobFolder, PairingKey, Place, Plan, Work},
    mask, os,
    runtimes::{Brief, Terms},
    sandbox::{self, Boundary, Sandbox, Site},
};

/// The permission that a piece of work gets, and what holds it to that.
pub fn grant(
    config: &Config,
    work: &Work,
    asked: Permission,
) -> Result<(Permission, Confinement), Fault> {
    let policy = &config.policy;
    policy.check(&work.capability())?;
    let is_spared = *work == (Work::Claude { rest_pairing: true }) && policy.spares_legacy_claude();
    if is_spared || matches!(work, Work::Errand { .. }) {
        return Ok((asked, Confinement::Off));
    }
    let permission = asked.min(policy.ceiling());
    // A legacy console has no way to say that a job waits.
    Ok((permission, policy.confinement(permission, !matches!(work, Work::Claude { .. }))?))
}

/// The owner may have tightened the policy since the job was accepted.
pub fn check_again(config: &Config, plan: &Plan) -> Result<(), Fault> {
    let (permission, confinement) = grant(config, &plan.work, plan.permission)?;
    let still_holds = confinement == plan.confinement
        || matches!(
            (plan.confinement, confinement),
            (Confinement::Sandbox, Confinement::Off) | (Confinement::Approval, Confinement::Waived)
        );
    if permission < plan.permission || !still_holds {
        return Err(Fault::new(
            ErrorCode::Policy,
            "the machine's policy has changed, and no longer allows this job",
        ));
    }
    Ok(())
}

/// The owner may have revoked or narrowed the token of a job that has waited.
pub fn check_token(folders: &Folders, pairing: &PairingKey, plan: &Plan) -> Result<(), Fault> {
    let Some(id) = pairing.token_id() else { return Ok(()) };
    let terms = Tokens::of(&folders.state).require(id)?.terms;
    let place = plan.place.checkout().or(plan.place.lent()).map(sandbox::real);
    let reaches =
        place.is_none_or(|it| terms.allowed_paths.iter().any(|root| it.starts_with(root)));
    let hides = terms.denied_paths.iter().all(|path| plan.hidden.contains(&sandbox::real(path)));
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
    let site = Site {
        checkout: plan.place.lent(),
        scratch: plan.place.directory(job),
        temporary: job.temporary(),
        caches: super::caches::lease(job).await?,
    };
    let boundary = Boundary::new(config, folders).hiding(&plan.hidden);
    let sandbox = Sandbox::new(&boundary, plan.permission, &site, mask::secret_variables(config))?;
    // It was a real path at admission, and a job that was lent a wider folder can replace it.
    if let Place::Within { root, .. } = &plan.place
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
    outfit: &Outfit,
) -> Option<Box<(Brief, Terms)>> {
    let (assignment, settings) = (plan.assignment()?, &config.jobs);
    // With no sandbox, a hook would take the job past its permission.
    let can_trust = sandbox.is_some() || plan.permission == Permission::FullAccess;
    let mut instructions = vec![&*assignment.system_prompt, &outfit.instructions];
    instructions.retain(|part| !part.is_empty());
    let brief = Brief {
        directory: os::places::real_path(&plan.place.directory(job)),
        instructions: instructions.join("\n\n"),
        // What is added can differ from one job to the next.
        is_briefed: assignment.is_briefed && outfit.instructions.is_empty(),
        annex: outfit.annex.clone(),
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
    let terms = Terms {
        budget: assignment.budget,
        startup_timeout: settings.startup_timeout,
        first_output_timeout: settings.first_output_timeout,
        approval_timeout: settings.approval_timeout,
        prices: config.scans.models.clone(),
    };
    Some(Box::new((brief, terms)))
}

/// What git needs around it in a checkout, if a confined job has been able to write that.
pub fn guard(
    config: &Config,
    folders: &Folders,
    checkout: &Path,
    writes: bool,
) -> Result<Option<Guard>, Fault> {
    let exposure = Exposure::load(&folders.state)
        .map_err(|error| Fault::new(ErrorCode::Internal, describe(&error)))?;
    if exposure.is_empty() || !exposure.reaches(&sandbox::places_of(checkout)) {
        return Ok(None);
    }
    let boundary = Boundary::new(config, folders);
    let mut rules = boundary.rules(mask::secret_variables(config));
    if writes {
        rules.writable = boundary.writable(Some(checkout))?;
    } else {
        rules.network = false;
    }
    Ok(Some(exposure.guard(checkout, rules)))
}

async fn expose(config: &Config, folders: &Folders, sandbox: &Sandbox) -> Result<(), ConfigError> {
    let (mut exposure, turn) = Exposure::open(&folders.state).await?;
    if sandbox.lent().iter().all(|folder| exposure.covers(folder)) {
        return Ok(());
    }
    let mut untouched = Catalog::unfiltered(config).repos;
    untouched.retain(|repo| !exposure.reaches(&sandbox::places_of(&repo.path)));
    exposure.add(sandbox.lent());
    for repo in untouched {
        // One whose settings cannot be read now is simply not trusted later.
        if exposure.reaches(&sandbox::places_of(&repo.path)) {
            let _ = exposure.trust(&repo.path).await;
        }
    }
    exposure.save(turn).await
}
