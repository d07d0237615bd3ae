//! The only way from a transport to a verb.
//!
//! [`Dispatcher`] takes each request through the same steps. It answers a resend from the record of
//! the first copy. It checks the console's grants and then the machine's policy, and writes its
//! decision to the audit log. Then it runs the verb, and admits the job that the verb returns.
//!
//! A verb with side effects runs in a task of its own. The [`scheduler`] is one more task, which
//! makes requests on a timetable. A channel passes the same checks, and keeps to them while it is open.

mod audit;
mod caller;
mod channels;
mod checks;
mod clock;
mod idempotency;
mod offer;
mod pairings;
mod rate;
mod request;
mod rules;
pub mod scheduler;
mod signature;
mod state;
mod token;

use std::{sync::Arc, time::Duration};

use ac_config::{Config, ConfigFile, Token, Tokens, exec_capability};
use ac_core_verbs::{Context, Registry, Verb, channels::Endpoints};
use ac_extensions::Extensions;
use ac_jobs::{Intake, Jobs, Load};
use ac_journal::{IdempotencyKey, Journal, Principal, RequestIdentity, Scope, audit::Audit};
use ac_net::webhooks;
use ac_os::KeyedLocks;
use ac_protocol::{Blob, Fault, Id, frame::Offer, job};
use ac_runtimes::Inventory;
use ac_service::Maintenance;
use ac_verb::{Idempotency, Requirement};
pub use caller::{Caller, Origin};
pub use checks::not_for_plugins;
pub use clock::ConsoleClock;
pub use offer::{MAX_WAITING_CALLS, capabilities, offer};
pub use request::Reply;
use serde_json::json;
pub use state::AppState;
use tokio::sync::{Mutex, Semaphore, watch};
use tokio_util::task::TaskTracker;

use self::rate::{Rates, Throttle};

/// Verbs with side effects outlive the connection that asked, so they have a limit of their own.
const MAX_DETACHED_VERBS: usize = 128;

/// The parts of the agent that requests work with.
#[derive(Clone)]
pub struct Parts {
    pub folders: Arc<ac_config::Folders>,
    pub config: Arc<ConfigFile>,
    pub journal: Journal,
    pub jobs: Jobs,
    pub maintenance: Maintenance,
    pub extensions: Extensions,
    pub verbs: Registry,
    /// How a job is shown to any caller but the machine's owner.
    pub remote_job_view: fn(job::Job) -> job::Job,
}

/// Deduplicates, authorizes, audits and runs every request.
pub struct Dispatcher {
    parts: Parts,
    runtimes: Inventory,
    /// A resend waits here for the first copy, and then finds its record.
    requests: KeyedLocks<IdempotencyKey>,
    /// Keeps jobs in the order that they arrived.
    admissions: Arc<Mutex<()>>,
    throttle: Throttle,
    rates: Mutex<Rates>,
    detached_slots: Arc<Semaphore>,
    detached: TaskTracker,
    endpoints: Endpoints,
    /// Wakes the open channels when the grants are replaced.
    grant_changes: watch::Sender<()>,
}

impl Dispatcher {
    pub fn new(parts: Parts) -> Self {
        let dispatcher = Self {
            runtimes: Inventory::new(parts.journal.dir()),
            parts,
            requests: KeyedLocks::default(),
            admissions: Arc::default(),
            throttle: Throttle::default(),
            rates: Mutex::default(),
            detached_slots: Arc::new(Semaphore::new(MAX_DETACHED_VERBS)),
            detached: TaskTracker::new(),
            endpoints: Endpoints::default(),
            grant_changes: watch::Sender::default(),
        };
        dispatcher.reload_extensions();
        dispatcher
    }

    /// Replaces the extensions' verbs by those that the owner has enabled now.
    pub fn reload_extensions(&self) {
        self.parts.extensions.load(&self.parts.verbs, ac_core_verbs::adapt_extension);
    }

    /// Tells of each new job whose events will follow no answer, such as a schedule's.
    pub fn announcements(&self) -> tokio::sync::broadcast::Receiver<(Principal, Id)> {
        self.parts.jobs.announcements().subscribe()
    }

    /// Lists the verbs that a caller without grants, such as a token, could call with some input.
    pub async fn verbs_for(&self, pairing: &Principal) -> Result<Vec<Arc<Verb>>, Fault> {
        let config = self.parts.config.settled().await;
        let token = self.token_of(pairing)?;
        let may_call = |verb: &Verb, capability: Option<&str>| {
            capability.is_none_or(|it| config.policy.check(it).is_ok())
                && token.as_ref().is_none_or(|token| {
                    token::check(token, verb, verb.mildest_idempotency(), capability).is_ok()
                })
        };
        let mut verbs = self.parts.verbs.all();
        verbs.retain(|verb| match &verb.need {
            Requirement::Console | Requirement::Owner => false,
            Requirement::OwnJobs => may_call(verb, None),
            need => need.capabilities().iter().any(|it| may_call(verb, Some(it))),
        });
        Ok(verbs)
    }

