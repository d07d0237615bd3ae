//! The page on which a user approves or denies a machine.

use std::collections::BTreeSet;

use ac_console_api::{Machine, MachineFilter, PairingRequest, Role};
use ac_console_store::{Error, Result};
use ac_protocol::Id;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use crate::{Page, PageRequest, actions::Action, components, layout::PageQuery, words};

/// How many machines the menu lists. Any other can be replaced with `console approve --replace`.
const MAX_TO_REPLACE: u32 = 200;
const NEW: &str = "new";

#[derive(Deserialize)]
pub struct Params {
    user_code: Option<String>,
    /// A machine's id, or [`NEW`]. By default it is the machine that the applicant was before.
    replace: Option<String>,
}

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    let caller = &request.session.caller;
    caller.require_person_or_owner(Role::Operator)?;
    let form = match &params.user_code {
        None => html! {
            p { "Enter the code that " code { "ac-agent install" } " or " code { "ac-agent pair" } " shows on the machine." }
            (code_form(None, None))
        },
        Some(code) => match request.app.pairing.find(caller, code.clone()).await {
            Ok(pairing) => decision(&request, &pairing, params.replace).await?,
            Err(Error::Refused(fault)) => code_form(Some(code), Some(&words::refusal(&fault))),
            Err(other) => return Err(other.into()),
        },
    };
    let content = html! { section.card.narrow { h1 { "Pair a machine" } (form) } };
    request.page("Machines", "Pair a machine", content).await
}

pub fn code_form(typed: Option<&str>, mistake: Option<&str>) -> Markup {
    components::code_form("device", "Pairing code", typed, mistake)
}

async fn decision(
    request: &PageRequest,
    pairing: &PairingRequest,
    replace: Option<String>,
) -> Result<Markup> {
    let machines = &request.app.machines;
    let filter = MachineFilter { limit: Some(MAX_TO_REPLACE), ..MachineFilter::default() };
    let mut choices = machines.with_role(Role::Owner, filter).await?;
    let replaced = match replace.or(pairing.previous.as_ref().map(Id::to_string)) {
        Some(key) if key != NEW => Some(machines.get(key).await?),
        _ => None,
    };
    choices.extend(replaced.clone().filter(|own| choices.iter().all(|it| it.id != own.id)));

    let code = &pairing.user_code;
    let body = match &replaced {
        Some(machine) => json!({ "grant": [], "replace": machine.id }),
        None => json!({ "grant": [], "asNew": true }),
    };
    let approve = Action::new(format!("pairings/{code}/approve")).id("approve").body(body);
    let deny = Action::new(format!("pairings/{code}/deny")).then_open("machines?pairing=denied");
    let owns_console = request.may_everywhere(Role::Owner);
    let fields = html! {
        @if !choices.is_empty() { (replacement_menu(&choices, replaced.as_ref())) }
        (capabilities(pairing, replaced.as_ref()))
        @if owns_console { label #labels { "Labels" input name="labels" data-as="list" placeholder="linux, gpu" autocapitalize="none"; } }
        @if request.session.caller.rights.person.is_some() && replaced.is_none() {
            p #private.muted { "It will be private to you, until you share it on its page." }
            @if owns_console { label #shared.check { input type="checkbox" name="shared"; "No, it belongs to the whole console" } }
        }
    };
    Ok(html! {
        div #decision.stack {
            p { "Approve only if you started this pairing, and the machine shows this same code." }
            p.code { (code) }
            dl.facts {
                div { dt { "Name" } dd { (pairing.name) } }
                div { dt { "System" } dd { (pairing.os) } }
                div { dt { "Asking from" } dd { (pairing.address) } }
            }
            @if let Some(permission) = pairing.max_permission { p { (words::ceiling(permission)) } }
            (approve.then_open("machines?pairing=approved").form("stack", fields))
            div.actions { button.primary form="approve" { "Approve" } (deny.button("Deny", "")) }
        }
    })
}

fn replacement_menu(choices: &[Machine], replaced: Option<&Machine>) -> Markup {
    html! {
        label #replace { "Pair it as"
            select data-address="replace" {
                option value=(NEW) { "A new machine" }
                @for machine in choices {
                    option id={ "replace-" (machine.id) } value=(machine.id) selected[replaced.is_some_and(|it| it.id == machine.id)] {
                        "A replacement for " (machine.name) " (" (machine.state()) ")"
                    }
                }
            }
        }
        @if let Some(machine) = replaced { p.muted { "It takes over the name, labels and history of " (machine.name) "."
            @if !machine.revoked { " The machine that has them now can then no longer connect." } } }
    }
}

/// The boxes are exactly what the console will hold afterwards, so they include what a replaced
/// machine was granted and no longer offers.
fn capabilities(pairing: &PairingRequest, replaced: Option<&Machine>) -> Markup {
    let held = replaced.and_then(|it| it.grants.get(&Id::console_plugin()));
    let is_held = |name: &String| held.is_some_and(|held| held.contains(name));
    let was_offered =
        |name| replaced.is_some_and(|it| it.profile.offer.capabilities.contains(name));
    let all = BTreeSet::from_iter(pairing.capabilities.iter().chain(held.into_iter().flatten()));
    html! {
        fieldset.checks {
            legend { "This console may" }
            @for (topic, names) in words::by_topic(all) {
                div.sub id=(hex::encode(topic)) { (topic) }
                @for name in names {
                    label.check id=(hex::encode(name)) {
                        input type="checkbox" name="grant" data-unticked="withhold" value=(name) checked[is_held(name) || !was_offered(name)];
                        (words::capability(name))
                    }
                }
            }
        }
    }
}
