//! Signing a browser in, by the operator's token or by a one-time link.

use std::{sync::Arc, time::Duration};

use ac_protocol::ErrorCode;
use axum::{
    Form,
    extract::{Query, State},
    http::{HeaderMap, Method, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, layout};
use crate::{
    after,
    error::{Error, Result},
    hub::Hub,
    now, secret,
    store::Ticket,
};

const SESSION_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// A signed-in browser.
pub struct Operator {
    session: String,
}

#[derive(Deserialize)]
pub(super) struct Link {
    code: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct SignIn {
    token: String,
    user_code: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct SignOut {
    form_token: String,
}

impl Operator {
    pub async fn of(hub: &Hub, headers: &HeaderMap) -> Result<Option<Self>> {
        let name = format!("{}=", cookie_name(hub));
        let cookies = headers.get_all(header::COOKIE).iter().flat_map(|value| value.to_str());
        let Some(session) =
            cookies.flat_map(|line| line.split(';')).find_map(|it| it.trim().strip_prefix(&name))
        else {
            return Ok(None);
        };
        let (session, token) = (session.to_owned(), session.to_owned());
        let issued_under: Option<secret::Hash> =
            hub.store.run(move |db| db.check(Ticket::Session, &token, now())).await?;
        // Replacing the operator's token ends the sessions that were opened under the old one.
        Ok((issued_under == Some(hub.operator)).then_some(Self { session }))
    }

    /// The operator behind a form that one of our own pages made.
    pub(super) async fn submitting(
        hub: &Hub,
        headers: &HeaderMap,
        form_token: &str,
    ) -> Result<Self> {
        let operator = Self::of(hub, headers)
            .await?
            .filter(|it| secret::hash(&it.form_secret()) == secret::hash(form_token));
        operator.ok_or_else(|| {
            Error::refused(
                ErrorCode::Unauthorized,
                "You are not signed in, or the form is out of date.",
            )
        })
    }

    pub(super) fn form_token(&self) -> Markup {
        html! { input type="hidden" name="form_token" value=(self.form_secret()); }
    }

    fn form_secret(&self) -> String {
        hex::encode(secret::hash(&format!("form:{}", self.session)))
    }
}

/// With a user code, signing in leads on to its approval.
pub(super) fn sign_in_form(user_code: Option<&str>) -> Response {
    let content = html! {
        p { "Run " code { "ac-agent console login" } " and open the link that it prints, or enter the operator's token." }
        form method="post" action="login" {
            @if let Some(code) = user_code { input type="hidden" name="user_code" value=(code); }
            label { "Token " input type="password" name="token" required autocomplete="current-password"; }
            " " button.primary { "Sign in" }
        }
    };
    (StatusCode::UNAUTHORIZED, layout("Sign in", None, content)).into_response()
}

pub(super) async fn sign_in_by_link(
    State(hub): State<Arc<Hub>>,
    method: Method,
    Query(link): Query<Link>,
) -> Page {
    // A link checker's HEAD must not use the link up.
    let Some(code) = link.code.filter(|_| method == Method::GET) else {
        return Ok(sign_in_form(None));
    };
    let spent: Option<()> =
        hub.store.run(move |db| db.spend(Ticket::LoginLink, &code, now())).await?;
    let message = "This link was used already, or is older than ten minutes. `ac-agent console login` prints a new one.";
    spent.ok_or_else(|| Error::refused(ErrorCode::Unauthorized, message))?;
    open_session(&hub, "./").await
}

pub(super) async fn sign_in_by_token(
    State(hub): State<Arc<Hub>>,
    Form(form): Form<SignIn>,
) -> Page {
    if secret::hash(&form.token) != hub.operator {
        let message =
            "That is not the operator's token, which is in the console's `operator-token` file.";
        return Err(Error::refused(ErrorCode::Unauthorized, message).into());
    }
    let encoded = form
        .user_code
        .map(|code| url::form_urlencoded::byte_serialize(code.as_bytes()).collect::<String>());
    open_session(&hub, &encoded.map_or("./".into(), |code| format!("device?user_code={code}")))
        .await
}

pub(super) async fn sign_out(
    State(hub): State<Arc<Hub>>,
    headers: HeaderMap,
    Form(form): Form<SignOut>,
) -> Page {
    let Operator { session } = Operator::submitting(&hub, &headers, &form.form_token).await?;
    hub.store.run(move |db| db.spend::<secret::Hash>(Ticket::Session, &session, now())).await?;
    Ok(with_cookie(&hub, "", Duration::ZERO, "./"))
}

async fn open_session(hub: &Hub, next: &str) -> Page {
    let operator = hub.operator;
    let session = hub
        .store
        .run(move |db| db.issue(Ticket::Session, &operator, now(), after(now(), SESSION_LIFETIME)))
        .await?;
    Ok(with_cookie(hub, &session, SESSION_LIFETIME, next))
}

fn with_cookie(hub: &Hub, session: &str, lifetime: Duration, next: &str) -> Response {
    let secure = if hub.site.is_secure() { "; Secure" } else { "" };
    // With no Path, the cookie belongs to the folder of the page that set it, which is our prefix.
    let cookie = format!(
        "{}={session}; Max-Age={}; HttpOnly; SameSite=Lax{secure}",
        cookie_name(hub),
        lifetime.as_secs()
    );
    ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}

/// Cookies ignore ports, so two consoles on one host need two names.
fn cookie_name(hub: &Hub) -> String {
    format!("ac_session_{}", hex::encode(&secret::hash(hub.id.as_str())[..4]))
}
