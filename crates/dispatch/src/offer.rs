use std::collections::BTreeSet;

use ac_config::{Config, exec_capability};
use ac_core_verbs::Registry;
use ac_protocol::{
    DEADLINES, STRICT_INPUT, channel,
    frame::{JobLimits, Offer},
    signing,
};

/// Each takes a few kilobytes, and no thread.
pub const MAX_WAITING_CALLS: usize = 1024;

/// What a machine with these verbs and settings tells a console that it can do.
pub fn offer(verbs: &Registry, config: &Config) -> Offer {
    let mut offer = Offer::default();
    let own = config.runtimes.keys().map(|name| exec_capability(name));
    let all: BTreeSet<_> = own.chain(capabilities(verbs)).collect();
    let (allowed, forbidden) =
        all.into_iter().partition(|capability| config.policy.check(capability).is_ok());
    offer.capabilities = allowed;
    offer.forbidden = forbidden;
    offer.repo_urls.clone_from(&config.policy.repo_urls);
    offer.max_permission = Some(config.policy.max_permission());
    offer.sandbox = ac_os::confine::available().ok().map(|it| it.name().into());
    offer.unconfined =
        offer.sandbox.is_none().then(|| config.policy.unconfined().unwrap_or_default().to_string());
    offer.features = features(verbs).map(String::from).collect();
    offer.signature_required = config.policy.needs_signatures();
    let jobs = &config.jobs;
    offer.limits =
        JobLimits::new(jobs.max_running.get(), jobs.max_queued, jobs.max_unacknowledged.as_u64());
    offer.limits.max_waiting_calls = MAX_WAITING_CALLS;
    offer
}

/// Every capability that a verb or a channel can need, sorted.
pub fn capabilities(verbs: &Registry) -> Vec<String> {
    let mut all = verbs.capabilities();
    all.extend([channel::COPY, channel::FORWARD].map(String::from));
    all.sort();
    all
}

/// The names that a request's `requires` may hold.
pub fn features(verbs: &Registry) -> impl Iterator<Item = &'static str> {
    [signing::FEATURE, DEADLINES, STRICT_INPUT].into_iter().chain(verbs.features())
}
