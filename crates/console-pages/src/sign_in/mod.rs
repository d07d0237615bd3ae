//! Signing a browser in, by a token, by a one-time link or through a [`provider`].
//!
//! Only a form's `POST` signs in, so a program that previews a link cannot use it up. The form
//! repeats a cookie, which another site cannot read, so that site cannot sign the browser in as
//! someone else.

pub mod provider;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use ac_console_store::{Error, Result};
use ac_os::token::TokenHash;
use ac_protocol::ErrorCode;
use axum::{
    Extension, Form,
    extract::{Query, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};
use serde::Deserialize;

use crate::{Page, PageRequest, assets, components, layout::document, words};
use ac_console::{
    services::auth::{Caller, cookie},
    state::ServerState,
};

const INVALID_LINK: &str = "This link was used already, or is older than ten minutes.";
const INVALID_TOKEN: &str = "That token is wrong, expired or revoked. The owner's is in the console's `operator-token` file.";

#[derive(Deserialize)]
pub struct Link {
    code: Option<String>,
}

/// Has a link's `code`, or else a `token`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SignIn {
    code: Option<String>,
    token: String,
    next: String,
    form_token: String,
}

#[derive(Deserialize)]
pub struct SignOut {
    form_token: String,
}

impl PageRequest {
    /// Refuses a form that one of our own pages did not make.
    pub fn check_form(&self, form_token: &str) -> Result<()> {
        if self.session.matches_form_token(form_token) {
            return Ok(());
        }
        Err(Error::refused(
            ErrorCode::Unauthorized,
            "The form is out of date; load its page again.",
        ))
    }
}

