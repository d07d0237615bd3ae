//! The gate's refusals. Each comes before any side effect, and leaves no receipt.

use ac_protocol::{CONSOLE_PLUGIN, ErrorCode, Fault, Grants, Id, frame::Request, signing};

use super::Caller;
use crate::{
    journal::HeldGrants,
    verbs::{self, Context, Need, Verb},
};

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

pub fn understood(request: &Request) -> Result<(), Fault> {
    match request.requires.iter().find(|feature| *feature != signing::FEATURE) {
        Some(feature) => {
            let message =
                format!("the request requires {feature:.64}, which this agent lacks; upgrade it");
            Err(Fault::new(ErrorCode::Unsupported, message))
        }
        None => Ok(()),
    }
}

/// The console's grants, and then the machine's policy.
pub async fn authorize(
    caller: &Caller,
    request: &Request,
    verb: &Verb,
    grants: Option<HeldGrants>,
    context: &Context,
) -> Result<(), Fault> {
    let is_too_large = request.body.len() > verb.max_input;
    if matches!(verb.need, Need::Owner) {
        return Err(Fault::new(
            ErrorCode::Policy,
            "only the machine's owner can do that, on the machine",
        ));
    } else if matches!(verb.need, Need::Console) {
        if request.plugin.as_str() != CONSOLE_PLUGIN {
            return Err(not_for_plugins(verb));
        }
    } else {
        let grants = current(&request.grants_revision, grants)?;
        if is_too_large && matches!(verb.need, Need::ByInput { .. }) {
            return Err(verbs::too_large());
        }
        if let Some(capability) = verb.need.capability(&request.body, context).await? {
            granted(&request.plugin, &grants, &capability, &caller.machine_name)?;
            context.config.policy.check(&capability)?;
        }
    }
    if is_too_large { Err(verbs::too_large()) } else { Ok(()) }
}

/// A refusal under stale grants would mean nothing, so the console must push them first.
pub fn current(revision: &str, held: Option<HeldGrants>) -> Result<Grants, Fault> {
    match held {
        Some(held) if held.grants.revision == revision => Ok(held.grants),
        stale => {
            let revision = stale.map(|held| held.revision());
            Err(Fault::new(ErrorCode::StaleGrants, "grants out of date").with("revision", revision))
        }
    }
}

/// The refusal for a plugin that asks what only the console may.
pub fn not_for_plugins(verb: &Verb) -> Fault {
    let family = verb.name.split('.').next().unwrap_or_default();
    Fault::new(ErrorCode::NotGranted, format!("{family} is the console's, not a plugin's"))
}

pub fn granted(plugin: &Id, grants: &Grants, capability: &str, machine: &str) -> Result<(), Fault> {
    if grants.allows(plugin, capability) {
        return Ok(());
    }
    let fault = Fault::new(
        ErrorCode::NotGranted,
        format!("{capability} is not granted to {plugin} on {machine}"),
    );
    Err(fault.with("capability", capability).with("plugin", plugin.as_str()))
}
