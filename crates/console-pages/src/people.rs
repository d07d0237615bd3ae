//! The page on which an owner of the console admits and removes people.

use ac_console_api::{Admission, Person, Role, ScopedRole};
use maud::{Markup, html};
use serde_json::json;

use crate::{
    Page, PageRequest,
    actions::{Action, Seen},
    components,
};

pub async fn show(request: PageRequest) -> Page {
    request.session.caller.require_everywhere(Role::Owner)?;
    let admissions = request.app.people.admissions().await?;
    let people = request.app.people.list().await?;
    let admit = html! {
        label { "Who" input name="who" required data-missing="Give an address, a domain, or group:NAME." placeholder="name@example.com" autocapitalize="none" spellcheck="false"; }
        (components::scoped_role_fields(Role::Viewer))
        label { "Daily budget in dollars" input type="number" name="dailyMicroUsd" data-as="millionths" min="0" step="any" placeholder="Unchanged"; }
        label.check { input type="checkbox" name="add"; "Keep the rule's other roles" }
        button { "Admit" }
    };
    let content = html! {
        div.heading { h1 { "People" } a href="settings" { "Back to Settings" } }
        @if !request.app.people.has_provider {
            p.note { "Nobody can sign in as a person yet. Start the console with " code { "--oidc-issuer" } " and " code { "--oidc-client-id" } "." }
        }
        section.card.stack aria-label="Who may sign in" {
            h2 { "Who may sign in" }
            p.muted { "An account at the provider is not enough. Admit an address, a domain such as " code { "example.com" } ", or a group as " code { "group:NAME" } ". A person has the roles of every rule that matches them." }
            div #admissions { @if !admissions.is_empty() { (components::table(&["Rule", "Roles", "Daily budget", "Actions"], html! { @for it in &admissions { (admission(it)) } })) } }
            (Action::new("admissions").done("Admitted.").form("row apart", admit))
        }
        section.card.stack aria-label="Who has signed in" {
            h2 { "Who has signed in" }
            div #people {
                @if people.is_empty() { p.muted { "Nobody yet. Admit someone, and send them this console's address." } }
                @else { (components::table(&["Person", "Roles", "Signed in", "Actions"], html! { @for it in &people { (person(it)) } })) }
            }
        }
    };
    request.page("Settings", "People", content).await
}

fn admission(it: &Admission) -> Markup {
    let who = &it.who;
    let withdraw = Action::on(Seen::admission(it), "admissions/withdraw")
        .body(json!({ "who": who }))
        .confirm(format!(
            "Withdraw the rule for {who}? Whoever it admits loses these roles at once."
        ))
        .done("Withdrawn.");
    html! {
        tr id={ "rule-" (hex::encode(who)) } {
            td.main { strong { (who) } }
            td data-label="Roles" { (roles(&it.roles)) }
            td data-label="Daily budget" { (it.daily_micro_usd.map_or("none".into(), components::dollars)) }
            td { div.actions { (withdraw.button("Withdraw", "small danger")) } }
        }
    }
}

fn person(it: &Person) -> Markup {
    let address = &it.address;
    let remove = Action::new("people/remove")
        .body(json!({ "who": address }))
        .confirm(format!("Remove {address}? Their sessions, tokens and terminals end at once. Their own machines are revoked."))
        .done(format!("Removed {address}."));
    html! {
        tr id={ "person-" (hex::encode(address)) } {
            td.main { strong { (address) } div.sub.clip { (Vec::from_iter(it.groups.iter().cloned()).join(", ")) } }
            td data-label="Roles" { @if it.removed { (components::badge("bad", "removed")) } @else if it.roles.is_empty() { "none" } @else { (roles(&it.roles)) } }
            td data-label="Signed in" { @if let Some(at) = it.signed_in_at { (components::relative_time(at)) } }
            td { @if !it.removed { div.actions { (remove.button("Remove", "small danger")) } } }
        }
    }
}

fn roles(roles: &[ScopedRole]) -> Markup {
    html! { div { @for role in roles { div { (role) } } } }
}
