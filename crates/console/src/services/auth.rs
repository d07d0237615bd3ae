//! Authenticates callers by token or by browser session. A session has the rights of the token that
//! opened it.

use std::net::IpAddr;

use ac_console_api::{JobView, Role};
use ac_console_store::{Db, EphemeralToken, Error, Result, Store, now};
use ac_os::token::TokenHash;
use ac_protocol::{ErrorCode, Id};
use ac_rate_limit::{KeyedLimiter, Limit};
use axum::http::{Extensions, HeaderMap, header};
use tokio::time::Instant;

use crate::http::listener::{ConnPermit, PerTokenLimit};

/// The name of the token in the console's `operator-token` file.
pub const FIRST_OWNER: &str = "owner";
const SIGN_INS_PER_MINUTE: u32 = 60;
/// Enough to start a job on each of 10,000 machines, and to read how it ended.
const CALLS_PER_MINUTE: u32 = 60_000;

pub struct Auth {
    store: Store,
    /// The hash of the token in the `operator-token` file.
    first_owner: TokenHash,
    cookie_name: String,
    calls: KeyedLimiter<TokenHash>,
    sign_ins: KeyedLimiter<IpAddr>,
    connection_limit: PerTokenLimit,
}

#[derive(Debug, Clone)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    /// Set for an API token.
    pub plugin: Option<Id>,
    pub token: TokenHash,
}

/// A signed-in browser.
#[derive(Debug, Clone)]
pub struct BrowserSession {
    pub caller: Caller,
    pub secret: String,
}

impl Caller {
    pub fn require(&self, role: Role) -> Result<()> {
        if self.role >= role {
            return Ok(());
        }
        Err(forbidden(format!(
            "that takes the role {role}, and {} has the role {}",
            self.name, self.role
        )))
    }

    pub fn require_user(&self) -> Result<()> {
        match &self.plugin {
            Some(plugin) => Err(forbidden(format!(
                "this token is bound to the plugin {plugin}, and reaches only its requests and jobs"
            ))),
            None => Ok(()),
        }
    }

    /// Returns the plugin to make a request as. Only an owner may choose another, since using its
    /// grants is equivalent to changing them.
    pub fn acting_as(&self, asked: Option<Id>) -> Result<Id> {
        let own = self.plugin.clone().unwrap_or_else(Id::console_plugin);
        match asked.filter(|asked| *asked != own) {
            Some(other) => self.require_user().and(self.require(Role::Owner)).map(|()| other),
            None => Ok(own),
        }
    }

    /// Refuses named agents and secrets to any plugin but the console itself.
    pub fn require_console(&self, plugin: &Id) -> Result<()> {
        if self.plugin.is_none() && *plugin == Id::console_plugin() {
            return Ok(());
        }
        Err(forbidden(format!(
            "named agents and secrets are the console's own, and not for the plugin {plugin}"
        )))
    }

    /// Whether the caller may see a job. A plugin's token sees only that plugin's jobs.
    pub fn sees(&self, view: &JobView) -> bool {
        self.plugin.as_ref().is_none_or(|plugin| *plugin == view.job.plugin)
    }
}

impl BrowserSession {
    /// The CSRF token, which the console's pages hold and another site cannot read.
    pub fn form_token(&self) -> String {
        hex::encode(TokenHash::of(&format!("form:{}", self.secret)).0)
    }

    pub fn matches_form_token(&self, form_token: &str) -> bool {
        TokenHash::of(&self.form_token()) == TokenHash::of(form_token)
    }
}

impl Auth {
    pub fn new(store: Store, first_owner: TokenHash, console_id: &Id) -> Self {
        // Cookies ignore ports, so two consoles on one host need two names.
        let suffix = hex::encode(&TokenHash::of(console_id.as_str()).0[..4]);
        Self {
            store,
            first_owner,
            cookie_name: format!("ac_session_{suffix}"),
            calls: KeyedLimiter::new(Limit::per_minute(CALLS_PER_MINUTE)),
            sign_ins: KeyedLimiter::new(Limit::per_minute(SIGN_INS_PER_MINUTE)),
            connection_limit: PerTokenLimit::default(),
        }
    }

