//! Sends a browser to the OpenID Connect provider, and signs it in when it comes back.
//!
//! A cookie holds the sign-in's secret and the page to go on to. It is named for the sign-in's state,
//! so that several tabs can sign in at once, and no other browser can finish the sign-in.

use std::{net::SocketAddr, sync::Arc};

use ac_console::{
    services::{
        auth::{Caller, cookie},
        provider::{Attempt, Provider},
    },
    state::ServerState,
};
use ac_console_store::{Error, Result};
use ac_protocol::ErrorCode;
use axum::{
    Extension,
    extract::{Query, State},
    http::{HeaderMap, header},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Deserialize;

use super::{cookie_attributes, open_session, sign_in_form};
use crate::{Page, words};

/// How long a person has at the provider.
const ATTEMPT_SECONDS: u32 = 900;
/// A browser keeps no cookie of over 4,096 bytes, and this grows by a third in it.
const MAX_NEXT_BYTES: usize = 2800;
const STATE_CHARS_IN_NAME: usize = 8;

#[derive(Deserialize)]
pub struct Start {
    #[serde(default)]
    next: String,
}

#[derive(Deserialize)]
pub struct Answer {
    #[serde(default)]
    state: String,
    code: Option<String>,
    #[serde(default)]
    error: String,
    #[serde(default)]
    error_description: String,
}

pub async fn start(
    State(server): State<Arc<ServerState>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    Query(Start { next }): Query<Start>,
) -> Page {
    let attempt = attempt(&server, &headers, hex::encode(ac_os::random::<32>()));
    let url =
        async { admitted_provider(&server, peer, &headers).await?.sign_in_url(&attempt).await };
    let url = match url.await {
        Ok(url) => url,
        Err(error) => return Ok(refusal(&server, &headers, &next, error)),
    };
    let next = BASE64_URL_SAFE_NO_PAD.encode(if next.len() <= MAX_NEXT_BYTES { &next } else { "" });
    let cookie = set_cookie(
        &server,
        &attempt.state(),
        &format!("{}.{next}", attempt.secret),
        ATTEMPT_SECONDS,
    );
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(&url)).into_response())
}

pub async fn finish(
    State(server): State<Arc<ServerState>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    Query(Answer { state, code, error, error_description }): Query<Answer>,
) -> Page {
    let stored = cookie(&headers, &cookie_name(&server, &state)).and_then(|it| it.split_once('.'));
    let stored = stored.map(|(secret, next)| (attempt(&server, &headers, secret.into()), next));
    let Some((attempt, next)) = stored.filter(|(attempt, _)| attempt.state() == state) else {
        let message =
            "That sign-in is finished, too old, or was begun in another browser. Try again.";
        return Ok(sign_in_form(&server, &headers, "", Some(message)));
    };
    let next = BASE64_URL_SAFE_NO_PAD.decode(next).unwrap_or_default();
    let next = String::from_utf8_lossy(&next);
    let caller = async {
        let declined = || {
            tracing::warn!(
                "the OpenID Connect provider refused a sign-in: {error:.64?}, {error_description:.300?}"
            );
            Error::refused(
                ErrorCode::NotGranted,
                "the provider did not sign you in; the console's log has its reason",
            )
        };
        let provider = admitted_provider(&server, peer, &headers).await?;
        server.sign_in.admit(provider.finish(&attempt, code.ok_or_else(declined)?).await?).await
    };
    let response = match caller.await {
        Ok(caller) => {
            let address = Some(server.endpoint.proxies.client(peer, &headers));
            open_session(&server, Caller { address, ..caller }, &headers, &next).await?
        }
        Err(error) => refusal(&server, &headers, &next, error),
    };
    Ok((AppendHeaders([(header::SET_COOKIE, set_cookie(&server, &state, "", 0))]), response)
        .into_response())
}

async fn admitted_provider<'a>(
    server: &'a ServerState,
    peer: SocketAddr,
    headers: &HeaderMap,
) -> Result<&'a Provider> {
    if !server.auth.admit_sign_in(server.endpoint.proxies.client(peer, headers)).await? {
        return Err(Error::refused(
            ErrorCode::Busy,
            "too many attempts from this address; wait a minute",
        ));
    }
    let missing = || Error::refused(ErrorCode::NotFound, "this console has no provider");
    server.provider.as_ref().ok_or_else(missing)
}

fn attempt(server: &ServerState, headers: &HeaderMap, secret: String) -> Attempt {
    Attempt { secret, callback: format!("{}callback", server.endpoint.base(headers)) }
}

fn refusal(server: &ServerState, headers: &HeaderMap, next: &str, error: Error) -> Response {
    sign_in_form(server, headers, next, Some(&words::refusal(&error.into_fault())))
}

fn set_cookie(server: &ServerState, state: &str, value: &str, seconds: u32) -> String {
    format!(
        "{}={value}; Max-Age={seconds}; {}",
        cookie_name(server, state),
        cookie_attributes(server)
    )
}

fn cookie_name(server: &ServerState, state: &str) -> String {
    format!("{}_{state:.STATE_CHARS_IN_NAME$}", server.auth.cookie_name())
}
