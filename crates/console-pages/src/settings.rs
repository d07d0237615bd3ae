//! A person's own sessions, tokens and notifiers. An owner of the console has everyone's sessions and
//! tokens here, with the secrets, the shared notifiers and enrolment.

use ac_console_api::{Notifier, NotifierKind, Role, Secret, Session, SessionKind, Token};
use ac_console_store::now;
use maud::{Markup, html};
use serde_json::json;

use crate::{
    Page, PageRequest,
    actions::{Action, Seen},
    components,
};

/// A field for a name that is an id.
pub fn name_field(label: &str, name: &str, is_required: bool) -> Markup {
    html! {
        label { (label)
            input name=(name) required[is_required] placeholder=[(!is_required).then_some("None")] pattern=r"\s*[A-Za-z0-9][A-Za-z0-9._:\-]*\s*" maxlength="64"
                data-expects="Use only letters, digits and . _ : - with no spaces." autocapitalize="none";
        }
    }
}

pub async fn show(request: PageRequest) -> Page {
    let caller = &request.session.caller;
    caller.require_person_or_owner(Role::Viewer)?;
    let (owns_console, is_person) =
        (request.may_everywhere(Role::Owner), caller.rights.in_person().is_some());
    let identity = request.app.tokens.identity(caller.clone()).await?;
    let sessions = request.app.sessions.list(caller).await?;
    let tokens = request.app.tokens.list().await?;
    let notifiers = request.app.notifiers.list().await?;
    let secrets = request.app.secrets.list().await?;
    let content = html! {
        div.heading {
            h1 { "Settings" }
            @if is_person { p.muted { "You are " (identity.name) ": " (Vec::from_iter(identity.roles.iter().map(ToString::to_string)).join("; ")) "." } }
            div.actions.links { @if owns_console { a href="people" { "People" } } a href="api/openapi.json" { "API reference (OpenAPI)" } }
        }
        section.card.stack {
            h2 { "Tokens" }
            p.muted { "A viewer reads, an operator runs jobs, and an owner decides on machines, access and tokens. A token for a plugin reaches only that plugin's jobs, and cannot sign in." @if is_person { " A token that you make never has more rights than you." } }
            div #tokens { @if !tokens.is_empty() { (components::table(&["Name", "Role", "Last used", "Expires", "Actions"], html! { @for it in &tokens { (token(it)) } })) } }
            (Action::new("tokens").form("row apart", html! {
                (name_field("Name", "name", true))
                (components::scoped_role_fields(caller.role.min(Role::Operator)))
                (name_field("For a plugin", "plugin", false))
                label { "Lasts, in days" input type="number" name="lifetimeMs" data-as="days" min="1" placeholder="Until revoked"; }
                button { "Make a token" }
            }))
        }
        @if owns_console { (secrets_section(&secrets)) }
        section.card.stack {
            h2 { "Notifications" }
            p.muted { "A webhook or an ntfy topic is told of each approval that waits and each job that ends, with a link. To get fewer, list events such as " code { "approval, job.failed" } "." @if is_person { " Yours get the jobs that you start." } }
            div #notifiers { @if !notifiers.is_empty() { (components::table(&["Name", "Events", "Actions"], html! { @for it in &notifiers { (notifier(it)) } })) } }
            (Action::new("notifiers").done("Added.").form("row apart", html! {
                (name_field("Name", "name", true))
                label { "Kind" select name="kind" { option value="ntfy" { "ntfy topic" } option value="webhook" { "Webhook" } } }
                label { "URL" input type="url" name="url" required data-expects="Give a whole address, with https:// at its start." placeholder="https://"; }
                label { "Events" input name="events" data-as="list" placeholder="All" autocapitalize="none"; }
                label { "Secret" input type="password" name="secret" placeholder="None" autocomplete="off"; }
                @if is_person && owns_console { label.check { input type="checkbox" name="shared"; "For everyone's jobs on shared machines" } }
                button { "Add" }
            }))
        }
        @if owns_console { (enrolment_section()) }
        section.card.stack aria-label="Sessions" {
            h2 { "Sessions" }
            p.muted { "The browsers, command lines and chat clients that are signed in." }
            div #sessions { (components::table(&["Session", "Who", "Last used", "Ends", "Actions"], html! { @for it in &sessions { (session(it)) } })) }
        }
    };
    request.page("Settings", "Settings", content).await
}

fn secrets_section(secrets: &[Secret]) -> Markup {
    html! {
        section.card.stack aria-label="Secrets" {
            h2 { "Secrets" }
            p.muted { "A job that names a secret gets it as a variable, and it is masked in the job's output. No page shows a value. To replace one, set the same name again. It keeps its labels unless you give others." }
            div #secrets { @if !secrets.is_empty() { (components::table(&["Name", "For machines with", "Actions"], html! { @for it in secrets { (secret(it)) } })) } }
            (Action::new("secrets").done("The secret is set.").form("row apart", html! {
                label { "Variable" input name="name" required pattern=r"\s*[A-Za-z_]\w*\s*" data-expects="Use only letters, digits and _ and start with no digit." placeholder="NPM_TOKEN" spellcheck="false"; }
                label { "Value" textarea.mono name="value" data-as="secret" rows="1" required autocapitalize="none" spellcheck="false" {} }
                label { "Only for the labels" input name="labels" data-as="list" data-if-edited placeholder="Any machine" autocapitalize="none"; }
                button { "Set the secret" }
            }))
        }
    }
}

