//! The steps of one request: deduplicate it, authorize it, run its verb, and admit its job.

use std::{sync::Arc, time::Duration};

use ac_config::Config;
use ac_core_verbs::{Context, Verb};
use ac_jobs::{Admission, JobHandle};
use ac_journal::{
    IdempotencyKey, IdempotencyRecord, Principal, RequestIdentity, Scope, StoredGrants,
};
use ac_os::{blocking, describe};
use ac_protocol::{
    Blob, ErrorCode, Fault, Id,
    frame::{Answer, Request},
    job,
};
use ac_verb::{Call, Deferred, Idempotency, Input, JobReply, NewJob, Outcome};
use futures_util::future::OptionFuture;
use tokio::sync::{OwnedMutexGuard, oneshot};
use tracing::Instrument;

use crate::{
    Caller, Dispatcher,
    audit::RequestAudit,
    checks,
    idempotency::{identity, outcome_unknown, run_recorded},
    rules::{Execution, Rules, scope},
};

/// A verb with side effects takes a further slot for each of these in its input, which it keeps in memory.
const BYTES_PER_SLOT: usize = 2 << 20;
/// Hashing or parsing more than this on the runtime's thread would delay heartbeats and streams.
const LARGE_BODY: usize = 1 << 20;
/// A job that takes longer to plan, as in a repository where git hangs, lets later ones overtake it.
const ADMISSION_ORDER_TIMEOUT: Duration = Duration::from_secs(1);

/// An answer, and the job that the request has just started.
pub struct Reply {
    pub answer: Answer,
    /// Its events are to follow the answer. A job that is given here is never announced as well.
    pub started: Option<JobHandle>,
}

/// What the journal knows about a request before it runs.
struct History {
    record: Option<IdempotencyRecord>,
    /// The request is older than the oldest record that is kept.
    may_be_pruned: bool,
    grants: Option<StoredGrants>,
}

impl Dispatcher {
    /// Answers a request. Dropping the future abandons a verb only if it has no side effects.
    pub async fn call(&self, caller: &Caller, request: Request) -> Reply {
        let verb = self.verbs().get(&request.verb);
        let wants_summary = verb.is_ok_and(|verb| matches!(verb.job_reply, JobReply::Summary));
        let Reply { mut answer, started } = self.begin(caller, request).await;
        if !wants_summary || answer.code.is_some() {
            return Reply { answer, started };
        }
        match self.summarize(&caller.pairing, &answer.id, started).await {
            Ok(body) => answer.body = body,
            // Any other refusal would claim that the job did not start.
            Err(fault) => {
                let fault = Fault::new(ErrorCode::OutcomeUnknown, fault.message);
                answer = Answer::refusal(answer.id, answer.plugin, &fault);
            }
        }
        Reply { answer, started: None }
    }

    /// As [`call`](Self::call), but a verb that would wait for its job answers with the job at once.
    pub async fn begin(&self, caller: &Caller, request: Request) -> Reply {
        let span = tracing::info_span!("request", id = %request.id);
        async {
            tracing::debug!(verb = format!("{:.128}", request.verb), pairing = %caller.pairing, "received");
            let config = self.config_for(&request).await;
            let mut request_audit = RequestAudit::new(self.audit(), config.clone(), &caller.pairing, &request);
            let reply = self.try_call(caller, &request, config, &mut request_audit).await;
            let reply = reply.unwrap_or_else(|fault| Reply {
                answer: Answer::refusal(request.id, request.plugin, &request_audit.refused(fault)),
                started: None,
            });
            tracing::debug!(error = ?reply.answer.code, replayed = reply.answer.replayed, "answered");
            reply
        }
        .instrument(span)
        .await
    }

    /// Waits until a request that is under way has been answered, or has admitted its job.
    pub async fn wait_for_request(&self, key: IdempotencyKey) {
        drop(self.requests.lock(key).await);
    }

    /// Gives the one version of the settings that a request is served under.
    pub(crate) async fn config_for(&self, request: &Request) -> Arc<Config> {
        // A cancel depends on no setting, and must not wait for one.
        if request.verb == job::CANCEL {
            return self.parts.config.current();
        }
        self.throttle.wait().await;
        // The login environment can hold secrets, which must be known before anything is masked.
        ac_os::environment::wait_until_loaded().await;
        self.parts.config.settled().await
    }

