//! What a job runs under, settled at its launch from the policy as it is then.

use ac_protocol::{ErrorCode, Fault, job::Permission};

use crate::{
    config::{Config, ConfigError, Confinement, EXEC_CLAUDE, EXEC_COMMAND, Folders, describe},
    git::{Catalog, Exposure},
    journal::{JobFolder, Plan, Work},
    mask,
    sandbox::{self, Boundary, Sandbox, Site},
};

/// The permission that a piece of work gets, and what holds it to that.
pub fn grant(
    config: &Config,
    work: Work,
    asked: Permission,
) -> Result<(Permission, Confinement), Fault> {
    let policy = &config.policy;
    policy.check(if work == Work::Command { EXEC_COMMAND } else { EXEC_CLAUDE })?;
    if work == (Work::Claude { rest_pairing: true }) && policy.spares_legacy_claude() {
        return Ok((asked, Confinement::Off));
    }
    let permission = asked.min(policy.ceiling());
    // A legacy console has no way to say that a job waits.
    Ok((permission, policy.confinement(permission, work == Work::Command)?))
}

/// The owner may have tightened the policy while the job waited.
pub fn check_again(config: &Config, plan: &Plan) -> Result<(), Fault> {
    let (permission, confinement) = grant(config, plan.work, plan.permission)?;
    let still_holds = confinement == plan.confinement
        || matches!(
            (plan.confinement, confinement),
            (Confinement::Sandbox, Confinement::Off) | (Confinement::Approval, Confinement::Waived)
        );
    if permission < plan.permission || !still_holds {
        return Err(Fault::new(
            ErrorCode::Policy,
            "the machine's policy changed while the job waited",
        ));
    }
    Ok(())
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
        checkout: plan.directory.as_deref(),
        scratch: job.scratch(),
        temporary: job.temporary(),
    };
    let boundary = Boundary::new(config, folders);
    let mut sandbox =
        Sandbox::new(&boundary, plan.permission, &site, mask::secret_variables(config))?;
    if plan.work != Work::Command {
        sandbox.admit_claude();
    }
    if !sandbox.lent().is_empty() {
        expose(config, folders, &sandbox)
            .await
            .map_err(|error| Fault::new(ErrorCode::Internal, describe(&error)))?;
    }
    Ok(Some(sandbox))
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
    exposure.save(turn)
}
