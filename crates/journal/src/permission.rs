//! What the machine's policy allows a piece of work.

use ac_config::{Config, Confinement};
use ac_protocol::{ErrorCode, Fault, job::Permission};

use crate::{Plan, Work};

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
