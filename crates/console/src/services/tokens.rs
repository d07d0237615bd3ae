//! Issues and revokes named tokens, sign-in links, browser sessions and enrolment tokens.

use std::{sync::Arc, time::Duration};

use ac_console_api::{Enrolment, LoginLink, NewEnrolment, NewToken, PairingApproval, Role, Token};
use ac_console_store::{Db, EphemeralToken, Error, NewAuditEntry, Result, Store, after, now};
use ac_os::token::TokenHash;
use ac_protocol::{ErrorCode, Id};
use derive_new::new;
use serde::{Deserialize, Serialize};

use super::{
    auth::{BrowserSession, Caller, FIRST_OWNER, find_caller, find_issuer},
    changes::Changes,
};

const SESSION_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const LOGIN_LINK_LIFETIME: Duration = Duration::from_secs(600);
const DEFAULT_ENROLMENT_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_ENROLMENT_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_ENROLMENT_USES: u32 = 100_000;

#[derive(Serialize, Deserialize)]
struct EnrolmentSettings {
    approval: PairingApproval,
    uses_left: u32,
}

#[derive(new)]
pub struct Tokens {
    store: Store,
    changes: Arc<Changes>,
    first_owner: TokenHash,
}

impl Tokens {
    pub async fn list(&self) -> Result<Vec<Token>> {
        self.store.read(|db| db.tokens()).await
    }

    pub async fn add(&self, who: String, new: NewToken) -> Result<Token> {
        let NewToken { name, role, plugin, lifetime_ms } = new;
        if name.as_str().eq_ignore_ascii_case(FIRST_OWNER) {
            return Err(Error::refused(
                ErrorCode::Conflict,
                "that is the name of the token in the console's folder",
            )
            .about("name"));
        } else if plugin
            .as_ref()
            .is_some_and(|plugin| role == Role::Owner || *plugin == Id::console_plugin())
        {
            return Err(invalid(
                "a token for a plugin is an operator's or a viewer's, and the plugin is not `console`",
            ).about("plugin"));
        }
        let expires_at = lifetime_ms.map(|millis| after(now(), Duration::from_millis(millis)));
        let token = Token { name, role, plugin, created_at: now(), expires_at, token: None };
        let add = move |db: Db| {
            let secret = db.add_token(&token)?;
            let binding = token
                .plugin
                .as_ref()
                .map(|plugin| format!(" for the plugin {plugin}"))
                .unwrap_or_default();
            let detail = format!("{}, {role}{binding}", token.name);
            db.add_audit_entry(NewAuditEntry::new(&who, "token.added", &detail))?;
            Ok(Token { token: Some(secret), ..token })
        };
        self.store.write(add).await
    }

    /// Revokes a token, and with it its sessions, sign-in links and enrolment tokens.
    pub async fn revoke(&self, who: String, name: Id) -> Result<Token> {
        let revoke = move |db: Db| {
            db.add_audit_entry(NewAuditEntry::new(&who, "token.revoked", name.as_str()))?;
            db.remove_token(&name)
        };
        self.store.write(revoke).await.inspect(|_| self.changes.access.send_replace(()))
    }

    pub async fn login_link(
        &self,
        caller: Caller,
        other: Option<Id>,
        base: String,
    ) -> Result<LoginLink> {
        let first_owner = self.first_owner;
        let expires_at = after(now(), LOGIN_LINK_LIFETIME);
        let issue = move |db: Db| {
            let holder = match other.filter(|name| name.as_str() != caller.name) {
                Some(name) => {
                    caller.require(Role::Owner)?;
                    find_caller(db, first_owner, db.token_hash(&name)?)?
                        .ok_or_else(|| invalid("that token has expired"))?
                }
                None => caller.clone(),
            };
            holder.require_user()?;
            db.add_audit_entry(NewAuditEntry::new(
                &caller.name,
                "login-link.issued",
                &format!("for {}", holder.name),
            ))?;
            db.add_ephemeral_token(EphemeralToken::LoginLink, &holder.token, &(), now(), expires_at)
        };
        Ok(LoginLink {
            url: format!("{base}login?code={}", self.store.write(issue).await?),
            expires_at,
        })
    }

