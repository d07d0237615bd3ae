//! Signing a browser in, by a token or by a one-time link.
//!
//! Only a form's `POST` signs in, so a program that previews a link cannot use it up. The form
//! repeats a cookie, which another site cannot read, so that site cannot sign the browser in as
//! someone else.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use ac_protocol::ErrorCode;
use axum::{
    Extension, Form,
    extract::{Query, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, Visit, layout::document, parts};
use crate::{
    access::Caller,
    error::{Error, Result},
    hub::Hub,
    secret,
};

const LINK_IS_VOID: &str = "This link was used already, or is older than ten minutes.";
const TOKEN_IS_VOID: &str = "That token is wrong, expired or revoked. The owner's is in the console's `operator-token` file.";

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

impl Visit {
    /// Refuses a form that one of our own pages did not make.
    pub(super) fn check_form(&self, form_token: &str) -> Result<()> {
        let refusal = || {
            Error::refused(ErrorCode::Unauthorized, "The form is out of date; load its page again.")
        };
        self.session.has_sent(form_token).then_some(()).ok_or_else(refusal)
    }
}

pub fn sign_in_form(
    hub: &Hub,
    headers: &HeaderMap,
    next: &str,
    complaint: Option<&str>,
) -> Response {
    let intro = html! {
        @if let Some(complaint) = complaint { p.note.bad role="alert" { (parts::with_code(complaint)) } }
        p { "Open the link that " code { "ac-agent console login" } " prints, or enter your token." }
    };
    let fields = html! {
        input type="hidden" name="next" value=(next);
        label { "Token" input type="password" name="token" required autocomplete="current-password"; }
    };
    (StatusCode::UNAUTHORIZED, form_page(hub, headers, intro, fields)).into_response()
}

pub async fn show(
    State(hub): State<Arc<Hub>>,
    headers: HeaderMap,
    Query(link): Query<Link>,
) -> Page {
    let Some(code) = link.code else { return Ok(sign_in_form(&hub, &headers, "", None)) };
    let Some(caller) = hub.check_login_link(code.clone()).await? else {
        return Ok(sign_in_form(&hub, &headers, "", Some(LINK_IS_VOID)));
    };
    let intro = html! {
        p { "This link works once. It signs you in as " strong { (caller.name) } ", with the role " (caller.role) "." }
        // Anyone else could send a browser to a link of their own, and have it sign in unasked.
        @if caller.token == hub.first_owner { script type="module" src="assets/sign-in.js" {} }
    };
    let fields = html! { input type="hidden" name="code" value=(code); };
    Ok(form_page(&hub, &headers, intro, fields))
}

pub async fn sign_in(
    State(hub): State<Arc<Hub>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    Form(form): Form<SignIn>,
) -> Page {
    if !is_from_our_page(&hub, &headers, &form.form_token) {
        let message = "This form is out of date, or another site sent it. Allow this site's cookies, and load its page again.";
        return Err(Error::refused(ErrorCode::NotGranted, message).into());
    }
    let client = hub.site.proxies.client(peer, &headers);
    let (caller, complaint) = match form.code {
        Some(code) => (hub.use_login_link(code).await?, LINK_IS_VOID),
        None if hub.sign_ins.admit(client, Instant::now()) => {
            (hub.caller_with(&form.token).await?, TOKEN_IS_VOID)
        }
        None => {
            let message = "Too many attempts from this address. Wait a minute, or open the link that `ac-agent console login` prints.";
            return Err(Error::refused(ErrorCode::Busy, message).into());
        }
    };
    match caller {
        Some(caller) => open_session(&hub, caller, &form.next).await,
        None => Ok(sign_in_form(&hub, &headers, &form.next, Some(complaint))),
    }
}

pub async fn sign_out(visit: Visit, Form(form): Form<SignOut>) -> Page {
    visit.check_form(&form.form_token)?;
    let Visit { hub, session, .. } = visit;
    hub.store.run(move |db| db.void(&session.secret)).await?;
    Ok(with_cookie(&hub, "", Duration::ZERO, "./"))
}

async fn open_session(hub: &Hub, caller: Caller, next: &str) -> Page {
    // A plain word and a query can lead only to one of our own pages.
    let (page, query) = next.split_once('?').unwrap_or((next, ""));
    let is_ours = !page.is_empty()
        && page.chars().all(|c| c.is_ascii_lowercase())
        && query.chars().all(|c| c.is_ascii_graphic());
    let (session, lifetime) = hub.open_session(caller).await?;
    Ok(with_cookie(hub, &session, lifetime, if is_ours { next } else { "./" }))
}

fn with_cookie(hub: &Hub, session: &str, lifetime: Duration, next: &str) -> Response {
    let cookie = format!(
        "{}={session}; Max-Age={}; {}",
        hub.cookie_name(),
        lifetime.as_secs(),
        cookie_attributes(hub)
    );
    ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}

fn form_page(hub: &Hub, headers: &HeaderMap, intro: Markup, fields: Markup) -> Response {
    // A browser keeps the one that it has, so that the forms in its other tabs stay good.
    let form_token = form_cookie(hub, headers).map_or_else(|| secret::generate("acf"), Into::into);
    let content = html! {
        section.card.narrow {
            h1.brand { img src="assets/icon.svg" alt="" width="26" height="26"; "Sign in to ac-agent" }
            (intro)
            form.stack method="post" action="login" {
                input type="hidden" name="form_token" value=(form_token);
                (fields)
                button.primary { "Sign in" }
            }
        }
    };
    let cookie = format!("{}={form_token}; {}", form_cookie_name(hub), cookie_attributes(hub));
    ([(header::SET_COOKIE, cookie)], document("Sign in", None, content)).into_response()
}

fn is_from_our_page(hub: &Hub, headers: &HeaderMap, form_token: &str) -> bool {
    // A page on another port or subdomain can plant a cookie, so the browser's own word counts too.
    // `Origin` cannot tell, since our referrer policy makes it `null`.
    let site = headers.get("sec-fetch-site");
    site.is_none_or(|site| site == "same-origin" || site == "none")
        && form_cookie(hub, headers).is_some_and(|it| secret::hash(it) == secret::hash(form_token))
}

fn form_cookie<'a>(hub: &Hub, headers: &'a HeaderMap) -> Option<&'a str> {
    let start = format!("{}=", form_cookie_name(hub));
    let lines = headers.get_all(header::COOKIE).iter().flat_map(|value| value.to_str());
    let mut cookies = lines.flat_map(|line| line.split(';'));
    cookies.find_map(|it| it.trim().strip_prefix(&start)).filter(|value| !value.is_empty())
}

fn form_cookie_name(hub: &Hub) -> String {
    format!("{}_form", hub.cookie_name())
}

/// With no Path, a cookie belongs to the folder of the page that set it, which is our prefix.
fn cookie_attributes(hub: &Hub) -> &'static str {
    if hub.site.is_secure() { "HttpOnly; SameSite=Lax; Secure" } else { "HttpOnly; SameSite=Lax" }
}
