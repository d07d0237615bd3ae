//! Records that a request has run, and answers its resends from that record.

use std::sync::Arc;

use ac_core_verbs::Verb;
use ac_journal::{
    Durability, IdempotencyKey, IdempotencyRecord, Journal, Principal, RequestIdentity,
};
use ac_os::describe;
use ac_protocol::{
    Blob, ErrorCode, Fault,
    frame::{Answer, Request},
};
use sha2::{Digest, Sha256};

use crate::{Dispatcher, rules::scope};

impl Dispatcher {
    pub(super) async fn repeat(
        &self,
        key: &IdempotencyKey,
        record: IdempotencyRecord,
        verb: Result<Arc<Verb>, Fault>,
    ) -> Result<Answer, Fault> {
        let (body, code) = match record {
            IdempotencyRecord::Mismatch => {
                return Err(Fault::new(
                    ErrorCode::Conflict,
                    "this id was used for another request; choose a new one",
                ));
            }
            IdempotencyRecord::CutOff => return Err(outcome_unknown()),
            IdempotencyRecord::Answered { body, code } => (body, code),
            IdempotencyRecord::Job => {
                let found = self.parts.jobs.get(scope(key), key.id.clone()).await;
                let job = found
                    .map_err(|fault| Fault::new(ErrorCode::OutcomeUnknown, fault.message))?
                    .job();
                (verb.map_err(|_| outcome_unknown())?.job_reply.first_answer(job)?, None)
            }
        };
        let mut answer = Answer::new(key.id.clone(), key.plugin.clone(), body);
        answer.code = code;
        answer.replayed = true;
        Ok(answer)
    }
}

/// Records that the verb begins, runs it, and records its answer.
pub async fn run_recorded(
    journal: Journal,
    identity: RequestIdentity,
    call: impl Future<Output = Result<Blob, Fault>>,
) -> Result<Blob, Fault> {
    let key = identity.key.clone();
    journal.write(Durability::Synced, move |db| db.begin(&identity, false)).await?;
    ac_os::crash_point("verb-begun");
    let result = call.await;
    ac_os::crash_point("verb-done");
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

pub fn identity(pairing: Principal, request: &Request) -> RequestIdentity {
    let digest = Sha256::new()
        .chain_update(&request.verb)
        .chain_update([0])
        .chain_update(&*request.body)
        .finalize();
    let key = IdempotencyKey { pairing, plugin: request.plugin.clone(), id: request.id.clone() };
    // A console could date a signed request anew, to run it again once its record has been pruned.
    let issued_at = request.signature.as_ref().map_or(request.issued_at, |it| it.signed_at);
    RequestIdentity { key, digest: Some(digest.into()), issued_at }
}

pub fn outcome_unknown() -> Fault {
    let message =
        "this request was cut off midway, so its outcome is unknown; it will not be run again";
    Fault::new(ErrorCode::OutcomeUnknown, message)
}