    async fn try_call(
        &self,
        caller: &Caller,
        request: &Request,
        config: Arc<Config>,
        request_audit: &mut RequestAudit,
    ) -> Result<Reply, Fault> {
        let verb = self.verbs().get(&request.verb);
        let idempotency =
            verb.as_ref().map_or(Idempotency::Safe, |verb| verb.idempotency_of(&request.body));
        let admission_lock =
            (idempotency == Idempotency::Job).then(|| self.admissions.clone().lock_owned());
        let admission_lock = OptionFuture::from(admission_lock).await;
        let pairing = caller.pairing.clone();
        let hashed = request.clone();
        let identity = offload_if_large(&request.body, move || identity(pairing, &hashed)).await;
        let request_lock = self.requests.lock(identity.key.clone()).await;

        let history = self.history(identity.clone()).await?;
        if let Some(record) = history.record {
            let answer = self.repeat(&identity.key, record, verb).await?;
            request_audit.replayed();
            return Ok(Reply { answer, started: None });
        }
        let verb = verb?;
        let rules = Rules::new(&verb, idempotency, &caller.origin);
        if rules.must_be_new {
            checks::check_not_replayed(request, self.parts.journal.id(), history.may_be_pruned)?;
        }
        checks::check_features(request, self.verbs())?;

        let mut context = self.context(config, scope(&identity.key), Some(identity.clone()));
        context.request.token = self.token_of(&caller.pairing)?;
        let input =
            self.authorize(caller, request, &verb, history.grants.as_ref(), &context).await?;
        if rules.is_rate_limited {
            self.rates.lock().await.admit(&context, tokio::time::Instant::now())?;
        }
        checks::check_read_only(&verb, idempotency, &context.config)?;
        let signer =
            checks::check_signature(caller, request, &verb, idempotency, &context.config).await?;
        context.request.signer.clone_from(&signer);
        if idempotency == Idempotency::Job {
            self.parts.maintenance.check_takes_jobs(&caller.pairing)?;
        }
        let call = offload_if_large(&request.body, move || input.bind(context)).await?;
        if rules.has_deadline {
            checks::check_deadline(request, &caller.origin, idempotency)?;
        }
        request_audit.allowed(signer);

        let request_audit = request_audit.clone();
        let mut started = None;
        let body = match rules.execution {
            Execution::Inline => answer_of(call, request_audit).await?,
            Execution::Detached => {
                self.run_detached(request, answer_of(call, request_audit), ()).await?
            }
            Execution::Recorded => {
                let run = run_recorded(
                    self.parts.journal.clone(),
                    identity,
                    answer_of(call, request_audit),
                );
                self.run_detached(request, run, request_lock).await?
            }
            Execution::Job { is_announced } => {
                let start = JobStart {
                    identity,
                    call,
                    reply: verb.job_reply,
                    request_audit,
                    admission_lock,
                };
                let (body, job) =
                    self.start_job(request, start, is_announced, request_lock).await?;
                started = Some(job);
                body
            }
        };
        Ok(Reply { answer: Answer::new(request.id.clone(), request.plugin.clone(), body), started })
    }

    async fn history(&self, identity: RequestIdentity) -> Result<History, Fault> {
        let history = self.parts.journal.read(move |db| {
            Ok(History {
                record: db.idempotency_record(&identity)?,
                may_be_pruned: db.may_be_pruned(&identity)?,
                grants: db.grants(&identity.key.pairing)?,
            })
        });
        // Any other refusal would claim that an earlier copy of the request did not run.
        history.await.map_err(|error| Fault::new(ErrorCode::OutcomeUnknown, describe(&error)))
    }

    /// Authorizes a request, and any request that it will make later, as a schedule does.
    async fn authorize(
        &self,
        caller: &Caller,
        request: &Request,
        verb: &Arc<Verb>,
        grants: Option<&StoredGrants>,
        context: &Context,
    ) -> Result<Input<Context>, Fault> {
        let input = checks::authorize(caller, request, verb, grants, context).await?;
        if let Some(defer) = verb.defer {
            let Deferred { verb, body } = defer(&request.body)?;
            let verb = self.verbs().get(&verb)?;
            let mut later = request.clone();
            later.body = body;
            let later = checks::authorize(caller, &later, &verb, grants, context).await?;
            drop(later.bind(context.clone())?);
        }
        Ok(input)
    }