    /// Runs a verb for the machine's owner, who needs no grant and is above the policy.
    pub async fn call_as_owner(&self, verb: &str, body: &[u8]) -> Result<Blob, Fault> {
        let found = self.parts.verbs.get(verb)?;
        if found.idempotency == Idempotency::Job {
            return Err(ac_verb::invalid("only a console starts jobs"));
        }
        if verb == job::CANCEL || found.changes(found.idempotency) {
            self.audit().record(
                "request.allowed",
                json!({ "pairing": "owner", "verb": verb, "input": String::from_utf8_lossy(body) }),
            );
        }
        let config = self.parts.config.settled().await;
        let context = self.context(config, Scope::default(), None);
        request::body_of(ac_verb::Input::new(found, body.to_vec().into()).bind(context)?.await?)
    }

    /// Checks a capability alone, so that a transport can refuse before it reads a body.
    pub async fn check(
        &self,
        caller: &Caller,
        plugin: &Id,
        revision: &str,
        capability: &str,
    ) -> Result<(), Fault> {
        let config = self.parts.config.settled().await;
        let held = self.grants(&caller.pairing).await?;
        let checked = checks::current(revision, held.as_ref())
            .and_then(|grants| checks::granted(plugin, grants, capability, &caller.machine_name))
            .and_then(|()| config.policy.check(capability));
        checked.inspect_err(|fault| {
            let refusal = json!({ "pairing": caller.pairing.to_string(), "plugin": plugin, "capability": capability, "error": fault });
            self.audit().record("request.refused", refusal.clone());
            webhooks::notify(&config, "verb.refused", || refusal);
        })
    }

    pub fn audit(&self) -> Audit {
        Audit::of(self.parts.journal.dir())
    }

    pub fn verbs(&self) -> &Registry {
        &self.parts.verbs
    }

    pub fn extensions(&self) -> &Extensions {
        &self.parts.extensions
    }

    pub fn runtimes(&self) -> &Inventory {
        &self.runtimes
    }

    pub fn offer(&self) -> Offer {
        let mut offer = offer(&self.parts.verbs, &self.parts.config.current());
        let maintenance = self.parts.maintenance.now();
        let intake = *self.parts.jobs.intake().borrow();
        offer.draining = maintenance.is_draining() || intake == Intake::Closed;
        if intake != Intake::Any {
            offer.limits.max_running = 1;
        }
        offer.upgrade = maintenance.upgrade.map(Box::new);
        let allowed = self
            .runtimes
            .now()
            .into_iter()
            .filter(|it| offer.capabilities.contains(&exec_capability(&it.name)));
        let (usable, unusable) = allowed.partition(|it| it.problem.is_none());
        offer.runtimes = usable;
        offer.detected_runtimes = unusable;
        offer
    }

    /// Counts the jobs, including those that are being admitted just now.
    pub async fn load(&self) -> Result<Load, Fault> {
        let _admissions = self.admissions.lock().await;
        self.parts.jobs.load().await
    }

    /// Waits a limited time for the running verbs with side effects to finish and be recorded.
    pub async fn finish(&self, timeout: Duration) {
        self.detached.close();
        if tokio::time::timeout(timeout, self.detached.wait()).await.is_err() {
            tracing::warn!("stopping in the middle of a verb, whose outcome will be unknown");
        }
    }

    /// Reads the token of a caller that is one.
    fn token_of(&self, pairing: &Principal) -> Result<Option<Arc<Token>>, Fault> {
        let tokens = Tokens::of(self.parts.journal.dir());
        pairing.token_id().map(|id| tokens.require(id).map(Arc::new)).transpose()
    }

    fn context(
        &self,
        config: Arc<Config>,
        scope: Scope,
        identity: Option<RequestIdentity>,
    ) -> Context {
        let parts = self.parts.clone();
        let request = ac_verb::Context {
            config,
            folders: parts.folders,
            scope,
            identity,
            token: None,
            signer: None,
            live_pairing: parts.jobs.live_pairing(),
        };
        Context {
            request,
            journal: parts.journal,
            jobs: parts.jobs,
            maintenance: parts.maintenance,
            runtimes: self.runtimes.clone(),
            extensions: parts.extensions,
            verbs: parts.verbs,
            remote_job_view: parts.remote_job_view,
        }
    }
}
