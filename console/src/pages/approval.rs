//! The page on which an owner approves or denies a machine. It needs no script.

use ac_protocol::job::Permission;
use axum::Form;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, Visit, layout::Fields};
use crate::{
    store::{Decision, MachineFilter},
    types::{Applicant, Approval, Machine, Role},
};

/// Any other can be replaced with `console approve --replace`.
const MAX_TO_REPLACE: u32 = 200;

#[derive(Deserialize)]
pub struct Code {
    user_code: Option<String>,
}

pub async fn show(visit: Visit, Fields(Code { user_code }): Fields<Code>) -> Page {
    visit.session.caller.require(Role::Owner)?;
    let form = match user_code {
        Some(code) => {
            let applicant = visit.hub.use_code(visit.session.caller.token, code, None).await?;
            let mut machines = visit
                .hub
                .machines(MachineFilter { limit: Some(MAX_TO_REPLACE), ..MachineFilter::default() })
                .await?;
            if let Some(own) =
                applicant.previous.as_ref().filter(|own| machines.iter().all(|it| it.id != **own))
            {
                machines.push(visit.hub.machine(own.to_string()).await?);
            }
            approval_form(&visit, &applicant, &machines)
        }
        None => code_form(),
    };
    visit
        .page(
            "Machines",
            "Pair a machine",
            html! { section.card.narrow { h1 { "Pair a machine" } (form) } },
        )
        .await
}

/// The form is a list of pairs, because its check boxes repeat one name.
pub async fn decide(visit: Visit, Form(form): Form<Vec<(String, String)>>) -> Page {
    let values = |wanted: &'static str| {
        form.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value.clone())
    };
    let value = |wanted| values(wanted).next().unwrap_or_default();
    visit.check_form(&value("form_token"))?;
    visit.session.caller.require(Role::Owner)?;
    let applicant =
        visit.hub.use_code(visit.session.caller.token, value("user_code"), None).await?;
    let (decision, title, sequel) = if value("decision") == "approve" {
        let replace = Some(value("replace")).filter(|machine| !machine.is_empty());
        let withhold = applicant
            .capabilities
            .into_iter()
            .filter(|asked| !values("grant").any(|it| it == *asked))
            .collect();
        let labels = value("labels").split([',', ' ']).map(Into::into).collect();
        let approval =
            Approval { grant: None, withhold, as_new: replace.is_none(), replace, labels };
        (Decision::Approve(approval), "Approved", " will finish pairing in a moment.")
    } else {
        (Decision::Deny, "Denied", " was not paired.")
    };
    visit
        .hub
        .use_code(
            visit.session.caller.token,
            applicant.user_code,
            Some((visit.session.caller.name.clone(), decision)),
        )
        .await?;
    let content = html! {
        section.card.narrow {
            h1 { (title) }
            p { strong { (applicant.name) } (sequel) }
            p { a.button.primary href="./" { "See the machines" } }
        }
    };
    visit.page("Machines", title, content).await
}

pub fn code_form() -> Markup {
    html! {
        form.row action="device" {
            label { "Pairing code" input name="user_code" placeholder="XXXX-XXXX" required autocomplete="off" autocapitalize="characters"; }
            button.primary { "Continue" }
        }
    }
}

fn approval_form(visit: &Visit, applicant: &Applicant, machines: &[Machine]) -> Markup {
    html! {
        p { "Approve only if you started this pairing, and the machine shows this same code." }
        p.code { (applicant.user_code) }
        dl.facts {
            div { dt { "Name" } dd { (applicant.name) } }
            div { dt { "System" } dd { (applicant.os) } }
            div { dt { "Asking from" } dd { (applicant.address) } }
            @if let Some(permission) = applicant.max_permission {
                div.whole { dt { "Jobs get at most" } dd { code { (permission) } @if permission == Permission::FullAccess { ", which is all that its owner can do" } } }
            }
        }
        form.stack method="post" action="device" {
            (visit.form_token())
            input type="hidden" name="user_code" value=(applicant.user_code);
            fieldset.checks {
                legend { "Capabilities to grant this console" }
                @for capability in &applicant.capabilities {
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
                            option value=(machine.id) selected[applicant.previous.as_ref() == Some(&machine.id)] {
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
