//! What the machine's policy allows a job.

use ac_config::{Config, Confinement};
use ac_protocol::{ErrorCode, Fault, job::Permission};

use crate::{Plan, SandboxRule, Work};

/// Returns the permission that a job gets, and how that permission is enforced.
pub fn grant(
    config: &Config,
    work: &Work,
    asked: Permission,
) -> Result<(Permission, Confinement), Fault> {
    let policy = &config.policy;
    policy.check(&work.capability)?;
    let is_exempt = match work.sandbox {
        SandboxRule::Always => false,
        SandboxRule::OnceCeilingIsSet => policy.spares_legacy_claude(),
        SandboxRule::Never => true,
    };
    if is_exempt {
        return Ok((asked, Confinement::Off));
    }
    let permission = asked.min(policy.ceiling());
    Ok((permission, policy.confinement(permission, work.can_await_approval)?))
}

/// Checks that the policy still allows a plan. The owner may have tightened it since admission.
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
