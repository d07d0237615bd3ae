//! The only way to a verb: receipts first, then the console's grants, then the machine's policy.

mod checks;

use std::{sync::Arc, time::Duration};

use ac_protocol::{
    Blob, CONSOLE_PLUGIN, ErrorCode, Fault, Grants, Id,
    frame::{Answer, JobLimits, Offer, Request},
    job::JobAnswer,
};
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, Semaphore};
use tokio_util::task::TaskTracker;

use crate::{
    config::{Config, ConfigFile, describe},
    jobs::{JobHandle, Jobs},
    journal::{Claim, Durability, Journal, JournalError, PairingKey, Receipt, ReceiptKey, Scope},
    os,
    verbs::{self, Call, Context, KeyedLocks, Registry, Replay},
};

/// Verbs with side effects outlive the connection that asked, so they have a limit of their own.
const MAX_VERBS_IN_EFFECT: usize = 128;

pub struct Gate {
    verbs: Registry,
    journal: Journal,
    jobs: Jobs,
    config: Arc<ConfigFile>,
    /// A resend waits here for the first copy, and then finds its receipt.
    requests: KeyedLocks<ReceiptKey>,
    /// Keeps jobs in the order that they arrived.
    admissions: Arc<Mutex<()>>,
    effect_slots: Arc<Semaphore>,
    effects: TaskTracker,
}

/// Who a request is from, once a door has authenticated it.
#[derive(Debug, Clone)]
pub struct Caller {
    pub pairing: PairingKey,
    /// What the caller calls this machine, for refusals.
    pub machine_name: String,
}

/// An answer, and the job that the request has just started.
pub struct Reply {
    pub answer: Answer,
    pub started: Option<JobHandle>,
}

impl Gate {
    pub fn new(journal: Journal, jobs: Jobs, config: Arc<ConfigFile>) -> Self {
        Self {
            verbs: Registry::built_in(),
            journal,
            jobs,
            config,
            requests: KeyedLocks::default(),
            admissions: Arc::default(),
            effect_slots: Arc::new(Semaphore::new(MAX_VERBS_IN_EFFECT)),
            effects: TaskTracker::new(),
        }
    }

    /// Answers a request. Dropping the future abandons a verb only if it has no side effects.
    pub async fn call(&self, caller: &Caller, request: Request) -> Reply {
        let refuse = |fault| Reply {
            answer: Answer::refusal(request.id.clone(), request.plugin.clone(), &fault),
            started: None,
        };
        self.try_call(caller, &request).await.unwrap_or_else(refuse)
    }

    /// Runs a verb for the machine's owner, who needs no grant and is above the policy.
    pub async fn call_as_owner(&self, verb: &str, body: &[u8]) -> Result<Blob, Fault> {
        let context = Context {
            config: self.config.current(),
            jobs: self.jobs.clone(),
            scope: Scope::default(),
            claim: None,
        };
        self.verbs.get(verb)?.bind(body, context)?.await
    }

    pub async fn grants_revision(
        &self,
        pairing: &PairingKey,
    ) -> Result<Option<String>, JournalError> {
        let pairing = pairing.clone();
        Ok(self.journal.read(move |db| db.grants(&pairing)).await?.map(|grants| grants.revision))
    }

    pub async fn replace_grants(
        &self,
        pairing: &PairingKey,
        grants: Grants,
    ) -> Result<(), JournalError> {
        let pairing = pairing.clone();
        self.journal.write(Durability::Synced, move |db| db.set_grants(&pairing, &grants)).await
    }

    pub fn offer(&self) -> Offer {
        offer(&self.verbs, &self.config.current())
    }

    /// Gives the verbs that are taking effect some time to finish and be recorded.
    pub async fn finish(&self, patience: Duration) {
        self.effects.close();
        if tokio::time::timeout(patience, self.effects.wait()).await.is_err() {
            tracing::warn!("stopping in the middle of a verb, whose outcome will be unknown");
        }
    }

    async fn try_call(&self, caller: &Caller, request: &Request) -> Result<Reply, Fault> {
        let verb = self.verbs.get(&request.verb);
        let replay = verb.as_ref().map_or(Replay::Safe, |verb| verb.replay);
        let admission_turn = match replay {
            Replay::Job => Some(self.admissions.clone().lock_owned().await),
            Replay::Safe | Replay::Receipt => None,
        };
        let claim = claim(caller, request);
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
            return Ok(Reply { answer: self.repeat(&claim.key, receipt).await?, started: None });
        }
        let verb = verb?;
        if replay != Replay::Safe {
            checks::first_time(request, self.journal.id(), forgotten)?;
        }
        checks::understood(request)?;
        let grants = checks::current(request, grants)?;
        let config = self.config.current();
        if let Some(capability) = verb.capability(&request.body)? {
            checks::granted(request, &grants, &capability, &caller.machine_name)?;
            config.policy.check(&capability)?;
        }

