//! The only way to a verb: receipts first, then the console's grants, then the machine's policy.

mod caller;
mod checks;
mod clock;
mod offer;
mod pairings;
mod rate;
mod receipts;
mod signature;
mod token;
mod trail;

pub use caller::{Caller, Origin};
pub use checks::not_for_plugins;
pub use clock::ConsoleClock;
pub use offer::{MAX_WAITING_CALLS, offer};
pub use rate::{Limit, Rate};

use std::{sync::Arc, time::Duration};

use ac_protocol::{
    Blob, CONSOLE_PLUGIN, ErrorCode, Fault, Id,
    frame::{Answer, Offer, Request},
    job,
};
use serde_json::json;
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};
use tokio_util::task::TaskTracker;

use self::{
    rate::{Pace, Rates},
    receipts::{claim, cut_off, with_receipt},
    trail::Trail,
};
use crate::{
    config::{Config, ConfigFile, Token, Tokens, describe, exec_capability},
    jobs::{JobHandle, Jobs, Load},
    journal::{Claim, Journal, PairingKey, ReceiptKey, Scope, audit::Audit, blocking},
    net::webhooks,
    os,
    runtimes::Inventory,
    service::Standing,
    verbs::{Call, Context, Deferred, Extensions, KeyedLocks, Need, Registry, Replay, Verb},
};

/// Verbs with side effects outlive the connection that asked, so they have a limit of their own.
const MAX_VERBS_IN_EFFECT: usize = 128;
/// Such a verb takes a further slot for each of these in its input, which it keeps in memory.
const BYTES_PER_SLOT: usize = 2 << 20;
/// Hashing or parsing more than this in place would hold up heartbeats and streams.
const LARGE_BODY: usize = 1 << 20;

/// A job that takes longer to plan, as in a repository where git hangs, lets later ones overtake it.
const MAX_ADMISSION_TURN: Duration = Duration::from_secs(1);

pub struct Gate {
    verbs: Registry,
    journal: Journal,
    jobs: Jobs,
    config: Arc<ConfigFile>,
    standing: Standing,
    runtimes: Inventory,
    extensions: Extensions,
    /// A resend waits here for the first copy, and then finds its receipt.
    requests: KeyedLocks<ReceiptKey>,
    /// Keeps jobs in the order that they arrived.
    admissions: Arc<Mutex<()>>,
    pace: Pace,
    rates: Mutex<Rates>,
    effect_slots: Arc<Semaphore>,
    effects: TaskTracker,
}

/// An answer, and the job that the request has just started.
pub struct Reply {
    pub answer: Answer,
    pub started: Option<JobHandle>,
}

impl Gate {
    pub fn new(
        journal: Journal,
        jobs: Jobs,
        config: Arc<ConfigFile>,
        standing: Standing,
        extensions: Extensions,
    ) -> Self {
        let verbs = Registry::built_in();
        extensions.load(&verbs);
        Self {
            verbs,
            extensions,
            runtimes: Inventory::new(journal.dir()),
            journal,
            jobs,
            config,
            standing,
            requests: KeyedLocks::default(),
            admissions: Arc::default(),
            pace: Pace::default(),
            rates: Mutex::default(),
            effect_slots: Arc::new(Semaphore::new(MAX_VERBS_IN_EFFECT)),
            effects: TaskTracker::new(),
        }
    }

    /// Answers a request. Dropping the future abandons a verb only if it has no side effects.
    pub async fn call(&self, caller: &Caller, request: Request) -> Reply {
        let conclude = self.verbs.get(&request.verb).ok().and_then(|verb| verb.conclude);
        let mut reply = self.begin(caller, request).await;
        let Some(conclude) = conclude.filter(|_| reply.answer.code.is_none()) else { return reply };
        let Answer { id, plugin, .. } = reply.answer.clone();
        let concluded =
            async { conclude(self.jobs.get(Scope::of(&caller.pairing), id.clone()).await?).await };
        match concluded.await {
            Ok(body) => reply.answer.body = body,
            // Any other refusal would claim that the job did not start.
            Err(fault) => {
                let fault = Fault::new(ErrorCode::OutcomeUnknown, fault.message);
                reply.answer = Answer::refusal(id, plugin, &fault);
            }
        }
        reply
    }

    /// As [`call`](Self::call), but a verb that would wait for its job gives the job at once.
    pub async fn begin(&self, caller: &Caller, request: Request) -> Reply {
        // A cancel depends on no setting, and must not wait for one.
        let config = if request.verb == job::CANCEL {
            self.config.current()
        } else {
            self.pace.await_turn().await;
            // Secrets are among what is being read.
            os::environment::settled().await;
            self.config.settled().await
        };
        let mut trail = Trail::new(self.audit(), config.clone(), &caller.pairing, &request);
        self.try_call(caller, &request, config, &mut trail).await.unwrap_or_else(|fault| Reply {
            answer: Answer::refusal(request.id, request.plugin, &trail.refused(fault)),
            started: None,
        })
    }

