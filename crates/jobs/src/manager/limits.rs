//! The limits that a new job gets. Every job passes through here, whichever verb planned it.

use ac_os::limits::{self, Resource};
use ac_protocol::{ErrorCode, Fault, resources::ResourceLimits};

use crate::Admission;

/// Lowers a job's limits to the policy's ceilings, and refuses those that cannot be enforced.
pub fn settle(admission: &mut Admission, ceilings: ResourceLimits) -> Result<(), Fault> {
    let asked = admission.plan.limits;
    asked.check().map_err(|refusal| Fault::new(ErrorCode::Invalid, refusal))?;
    let given = asked.within(ceilings);
    limits::check(&Resource::limited_by(given)).map_err(|cause| cause.refusal(ceilings))?;
    admission.plan.limits = given;
    let lowered = asked.differing_from(given);
    if !lowered.is_empty() {
        admission.warnings.push(format!(
            "the job asked for {lowered}, which is more than this machine allows, and has {given}"
        ));
    }
    Ok(())
}
