//! The page on which an owner approves or denies a machine. It needs no script.

use ac_console_api::{Machine, MachineFilter, PairingApproval, PairingRequest, Role};
use ac_console_store::PairingDecision;
use ac_protocol::job::Permission;
use axum::Form;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, PageRequest, layout::PageQuery};

/// How many machines the menu lists. Any other can be replaced with `console approve --replace`.
const MAX_TO_REPLACE: u32 = 200;

#[derive(Deserialize)]
pub struct Code {
    user_code: Option<String>,
}

pub async fn show(request: PageRequest, PageQuery(Code { user_code }): PageQuery<Code>) -> Page {
    request.session.caller.require(Role::Owner)?;
    let form = match user_code {
        Some(code) => {
            let pairing = request.app.pairing.find(&request.session.caller, code).await?;
            let mut machines = request
                .app
                .machines
                .list(MachineFilter { limit: Some(MAX_TO_REPLACE), ..MachineFilter::default() })
                .await?;
            if let Some(own) =
                pairing.previous.as_ref().filter(|own| machines.iter().all(|it| it.id != **own))
            {
                machines.push(request.app.machines.get(own.to_string()).await?);
            }
            approval_form(&request, &pairing, &machines)
        }
        None => code_form(),
    };
    request
        .page(
            "Machines",
            "Pair a machine",
            html! { section.card.narrow { h1 { "Pair a machine" } (form) } },
        )
        .await
}

/// The form is a list of pairs, because its check boxes repeat one name.
pub async fn decide(request: PageRequest, Form(form): Form<Vec<(String, String)>>) -> Page {
    let values = |wanted: &'static str| {
        form.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value.clone())
    };
    let value = |wanted| values(wanted).next().unwrap_or_default();
    request.check_form(&value("form_token"))?;
    request.session.caller.require(Role::Owner)?;
    let pairing = request.app.pairing.find(&request.session.caller, value("user_code")).await?;
    let (decision, title, outcome) = if value("decision") == "approve" {
        let replace = Some(value("replace")).filter(|machine| !machine.is_empty());
        let withhold = pairing
            .capabilities
            .into_iter()
            .filter(|asked| !values("grant").any(|it| it == *asked))
            .collect();
        let labels = value("labels").split([',', ' ']).map(Into::into).collect();
        let approval =
            PairingApproval { grant: None, withhold, as_new: replace.is_none(), replace, labels };
        (PairingDecision::Approve(approval), "Approved", " will finish pairing in a moment.")
    } else {
        (PairingDecision::Deny, "Denied", " was not paired.")
    };
    request.app.pairing.decide(&request.session.caller, pairing.user_code, decision).await?;
    let content = html! {
        section.card.narrow {
            h1 { (title) }
            p { strong { (pairing.name) } (outcome) }
            p { a.button.primary href="./" { "See the machines" } }
        }
    };
    request.page("Machines", title, content).await
}

pub fn code_form() -> Markup {
    html! {
        form.row action="device" {
            label { "Pairing code" input name="user_code" placeholder="XXXX-XXXX" required autocomplete="off" autocapitalize="characters"; }
            button.primary { "Continue" }
        }
    }
}

fn approval_form(request: &PageRequest, pairing: &PairingRequest, machines: &[Machine]) -> Markup {
    html! {
        p { "Approve only if you started this pairing, and the machine shows this same code." }
        p.code { (pairing.user_code) }
        dl.facts {
            div { dt { "Name" } dd { (pairing.name) } }
            div { dt { "System" } dd { (pairing.os) } }
            div { dt { "Asking from" } dd { (pairing.address) } }
            @if let Some(permission) = pairing.max_permission {
                div.whole { dt { "Jobs get at most" } dd { code { (permission) } @if permission == Permission::FullAccess { ", which is all that its owner can do" } } }
            }
        }
        form.stack method="post" action="device" {
            (request.form_token())
            input type="hidden" name="user_code" value=(pairing.user_code);
            fieldset.checks {
                legend { "Capabilities to grant this console" }
                @for capability in &pairing.capabilities {
                    label.check { input type="checkbox" name="grant" value=(capability) checked; code { (capability) } }
                }
            }
            label { "Labels" input name="labels" placeholder="linux, gpu" autocomplete="off" autocapitalize="none"; }
            @if !machines.is_empty() {
                label {
                    "Pair it as"
                    select name="replace" {
                        option value="" { "a new machine" }
                        @for machine in machines {
                            option value=(machine.id) selected[pairing.previous.as_ref() == Some(&machine.id)] {
                                "a replacement for " (machine.name) " (" (machine.state()) ")"
                            }
                        }
                    }
                }
                p.muted { "A replaced machine keeps its name, grants and history. It gains only the ticked capabilities that it did not offer before." }
            }
            div.actions {
                button.primary name="decision" value="approve" { "Approve" }
                button name="decision" value="deny" { "Deny" }
            }
        }
    }
}
