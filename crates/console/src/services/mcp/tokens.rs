//! Issues, checks and revokes MCP clients' tokens.

use std::{sync::Arc, time::Duration};

use ac_console_api::{Role, SessionKind};
use ac_console_store::{
    Db, EphemeralToken, McpGrant, NewSession, Result, SessionRow, Store, after, now,
};
use ac_os::token::TokenHash;
use ac_protocol::{Id, pairing::OAuthErrorCode, relay::Delegation};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use derive_new::new;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{consent::Authorization, machine_of};
use crate::services::{
    auth::{Caller, find_issuer},
    changes::Changes,
};

const ACCESS_LIFETIME: Duration = Duration::from_secs(3600);
/// After this, its user must consent again.
const SESSION_LIFETIME: Duration = Duration::from_secs(90 * 24 * 3600);
/// How soon a session that has expired loses its open responses.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);

#[derive(new, Clone)]
pub struct McpTokens {
    store: Store,
    changes: Arc<Changes>,
    first_owner: TokenHash,
}

/// A request to the token endpoint.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TokenForm {
    grant_type: String,
    client_id: String,
    code: String,
    code_verifier: String,
    redirect_uri: Option<String>,
    refresh_token: String,
    resource: Option<String>,
}

#[derive(Serialize)]
pub struct IssuedTokens {
    access_token: String,
    token_type: &'static str,
    expires_in: u64,
    refresh_token: String,
}

type Issued = Result<IssuedTokens, OAuthErrorCode>;

impl McpTokens {
    /// Whether a secret has the form of an access token, and so is not for a machine to see.
    pub fn is_access_token(secret: &str) -> bool {
        secret.split('_').next() == Some(EphemeralToken::AccessToken.prefix())
    }

    /// `base` is the console's URL.
    pub async fn issue(&self, form: TokenForm, base: String) -> Result<Issued> {
        let first_owner = self.first_owner;
        let (issued, has_ended) = match form.grant_type.as_str() {
            "authorization_code" => {
                (self.store.write(move |db| redeem(db, first_owner, &form, &base)).await?, false)
            }
            "refresh_token" => {
                self.store.write(move |db| refresh(db, first_owner, &form, &base)).await?
            }
            _ => (Err(OAuthErrorCode::UnsupportedGrantType), false),
        };
        if has_ended {
            self.changes.access_changed();
        }
        Ok(issued)
    }

    /// Ends the session of a refresh token or an access token. An unknown one is no error.
    pub async fn revoke(&self, secret: String) -> Result<()> {
        let find = move |db: Db| match db.session_with(&secret, SessionKind::Mcp, now())? {
            Some(row) => Ok(Some(row.session.id)),
            None => session_of(db, &secret),
        };
        if let Some(id) = self.store.read(find).await? {
            self.store.write(move |db| db.remove_session(&id)).await?;
            self.changes.access_changed();
        }
        Ok(())
    }

    /// Finds the user whose access token this is, if it is for this machine and they may use that.
    pub async fn authenticate(
        &self,
        secret: String,
        machine: Id,
    ) -> Result<Option<(Caller, Delegation)>> {
        let first_owner = self.first_owner;
        let find = move |db: Db| {
            let Some(id) = session_of(db, &secret)? else { return Ok(None) };
            let found = holder(db, first_owner, db.session(&id, now())?)?;
            Ok(found.filter(|(_, grant)| grant.machine == machine).map(|(caller, grant)| {
                let delegation = Delegation::new(caller.name.clone(), Some(grant.token));
                (caller, delegation)
            }))
        };
        self.store.read(find).await
    }

    /// Completes once a session has ended, or its user may not use its machine any more.
    pub fn revocation(&self, session: Id) -> impl Future<Output = ()> + use<> {
        let Self { store, changes, first_owner } = self.clone();
        let mut changed = changes.watch_access();
        async move {
            loop {
                let id = session.clone();
                let find = move |db: Db| holder(db, first_owner, db.session(&id, now())?);
                if !matches!(store.read(find).await, Ok(Some(_))) {
                    return;
                }
                let _ = timeout(EXPIRY_INTERVAL, changed.changed()).await;
            }
        }
    }
}

