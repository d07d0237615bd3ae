//! Pairing requests, which the database calls `applications`, from their start to their credential.

use std::time::Duration;

use ac_console_api::{GrantChange, Machine, MachineChange, PairingApproval, PairingRequest, Role};
use ac_os::token::TokenHash;
use ac_protocol::{ErrorCode, Id, Timestamp, pairing::OAuthErrorCode};
use serde::{Deserialize, Serialize};
use serde_json::to_string;

use super::{Db, NewAuditEntry, Row, json, machines::capability_name, validate_labels};
use crate::{Error, Result, after};

pub const CODE_LIFETIME: Duration = Duration::from_secs(600);
pub const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Anyone can ask to be paired, so the number of undecided requests is limited.
const MAX_PENDING_PAIRINGS: u32 = 1000;
/// RFC 8628's alphabet: no vowels, so no words, and no digits to mistake for letters.
const CODE_ALPHABET: &[u8; 20] = b"BCDFGHJKLMNPQRSTVWXZ";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PairingDecision {
    Approve(PairingApproval),
    /// A new machine is to be private to this person.
    ApproveFor(String, PairingApproval),
    Deny,
}

impl Db<'_> {
    /// Stores a pairing request, sets its user code and its expiry, and returns its device code.
    pub fn add_pairing_request(
        self,
        pairing: &mut PairingRequest,
        decision: Option<PairingDecision>,
        now: Timestamp,
    ) -> Result<String> {
        self.execute("DELETE FROM applications WHERE expires_at <= ?", [now])?;
        if decision.is_none()
            && self.count("SELECT count(*) FROM applications WHERE decision IS NULL", [])?
                >= MAX_PENDING_PAIRINGS
        {
            return Err(Error::refused(
                ErrorCode::Busy,
                "too many machines await approval; try again in ten minutes",
            ));
        }
        pairing.user_code = new_user_code();
        pairing.expires_at = after(now, CODE_LIFETIME);
        let device_code = ac_os::token::generate("acd");
        let decision = decision.as_ref().map(to_string).transpose()?;
        let row = (
            TokenHash::of(&device_code).0,
            normalize_code(&pairing.user_code),
            to_string(pairing)?,
            decision,
            pairing.expires_at,
        );
        self.execute("INSERT INTO applications VALUES (?, ?, ?, ?, ?, NULL)", row)
            .map(|_| device_code)
    }

    /// Finds the undecided request with this user code, ignoring case and punctuation.
    pub fn pairing_request(self, typed: &str, now: Timestamp) -> Result<PairingRequest> {
        let sql = "SELECT applicant FROM applications WHERE user_code = ? AND decision IS NULL AND expires_at > ?";
        let found = self.first(sql, (normalize_code(typed), now), |row| json(row, 0))?;
        // A machine that the caller may not replace is paired as a new one.
        let may_replace = |id: &Id| self.needing(Role::Owner).machine(id.as_str()).is_ok();
        let as_seen =
            |it: PairingRequest| PairingRequest { previous: it.previous.filter(may_replace), ..it };
        found.map(as_seen).ok_or_else(|| {
            let message = "that code is wrong, used or older than ten minutes; run `ac-agent pair` again for a new one";
            Error::refused(ErrorCode::NotFound, message)
        })
    }

    pub fn decide_pairing(
        self,
        typed: &str,
        mut decision: PairingDecision,
        now: Timestamp,
    ) -> Result<PairingRequest> {
        let pairing = self.pairing_request(typed, now)?;
        if let PairingDecision::Approve(approval) | PairingDecision::ApproveFor(_, approval) =
            &mut decision
        {
            *approval = self.validate_approval(approval.clone())?;
            approval.as_new |= pairing.previous.is_none();
        }
        self.execute(
            "UPDATE applications SET decision = ? WHERE user_code = ?",
            (to_string(&decision)?, normalize_code(typed)),
        )?;
        Ok(pairing)
    }

    /// Validates an approval now, so that it cannot fail when the machine polls. The machine to
    /// replace is resolved to its id.
    pub fn validate_approval(self, mut approval: PairingApproval) -> Result<PairingApproval> {
        for capability in approval.grant.iter().flatten() {
            capability_name(capability)?;
        }
        approval.labels = validate_labels(&approval.labels)?;
        if let Some(key) = &mut approval.replace {
            let machine = self.needing(Role::Owner).listed_machine(key)?;
            // The new machine gets the labels, and with them other people's jobs and secrets.
            let is_own =
                machine.sharing.paired_by.as_deref().is_some_and(|it| self.in_person() == Some(it));
            if !is_own && self.console_role() != Some(Role::Owner) {
                let message = format!("only an owner of the console can replace {}", machine.name);
                return Err(Error::refused(ErrorCode::NotGranted, message));
            }
            if let Some(by) =
                self.requester.filter(|_| !is_own && machine.sharing.paired_by.is_some())
            {
                self.add_audit_entry(
                    NewAuditEntry::new(&by.name, "machine.replaced", "").machine(&machine.id),
                )?;
                self.notify_person_of(&machine, "machine.replaced", &by.name)?;
            }
            *key = machine.id.to_string();
        }
        Ok(approval)
    }

    /// Answers one poll. An approved request yields its machine and a new credential, once.
    pub fn poll_pairing(
        self,
        device_code: &str,
        now: Timestamp,
    ) -> Result<Result<(Machine, String), OAuthErrorCode>> {
        let hash = TokenHash::of(device_code).0;
        let sql = "SELECT applicant, decision, polled_at FROM applications WHERE device_hash = ?";
        let read = |row: &Row| {
            Ok((json::<PairingRequest>(row, 0)?, json(row, 1)?, row.get::<Option<Timestamp>>(2)?))
        };
        let Some((pairing, decision, polled_at)) = self.first(sql, [hash], read)? else {
            return Ok(Err(OAuthErrorCode::InvalidGrant));
        };
        if now >= pairing.expires_at {
            return Ok(Err(OAuthErrorCode::ExpiredToken));
        }
        let Some(decision) = decision else {
            // Half the interval, since the network can bunch honest polls together.
            if polled_at.is_some_and(|at| now < after(at, POLL_INTERVAL / 2)) {
                return Ok(Err(OAuthErrorCode::SlowDown));
            }
            self.execute(
                "UPDATE applications SET polled_at = ? WHERE device_hash = ?",
                (now, hash),
            )?;
            return Ok(Err(OAuthErrorCode::AuthorizationPending));
        };
        self.execute("DELETE FROM applications WHERE device_hash = ?", [hash])?;
        match decision {
            PairingDecision::Approve(approval) => {
                self.complete_pairing(pairing, approval, None, now).map(Ok)
            }
            PairingDecision::ApproveFor(person, approval) => {
                self.complete_pairing(pairing, approval, Some(&person), now).map(Ok)
            }
            PairingDecision::Deny => Ok(Err(OAuthErrorCode::AccessDenied)),
        }
    }

    /// Adds or replaces the machine, and issues its credential. Older credentials keep working
    /// until the new one first connects.
    fn complete_pairing(
        self,
        pairing: PairingRequest,
        approval: PairingApproval,
        private_to: Option<&str>,
        now: Timestamp,
    ) -> Result<(Machine, String)> {
        let previous = pairing.previous.filter(|_| !approval.as_new).map(|id| id.to_string());
        let replaced = approval.replace.or(previous).map(|key| self.machine(&key)).transpose()?;
        let Machine { id, mut profile, .. } = match replaced.filter(|it| !it.forgotten) {
            Some(machine) => machine,
            None => match private_to {
                Some(person) => self.add_private_machine(&pairing.name, person, now)?,
                None => self.add_machine(&pairing.name, now)?,
            },
        };
        // A capability that a replaced machine already offered keeps its earlier decision.
        let undecided = |it: &&String| {
            !profile.offer.capabilities.contains(it) && !approval.withhold.contains(it)
        };
        let offered =
            pairing.capabilities.iter().filter(undecided).filter(|it| capability_name(it).is_ok());
        let add = approval.grant.clone().unwrap_or_else(|| offered.cloned().collect());
        profile.os = pairing.os;
        profile.offer.capabilities = pairing.capabilities;
        profile.offer.max_permission = pairing.max_permission;
        self.set_profile(&id, &profile)?;
        self.change_machine(
            id.as_str(),
            &MachineChange { add_labels: approval.labels, ..MachineChange::default() },
        )?;
        let token = self.add_credential(&id)?;
        let remove =
            approval.withhold.into_iter().filter(|it| capability_name(it).is_ok()).collect();
        Ok((self.change_grants(id.as_str(), GrantChange { plugin: None, add, remove })?, token))
    }
}

