//! Opens sessions, for browsers and command lines that have no credential yet.

use std::{net::IpAddr, sync::Arc, time::Duration};

use ac_console_api::{SessionKind, SignInToken};
use ac_console_store::{
    Db, EphemeralToken, NewAuditEntry, NewSession, PersonRow, ProviderAccount, Result, Store,
    after, now,
};
use ac_os::token::TokenHash;
use ac_protocol::pairing::OAuthErrorCode;
use derive_new::new;

use super::{
    auth::{Caller, find_issuer, forbidden},
    pairing::PairingCodes,
    requests::{AfterCommit, Requests},
    waiting_work,
};

const MAX_GROUPS_SHOWN: usize = 10;

#[derive(new)]
pub struct SignIn {
    store: Store,
    requests: Arc<Requests>,
    first_owner: TokenHash,
    session_lifetime: Duration,
}

impl SignIn {
    /// Returns whom a sign-in link would sign in, without using it up.
    pub async fn check_link(&self, code: String) -> Result<Option<Caller>> {
        let first_owner = self.first_owner;
        self.store.read(move |db| link_holder(db, first_owner, &code)).await
    }

    /// Uses up a sign-in link, and returns whom it signs in.
    pub async fn use_link(&self, code: String) -> Result<Option<Caller>> {
        let first_owner = self.first_owner;
        let redeem = move |db: Db| {
            let found = link_holder(db, first_owner, &code)?;
            found.map(|caller| db.remove_ephemeral_token(&code).map(|()| caller)).transpose()
        };
        self.store.write(redeem).await
    }

    /// Finds the person whom the provider has signed in, and refuses one whom no rule admits.
    pub async fn admit(&self, account: ProviderAccount) -> Result<Caller> {
        let record = move |db: Db, after: &mut AfterCommit| {
            let row = db.sign_in(&account, now())?;
            // Their groups may have changed.
            waiting_work::recheck(db, after, &row.person.address)?;
            let refusal = not_admitted(&row);
            Ok(Caller::of_person(db, row, None)?.ok_or(refusal))
        };
        self.requests.commit(record).await?.map_err(forbidden)
    }

    /// Opens a browser's session, and returns its secret and its lifetime.
    pub async fn open_browser_session(
        &self,
        caller: Caller,
        browser: String,
    ) -> Result<(String, Duration)> {
        caller.require_user()?;
        let new = NewSession {
            kind: SessionKind::Browser,
            issuer: caller.token,
            client: browser,
            address: caller.address.map(|it| it.to_string()),
            expires_at: caller.limit_expiry(after(now(), self.session_lifetime)),
            mcp: None,
        };
        let lifetime = Duration::from_millis((new.expires_at - now()).max(0).unsigned_abs());
        let store = self.store.restricted(caller.requester(), caller.role);
        let open = move |db: Db| {
            db.add_audit_entry(NewAuditEntry::new(&caller.name, "signed-in", ""))?;
            db.record_use(&caller.token, None, now())?;
            db.add_session(&new, now())
        };
        Ok((store.write(open).await?.1, lifetime))
    }

    /// Stores a command line's request to be signed in.
    pub async fn start_command_line(&self, client: IpAddr, host: String) -> Result<PairingCodes> {
        let add = move |db: Db| db.add_sign_in(host, client.to_string(), now());
        let (device_code, user_code) = self.store.write_unsynced(add).await?;
        Ok(PairingCodes { device_code, user_code })
    }

    /// Answers one poll. An approved request gets its session once.
    pub async fn poll_command_line(
        &self,
        device_code: String,
    ) -> Result<Result<SignInToken, OAuthErrorCode>> {
        let first_owner = self.first_owner;
        let poll = move |db: Db| {
            let (request, approver) = match db.poll_sign_in(&device_code, now())? {
                Ok(approved) => approved,
                Err(code) => return Ok(Err(code)),
            };
            let approver = db.session(&approver, now())?;
            let caller = approver.map(|it| Caller::of_session(db, first_owner, &it)).transpose()?;
            let Some(Caller { token, expires_at: Some(expires_at), .. }) = caller.flatten() else {
                return Ok(Err(OAuthErrorCode::AccessDenied));
            };
            let new = NewSession {
                kind: SessionKind::CommandLine,
                issuer: token,
                client: request.host,
                address: Some(request.address),
                expires_at,
                mcp: None,
            };
            Ok(Ok(SignInToken {
                access_token: db.add_session(&new, now())?.1,
                token_type: "Bearer".into(),
                expires_in: (expires_at - now()).max(0).unsigned_abs() / 1000,
            }))
        };
        self.store.write(poll).await
    }
}

/// A link holds when the session that made it ends. One from 3.0.0 holds nothing.
fn link_holder(db: Db, first_owner: TokenHash, code: &str) -> Result<Option<Caller>> {
    let found = find_issuer(db, first_owner, EphemeralToken::LoginLink, code)?;
    Ok(found.map(|(caller, expires_at)| Caller { expires_at, ..caller }))
}

fn not_admitted(PersonRow { person, .. }: &PersonRow) -> String {
    let groups = Vec::from_iter(person.groups.iter().take(MAX_GROUPS_SHOWN).cloned()).join(", ");
    let groups = if groups.is_empty() { "no group".into() } else { format!("the groups {groups}") };
    format!(
        "the provider knows you as {address}, in {groups}, and this console does not admit you; ask one of its owners to admit you",
        address = person.address
    )
}