        let scope = scope(&claim.key);
        let context = Context {
            config,
            jobs: self.jobs.clone(),
            scope: scope.clone(),
            claim: Some(claim.clone()),
        };
        let call = verb.bind(&request.body, context)?;
        let body = match replay {
            Replay::Safe => call.await?,
            Replay::Receipt => {
                self.see_through(with_receipt(self.journal.clone(), claim, call), request_turn)
                    .await?
            }
            Replay::Job => self.see_through(call, (request_turn, admission_turn)).await?,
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

    /// Runs a verb to its end even if the caller leaves, and holds its turns until then.
    async fn see_through(
        &self,
        call: impl Future<Output = Result<Blob, Fault>> + Send + 'static,
        turns: impl Send + 'static,
    ) -> Result<Blob, Fault> {
        let slot = self.effect_slots.clone().try_acquire_owned();
        let slot = slot.map_err(|_| {
            Fault::new(ErrorCode::Busy, "too many verbs are running; try again later")
        })?;
        let task = self.effects.spawn(async move {
            let _held = (slot, turns);
            call.await
        });
        task.await.unwrap_or_else(|_| Err(cut_off()))
    }

    async fn repeat(&self, key: &ReceiptKey, receipt: Receipt) -> Result<Answer, Fault> {
        let (body, code) = match receipt {
            Receipt::Mismatch => {
                return Err(Fault::new(
                    ErrorCode::Conflict,
                    "this id was used for another request; choose a new one",
                ));
            }
            Receipt::CutOff => return Err(cut_off()),
            Receipt::Answered { body, code } => (body, code),
            Receipt::Job => {
                let found = self.jobs.get(scope(key), key.id.clone()).await;
                let job = found
                    .map_err(|fault| Fault::new(ErrorCode::OutcomeUnknown, fault.message))?
                    .job();
                (verbs::success(&JobAnswer::new(job))?, None)
            }
        };
        let mut answer = Answer::new(key.id.clone(), key.plugin.clone(), body);
        (answer.code, answer.replayed) = (code, true);
        Ok(answer)
    }
}

/// What a machine with these verbs and settings tells a console that it can do.
pub fn offer(verbs: &Registry, config: &Config) -> Offer {
    let mut offer = Offer::default();
    offer.capabilities = verbs.capabilities();
    offer.capabilities.retain(|capability| config.policy.check(capability).is_ok());
    offer.max_permission = Some(config.policy.ceiling());
    let jobs = &config.jobs;
    offer.limits =
        JobLimits::new(jobs.max_running.get(), jobs.max_queued, jobs.max_unacknowledged.as_u64());
    offer
}

/// Records that the verb begins, runs it, and records its answer.
async fn with_receipt(journal: Journal, claim: Claim, call: Call) -> Result<Blob, Fault> {
    let key = claim.key.clone();
    journal.write(Durability::Synced, move |db| db.begin(&claim, false)).await?;
    os::crash_point("verb-begun");
    let result = call.await;
    let (body, code) = match &result {
        Ok(body) => (body.clone(), None),
        Err(fault) => (fault.to_body(), Some(fault.code.clone())),
    };
    if let Err(error) = journal
        .write(Durability::Synced, move |db| db.store_answer(&key, &body, code.as_ref()))
        .await
    {
        tracing::warn!(
            "cannot record an answer, so a resend will get `outcome_unknown`: {}",
            describe(&error)
        );
    }
    result
}

fn claim(caller: &Caller, request: &Request) -> Claim {
    let digest = Sha256::new()
        .chain_update(&request.verb)
        .chain_update([0])
        .chain_update(&*request.body)
        .finalize();
    let key = ReceiptKey {
        pairing: caller.pairing.clone(),
        plugin: request.plugin.clone(),
        id: request.id.clone(),
    };
    Claim { key, digest: Some(digest.into()), issued_at: request.issued_at }
}

/// A plugin sees the jobs that it started; the console itself sees all of its pairing's.
fn scope(key: &ReceiptKey) -> Scope {
    let plugin: Option<Id> = (key.plugin.as_str() != CONSOLE_PLUGIN).then(|| key.plugin.clone());
    Scope { pairing: Some(key.pairing.clone()), plugin }
}

fn cut_off() -> Fault {
    let message =
        "this request was cut off midway, so its outcome is unknown; it will not be run again";
    Fault::new(ErrorCode::OutcomeUnknown, message)
}
