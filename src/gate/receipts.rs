//! Recording that a request has taken effect, and answering its resends from that record.

use std::sync::Arc;

use ac_protocol::{
    Blob, ErrorCode, Fault,
    frame::{Answer, Request},
};
use sha2::{Digest, Sha256};

use super::{Gate, scope};
use crate::{
    config::describe,
    journal::{Claim, Durability, Journal, PairingKey, Receipt, ReceiptKey},
    os,
    verbs::{Call, Verb},
};

impl Gate {
    pub(super) async fn repeat(
        &self,
        key: &ReceiptKey,
        receipt: Receipt,
        verb: Result<Arc<Verb>, Fault>,
    ) -> Result<Answer, Fault> {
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
                ((verb.map_err(|_| cut_off())?.restate)(job)?, None)
            }
        };
        let mut answer = Answer::new(key.id.clone(), key.plugin.clone(), body);
        (answer.code, answer.replayed) = (code, true);
        Ok(answer)
    }
}

/// Records that the verb begins, runs it, and records its answer.
pub async fn with_receipt(journal: Journal, claim: Claim, call: Call) -> Result<Blob, Fault> {
    let key = claim.key.clone();
    journal.write(Durability::Synced, move |db| db.begin(&claim, false)).await?;
    os::crash_point("verb-begun");
    let result = call.await;
    os::crash_point("verb-done");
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

pub fn claim(pairing: PairingKey, request: &Request) -> Claim {
    let digest = Sha256::new()
        .chain_update(&request.verb)
        .chain_update([0])
        .chain_update(&*request.body)
        .finalize();
    let key = ReceiptKey { pairing, plugin: request.plugin.clone(), id: request.id.clone() };
    // A console could date a signed request anew, to run it again once its receipt has aged out.
    let issued_at = request.signature.as_ref().map_or(request.issued_at, |it| it.signed_at);
    Claim { key, digest: Some(digest.into()), issued_at }
}

pub fn cut_off() -> Fault {
    let message =
        "this request was cut off midway, so its outcome is unknown; it will not be run again";
    Fault::new(ErrorCode::OutcomeUnknown, message)
}
