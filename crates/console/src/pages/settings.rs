//! The owner's page of tokens, notifiers and enrolment.

use ac_console_api::{Notifier, NotifierKind, Role, Token};
use ac_console_store::now;
use maud::{Markup, html};

use super::{
    Page, PageRequest,
    components::{self, ActionButton},
};

pub const NAME: &str = r"[A-Za-z0-9][A-Za-z0-9._:\-]*";

pub async fn show(request: PageRequest) -> Page {
    request.session.caller.require(Role::Owner)?;
    let tokens = request.app.tokens.list().await?;
    let notifiers = request.app.notifiers.list().await?;
    let content = html! {
        div.heading { h1 { "Settings" } a href="api/openapi.json" { "The API's OpenAPI document" } }
        section.card.stack {
            h2 { "Tokens" }
            p.muted { "A viewer reads, an operator runs jobs, and an owner decides on machines, grants and tokens. A token for a plugin reaches only that plugin's jobs, and cannot sign in." }
            div #tokens data-live { @if !tokens.is_empty() { (components::table(&["Name", "Role", "Expires", "Actions"], html! { @for it in &tokens { (token(it)) } })) } }
            form.row data-api="tokens" data-then="secret" {
                label { "Name" input name="name" required pattern=(NAME) autocapitalize="none"; }
                label { "Role" select name="role" { @for role in Role::ALL { option value=(role) selected[role == Role::Operator] { (role) } } } }
                label { "For a plugin" input name="plugin" placeholder="No" pattern=(NAME) autocapitalize="none"; }
                label { "Lasts, in days" input type="number" name="lifetimeMs" data-as="days" min="1" placeholder="Until revoked"; }
                button { "Make a token" }
                output {}
            }
        }
        section.card.stack {
            h2 { "Notifications" }
            p.muted { "A webhook or an ntfy topic is told of each approval that waits and each job that ends, with a link." }
            div #notifiers data-live { @if !notifiers.is_empty() { (components::table(&["Name", "Events", "Actions"], html! { @for it in &notifiers { (notifier(it)) } })) } }
            form.row data-api="notifiers" data-then="say:Added." {
                label { "Name" input name="name" required pattern=(NAME) autocapitalize="none"; }
                label { "Kind" select name="kind" { option value="ntfy" { "ntfy topic" } option value="webhook" { "Webhook" } } }
                label { "URL" input type="url" name="url" required placeholder="https://"; }
                label { "Events" input name="events" data-as="list" placeholder="approval, job.*" autocapitalize="none"; }
                label { "Secret" input type="password" name="secret" placeholder="None" autocomplete="off"; }
                button { "Add" }
                output {}
            }
        }
        section.card.stack {
            h2 { "Enrolment" }
            p.muted { "A machine that gives this token to " code { "ac-agent install --token-stdin" } " is paired with no approval, and is granted all that it allows." }
            form.row data-api="enrolments" data-then="secret" {
                label { "Machines" input type="number" name="uses" data-as="number" value="1" min="1" required; }
                label { "Their labels" input name="approval.labels" data-as="list" placeholder="linux, gpu" autocapitalize="none"; }
                label { "Lasts, in days" input type="number" name="lifetimeMs" data-as="days" min="1" max="30" value="1" required; }
                button { "Make an enrolment token" }
                output {}
            }
            (ActionButton { label: "Void all enrolment tokens", class: "danger", path: "enrolments/revoke".into(), then: Some("say:They are void."), ..ActionButton::default() })
        }
    };
    request.page("Settings", "Settings", content).await
}

fn token(token: &Token) -> Markup {
    let confirm = Some(format!("Revoke {}? Its sessions end too.", token.name));
    html! {
        tr {
            td.main { strong { (token.name) } div.sub { "made " (components::relative_time(token.created_at)) } }
            td data-label="Role" { (token.role) @if let Some(plugin) = &token.plugin { " for " (plugin) } }
            td data-label="Expires" { @match token.expires_at {
                Some(at) if at <= now() => (components::badge("bad", "expired")),
                Some(at) => (components::relative_time(at)),
                None => "never",
            } }
            td { (ActionButton { label: "Revoke", class: "small danger", path: format!("tokens/{}/revoke", token.name), confirm, ..ActionButton::default() }) }
        }
    }
}

fn notifier(it: &Notifier) -> Markup {
    html! {
        tr {
            td.main {
                strong { (it.name) }
                div.sub { @if it.kind == NotifierKind::Ntfy { "ntfy at " } @else { "webhook at " } (it.host) }
                @if let Some(error) = &it.last_error { div.sub.bad { "The last delivery failed: " (error) } }
            }
            td data-label="Events" { @if it.events.is_empty() { "all" } @else { (it.events.join(", ")) } }
            td { div.actions {
                (ActionButton { label: "Test", class: "small", path: format!("notifiers/{}/test", it.name), then: Some("say:Delivered."), ..ActionButton::default() })
                (ActionButton { label: "Remove", class: "small danger", path: format!("notifiers/{}/remove", it.name), ..ActionButton::default() })
            } }
        }
    }
}