    /// Plans and admits a job. The console learns of it in one way: from the answer, or, if no
    /// answer will bring its events, from an announcement.
    async fn start_job(
        &self,
        request: &Request,
        start: JobStart,
        is_announced: bool,
        request_lock: OwnedMutexGuard<()>,
    ) -> Result<(Blob, JobHandle), Fault> {
        let jobs = self.parts.jobs.clone();
        let announcements = jobs.announcements().clone();
        let key = start.identity.key.clone();
        let (to_caller, job) = oneshot::channel();
        let run = async move {
            let (body, job) = start.run(&jobs).await?;
            let caller_left = to_caller.send(job).is_err();
            if is_announced || caller_left {
                // While no console is connected, nobody listens.
                let _ = announcements.send((key.pairing, key.id));
            }
            Ok(body)
        };
        let body = self.run_detached(request, run, request_lock).await?;
        Ok((body, job.await.map_err(|_| outcome_unknown())?))
    }

    /// Waits for a job's summary. A resent request has started nothing, so its job is looked up.
    async fn summarize(
        &self,
        pairing: &Principal,
        id: &Id,
        started: Option<JobHandle>,
    ) -> Result<Blob, Fault> {
        let job = match started {
            Some(job) => job,
            None => self.parts.jobs.get(Scope::of(pairing), id.clone()).await?,
        };
        ac_verb::success(&ac_core_verbs::summarize(job).await?)
    }

    /// Runs a verb to its end even if the caller leaves, and holds `locks` until then.
    async fn run_detached(
        &self,
        request: &Request,
        call: impl Future<Output = Result<Blob, Fault>> + Send + 'static,
        locks: impl Send + 'static,
    ) -> Result<Blob, Fault> {
        let slots = u32::try_from(1 + request.body.len() / BYTES_PER_SLOT).unwrap_or(u32::MAX);
        let slot = self.detached_slots.clone().try_acquire_many_owned(slots);
        let slot = slot.map_err(|_| {
            Fault::new(ErrorCode::Busy, "too many verbs are running; try again later")
        })?;
        let run = async move {
            let _held = (slot, locks);
            call.await
        };
        self.detached.spawn(run.in_current_span()).await.unwrap_or_else(|_| Err(outcome_unknown()))
    }
}

/// An authorized request for a job.
struct JobStart {
    identity: RequestIdentity,
    call: Call,
    reply: JobReply,
    request_audit: RequestAudit,
    /// Keeps jobs in the order that they arrived.
    admission_lock: Option<OwnedMutexGuard<()>>,
}

impl JobStart {
    async fn run(self, jobs: &ac_jobs::Jobs) -> Result<(Blob, JobHandle), Fault> {
        let Self { identity, call, reply, request_audit, admission_lock } = self;
        let mut admitting = std::pin::pin!(async {
            let Outcome::Job(job) = call.await? else { return Err(wrong_outcome()) };
            let NewJob { plan, label, repo, warnings } = *job;
            jobs.admit(Admission { identity, plan, label, repo, warnings }).await
        });
        let in_order = tokio::time::timeout(ADMISSION_ORDER_TIMEOUT, &mut admitting).await;
        drop(admission_lock);
        let admitted = match in_order {
            Ok(admitted) => admitted,
            Err(_) => admitting.await,
        };
        let job = admitted.map_err(|fault| request_audit.failed(fault))?;
        Ok((request_audit.finished(reply.first_answer(job.job()))?, job))
    }
}

/// Runs a verb that starts no job, and masks its answer before anything can store it.
async fn answer_of(call: Call, request_audit: RequestAudit) -> Result<Blob, Fault> {
    request_audit.finished(call.await.and_then(body_of))
}

pub fn body_of(outcome: Outcome) -> Result<Blob, Fault> {
    match outcome {
        Outcome::Answer(body) => Ok(body),
        Outcome::Job(_) => Err(wrong_outcome()),
    }
}

fn wrong_outcome() -> Fault {
    Fault::new(ErrorCode::Internal, "the verb's result does not match its declaration")
}

/// Does work on a body right here, or on another thread if the body is large.
pub async fn offload_if_large<T: Send + 'static>(
    body: &[u8],
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if body.len() > LARGE_BODY { blocking(work).await } else { work() }
}