pub fn sign_in_form(
    app: &ServerState,
    headers: &HeaderMap,
    next: &str,
    error: Option<&str>,
) -> Response {
    let error = html! { @if let Some(error) = error { p.note.bad role="alert" { (components::with_code(error)) } } };
    let form_token = form_token(app, headers);
    let by_token = html! {
        p { "Open the link that " code { "ac-agent console login" } " prints, or enter your token." }
        (form(&form_token, app.provider.is_none(), html! {
            input type="hidden" name="next" value=(next);
            label { "Token" input type="password" name="token" required autocomplete="current-password"; }
        }))
    };
    let content = html! {
        (error)
        @if let Some(provider) = &app.provider {
            p { a #provider.button.primary href=(components::href("provider", &[("next", Some(next))])) { "Sign in with " (provider.name()) } }
            details.apart { summary { "Use a token" } (by_token) }
        } @else { (by_token) }
    };
    (StatusCode::UNAUTHORIZED, form_page(app, &form_token, content)).into_response()
}

pub async fn show(
    State(app): State<Arc<ServerState>>,
    headers: HeaderMap,
    Query(link): Query<Link>,
) -> Page {
    let Some(code) = link.code else { return Ok(sign_in_form(&app, &headers, "", None)) };
    let Some(caller) = app.sign_in.check_link(code.clone()).await? else {
        return Ok(sign_in_form(&app, &headers, "", Some(INVALID_LINK)));
    };
    let form_token = form_token(&app, &headers);
    let content = html! {
        p { "This link works once. It signs you in as " strong { (caller.name) } ", with the role " (caller.given_role()) "." }
        // Only the first owner's link may submit itself. Any other user could send a browser to
        // their own link and sign it in unasked.
        @if app.auth.is_first_owner(&caller) { div data-may-submit hidden {} }
        (form(&form_token, true, html! { input type="hidden" name="code" value=(code); }))
    };
    Ok(form_page(&app, &form_token, content))
}

pub async fn sign_in(
    State(app): State<Arc<ServerState>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    Form(form): Form<SignIn>,
) -> Page {
    if !is_from_our_page(&app, &headers, &form.form_token) {
        let message = "This form is out of date, or another site sent it. Allow this site's cookies, and load its page again.";
        return Err(Error::refused(ErrorCode::NotGranted, message).into());
    }
    let client = app.endpoint.proxies.client(peer, &headers);
    let (caller, error) = match form.code {
        Some(code) => (app.sign_in.use_link(code).await?, INVALID_LINK),
        None if app.auth.admit_sign_in(client).await? => {
            (app.auth.authenticate(&form.token).await?, INVALID_TOKEN)
        }
        None => {
            let message = "Too many attempts from this address. Wait a minute, or open the link that `ac-agent console login` prints.";
            return Err(Error::refused(ErrorCode::Busy, message).into());
        }
    };
    match caller {
        Some(caller) => {
            open_session(&app, Caller { address: Some(client), ..caller }, &headers, &form.next)
                .await
        }
        None => Ok(sign_in_form(&app, &headers, &form.next, Some(error))),
    }
}

pub async fn sign_out(
    State(server): State<Arc<ServerState>>,
    request: PageRequest,
    Form(form): Form<SignOut>,
) -> Page {
    request.check_form(&form.form_token)?;
    let caller = &request.session.caller;
    if let Some(session) = caller.session.clone() {
        request.app.sessions.end(caller, session).await?;
    }
    Ok(with_cookie(&server, "", Duration::ZERO, "./"))
}

async fn open_session(app: &ServerState, caller: Caller, headers: &HeaderMap, next: &str) -> Page {
    // A lower-case word and a query can lead only to one of the console's pages, so this is no open
    // redirect.
    let (page, query) = next.split_once(['?', '#']).unwrap_or((next, ""));
    let is_ours = !page.is_empty()
        && page.chars().all(|c| c.is_ascii_lowercase())
        && query.chars().all(|c| c.is_ascii_graphic());
    let browser =
        headers.get(header::USER_AGENT).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let (session, lifetime) =
        app.sign_in.open_browser_session(caller, words::browser(browser)).await?;
    Ok(with_cookie(app, &session, lifetime, if is_ours { next } else { "./" }))
}

fn with_cookie(app: &ServerState, session: &str, lifetime: Duration, next: &str) -> Response {
    let cookie = format!(
        "{}={session}; Max-Age={}; {}",
        app.auth.cookie_name(),
        lifetime.as_secs(),
        cookie_attributes(app)
    );
    ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}

/// A browser keeps the one that it has, so that the forms in its other tabs stay good.
fn form_token(app: &ServerState, headers: &HeaderMap) -> String {
    form_cookie(app, headers).map_or_else(|| ac_os::token::generate("acf"), Into::into)
}

fn form(form_token: &str, is_primary: bool, fields: Markup) -> Markup {
    html! {
        form.stack method="post" action="login" {
            input type="hidden" name="form_token" value=(form_token);
            (fields)
            button.primary[is_primary] { "Sign in" }
        }
    }
}

fn form_page(app: &ServerState, form_token: &str, content: Markup) -> Response {
    let content = html! {
        section.card.narrow {
            h1.brand { img src=(assets::href("icon.svg")) alt="" width="26" height="26"; "Sign in to ac-agent" }
            (content)
            script type="module" src=(assets::href("sign-in.js")) {}
        }
    };
    let cookie = format!("{}={form_token}; {}", form_cookie_name(app), cookie_attributes(app));
    ([(header::SET_COOKIE, cookie)], document("Sign in", None, content)).into_response()
}

fn is_from_our_page(app: &ServerState, headers: &HeaderMap, form_token: &str) -> bool {
    // A page on another port or subdomain can plant a cookie, so `Sec-Fetch-Site` is checked too.
    // `Origin` cannot be, since the referrer policy makes it `null`.
    let site = headers.get("sec-fetch-site");
    site.is_none_or(|site| site == "same-origin" || site == "none")
        && form_cookie(app, headers)
            .is_some_and(|it| TokenHash::of(it) == TokenHash::of(form_token))
}

fn form_cookie<'a>(app: &ServerState, headers: &'a HeaderMap) -> Option<&'a str> {
    cookie(headers, &form_cookie_name(app)).filter(|value| !value.is_empty())
}

fn form_cookie_name(app: &ServerState) -> String {
    format!("{}_form", app.auth.cookie_name())
}

/// With no Path, a cookie belongs to the folder of the page that set it, which is our prefix.
fn cookie_attributes(app: &ServerState) -> &'static str {
    if app.endpoint.is_secure() {
        "HttpOnly; SameSite=Lax; Secure"
    } else {
        "HttpOnly; SameSite=Lax"
    }
}
