//! Pairs machines by OAuth's device flow: a machine asks, an owner decides, and the machine polls.

use std::{net::IpAddr, sync::Arc};

use ac_console_api::{Machine, PairingRequest};
use ac_console_store::{Db, Error, NewAuditEntry, PairingDecision, Result, Store, now};
use ac_os::token::TokenHash;
use ac_protocol::{
    ErrorCode,
    pairing::{DeviceRequest, OAuthErrorCode, RevokeRequest},
};
use ac_rate_limit::{KeyedLimiter, Limit};
use derive_new::new;
use tokio::time::Instant;

use super::{auth::Caller, machines::Machines, tokens::use_enrolment};

const PAIRING_REQUESTS_PER_MINUTE: u32 = 20;
const WRONG_CODES_PER_MINUTE: u32 = 10;

#[derive(new)]
pub struct Pairing {
    store: Store,
    machines: Arc<Machines>,
    first_owner: TokenHash,
    #[new(value = "KeyedLimiter::new(Limit::per_minute(PAIRING_REQUESTS_PER_MINUTE))")]
    requests: KeyedLimiter<IpAddr>,
    /// By the hash of the caller's token.
    #[new(value = "KeyedLimiter::new(Limit::per_minute(WRONG_CODES_PER_MINUTE))")]
    wrong_codes: KeyedLimiter<TokenHash>,
}

/// The codes of a new pairing request.
pub struct PairingCodes {
    /// The machine polls with this one.
    pub device_code: String,
    /// A person approves with this one.
    pub user_code: String,
}

impl Pairing {
    /// Stores a machine's pairing request. Returns `None` if its enrolment token is not valid.
    pub async fn start(
        &self,
        client: IpAddr,
        request: DeviceRequest,
    ) -> Result<Option<PairingCodes>> {
        // Enrolments have no limit: their token cannot be guessed, a wrong one stores nothing, and
        // a whole fleet may enrol from behind one address.
        if request.enrolment_token.is_none() && !self.requests.admit(client, Instant::now()) {
            let message = "too many pairing requests from this address; wait a minute";
            return Err(Error::refused(ErrorCode::Busy, message));
        }
        let first_owner = self.first_owner;
        let add = move |db: Db| {
            let decision = match &request.enrolment_token {
                Some(token) => match use_enrolment(db, first_owner, token, &request.name)? {
                    Some(approval) => Some(PairingDecision::Approve(approval)),
                    None => return Ok(None),
                },
                None => None,
            };
            let previous = match &request.previous_token {
                Some(token) => db.machine_with_credential(token, request.journal.as_ref())?,
                None => None,
            };
            let mut pairing = PairingRequest {
                user_code: String::new(),
                name: request.name.trim().to_owned(),
                os: request.os,
                address: client.to_string(),
                capabilities: request.scope.split_whitespace().map(str::to_owned).collect(),
                max_permission: request.max_permission,
                previous,
                expires_at: 0,
            };
            let device_code = db.add_pairing_request(&mut pairing, decision, now())?;
            Ok(Some(PairingCodes { device_code, user_code: pairing.user_code }))
        };
        self.store.write(add).await
    }

    /// Finds the undecided request that has a user code.
    pub async fn find(&self, caller: &Caller, code: String) -> Result<PairingRequest> {
        let find = self.store.read(move |db| db.pairing_request(&code, now()));
        self.limit_wrong_codes(caller, find).await
    }

    pub async fn decide(
        &self,
        caller: &Caller,
        code: String,
        decision: PairingDecision,
    ) -> Result<PairingRequest> {
        let who = caller.name.clone();
        let what = match decision {
            PairingDecision::Approve(_) => "pairing.approved",
            PairingDecision::Deny => "pairing.denied",
        };
        let decide = self.store.write(move |db| {
            let pairing = db.decide_pairing(&code, decision, now())?;
            let detail = format!("{}, asking from {}", pairing.name, pairing.address);
            db.add_audit_entry(NewAuditEntry::new(&who, what, &detail))?;
            Ok(pairing)
        });
        self.limit_wrong_codes(caller, decide).await
    }

    /// Answers one poll. An approved request yields its machine and a new credential, once.
    pub async fn poll(
        &self,
        device_code: String,
    ) -> Result<Result<(Machine, String), OAuthErrorCode>> {
        self.store.write(move |db| db.poll_pairing(&device_code, now())).await
    }

    /// Revokes a credential at its machine's own request. An unknown or revoked one is ignored.
    pub async fn unpair(&self, RevokeRequest { token, leave, .. }: RevokeRequest) -> Result<()> {
        let find = move |db: Db| {
            let credential = db.credential(&token)?.filter(|credential| !credential.revoked);
            match credential {
                Some(it) if leave && db.awaits_answer_of(&it.machine)? => Err(Error::refused(
                    ErrorCode::Busy,
                    "the console awaits an answer from the machine",
                )),
                _ => Ok(credential),
            }
        };
        let Some(credential) = self.store.read(find).await? else { return Ok(()) };
        let (who, key) = ("(the machine)", credential.machine.to_string());
        let machine = self.machines.revoke(who.into(), key.clone(), credential.seq).await?;
        if leave && machine.revoked {
            self.machines.forget(who.into(), key).await?;
        }
        Ok(())
    }

    /// Counts the attempt before it is made, so that parallel guesses cannot pass the limit.
    async fn limit_wrong_codes<T>(
        &self,
        caller: &Caller,
        attempt: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if !self.wrong_codes.admit(caller.token, Instant::now()) {
            return Err(Error::refused(ErrorCode::Busy, "too many wrong codes; wait a minute"));
        }
        let found = attempt.await?;
        self.wrong_codes.refund(&caller.token);
        Ok(found)
    }
}