fn enrolment_section() -> Markup {
    html! {
        section.card.stack {
            h2 { "Enrolment" }
            p.muted { "A machine that gives an enrolment token to " code { "ac-agent install --token-stdin" } " is paired with no approval, and is granted all that it allows." }
            (Action::new("enrolments").form("row", html! {
                label { "How many machines" input type="number" name="uses" data-as="number" value="1" min="1" required; }
                label { "Their labels" input name="approval.labels" data-as="list" placeholder="linux, gpu" autocapitalize="none"; }
                label { "Lasts, in days" input type="number" name="lifetimeMs" data-as="days" min="1" max="30" value="1" required; }
                button { "Make an enrolment token" }
            }))
            div.actions.apart { (Action::new("enrolments/revoke").confirm("Revoke all enrolment tokens? Machines that are paired already stay paired.".to_owned()).done("All enrolment tokens are revoked.").button("Revoke all enrolment tokens", "danger")) }
        }
    }
}

fn session(it: &Session) -> Markup {
    let end = Action::new(format!("sessions/{}/end", it.id)).done("The session has ended.");
    let kind = match it.kind {
        SessionKind::Browser => "A browser",
        SessionKind::CommandLine => "A command line",
        SessionKind::Mcp => "A chat client",
    };
    html! {
        tr id={ "session-" (it.id) } {
            td.main {
                strong { @if it.client.is_empty() { (kind) } @else { (it.client) } }
                div.sub { (kind) @if let Some(machine) = &it.machine_name { " for " (machine) } @if let Some(address) = &it.address { ", from " (address) } }
            }
            td data-label="Who" { (it.who) }
            td data-label="Last used" { (components::relative_time(it.last_used_at.unwrap_or(it.created_at))) }
            td data-label="Ends" { (components::relative_time(it.expires_at)) }
            td { div.actions { @if it.current { (components::badge("good", "this one")) } @else { (end.button("End", "small danger")) } } }
        }
    }
}

fn token(token: &Token) -> Markup {
    let (name, person) = (&token.name, token.person.as_deref().unwrap_or_default());
    let revoke = Action::on(Seen::token(token), format!("tokens/{name}/revoke"))
        .body(json!({ "person": person }))
        .confirm(format!(
            "Revoke the token {name}? Browsers that signed in with it are signed out."
        ))
        .done(format!("Revoked {name}."));
    html! {
        tr id={ "token-" (name) (hex::encode(person)) } {
            td.main { strong { (token.name) } div.sub { "made " @if let Some(person) = &token.person { "by " (person) " " } (components::relative_time(token.created_at)) } }
            td data-label="Role" { (token.role) @if let Some(plugin) = &token.plugin { " for " (plugin) } }
            td data-label="Last used" { @match token.last_used_at { Some(at) => (components::relative_time(at)), None => "never" } }
            td data-label="Expires" { @match token.expires_at {
                Some(at) if at <= now() => (components::badge("bad", "expired")),
                Some(at) => (components::relative_time(at)),
                None => "never",
            } }
            td { div.actions { (revoke.button("Revoke", "small danger")) } }
        }
    }
}

fn secret(it: &Secret) -> Markup {
    let name = &it.name;
    let remove = Action::on(Seen::secret(it), format!("secrets/{name}/remove"))
        .confirm(format!(
            "Remove the secret {name}? Jobs that name it and have not started will fail."
        ))
        .done(format!("Removed {name}."));
    html! {
        tr id={ "secret-named-" (name) } {
            td.main { strong { (name) } div.sub { "set by " (it.set_by) " " (components::relative_time(it.set_at)) } }
            td data-label="For machines with" { @if it.labels.is_empty() { "any labels" } @else { div { (components::tags(&it.labels)) } } }
            td { div.actions { (remove.button("Remove", "small danger")) } }
        }
    }
}

fn notifier(it: &Notifier) -> Markup {
    let name = &it.name;
    let action = |route: &str| Action::on(Seen::notifier(it), format!("notifiers/{name}/{route}"));
    html! {
        tr id={ "notifier-" (name) } {
            td.main {
                strong { (it.name) }
                div.sub { @if it.kind == NotifierKind::Ntfy { "ntfy at " } @else { "webhook at " } (it.host) @if it.person.is_some() { ", for your own jobs" } }
                @if let Some(error) = &it.last_error { div.sub.bad { "The last delivery failed: " (error) } }
            }
            td data-label="Events" { @if it.events.is_empty() { "all" } @else { (it.events.join(", ")) } }
            td { div.actions {
                (action("test").done("The test was delivered.").button("Test", "small"))
                (action("remove").confirm(format!("Remove the notifier {name}?")).done(format!("Removed {name}.")).button("Remove", "small danger"))
            } }
        }
    }
}
