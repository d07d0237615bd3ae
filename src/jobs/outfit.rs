//! How the verbs add to a job, in terms that say nothing of why.

use std::{path::PathBuf, sync::Arc};

use ac_protocol::Fault;
use futures_util::future::BoxFuture;
use serde_json::Value;

use crate::{
    config::Config,
    journal::{Outcome, PairingKey, Plan},
    os::{environment::Variables, tree::Tag},
    runtimes::Annex,
};

/// Lets the verbs add to a job at its launch, and hear of its end. It is asked only about jobs
/// whose plan has an order for it, and after a failed launch or a crash it may be asked again.
pub trait Outfitter: Send + Sync {
    fn outfit<'a>(&'a self, job: Fitting<'a>) -> BoxFuture<'a, Result<Outfit, Fault>>;

    /// The job's result waits for this. The job need not have been launched.
    fn ended<'a>(&'a self, job: Fitting<'a>, outcome: &'a Outcome) -> BoxFuture<'a, ()>;
}

/// The job that an [`Outfitter`] is asked about.
pub struct Fitting<'a> {
    pub config: Arc<Config>,
    pub pairing: &'a PairingKey,
    pub tag: Tag,
    pub plan: &'a Plan,
    /// What the verb that admitted the job left in its plan.
    pub order: &'a Value,
    pub is_scheduled: bool,
}

#[derive(Default)]
pub struct Outfit {
    /// Follows the job's system prompt.
    pub instructions: String,
    /// Exceptions to what the sandbox hides. No job may be able to redirect these paths.
    pub readable: Vec<PathBuf>,
    pub variables: Variables,
    /// For the job's caller.
    pub notices: Vec<String>,
    pub annex: Annex,
}
