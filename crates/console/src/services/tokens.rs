//! Issues and revokes named tokens, sign-in links and enrolment tokens.

use std::{sync::Arc, time::Duration};

use ac_console_api::{
    Enrolment, Identity, LoginLink, NewEnrolment, NewToken, PairingApproval, Role, ScopedRole,
    Token,
};
use ac_console_store::{Db, EphemeralToken, Error, NewAuditEntry, Result, Store, after, now};
use ac_os::token::TokenHash;
use ac_protocol::{ErrorCode, Id};
use derive_new::new;
use serde::{Deserialize, Serialize};

use super::{
    auth::{Caller, FIRST_OWNER, find_issuer, forbidden},
    requests::{AfterCommit, Requests},
    waiting_work,
};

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
    requests: Arc<Requests>,
    first_owner: TokenHash,
}

impl Tokens {
    pub async fn list(&self) -> Result<Vec<Token>> {
        self.store
            .read(|db| Ok(db.tokens()?.into_iter().map(|it| with_names(db, it)).collect()))
            .await
    }

    pub async fn identity(&self, caller: Caller) -> Result<Identity> {
        let Caller { name, rights, expires_at, .. } = caller;
        let describe = move |db: Db| {
            let named = |role| db.with_machine_names(role);
            let roles = rights.roles.into_iter().map(named).collect();
            Ok(Identity { name, roles, limit: rights.limit.map(named), expires_at })
        };
        self.store.read(describe).await
    }

    /// A token that a person makes, or that their token makes, is theirs.
    pub async fn add(&self, caller: Caller, new: NewToken) -> Result<Token> {
        let NewToken { name, role, plugin, lifetime_ms, labels, machines } = new;
        caller.require(role).map_err(|error| error.about("role"))?;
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
        let Caller { name: who, rights, .. } = caller;
        let add = move |db: Db| {
            let role = db.scoped_role(role, &labels, &machines)?;
            let person = rights.person;
            let token = Token {
                name,
                role,
                plugin,
                person,
                created_at: now(),
                expires_at,
                last_used_at: None,
                token: None,
            };
            let secret = db.add_token(&token)?;
            let binding = token
                .plugin
                .as_ref()
                .map(|plugin| format!(" for the plugin {plugin}"))
                .unwrap_or_default();
            let detail = format!("{}, {}{binding}", token.name, without_machine_ids(&token.role));
            db.add_audit_entry(NewAuditEntry::new(&who, "token.added", &detail))?;
            Ok(Token { token: Some(secret), ..with_names(db, token) })
        };
        self.store.write(add).await
    }

    /// Revokes a token, and with it its sessions, sign-in links, enrolment tokens and waiting work.
    pub async fn revoke(&self, who: String, name: Id, person: Option<String>) -> Result<Token> {
        let revoke = move |db: Db, after: &mut AfterCommit| {
            db.add_audit_entry(NewAuditEntry::new(&who, "token.revoked", name.as_str()))?;
            let token = db.remove_token(&name, person.as_deref())?;
            waiting_work::recheck(db, after, &who).map(|()| with_names(db, token))
        };
        self.requests.commit(revoke).await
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
                    caller.require_everywhere(Role::Owner)?;
                    let other = Caller::find(db, first_owner, db.token_hash(&name, None)?)?;
                    let other = other.ok_or_else(|| invalid("that token has expired"))?;
                    // A session of a token that is not theirs would outlast a person's removal.
                    if other.rights.person != caller.rights.person {
                        return Err(forbidden(
                            "that token is another person's or the console's, and you can sign in only as your own".into(),
                        ));
                    }
                    other
                }
                None => caller.clone(),
            };
            holder.require_user()?;
            db.add_audit_entry(NewAuditEntry::new(
                &caller.name,
                "login-link.issued",
                &format!("for {}", holder.name),
            ))?;
            db.add_ephemeral_token(
                EphemeralToken::LoginLink,
                &holder.token,
                &holder.expires_at,
                now(),
                expires_at,
            )
        };
        Ok(LoginLink {
            url: format!("{base}login?code={}", self.store.write(issue).await?),
            expires_at,
        })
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
    if !issuer.rights.owns_console() {
        return Ok(None);
    }
    settings.uses_left = settings.uses_left.saturating_sub(1);
    if settings.uses_left == 0 {
        db.remove_ephemeral_token(token)
    } else {
        db.update_ephemeral_token(token, &settings)
    }?;
    db.add_audit_entry(NewAuditEntry::new(&issuer.name, "enrolment.used", name))?;
    Ok(Some(settings.approval))
}

fn with_names(db: Db, token: Token) -> Token {
    Token { role: db.with_machine_names(token.role), ..token }
}

/// A role for the activity, whose readers may not see the machines that it names.
pub(super) fn without_machine_ids(role: &ScopedRole) -> String {
    let machines = (!role.machines.is_empty()).then(|| "some named machines".into());
    ScopedRole { machines: machines.into_iter().collect(), ..role.clone() }.to_string()
}

fn invalid(message: &str) -> Error {
    Error::refused(ErrorCode::Invalid, message)
}