pub(super) fn new_user_code() -> String {
    let letters =
        ac_os::random::<8>().map(|byte| char::from(CODE_ALPHABET[usize::from(byte) % 20]));
    format!("{}-{}", String::from_iter(&letters[..4]), String::from_iter(&letters[4..]))
}

pub(super) fn normalize_code(typed: &str) -> String {
    typed
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .map(|letter| letter.to_ascii_uppercase())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;

    async fn with_pairing_request(test: fn(Db, &str, &str) -> Result<()>) {
        let dir = tempfile::tempdir().unwrap();
        let (store, ..) = Store::open(&dir.path().join("console.db"), Default::default()).unwrap();
        let run = move |db: Db| {
            let pairing = r#"{"userCode": "", "name": "box", "os": "linux", "address": "", "capabilities": [], "expiresAt": 0}"#;
            let mut pairing = serde_json::from_str(pairing)?;
            let device_code = db.add_pairing_request(&mut pairing, None, 0)?;
            test(db, &pairing.user_code, &device_code)
        };
        store.write(run).await.unwrap();
    }

    fn approve() -> PairingDecision {
        PairingDecision::Approve(PairingApproval::default())
    }

    #[tokio::test]
    async fn codes_last_ten_minutes() {
        with_pairing_request(|db, user_code, device_code| {
            assert!(db.decide_pairing(user_code, approve(), 600_000).is_err());
            db.decide_pairing(user_code, approve(), 599_999)?;
            assert_eq!(
                db.poll_pairing(device_code, 600_000)?.unwrap_err(),
                OAuthErrorCode::ExpiredToken
            );
            Ok(())
        })
        .await;
    }

    #[tokio::test]
    async fn codes_work_once() {
        with_pairing_request(|db, user_code, device_code| {
            db.decide_pairing(user_code, approve(), 0)?;
            assert!(db.decide_pairing(user_code, PairingDecision::Deny, 0).is_err());
            assert_eq!(db.poll_pairing(device_code, 0)?.unwrap().0.name, "box");
            assert_eq!(db.poll_pairing(device_code, 0)?.unwrap_err(), OAuthErrorCode::InvalidGrant);
            Ok(())
        })
        .await;
    }

    #[tokio::test]
    async fn polling_too_fast_is_told_to_slow_down() {
        with_pairing_request(|db, _, device_code| {
            let answers =
                [0, 100, 1000].map(|now| db.poll_pairing(device_code, now).unwrap().unwrap_err());
            use OAuthErrorCode::{AuthorizationPending, SlowDown};
            assert_eq!(answers, [AuthorizationPending, SlowDown, AuthorizationPending]);
            Ok(())
        })
        .await;
    }
}
