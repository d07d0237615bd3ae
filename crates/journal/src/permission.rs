//! What the machine's policy allows a job.

use ac_config::{Config, Confinement};
use ac_protocol::{ErrorCode, Fault, job::Permission};

use crate::{JobOptions, Plan, SandboxRule};

/// Returns the permission that a job gets, and how that permission is enforced.
pub fn grant(
    config: &Config,
    options: &JobOptions,
    asked: Permission,
) -> Result<(Permission, Confinement), Fault> {
    let policy = &config.policy;
    policy.check(&options.capability)?;
    if options.sandbox == SandboxRule::Never {
        return Ok((asked, Confinement::Off));
    }
    let permission = asked.min(policy.max_permission());
    Ok((permission, policy.confinement(permission, options.can_await_approval)?))
}

/// Checks that the policy still allows a plan. The owner may have tightened it since admission.
pub fn check_policy_still_allows(config: &Config, plan: &Plan) -> Result<(), Fault> {
    let (permission, confinement) = grant(config, &plan.options, plan.permission)?;
    let still_holds = confinement == plan.confinement
        || matches!(
            (plan.confinement, confinement),
            (Confinement::Sandbox, Confinement::Off) | (Confinement::Approval, Confinement::Waived)
        );
    let is_within_ceilings = plan.limits.within(config.policy.ceilings()) == plan.limits;
    if permission < plan.permission || !still_holds || !is_within_ceilings {
        return Err(Fault::new(
            ErrorCode::Policy,
            "the machine's policy has changed, and no longer allows this job",
        ));
    }
    plan.parameters.check(&config.policy, plan.coding().is_some())
}
