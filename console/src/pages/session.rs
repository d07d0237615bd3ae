//! Signing a browser in, by a token or by a one-time link.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use ac_protocol::ErrorCode;
use axum::{
    Extension, Form,
    extract::{Query, State},
    http::{HeaderMap, Method, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use maud::html;
use serde::Deserialize;

use super::{Page, Visit, layout::document, parts};
use crate::{
    access::Caller,
    error::{Error, Result},
    hub::Hub,
};

#[derive(Deserialize)]
pub struct Link {
    code: Option<String>,
}

#[derive(Deserialize)]
pub struct SignIn {
    token: String,
    #[serde(default)]
    next: String,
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

pub fn sign_in_form(next: &str, complaint: Option<&str>) -> Response {
    let content = html! {
        section.card.narrow {
            h1.brand { img src="assets/icon.svg" alt="" width="26" height="26"; "Sign in to ac-agent" }
            @if let Some(complaint) = complaint { p.note.bad role="alert" { (parts::with_code(complaint)) } }
            p { "Open the link that " code { "ac-agent console login" } " prints, or enter your token." }
            form.stack method="post" action="login" {
                input type="hidden" name="next" value=(next);
                label { "Token" input type="password" name="token" required autocomplete="current-password"; }
                button.primary { "Sign in" }
            }
        }
    };
    (StatusCode::UNAUTHORIZED, document("Sign in", None, content)).into_response()
}

pub async fn sign_in_by_link(
    State(hub): State<Arc<Hub>>,
    method: Method,
    Query(link): Query<Link>,
) -> Page {
    // A link checker's HEAD must not use the link up.
    let Some(code) = link.code.filter(|_| method == Method::GET) else {
        return Ok(sign_in_form("", None));
    };
    match hub.use_login_link(code).await? {
        Some(caller) => open_session(&hub, caller, "").await,
        None => {
            Ok(sign_in_form("", Some("This link was used already, or is older than ten minutes.")))
        }
    }
}

pub async fn sign_in_by_token(
    State(hub): State<Arc<Hub>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    Form(form): Form<SignIn>,
) -> Page {
    // Another site's form could sign the browser in as someone else. `Origin` cannot tell, since
    // our referrer policy makes it `null`.
    if headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none") {
        let message = "Another site sent this form. Sign in on the console's own page.";
        return Err(Error::refused(ErrorCode::NotGranted, message).into());
    }
    if !hub.sign_ins.admit(peer.ip(), Instant::now()) {
        let message = "Too many attempts from this address. Wait a minute, or open the link that `ac-agent console login` prints.";
        return Err(Error::refused(ErrorCode::Busy, message).into());
    }
    match hub.caller_with(&form.token).await? {
        Some(caller) => open_session(&hub, caller, &form.next).await,
        None => Ok(sign_in_form(
            &form.next,
            Some(
                "That token is wrong, expired or revoked. The owner's is in the console's `operator-token` file.",
            ),
        )),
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
    let secure = if hub.site.is_secure() { "; Secure" } else { "" };
    // With no Path, the cookie belongs to the folder of the page that set it, which is our prefix.
    let cookie = format!(
        "{}={session}; Max-Age={}; HttpOnly; SameSite=Lax{secure}",
        hub.cookie_name(),
        lifetime.as_secs()
    );
    ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}
