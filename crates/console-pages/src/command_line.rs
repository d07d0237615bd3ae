//! The page on which a user signs a command line in.

use ac_console_api::SignInRequest;
use ac_console_store::Error;
use maud::{Markup, html};
use serde::Deserialize;

use crate::{Page, PageRequest, actions::Action, components, layout::PageQuery, words};

const TITLE: &str = "Sign a command line in";

#[derive(Deserialize)]
pub struct Params {
    user_code: Option<String>,
    /// What was just decided.
    done: Option<String>,
}

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    let code_form =
        |typed, mistake: Option<&str>| components::code_form("cli", "Code", typed, mistake);
    let form = match (params.user_code.as_deref(), params.done.as_deref()) {
        (_, Some("approved")) => {
            html! { p.note.good { "The command line is signed in. You can close this page." } }
        }
        (_, Some(_)) => html! { p.note { "Denied. The command line was not signed in." } },
        (None, _) => html! {
            p { "Enter the code that " code { "ac-agent console signin" } " shows." }
            (code_form(None, None))
        },
        (Some(code), _) => {
            match request.app.sessions.sign_in_request(&request.session.caller, code.into()).await {
                Ok(asked) => decision(&request, &asked),
                Err(Error::Refused(fault)) => code_form(Some(code), Some(&words::refusal(&fault))),
                Err(other) => return Err(other.into()),
            }
        }
    };
    request.page("", TITLE, html! { section.card.narrow { h1 { (TITLE) } (form) } }).await
}

fn decision(
    request: &PageRequest,
    SignInRequest { user_code, host, address }: &SignInRequest,
) -> Markup {
    let action = |decision: &str| Action::new(format!("sign-ins/{user_code}/{decision}"));
    html! {
        div #decision.stack {
            p { "Approve only if you have just run " code { "ac-agent console signin" } " yourself, and it shows this same code. It can then do all that you can, as " strong { (request.session.caller.name) } "." }
            p.code { (user_code) }
            dl.facts {
                div { dt { "Computer" } dd { (host) } }
                div { dt { "Asking from" } dd { (address) } }
            }
            div.actions {
                (action("approve").then_open("cli?done=approved").button("Approve", "primary"))
                (action("deny").then_open("cli?done=denied").button("Deny", ""))
            }
        }
    }
}
