use std::collections::BTreeSet;

use ac_protocol::{
    frame::{JobLimits, Offer},
    signing,
};

use crate::{
    config::{Config, exec_capability},
    os,
    verbs::Registry,
};

/// What a machine with these verbs and settings tells a console that it can do.
pub fn offer(verbs: &Registry, config: &Config) -> Offer {
    let mut offer = Offer::default();
    let own = config.runtimes.keys().map(|name| exec_capability(name));
    let all: BTreeSet<_> = own.chain(verbs.capabilities()).collect();
    (offer.capabilities, offer.forbidden) =
        all.into_iter().partition(|capability| config.policy.check(capability).is_ok());
    offer.max_permission = Some(config.policy.ceiling());
    offer.sandbox = os::confine::available().ok().map(String::from);
    offer.unconfined =
        offer.sandbox.is_none().then(|| config.policy.unconfined().unwrap_or_default().to_string());
    (offer.features, offer.signature_required) =
        (vec![signing::FEATURE.into()], config.policy.needs_signatures());
    let jobs = &config.jobs;
    offer.limits =
        JobLimits::new(jobs.max_running.get(), jobs.max_queued, jobs.max_unacknowledged.as_u64());
    offer
}