    /// Counts a request against its token's rate limit, and marks its connection as authenticated.
    pub fn admit(&self, caller: &Caller, request: &Extensions) -> Result<()> {
        if !self.calls.admit(caller.token, Instant::now()) {
            let message = "too many requests with this token; wait a minute";
            return Err(Error::refused(ErrorCode::Busy, message));
        }
        if let Some(permit) = request.get::<ConnPermit>() {
            permit.authenticate(&self.connection_limit.of(caller.token));
        }
        Ok(())
    }

    /// Counts an attempt to sign in by token, and returns whether the rate limit allows it.
    pub fn admit_sign_in(&self, client: IpAddr) -> bool {
        self.sign_ins.admit(client, Instant::now())
    }

    /// Finds the caller that has a token, if the token is valid.
    pub async fn authenticate(&self, token: &str) -> Result<Option<Caller>> {
        self.caller_by_hash(TokenHash::of(token)).await
    }

    pub async fn caller_by_hash(&self, token: TokenHash) -> Result<Option<Caller>> {
        let first_owner = self.first_owner;
        if token == first_owner {
            return Ok(Some(first_owner_caller(token)));
        }
        self.store.read(move |db| find_caller(db, first_owner, token)).await
    }

    /// Finds the browser session that a request's cookie names, if it is valid.
    pub async fn session(&self, headers: &HeaderMap) -> Result<Option<BrowserSession>> {
        let Some(secret) = cookie(headers, &self.cookie_name).map(str::to_owned) else {
            return Ok(None);
        };
        let first_owner = self.first_owner;
        let find = move |db: Db| {
            let issuer = find_issuer::<()>(db, first_owner, EphemeralToken::Session, &secret)?;
            Ok(issuer.map(|(caller, ())| BrowserSession { caller, secret }))
        };
        self.store.read(find).await
    }

    /// Finds a request's caller by its token, or else by its cookie. A cookie counts only with the
    /// session's form token, unless that is `None` because the request only reads.
    pub async fn caller_of(&self, headers: &HeaderMap, form_token: Option<&str>) -> Result<Caller> {
        let caller = match bearer(headers) {
            Some(token) => self.authenticate(token).await?,
            None => {
                let session = self.session(headers).await?;
                session
                    .filter(|it| form_token.is_none_or(|token| it.matches_form_token(token)))
                    .map(|it| it.caller)
            }
        };
        let message = "the token is missing, wrong, expired or revoked; the owner's is in the console's `operator-token` file";
        caller.ok_or_else(|| Error::refused(ErrorCode::Unauthorized, message))
    }

    /// Whether the caller has the token in the console's `operator-token` file.
    pub fn is_first_owner(&self, caller: &Caller) -> bool {
        caller.token == self.first_owner
    }

    pub fn cookie_name(&self) -> &str {
        &self.cookie_name
    }
}

/// The value of a request's cookie.
pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let lines = headers.get_all(header::COOKIE).iter().flat_map(|value| value.to_str());
    let mut cookies = lines.flat_map(|line| line.split(';'));
    cookies.find_map(|cookie| cookie.trim().strip_prefix(name)?.strip_prefix('='))
}

/// The token in a request's `Authorization` header.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// Finds an ephemeral token's issuer and content, if both it and its issuer's token are valid.
pub(super) fn find_issuer<T: serde::de::DeserializeOwned>(
    db: Db,
    first_owner: TokenHash,
    kind: EphemeralToken,
    secret: &str,
) -> Result<Option<(Caller, T)>> {
    let Some((token, content)) = db.ephemeral_token(kind, secret, now())? else { return Ok(None) };
    Ok(find_caller(db, first_owner, token)?.map(|caller| (caller, content)))
}

/// The caller whose token has this hash, unless the token has expired or is revoked.
pub(super) fn find_caller(
    db: Db,
    first_owner: TokenHash,
    token: TokenHash,
) -> Result<Option<Caller>> {
    if token == first_owner {
        return Ok(Some(first_owner_caller(token)));
    }
    let found = db.token(&token)?.filter(|found| found.expires_at.is_none_or(|at| now() < at));
    Ok(found.map(|found| Caller {
        name: found.name.to_string(),
        role: found.role,
        plugin: found.plugin,
        token,
    }))
}

fn first_owner_caller(token: TokenHash) -> Caller {
    Caller { name: FIRST_OWNER.into(), role: Role::Owner, plugin: None, token }
}

pub(super) fn forbidden(message: String) -> Error {
    Error::refused(ErrorCode::NotGranted, message)
}
