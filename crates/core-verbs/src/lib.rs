//! The verbs that work with the agent's own state: jobs, coding jobs, schedules, repositories,
//! skills and the machine itself. It also has what [`channels`] lead to.

pub mod channels;
mod coding;
mod files;
mod jobs;
mod machine;
mod output;
mod parameters;
mod repos;
mod schedules;
mod skills;
mod start;

use std::ops::Deref;

use ac_extensions::Extensions;
use ac_jobs::Jobs;
use ac_journal::Journal;
use ac_protocol::job::Job;
use ac_runtimes::Inventory;
use ac_service::Maintenance;
pub use coding::session::{RuntimeSession, SESSION};
pub use output::summarize;

pub type Verb = ac_verb::Verb<Context>;
pub type Registry = ac_verb::Registry<Context>;

/// A request, with the parts of the running agent. Every verb in the agent's registry takes this.
#[derive(Clone)]
pub struct Context {
    pub request: ac_verb::Context,
    pub journal: Journal,
    pub jobs: Jobs,
    pub maintenance: Maintenance,
    pub runtimes: Inventory,
    pub extensions: Extensions,
    pub verbs: Registry,
    /// How a job is shown to any caller but the machine's owner.
    pub remote_job_view: fn(Job) -> Job,
}

impl Deref for Context {
    type Target = ac_verb::Context;

    fn deref(&self) -> &Self::Target {
        &self.request
    }
}

pub fn verbs() -> Vec<Verb> {
    let families = [
        coding::verbs(),
        files::verbs(),
        jobs::verbs(),
        machine::verbs(),
        output::verbs(),
        repos::verbs(),
        schedules::verbs(),
        skills::verbs(),
        start::verbs(),
    ];
    families.into_iter().flatten().collect()
}

/// Fits a verb that needs only the request into the agent's registry.
pub fn adapt(verb: ac_verb::Verb) -> Verb {
    verb.adapt(|context: &Context| context.request.clone())
}

/// Fits a verb of the extensions into the agent's registry.
pub fn adapt_extension(verb: ac_verb::Verb<ac_extensions::Context>) -> Verb {
    verb.adapt(|context: &Context| ac_extensions::Context {
        request: context.request.clone(),
        extensions: context.extensions.clone(),
    })
}