/// A code is used up by its first attempt, even a wrong one.
fn redeem(db: Db, first_owner: TokenHash, form: &TokenForm, base: &str) -> Result<Issued> {
    let found = find_issuer::<Authorization>(
        db,
        first_owner,
        EphemeralToken::AuthorizationCode,
        &form.code,
    )?;
    let Some((caller, authorization)) = found else { return Ok(Err(OAuthErrorCode::InvalidGrant)) };
    db.remove_ephemeral_token(&form.code)?;
    let Authorization { grant, client_name, redirect_uri, code_challenge, address } = authorization;
    let challenge = BASE64_URL_SAFE_NO_PAD.encode(TokenHash::of(&form.code_verifier).0);
    if challenge != code_challenge
        || form.redirect_uri.as_ref().is_some_and(|it| *it != redirect_uri)
    {
        return Ok(Err(OAuthErrorCode::InvalidGrant));
    } else if let Err(code) = check_client(form, &grant, base) {
        return Ok(Err(code));
    }
    let new = NewSession {
        kind: SessionKind::Mcp,
        issuer: caller.token,
        client: client_name,
        address,
        expires_at: caller.limit_expiry(after(now(), SESSION_LIFETIME)),
        mcp: Some(grant),
    };
    let (session, refresh_token) = db.add_session(&new, now())?;
    with_access_token(db, &caller, &session, refresh_token)
}

/// Also returns whether a session has been ended.
fn refresh(db: Db, first_owner: TokenHash, form: &TokenForm, base: &str) -> Result<(Issued, bool)> {
    let row = db.session_of_family(&form.refresh_token, now())?;
    let id = row.as_ref().map(|it| it.session.id.clone());
    let Some((id, (caller, grant))) = id.zip(holder(db, first_owner, row)?) else {
        return Ok((Err(OAuthErrorCode::InvalidGrant), false));
    };
    if let Err(code) = check_client(form, &grant, base) {
        return Ok((Err(code), false));
    }
    match db.rotate_session(&id, &form.refresh_token, now())? {
        Some(next) => Ok((with_access_token(db, &caller, &id, next)?, false)),
        None => Ok((Err(OAuthErrorCode::InvalidGrant), true)),
    }
}

fn check_client(form: &TokenForm, grant: &McpGrant, base: &str) -> Result<(), OAuthErrorCode> {
    if form.client_id != grant.client_id {
        return Err(OAuthErrorCode::InvalidGrant);
    }
    let is_for_machine =
        |resource: &String| machine_of(resource, base).as_ref() == Some(&grant.machine);
    if !form.resource.as_ref().is_none_or(is_for_machine) {
        return Err(OAuthErrorCode::Other("invalid_target".into()));
    }
    Ok(())
}

fn with_access_token(
    db: Db,
    caller: &Caller,
    session: &Id,
    refresh_token: String,
) -> Result<Issued> {
    let expires_at = after(now(), ACCESS_LIFETIME);
    let access_token = db.add_ephemeral_token(
        EphemeralToken::AccessToken,
        &caller.token,
        session,
        now(),
        expires_at,
    )?;
    Ok(Ok(IssuedTokens {
        access_token,
        token_type: "Bearer",
        expires_in: ACCESS_LIFETIME.as_secs(),
        refresh_token,
    }))
}

fn session_of(db: Db, access_token: &str) -> Result<Option<Id>> {
    Ok(db.ephemeral_token(EphemeralToken::AccessToken, access_token, now())?.map(|(_, id)| id))
}

/// A session's user and what they have granted, as long as they are an operator of its machine.
fn holder(
    db: Db,
    first_owner: TokenHash,
    row: Option<SessionRow>,
) -> Result<Option<(Caller, McpGrant)>> {
    let Some(row) = row else { return Ok(None) };
    let Some((caller, grant)) = Caller::of_session(db, first_owner, &row)?.zip(row.mcp) else {
        return Ok(None);
    };
    let role = db.role_of(&caller.rights, &grant.machine)?;
    Ok((role >= Some(Role::Operator)).then_some((caller, grant)))
}
