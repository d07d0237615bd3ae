//! What every page has around it.

use std::{net::SocketAddr, sync::Arc};

use ac_console::{
    services::auth::BrowserSession,
    state::{AppState, ServerState},
};
use ac_console_api::{JobView, Machine, Role};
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

/// The menu's sections, with their addresses.
const SECTIONS: [(&str, &str); 8] = [
    ("Home", "./"),
    ("Conversations", "conversations"),
    ("Jobs", "jobs"),
    ("Machines", "machines"),
    ("Agents", "agents"),
    ("Usage", "usage"),
    ("Activity", "activity"),
    ("Settings", "settings"),
];
const STYLE_SHEETS: [&str; 4] = ["console.css", "conversation.css", "log.css", "usage.css"];
/// Each does nothing on a page that lacks its part.
const SCRIPTS: [&str; 3] = ["console.js", "conversation.js", "log.js"];

/// A signed-in browser's request for a page.
#[derive(Clone)]
pub struct PageRequest {
    /// It is restricted to the caller.
    pub app: Arc<AppState>,
    pub session: BrowserSession,
    pub headers: HeaderMap,
    /// Decides which controls are shown. It is the caller's highest, or that for the page's subject.
    role: Option<Role>,
}

/// A page's query, in which an empty field counts as none, since a form sends those too.
pub struct PageQuery<T>(pub T);

impl PageRequest {
    /// Returns `None` if the browser is not signed in.
    pub async fn of(
        server: &ServerState,
        headers: HeaderMap,
        peer: Option<SocketAddr>,
    ) -> Result<Option<Self>, Error> {
        let Some(mut session) = server.auth.session(&headers).await? else { return Ok(None) };
        session.caller.address = peer.map(|peer| server.endpoint.proxies.client(peer, &headers));
        let app = server.for_caller(&session.caller, Role::Viewer, None).await?;
        Ok(Some(Self { app, role: Some(session.caller.role), session, headers }))
    }

    pub fn may(&self, role: Role) -> bool {
        self.role >= Some(role)
    }

    /// Whether the caller has a role on the whole console.
    pub fn may_everywhere(&self, role: Role) -> bool {
        self.session.caller.require_everywhere(role).is_ok()
    }

    /// The same request, for a page or a part that is about one machine.
    pub fn about(&self, machine: &Machine) -> Self {
        Self { role: machine.role, ..self.clone() }
    }

    /// The same request, for a page or a part that is about one job.
    pub async fn about_job(&self, view: &JobView) -> Result<Self, Error> {
        Ok(Self { role: self.app.jobs.role_for(view.clone()).await?, ..self.clone() })
    }

    /// Wraps content in the page's frame. `section` is the menu entry to highlight.
    pub async fn page(&self, section: &str, title: &str, content: Markup) -> Page {
        let asking = self.app.jobs.count_awaiting_approval().await?;
        let caller = &self.session.caller;
        let has_settings = caller.require_person_or_owner(Role::Viewer).is_ok();
        let header = html! {
            a.skip href="#main" { "Skip to the content" }
            header.top {
                a.brand href="./" { img src=(assets::href("icon.svg")) alt="" width="22" height="22"; "ac-agent" }
                nav aria-label="Sections" {
                    @for (name, href) in SECTIONS.into_iter().filter(|it| has_settings || it.0 != "Settings") {
                        a href=(href) aria-current=[(name == section).then_some("page")] { (name) }
                    }
                }
                @if caller.role >= Role::Operator { a.button.primary href="new" { "New job" } }
                form.who method="post" action="logout" {
                    (self.form_token())
                    button.plain title={ "Signed in as " (caller.name) ", " (caller.given_role()) } { "Sign out" span.wide { " " (caller.name.split('@').next().unwrap_or_default()) } }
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

impl FromRequestParts<Arc<ServerState>> for PageRequest {
    type Rejection = PageError;

    async fn from_request_parts(
        parts: &mut Parts,
        app: &Arc<ServerState>,
    ) -> Result<Self, PageError> {
        let peer = parts.extensions.get().copied();
        let Some(request) = Self::of(app, parts.headers.clone(), peer).await? else {
            let next =
                parts.uri.path_and_query().map_or("", |it| it.as_str().trim_start_matches('/'));
            return Err(PageError::SignedOut(sign_in_form(app, &parts.headers, next, None).into()));
        };
        app.auth.admit(&request.session.caller, &parts.extensions)?;
        Ok(request)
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
