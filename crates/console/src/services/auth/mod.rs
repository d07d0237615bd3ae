//! Authenticates callers by token or by session. A session has the rights of the person or the token
//! that opened it, as those are now.

mod caller;

use std::net::IpAddr;

use ac_console_api::SessionKind;
use ac_console_store::{AttemptLimiter, Db, EphemeralToken, Error, Result, Store, now};
use ac_os::token::TokenHash;
use ac_protocol::{ErrorCode, Id};
use ac_rate_limit::{KeyedLimiter, Limit};
use axum::http::{Extensions, HeaderMap, header};
use tokio::time::Instant;

pub(super) use self::caller::forbidden;
pub use self::caller::{Caller, FIRST_OWNER};
use crate::http::listener::{ConnPermit, PerTokenLimit};

const SIGN_INS_PER_MINUTE: u32 = 60;
/// Enough to start a job on each of 10,000 machines, and to read how it ended.
const CALLS_PER_MINUTE: u32 = 60_000;

pub struct Auth {
    store: Store,
    /// The hash of the token in the `operator-token` file.
    first_owner: TokenHash,
    cookie_name: String,
    calls: KeyedLimiter<TokenHash>,
    sign_ins: AttemptLimiter,
    /// Spaces the records of when a token or a session was last used.
    uses: KeyedLimiter<(TokenHash, Option<Id>)>,
    connection_limit: PerTokenLimit,
}

/// A signed-in browser.
#[derive(Debug, Clone)]
pub struct BrowserSession {
    pub caller: Caller,
    pub secret: String,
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
            sign_ins: AttemptLimiter::per_minute(store.clone(), "sign-in", SIGN_INS_PER_MINUTE),
            store,
            first_owner,
            cookie_name: format!("ac_session_{suffix}"),
            calls: KeyedLimiter::new(Limit::per_minute(CALLS_PER_MINUTE)),
            uses: KeyedLimiter::new(Limit::per_minute(1)),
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
        self.record_use(caller);
        Ok(())
    }

    /// Counts an attempt to sign in, and returns whether the rate limit allows it.
    pub async fn admit_sign_in(&self, client: IpAddr) -> Result<bool> {
        self.sign_ins.admit(&client.to_string()).await
    }

    /// Finds the caller that has a token or a command line's session, if that is valid.
    pub async fn authenticate(&self, secret: &str) -> Result<Option<Caller>> {
        let (first_owner, hash, secret) =
            (self.first_owner, TokenHash::of(secret), secret.to_owned());
        if hash == first_owner {
            return Ok(Some(Caller::first_owner(hash)));
        }
        let find = move |db: Db| match db.session_with(&secret, SessionKind::CommandLine, now())? {
            Some(session) => Caller::of_session(db, first_owner, &session),
            None => Caller::find(db, first_owner, hash),
        };
        self.store.read(find).await
    }

    /// Finds an earlier caller again, with the rights that they have now.
    pub async fn recheck(&self, earlier: &Caller) -> Result<Caller> {
        let (first_owner, token, session) =
            (self.first_owner, earlier.token, earlier.session.clone());
        let find = move |db: Db| match session {
            Some(id) => db
                .session(&id, now())?
                .map_or(Ok(None), |it| Caller::of_session(db, first_owner, &it)),
            None => Caller::find(db, first_owner, token),
        };
        let ended =
            || Error::refused(ErrorCode::Unauthorized, "the token or the session has ended");
        Ok(Caller { address: earlier.address, ..self.store.read(find).await?.ok_or_else(ended)? })
    }

    /// Finds the browser session that a request's cookie names, if it is valid.
    pub async fn session(&self, headers: &HeaderMap) -> Result<Option<BrowserSession>> {
        let Some(secret) = cookie(headers, &self.cookie_name).map(str::to_owned) else {
            return Ok(None);
        };
        let first_owner = self.first_owner;
        let find = move |db: Db| {
            let Some(row) = db.session_with(&secret, SessionKind::Browser, now())? else {
                return Ok(None);
            };
            Ok(Caller::of_session(db, first_owner, &row)?
                .map(|caller| BrowserSession { caller, secret }))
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
        let message = match bearer(headers) {
            Some(secret) if secret.starts_with("acs_") => {
                "your session has ended; run `ac-agent console signin URL` again, or `ac-agent console signout`"
            }
            _ => {
                "the token is missing, wrong, expired or revoked; the owner's is in the console's `operator-token` file"
            }
        };
        caller.ok_or_else(|| Error::refused(ErrorCode::Unauthorized, message))
    }

    /// Whether the caller has the token in the console's `operator-token` file.
    pub fn is_first_owner(&self, caller: &Caller) -> bool {
        caller.token == self.first_owner
    }

    pub fn cookie_name(&self) -> &str {
        &self.cookie_name
    }

    /// A task of its own, so that a request which only reads waits for no write.
    fn record_use(&self, caller: &Caller) {
        let (token, session) = (caller.token, caller.session.clone());
        let has_row = session.is_some() || token != self.first_owner;
        if has_row && self.uses.admit((token, session.clone()), Instant::now()) {
            let store = self.store.clone();
            let record = move |db: Db| db.record_use(&token, session.as_ref(), now());
            tokio::spawn(async move { store.write_unsynced(record).await });
        }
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
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Finds an ephemeral token's issuer and content, if both it and its issuer's token are valid.
pub(super) fn find_issuer<T: serde::de::DeserializeOwned>(
    db: Db,
    first_owner: TokenHash,
    kind: EphemeralToken,
    secret: &str,
) -> Result<Option<(Caller, T)>> {
    let Some((token, content)) = db.ephemeral_token(kind, secret, now())? else { return Ok(None) };
    Ok(Caller::find(db, first_owner, token)?.map(|caller| (caller, content)))
}