    /// Returns whom a sign-in link would sign in, without using it up.
    pub async fn check_login_link(&self, code: String) -> Result<Option<Caller>> {
        let first_owner = self.first_owner;
        let find = move |db: Db| find_issuer(db, first_owner, EphemeralToken::LoginLink, &code);
        Ok(self.store.read(find).await?.map(|(caller, ())| caller))
    }

    /// Uses up a sign-in link, and returns whom it signs in.
    pub async fn use_login_link(&self, code: String) -> Result<Option<Caller>> {
        let first_owner = self.first_owner;
        let redeem = move |db: Db| {
            let found = find_issuer(db, first_owner, EphemeralToken::LoginLink, &code)?;
            found.map(|(caller, ())| db.remove_ephemeral_token(&code).map(|()| caller)).transpose()
        };
        self.store.write(redeem).await
    }

    /// Opens a browser session, and returns its secret and its lifetime.
    pub async fn open_session(&self, caller: Caller) -> Result<(String, Duration)> {
        caller.require_user()?;
        let open = move |db: Db| {
            db.add_audit_entry(NewAuditEntry::new(&caller.name, "signed-in", ""))?;
            db.add_ephemeral_token(
                EphemeralToken::Session,
                &caller.token,
                &(),
                now(),
                after(now(), SESSION_LIFETIME),
            )
        };
        Ok((self.store.write(open).await?, SESSION_LIFETIME))
    }

    pub async fn close_session(&self, session: BrowserSession) -> Result<()> {
        self.store.write(move |db| db.remove_ephemeral_token(&session.secret)).await?;
        self.changes.access.send_replace(());
        Ok(())
    }

    pub async fn enrol(&self, caller: Caller, new: NewEnrolment) -> Result<Enrolment> {
        let lifetime = new.lifetime_ms.map_or(DEFAULT_ENROLMENT_LIFETIME, Duration::from_millis);
        let uses_left = new.uses.unwrap_or(1);
        if lifetime > MAX_ENROLMENT_LIFETIME || !(1..=MAX_ENROLMENT_USES).contains(&uses_left) {
            return Err(invalid(
                "an enrolment token may last at most 30 days, and enrol from 1 to 100,000 machines",
            ));
        } else if uses_left > 1 && new.approval.replace.is_some() {
            return Err(invalid("only one machine can take another's place"));
        }
        let expires_at = after(now(), lifetime);
        let issue = move |db: Db| {
            let settings =
                EnrolmentSettings { approval: db.validate_approval(new.approval)?, uses_left };
            let detail = format!(
                "for {uses_left} {}",
                Vec::from_iter(settings.approval.labels.clone()).join(", ")
            );
            db.add_audit_entry(NewAuditEntry::new(
                &caller.name,
                "enrolment.issued",
                detail.trim_end(),
            ))?;
            db.add_ephemeral_token(
                EphemeralToken::Enrolment,
                &caller.token,
                &settings,
                now(),
                expires_at,
            )
        };
        Ok(Enrolment { token: self.store.write(issue).await?, expires_at })
    }

    pub async fn revoke_enrolments(&self, who: String) -> Result<usize> {
        let revoke = move |db: Db| {
            db.add_audit_entry(NewAuditEntry::new(&who, "enrolments.revoked", ""))?;
            db.remove_ephemeral_tokens(EphemeralToken::Enrolment, now())
        };
        self.store.write(revoke).await
    }
}

/// Uses an enrolment token once, for the machine of this name. Returns `None` if the token is not
/// valid.
pub(super) fn use_enrolment(
    db: Db,
    first_owner: TokenHash,
    token: &str,
    name: &str,
) -> Result<Option<PairingApproval>> {
    let Some((issuer, mut settings)) =
        find_issuer::<EnrolmentSettings>(db, first_owner, EphemeralToken::Enrolment, token)?
    else {
        return Ok(None);
    };
    settings.uses_left = settings.uses_left.saturating_sub(1);
    if settings.uses_left == 0 {
        db.remove_ephemeral_token(token)
    } else {
        db.update_ephemeral_token(token, &settings)
    }?;
    db.add_audit_entry(NewAuditEntry::new(&issuer.name, "enrolment.used", name))?;
    Ok(Some(settings.approval))
}

fn invalid(message: &str) -> Error {
    Error::refused(ErrorCode::Invalid, message)
}
