//! The checks that can refuse a request. Each comes before any side effect, and leaves no record.

use std::sync::Arc;

use ac_config::Config;
use ac_core_verbs::{Context, Registry, Verb};
use ac_journal::StoredGrants;
use ac_protocol::{
    CONSOLE_PLUGIN, ErrorCode, Fault, Grants, Id, frame::Request, limits::MAX_GRANTED_NAMES,
};
use ac_verb::{Idempotency, Input, Requirement};

use crate::{Caller, Origin, offer::features, request::offload_if_large, signature, token};

const MAX_REVISION_BYTES: usize = 256;

/// Refuses a request that may have run before. The agent forgets old request ids, and a new journal
/// knows none, so an unknown id is not always a new one.
pub fn check_not_replayed(
    request: &Request,
    journal: &Id,
    may_be_pruned: bool,
) -> Result<(), Fault> {
    let doubt = if request.journal != *journal {
        "this request was meant for a journal that the machine does not have"
    } else if may_be_pruned {
        "this request is older than the machine's oldest receipt"
    } else {
        return Ok(());
    };
    Err(Fault::new(
        ErrorCode::OutcomeUnknown,
        format!("{doubt}, so it may have run; it will not be run again"),
    ))
}

pub fn check_features(request: &Request, verbs: &Registry) -> Result<(), Fault> {
    match request.requires.iter().find(|needed| !features(verbs).any(|it| it == *needed)) {
        Some(feature) => {
            let message =
                format!("the request requires {feature:.64}, which this agent lacks; upgrade it");
            Err(Fault::new(ErrorCode::Unsupported, message))
        }
        None => Ok(()),
    }
}

/// Refuses a request that has come too late, as one does to a machine that was frozen or asleep.
pub fn check_deadline(
    request: &Request,
    origin: &Origin,
    idempotency: Idempotency,
) -> Result<(), Fault> {
    let Origin::Link { clock, .. } = origin else { return Ok(()) };
    let (code, outcome) = match idempotency {
        _ if request.deadline.is_none_or(|deadline| clock.now() <= deadline) => return Ok(()),
        // Such a verb leaves no record, so an earlier copy may have run.
        Idempotency::Safe => {
            (ErrorCode::OutcomeUnknown, "now, though an earlier copy of it may have been")
        }
        Idempotency::Job | Idempotency::Recorded => (ErrorCode::Expired, "at all"),
    };
    Err(Fault::new(
        code,
        format!("the request reached the machine after its deadline, so it was not run {outcome}"),
    ))
}

/// Checks the console's grants or the token's scope, and then the machine's policy.
pub async fn authorize(
    caller: &Caller,
    request: &Request,
    verb: &Arc<Verb>,
    grants: Option<&StoredGrants>,
    context: &Context,
) -> Result<Input<Context>, Fault> {
    let mut input = Input::new(verb.clone(), request.body.clone());
    let is_too_large = request.body.len() > verb.max_input;
    if matches!(verb.need, Requirement::Owner) {
        return Err(Fault::new(
            ErrorCode::Policy,
            "only the machine's owner can do that, on the machine",
        ));
    } else if matches!(verb.need, Requirement::Console) {
        if request.plugin.as_str() != CONSOLE_PLUGIN || !caller.pairing.has_grants() {
            return Err(not_for_plugins(verb));
        }
    } else {
        let grants = caller.pairing.has_grants().then(|| current(&request.grants_revision, grants));
        let grants = grants.transpose()?;
        if is_too_large && matches!(verb.need, Requirement::ByInput { .. }) {
            return Err(ac_verb::too_large());
        }
        let capability = input.capability(context).await?;
        if let Some(held) = &context.token {
            token::check(held, verb, verb.idempotency_of(&request.body), capability.as_deref())?;
        }
        if let Some(capability) = capability {
            if let Some(grants) = grants {
                granted(&request.plugin, grants, &capability, &caller.machine_name)?;
            }
            context.config.policy.check(&capability)?;
        }
    }
    if is_too_large { Err(ac_verb::too_large()) } else { Ok(input) }
}

/// Refuses a change on a machine whose owner has made it read-only.
pub fn check_read_only(
    verb: &Verb,
    idempotency: Idempotency,
    config: &Config,
) -> Result<(), Fault> {
    // Jobs are lowered instead, and a console may still drain the machine.
    if config.policy.read_only
        && verb.changes(idempotency)
        && idempotency != Idempotency::Job
        && !verb.allowed_read_only
        && !matches!(verb.need, Requirement::Console)
    {
        let message =
            "this machine is read-only; its owner can run `ac-agent policy set read_only false`";
        return Err(Fault::new(ErrorCode::Policy, message));
    }
    Ok(())
}

/// Checks a request's signature where the policy wants one, and gives the key that signed.
pub async fn check_signature(
    caller: &Caller,
    request: &Request,
    verb: &Verb,
    idempotency: Idempotency,
    config: &Arc<Config>,
) -> Result<Option<String>, Fault> {
    if !config.policy.needs_signatures() || !verb.changes(idempotency) {
        return Ok(None);
    }
    let origin = caller.origin.clone();
    let signed = request.clone();
    let config = config.clone();
    offload_if_large(&request.body, move || {
        signature::check(&config.policy, &origin, &signed, ac_os::now())
    })
    .await
}

/// Gives the stored grants if the request was made under them. Otherwise the console must push
/// its own first, since a refusal under stale grants would mean nothing.
pub fn current<'a>(revision: &str, held: Option<&'a StoredGrants>) -> Result<&'a Grants, Fault> {
    match held {
        Some(held) if held.grants.revision == revision => Ok(&held.grants),
        stale => {
            let revision = stale.map(|held| held.revision());
            Err(Fault::new(ErrorCode::StaleGrants, "grants out of date").with("revision", revision))
        }
    }
}

pub fn check_grant_size(Grants { revision, grants, .. }: &Grants) -> Result<(), Fault> {
    let names: usize = grants.values().map(|capabilities| 1 + capabilities.len()).sum();
    if names <= MAX_GRANTED_NAMES && revision.len() <= MAX_REVISION_BYTES {
        return Ok(());
    }
    let message = format!(
        "grants may have {MAX_GRANTED_NAMES} names, and a revision of {MAX_REVISION_BYTES} bytes"
    );
    Err(Fault::new(ErrorCode::TooLarge, message))
}

/// The refusal for a plugin that asks what only the console may.
pub fn not_for_plugins(verb: &Verb) -> Fault {
    let family = verb.family();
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
