//! The pages. Every link is relative and every page is at the top, so any path prefix works.

mod approval;
mod session;

pub use session::Operator;

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, header},
    response::{Html, IntoResponse, Response},
    routing::{get, post},
};
use maud::{DOCTYPE, Markup, html};

use crate::{
    error::{Error, http_status},
    hub::Hub,
    store::JobFilter,
};

pub fn routes() -> Router<Arc<Hub>> {
    Router::new()
        .route("/", get(home))
        .route("/style.css", get(([(header::CONTENT_TYPE, "text/css")], include_str!("style.css"))))
        .route("/login", get(session::sign_in_by_link).post(session::sign_in_by_token))
        .route("/logout", post(session::sign_out))
        .route("/device", get(approval::show).post(approval::decide))
}

/// An error shown as a page.
struct Problem(Error);

type Page = Result<Response, Problem>;

async fn home(State(hub): State<Arc<Hub>>, headers: HeaderMap) -> Page {
    let Some(operator) = Operator::of(&hub, &headers).await? else {
        return Ok(session::sign_in_form(None));
    };
    let (machines, jobs) = (hub.machines().await?, hub.list_jobs(JobFilter::default()).await?);
    let content = html! {
        @if !machines.is_empty() {
            div.scroll { table {
                tr { th { "Name" } th { "State" } th { "System" } th { "Version" } }
                @for machine in &machines {
                    tr {
                        td { (machine.name) }
                        td { (machine.state()) }
                        td { (machine.profile.os) " " (machine.profile.arch) }
                        td { (machine.profile.version) }
                    }
                }
            } }
        }
        p { "To add a machine, run " code { "ac-agent pair --console " (hub.site.base(&headers)) } " on it, and enter its code here." }
        (approval::code_form())
        @if !jobs.is_empty() {
            h2 { "Recent jobs" }
            div.scroll { table {
                tr { th { "Job" } th { "Machine" } th { "Status" } th { "Command" } }
                @for view in &jobs {
                    tr {
                        td { a href={ "api/jobs/" (view.job.id) "/log" } download={ (view.job.id) ".log" } { (view.job.id) } }
                        td { (view.machine_name) }
                        td { (view.job.status) }
                        td { code { (view.job.label) } }
                    }
                }
            } }
        }
    };
    Ok(layout("Machines", Some(&operator), content))
}

fn layout(title: &str, operator: Option<&Operator>, content: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · ac-agent" }
                link rel="stylesheet" href="style.css";
            }
            body {
                header {
                    a href="./" { "ac-agent console" }
                    @if let Some(operator) = operator {
                        form method="post" action="logout" { (operator.form_token()) button { "Sign out" } }
                    }
                }
                main { h1 { (title) } (content) }
            }
        }
    };
    Html(page.into_string()).into_response()
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let fault = self.0.into_fault();
        let content = html! { p role="alert" { (fault.message) } p { a href="./" { "Back to the console" } } };
        (http_status(&fault), layout("That did not work", None, content)).into_response()
    }
}
