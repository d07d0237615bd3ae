//! What every page has around it.

use std::sync::Arc;

use ac_console::{services::auth::BrowserSession, state::AppState};
use ac_console_api::Role;
use ac_console_store::Error;
use ac_protocol::ErrorCode;
use axum::{
    extract::{FromRequestParts, Query},
    http::{HeaderMap, Uri, request::Parts},
    response::{Html, IntoResponse, Response},
};
use maud::{DOCTYPE, Markup, html};
use serde::de::DeserializeOwned;

use crate::{
    Page, PageError, assets,
    components::{command, counted},
    sign_in::sign_in_form,
};

/// The menu's sections, each with the lowest role that sees it.
const SECTIONS: [(&str, &str, Role); 8] = [
    ("Home", "./", Role::Viewer),
    ("Conversations", "conversations", Role::Viewer),
    ("Jobs", "jobs", Role::Viewer),
    ("Machines", "machines", Role::Viewer),
    ("Agents", "agents", Role::Viewer),
    ("Usage", "usage", Role::Viewer),
    ("Activity", "activity", Role::Viewer),
    ("Settings", "settings", Role::Owner),
];
const STYLE_SHEETS: [&str; 4] = ["console.css", "conversation.css", "log.css", "usage.css"];
/// Each does nothing on a page that lacks its part.
const SCRIPTS: [&str; 3] = ["console.js", "conversation.js", "log.js"];

/// A signed-in browser's request for a page.
pub struct PageRequest {
    pub app: Arc<AppState>,
    pub session: BrowserSession,
    pub headers: HeaderMap,
}

/// A page's query, in which an empty field counts as none, since a form sends those too.
pub struct PageQuery<T>(pub T);

impl PageRequest {
    pub fn may(&self, role: Role) -> bool {
        self.session.caller.role >= role
    }

    /// Wraps content in the page's frame. `section` is the menu entry to highlight.
    pub async fn page(&self, section: &str, title: &str, content: Markup) -> Page {
        let asking = self.app.jobs.count_awaiting_approval().await?;
        let caller = &self.session.caller;
        let header = html! {
            a.skip href="#main" { "Skip to the content" }
            header.top {
                a.brand href="./" { img src=(assets::href("icon.svg")) alt="" width="22" height="22"; "ac-agent" }
                nav aria-label="Sections" {
                    @for (name, href, _) in SECTIONS.into_iter().filter(|(.., role)| self.may(*role)) {
                        a href=(href) aria-current=[(name == section).then_some("page")] { (name) }
                    }
                }
                @if self.may(Role::Operator) { a.button.primary href="new" { "New job" } }
                form.who method="post" action="logout" {
                    (self.form_token())
                    button.plain title={ "Signed in as " (caller.name) ", " (caller.role) } { "Sign out" span.wide { " " (caller.name) } }
                }
            }
            aside aria-label="Alerts" {
                div #asking role="status" {
                    @if asking > 0 && section != "Home" {
                        a.banner href="./" { (counted(asking.into(), "job")) @if asking == 1 { " is" } @else { " are" } " waiting for an answer" }
                    }
                }
                p #outage.banner.bad role="status" hidden { "The console cannot be reached. Jobs go on, and this page will catch up." }
                p #signed-out.banner.bad role="status" hidden { "You are signed out. " button.small type="button" data-reload { "Sign in again" } }
                div #toast { span role="status" {} button.small type="button" { "Dismiss" } }
            }
            dialog #confirm aria-labelledby="question" {
                p #question {}
                form.actions method="dialog" { button autofocus { "Go back" } button.primary value="yes" { "Yes" } }
            }
            template #secret-template {
                div.secret role="status" { p { "Copy this now. It is shown only once." } (command("")) }
            }
        };
        let title = if asking > 0 { format!("({asking}) {title}") } else { title.into() };
        Ok(document(&title, Some((&self.session, header)), content))
    }

    pub fn form_token(&self) -> Markup {
        html! { input type="hidden" name="form_token" value=(self.session.form_token()); }
    }
}

pub fn document(
    title: &str,
    signed_in: Option<(&BrowserSession, Markup)>,
    content: Markup,
) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · ac-agent" }
                link rel="icon" href=(assets::href("icon.svg"));
                @for name in STYLE_SHEETS { link rel="stylesheet" href=(assets::href(name)); }
                @if let Some((session, _)) = &signed_in {
                    meta name="form-token" content=(session.form_token());
                    @for name in assets::modules() { link rel="modulepreload" href=(assets::href(name)); }
                    @for name in SCRIPTS { script type="module" src=(assets::href(name)) {} }
                }
            }
            body {
                @if let Some((_, header)) = signed_in { (header) }
                main #main { (content) }
            }
        }
    };
    Html(page.into_string()).into_response()
}

impl FromRequestParts<Arc<AppState>> for PageRequest {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<AppState>) -> Result<Self, PageError> {
        let Some(session) = app.auth.session(&parts.headers).await? else {
            let next =
                parts.uri.path_and_query().map_or("", |it| it.as_str().trim_start_matches('/'));
            return Err(PageError::SignedOut(sign_in_form(app, &parts.headers, next, None).into()));
        };
        app.auth.admit(&session.caller, &parts.extensions)?;
        Ok(Self { app: app.clone(), session, headers: parts.headers.clone() })
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for PageQuery<T> {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, PageError> {
        let filled =
            parts.uri.query().unwrap_or_default().split('&').filter(|field| !field.ends_with('='));
        let uri: Uri =
            format!("/?{}", Vec::from_iter(filled).join("&")).parse().unwrap_or_default();
        let message = "this address is incomplete or mistyped";
        let query =
            Query::try_from_uri(&uri).map_err(|_| Error::refused(ErrorCode::Invalid, message));
        Ok(Self(query?.0))
    }
}