    /// The verbs that a caller with no grants could call with some input.
    pub async fn verbs_for(&self, pairing: &PairingKey) -> Result<Vec<Arc<Verb>>, Fault> {
        let config = self.config.settled().await;
        let token = self.token_of(pairing)?;
        let may_call = |verb: &Verb, capability: Option<&str>| {
            capability.is_none_or(|it| config.policy.check(it).is_ok())
                && token.as_ref().is_none_or(|token| {
                    token::check(token, verb, verb.mildest_replay(), capability).is_ok()
                })
        };
        let mut verbs = self.verbs.all();
        verbs.retain(|verb| match &verb.need {
            Need::Console | Need::Owner => false,
            Need::OwnJobs => may_call(verb, None),
            need => need.capabilities().iter().any(|it| may_call(verb, Some(it))),
        });
        Ok(verbs)
    }

    /// Runs a verb for the machine's owner, who needs no grant and is above the policy.
    pub async fn call_as_owner(&self, verb: &str, body: &[u8]) -> Result<Blob, Fault> {
        let found = self.verbs.get(verb)?;
        if verb == job::CANCEL || found.changes(found.replay) {
            self.audit().record(
                "request.allowed",
                json!({ "pairing": "owner", "verb": verb, "input": String::from_utf8_lossy(body) }),
            );
        }
        let config = self.config.settled().await;
        found.bind(body, self.context(config, Scope::default(), None))?.await
    }

    /// The checks on a capability alone, so that a door can refuse before it reads a body.
    pub async fn check(
        &self,
        caller: &Caller,
        plugin: &Id,
        revision: &str,
        capability: &str,
    ) -> Result<(), Fault> {
        let config = self.config.settled().await;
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
        Audit::of(self.journal.dir())
    }

    pub fn verbs(&self) -> &Registry {
        &self.verbs
    }

    pub fn extensions(&self) -> &Extensions {
        &self.extensions
    }

    pub fn runtimes(&self) -> &Inventory {
        &self.runtimes
    }

    pub fn offer(&self) -> Offer {
        let (mut offer, now) = (offer(&self.verbs, &self.config.current()), self.standing.now());
        (offer.draining, offer.upgrade) = (now.is_draining(), now.upgrade.map(Box::new));
        let allowed = self
            .runtimes
            .now()
            .into_iter()
            .filter(|it| offer.capabilities.contains(&exec_capability(&it.name)));
        (offer.runtimes, offer.detected_runtimes) = allowed.partition(|it| it.problem.is_none());
        offer
    }

    /// Counts the jobs, those that are passing through just now included.
    pub async fn load(&self) -> Result<Load, Fault> {
        let _admissions = self.admissions.lock().await;
        self.jobs.load().await
    }

    /// Gives the verbs that are taking effect some time to finish and be recorded.
    pub async fn finish(&self, patience: Duration) {
        self.effects.close();
        if tokio::time::timeout(patience, self.effects.wait()).await.is_err() {
            tracing::warn!("stopping in the middle of a verb, whose outcome will be unknown");
        }
    }

