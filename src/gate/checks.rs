//! The gate's refusals. Each comes before any side effect, and leaves no receipt.

use ac_protocol::{ErrorCode, Fault, Grants, Id, frame::Request};

/// Having no receipt proves that a request is new only if one would have been kept here.
pub fn first_time(request: &Request, journal: &Id, behind_horizon: bool) -> Result<(), Fault> {
    let doubt = if request.journal != *journal {
        "this request was meant for a journal that the machine does not have"
    } else if behind_horizon {
        "this request is older than the machine's oldest receipt"
    } else {
        return Ok(());
    };
    Err(Fault::new(
        ErrorCode::OutcomeUnknown,
        format!("{doubt}, so it may have run; it will not be run again"),
    ))
}

/// This version offers no features, so any requirement is one that it does not know.
pub fn understood(request: &Request) -> Result<(), Fault> {
    match request.requires.first() {
        Some(feature) => {
            let message =
                format!("the request requires {feature:.64}, which this agent lacks; upgrade it");
            Err(Fault::new(ErrorCode::Unsupported, message))
        }
        None => Ok(()),
    }
}

/// A refusal under stale grants would mean nothing, so the console must push them first.
pub fn current(request: &Request, grants: Option<Grants>) -> Result<Grants, Fault> {
    match grants {
        Some(grants) if grants.revision == request.grants_revision => Ok(grants),
        stale => {
            let revision = stale.map(|grants| grants.revision);
            Err(Fault::new(ErrorCode::StaleGrants, "grants out of date").with("revision", revision))
        }
    }
}

pub fn granted(
    request: &Request,
    grants: &Grants,
    capability: &str,
    machine: &str,
) -> Result<(), Fault> {
    let plugin = &request.plugin;
    if grants.allows(plugin, capability) {
        return Ok(());
    }
    let fault = Fault::new(
        ErrorCode::NotGranted,
        format!("{capability} is not granted to {plugin} on {machine}"),
    );
    Err(fault.with("capability", capability).with("plugin", plugin.as_str()))
}
