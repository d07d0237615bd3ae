//! Tokens, sign-in links, sessions and enrolment tokens.

use std::time::Duration;

use ac_protocol::{ErrorCode, Id};
use serde::{Deserialize, Serialize};

use super::Hub;
use crate::{
    access::{self, Caller, FIRST_OWNER},
    after,
    error::{Error, Result},
    now,
    secret::Hash,
    store::{Db, Deed, Ticket},
    types::{Approval, Enrolment, LoginLink, NewEnrolment, NewToken, Role, Token},
};

const SESSION_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
const LOGIN_LINK_LIFETIME: Duration = Duration::from_secs(600);
const DEFAULT_ENROLMENT_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_ENROLMENT_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
const MAX_ENROLMENT_USES: u32 = 100_000;

#[derive(Serialize, Deserialize)]
struct Terms {
    approval: Approval,
    uses_left: u32,
}

impl Hub {
    pub async fn add_token(
        &self,
        who: String,
        NewToken { name, role, plugin, lifetime_ms }: NewToken,
    ) -> Result<Token> {
        if name.as_str().eq_ignore_ascii_case(FIRST_OWNER) {
            return Err(Error::refused(
                ErrorCode::Conflict,
                "that is the name of the token in the console's folder",
            ));
        } else if plugin
            .as_ref()
            .is_some_and(|plugin| role == Role::Owner || *plugin == Id::console_plugin())
        {
            return Err(invalid(
                "a token for a plugin is an operator's or a viewer's, and the plugin is not `console`",
            ));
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
            db.record(Deed { who: &who, what: "token.added", detail: &detail, ..Deed::default() })?;
            Ok(Token { token: Some(secret), ..token })
        };
        self.store.run(add).await
    }

    /// Its sessions, sign-in links and enrolment tokens end with it.
    pub async fn revoke_token(&self, who: String, name: Id) -> Result<Token> {
        let revoke = move |db: Db| {
            db.record(Deed {
                who: &who,
                what: "token.revoked",
                detail: name.as_str(),
                ..Deed::default()
            })?;
            db.remove_token(&name)
        };
        self.store.run(revoke).await
    }

    pub async fn login_link(
        &self,
        caller: Caller,
        other: Option<Id>,
        base: String,
    ) -> Result<LoginLink> {
        let (first, expires_at) = (self.first_owner, after(now(), LOGIN_LINK_LIFETIME));
        let issue = move |db: Db| {
            let holder = match other.filter(|name| name.as_str() != caller.name) {
                Some(name) => {
                    caller.require(Role::Owner)?;
                    access::holder(db, first, db.token_hash(&name)?)?
                        .ok_or_else(|| invalid("that token has expired"))?
                }
                None => caller.clone(),
            };
            holder.require_person()?;
            db.record(Deed {
                who: &caller.name,
                what: "login-link.issued",
                detail: &format!("for {}", holder.name),
                ..Deed::default()
            })?;
            db.issue(Ticket::LoginLink, &holder.token, &(), now(), expires_at)
        };
        Ok(LoginLink {
            url: format!("{base}login?code={}", self.store.run(issue).await?),
            expires_at,
        })
    }

    /// Whom a sign-in link would sign in. It stays good.
    pub async fn check_login_link(&self, code: String) -> Result<Option<Caller>> {
        let first = self.first_owner;
        let find = move |db: Db| access::issuer(db, first, Ticket::LoginLink, &code);
        Ok(self.store.run_unsynced(find).await?.map(|(caller, ())| caller))
    }

    /// Uses a sign-in link up, and gives whom it signs in.
    pub async fn use_login_link(&self, code: String) -> Result<Option<Caller>> {
        let first = self.first_owner;
        let spend = move |db: Db| {
            let found = access::issuer(db, first, Ticket::LoginLink, &code)?;
            found.map(|(caller, ())| db.void(&code).map(|()| caller)).transpose()
        };
        self.store.run(spend).await
    }

    /// Gives the session's secret, and how long it lasts.
    pub async fn open_session(&self, caller: Caller) -> Result<(String, Duration)> {
        caller.require_person()?;
        let open = move |db: Db| {
            db.record(Deed { who: &caller.name, what: "signed-in", ..Deed::default() })?;
            db.issue(Ticket::Session, &caller.token, &(), now(), after(now(), SESSION_LIFETIME))
        };
        Ok((self.store.run(open).await?, SESSION_LIFETIME))
    }

    pub async fn enrol(&self, caller: Caller, new: NewEnrolment) -> Result<Enrolment> {
        let (lifetime, uses_left) = (
            new.lifetime_ms.map_or(DEFAULT_ENROLMENT_LIFETIME, Duration::from_millis),
            new.uses.unwrap_or(1),
        );
        if lifetime > MAX_ENROLMENT_LIFETIME || !(1..=MAX_ENROLMENT_USES).contains(&uses_left) {
            return Err(invalid(
                "an enrolment token may last at most 30 days, and enrol from 1 to 100,000 machines",
            ));
        } else if uses_left > 1 && new.approval.replace.is_some() {
            return Err(invalid("only one machine can take another's place"));
        }
        let expires_at = after(now(), lifetime);
        let issue = move |db: Db| {
            let terms = Terms { approval: db.checked(new.approval)?, uses_left };
            let detail = format!(
                "for {uses_left} {}",
                Vec::from_iter(terms.approval.labels.clone()).join(", ")
            );
            db.record(Deed {
                who: &caller.name,
                what: "enrolment.issued",
                detail: detail.trim_end(),
                ..Deed::default()
            })?;
            db.issue(Ticket::Enrolment, &caller.token, &terms, now(), expires_at)
        };
        Ok(Enrolment { token: self.store.run(issue).await?, expires_at })
    }

    pub async fn revoke_enrolments(&self, who: String) -> Result<usize> {
        let revoke = move |db: Db| {
            db.record(Deed { who: &who, what: "enrolments.revoked", ..Deed::default() })?;
            db.void_all(Ticket::Enrolment, now())
        };
        self.store.run(revoke).await
    }
}

/// Takes one of an enrolment token's uses for the machine of this name, if it has any.
pub fn use_enrolment(db: Db, first: Hash, token: &str, name: &str) -> Result<Option<Approval>> {
    let Some((issuer, mut terms)) = access::issuer::<Terms>(db, first, Ticket::Enrolment, token)?
    else {
        return Ok(None);
    };
    terms.uses_left = terms.uses_left.saturating_sub(1);
    if terms.uses_left == 0 { db.void(token) } else { db.amend(token, &terms) }?;
    db.record(Deed { who: &issuer.name, what: "enrolment.used", detail: name, ..Deed::default() })?;
    Ok(Some(terms.approval))
}

fn invalid(message: &str) -> Error {
    Error::refused(ErrorCode::Invalid, message)
}