    async fn try_call(
        &self,
        caller: &Caller,
        request: &Request,
        config: Arc<Config>,
        trail: &mut Trail,
    ) -> Result<Reply, Fault> {
        let verb = self.verbs.get(&request.verb);
        let replay = verb.as_ref().map_or(Replay::Safe, |verb| verb.replay_of(&request.body));
        let admission_turn = match replay {
            Replay::Job => Some(self.admissions.clone().lock_owned().await),
            Replay::Safe | Replay::Receipt => None,
        };
        let (pairing, hashed) = (caller.pairing.clone(), request.clone());
        let claim = by_size(&request.body, move || claim(pairing, &hashed)).await;
        let request_turn = self.requests.lock(claim.key.clone()).await;

        let known = claim.clone();
        let (receipt, forgotten, grants) = self
            .journal
            .read(move |db| {
                Ok((
                    db.receipt(&known)?,
                    db.is_behind_horizon(&known)?,
                    db.grants(&known.key.pairing)?,
                ))
            })
            .await
            // Any other refusal would claim that an earlier copy of the request did not run.
            .map_err(|error| Fault::new(ErrorCode::OutcomeUnknown, describe(&error)))?;
        if let Some(receipt) = receipt {
            let answer = self.repeat(&claim.key, receipt, verb).await?;
            trail.replayed();
            return Ok(Reply { answer, started: None });
        }
        let verb = verb?;
        // The other doors make each id up, so their requests never come twice.
        let may_be_resent = matches!(caller.origin, Origin::Link { .. } | Origin::Schedule { .. });
        if replay != Replay::Safe && may_be_resent {
            checks::first_time(request, self.journal.id(), forgotten)?;
        }
        checks::understood(request, &self.verbs)?;
        let scope = scope(&claim.key);
        let mut context = self.context(config, scope.clone(), Some(claim.clone()));
        context.token = self.token_of(&caller.pairing)?;
        checks::authorize(caller, request, &verb, grants.as_ref(), &context).await?;
        if let Some(defer) = verb.defer {
            let Deferred { verb, body } = defer(&request.body)?;
            let (verb, mut later) = (self.verbs.get(&verb)?, request.clone());
            later.body = body;
            checks::authorize(caller, &later, &verb, grants.as_ref(), &context).await?;
            drop(verb.bind(&later.body, context.clone())?);
        }
        if verb.name != job::CANCEL && !matches!(caller.origin, Origin::Schedule { .. }) {
            self.rates.lock().await.admit(&context, tokio::time::Instant::now())?;
        }
        let signer = checks::restrict(caller, request, &verb, replay, &context.config).await?;
        context.signer.clone_from(&signer);
        if replay == Replay::Job {
            self.standing.check_takes_jobs(&caller.pairing)?;
        }

        let has_deadline =
            verb.name != job::CANCEL && (verb.changes(replay) || verb.is_destructive);
        let body = request.body.clone();
        let call = by_size(&request.body, move || verb.bind(&body, context)).await?;
        if has_deadline {
            checks::in_time(request, &caller.origin, replay)?;
        }
        trail.allowed(signer);
        let call = trail.follow(call);
        let body = match replay {
            Replay::Safe => call.await?,
            Replay::Receipt if !may_be_resent => self.see_through(request, call, ()).await?,
            Replay::Receipt => {
                self.see_through(
                    request,
                    with_receipt(self.journal.clone(), claim, call),
                    request_turn,
                )
                .await?
            }
            Replay::Job => {
                self.see_through(request, in_turn(call, admission_turn), request_turn).await?
            }
        };
        let mut reply = Reply {
            answer: Answer::new(request.id.clone(), request.plugin.clone(), body),
            started: None,
        };
        if replay == Replay::Job {
            reply.started = self.jobs.find(scope, request.id.clone()).await.ok().flatten();
            // If its stream cannot start unasked, this has the console ask for it.
            reply.answer.replayed = reply.started.is_none();
        }
        Ok(reply)
    }

    /// The token that a pairing stands for, as it is now.
    fn token_of(&self, pairing: &PairingKey) -> Result<Option<Arc<Token>>, Fault> {
        let tokens = Tokens::of(self.journal.dir());
        pairing.token_id().map(|id| tokens.require(id).map(Arc::new)).transpose()
    }

    fn context(&self, config: Arc<Config>, scope: Scope, claim: Option<Claim>) -> Context {
        Context {
            config,
            state: self.journal.dir().to_owned(),
            journal: self.journal.clone(),
            jobs: self.jobs.clone(),
            standing: self.standing.clone(),
            runtimes: self.runtimes.clone(),
            extensions: self.extensions.clone(),
            scope,
            claim,
            token: None,
            signer: None,
        }
    }

    /// Runs a verb to its end even if the caller leaves, and holds its turns until then.
    async fn see_through(
        &self,
        request: &Request,
        call: impl Future<Output = Result<Blob, Fault>> + Send + 'static,
        turns: impl Send + 'static,
    ) -> Result<Blob, Fault> {
        let slots = u32::try_from(1 + request.body.len() / BYTES_PER_SLOT).unwrap_or(u32::MAX);
        let slot = self.effect_slots.clone().try_acquire_many_owned(slots);
        let slot = slot.map_err(|_| {
            Fault::new(ErrorCode::Busy, "too many verbs are running; try again later")
        })?;
        let task = self.effects.spawn(async move {
            let _held = (slot, turns);
            call.await
        });
        task.await.unwrap_or_else(|_| Err(cut_off()))
    }
}

/// Runs a call that admits a job, and gives its turn up if that takes long.
async fn in_turn(mut call: Call, turn: Option<OwnedMutexGuard<()>>) -> Result<Blob, Fault> {
    if let Ok(result) = tokio::time::timeout(MAX_ADMISSION_TURN, &mut call).await {
        return result;
    }
    drop(turn);
    call.await
}

/// Does work on a body in place, or on another thread if the body is large.
async fn by_size<T: Send + 'static>(body: &[u8], work: impl FnOnce() -> T + Send + 'static) -> T {
    if body.len() > LARGE_BODY { blocking(work).await } else { work() }
}

/// A plugin sees the jobs that it started. The console itself sees all of its pairing's, and so
/// does every plugin of a legacy console.
fn scope(key: &ReceiptKey) -> Scope {
    let sees_all = key.plugin.as_str() == CONSOLE_PLUGIN || key.pairing.is_rest();
    Scope { pairing: Some(key.pairing.clone()), plugin: (!sees_all).then(|| key.plugin.clone()) }
}
