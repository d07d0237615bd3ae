//! Pairs machines by OAuth's device flow: a machine asks, a user decides, and the machine polls.

use std::{net::IpAddr, sync::Arc};

use ac_console_api::{Machine, PairingApproval, PairingRequest, Role};
use ac_console_store::{
    Db, Error, NewAuditEntry, PAIRED_PRIVATELY, PairingDecision, Result, Store, now,
};
use ac_os::token::TokenHash;
use ac_protocol::{
    ErrorCode,
    pairing::{DeviceRequest, OAuthErrorCode, RevokeRequest},
};
use derive_new::new;

use super::{
    auth::Caller, changes::Changes, codes::CodeLimits, machines::Machines, tokens::use_enrolment,
};

#[derive(new, Clone)]
pub struct Pairing {
    store: Store,
    changes: Arc<Changes>,
    machines: Arc<Machines>,
    limits: Arc<CodeLimits>,
    first_owner: TokenHash,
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
        if request.enrolment_token.is_none() {
            self.limits.admit_pairing_request(client).await?;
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
        self.limits.attempt(caller, find).await
    }

    /// A person's machine is private to them, unless they own the console and say otherwise.
    pub async fn approve(
        &self,
        caller: &Caller,
        code: String,
        approval: PairingApproval,
    ) -> Result<PairingRequest> {
        // Labels decide who has a role on a machine, and which jobs and secrets it gets.
        if approval.shared || !approval.labels.is_empty() {
            caller.require_everywhere(Role::Owner)?;
        }
        match caller.rights.person.clone().filter(|_| !approval.shared) {
            Some(person) => {
                self.decide(caller, code, PairingDecision::ApproveFor(person, approval)).await
            }
            None => self.decide(caller, code, PairingDecision::Approve(approval)).await,
        }
    }

    pub async fn deny(&self, caller: &Caller, code: String) -> Result<PairingRequest> {
        self.decide(caller, code, PairingDecision::Deny).await
    }

    async fn decide(
        &self,
        caller: &Caller,
        code: String,
        decision: PairingDecision,
    ) -> Result<PairingRequest> {
        let who = caller.name.clone();
        let what = match decision {
            PairingDecision::Approve(_) => "pairing.approved",
            PairingDecision::ApproveFor(..) => PAIRED_PRIVATELY,
            PairingDecision::Deny => "pairing.denied",
        };
        let decide = self.store.write(move |db| {
            let pairing = db.decide_pairing(&code, decision, now())?;
            let detail = format!("{}, asking from {}", pairing.name, pairing.address);
            db.add_audit_entry(NewAuditEntry::new(&who, what, &detail))?;
            Ok(pairing)
        });
        // The person of a machine that is replaced is notified.
        self.limits.attempt(caller, decide).await.inspect(|_| self.changes.access_changed())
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
}
