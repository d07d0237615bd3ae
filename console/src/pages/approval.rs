//! The page on which an operator approves or denies a machine.

use std::sync::Arc;

use ac_protocol::job::Permission;
use axum::{
    Form,
    extract::{Query, State},
    http::HeaderMap,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Operator, Page, layout, session::sign_in_form};
use crate::{
    hub::Hub,
    store::Decision,
    types::{Applicant, Approval, Machine},
};

#[derive(Deserialize)]
pub struct Code {
    user_code: Option<String>,
}

pub async fn show(
    State(hub): State<Arc<Hub>>,
    headers: HeaderMap,
    Query(Code { user_code }): Query<Code>,
) -> Page {
    let Some(operator) = Operator::of(&hub, &headers).await? else {
        return Ok(sign_in_form(user_code.as_deref()));
    };
    let content = match user_code {
        Some(code) => {
            approval_form(&operator, &hub.use_code(code, None).await?, &hub.machines().await?)
        }
        None => code_form(),
    };
    Ok(layout("Pair a machine", Some(&operator), content))
}

/// The form is a list of pairs, because its check boxes repeat one name.
pub async fn decide(
    State(hub): State<Arc<Hub>>,
    headers: HeaderMap,
    Form(form): Form<Vec<(String, String)>>,
) -> Page {
    let values = |wanted: &'static str| {
        form.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value.clone())
    };
    let value = |wanted| values(wanted).next().unwrap_or_default();
    let operator = Operator::submitting(&hub, &headers, &value("form_token")).await?;
    let applicant = hub.use_code(value("user_code"), None).await?;
    let (decision, title, sequel) = if value("decision") == "approve" {
        let replace = Some(value("replace")).filter(|machine| !machine.is_empty());
        let withhold = applicant
            .capabilities
            .into_iter()
            .filter(|asked| !values("grant").any(|it| it == *asked))
            .collect();
        let approval = Approval { grant: None, withhold, as_new: replace.is_none(), replace };
        (Decision::Approve(approval), "Approved", " will finish pairing in a moment.")
    } else {
        (Decision::Deny, "Denied", " was not paired.")
    };
    hub.use_code(applicant.user_code, Some(decision)).await?;
    Ok(layout(
        title,
        Some(&operator),
        html! { p { strong { (applicant.name) } (sequel) } p { a href="./" { "See the machines" } } },
    ))
}

pub fn code_form() -> Markup {
    html! {
        form action="device" {
            label { "Code " input name="user_code" placeholder="XXXX-XXXX" required autocomplete="off" autocapitalize="characters"; }
            " " button.primary { "Continue" }
        }
    }
}

fn approval_form(operator: &Operator, applicant: &Applicant, machines: &[Machine]) -> Markup {
    html! {
        p { "Approve only if you started this pairing, and the machine shows this same code." }
        p.code { (applicant.user_code) }
        dl {
            dt { "Name" } dd { (applicant.name) }
            dt { "System" } dd { (applicant.os) }
            dt { "Asking from" } dd { (applicant.address) }
            @if let Some(permission) = applicant.max_permission {
                dt { "Jobs get at most" }
                dd { code { (permission) } @if permission == Permission::FullAccess { ", which is all that its owner can do" } }
            }
        }
        form method="post" action="device" {
            (operator.form_token())
            input type="hidden" name="user_code" value=(applicant.user_code);
            fieldset {
                legend { "Capabilities to grant this console" }
                @for capability in &applicant.capabilities {
                    label { input type="checkbox" name="grant" value=(capability) checked; " " code { (capability) } }
                }
            }
            @if !machines.is_empty() {
                label {
                    "Pair it as "
                    select name="replace" {
                        option value="" { "a new machine" }
                        @for machine in machines {
                            option value=(machine.id) selected[applicant.previous.as_ref() == Some(&machine.id)] {
                                "a replacement for " (machine.name) " (" (machine.state()) ")"
                            }
                        }
                    }
                }
                p.note { "A replaced machine keeps its name, grants and history. It gains only the ticked capabilities that it did not offer before." }
            }
            button.primary name="decision" value="approve" { "Approve" } " "
            button name="decision" value="deny" { "Deny" }
        }
    }
}
