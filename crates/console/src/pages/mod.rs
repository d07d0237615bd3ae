//! The HTML pages. They only read: their forms call the API, through `assets/console.js`.
//!
//! Every link is relative and every page is at the top, so any path prefix works. All text goes
//! through maud, which escapes it, and [`markdown`] is the one place that makes markup of it.

mod activity;
mod agents;
mod assets;
mod components;
mod conversation;
mod conversations;
mod grants;
mod job;
mod jobs;
mod layout;
mod log;
mod machine;
mod machines;
mod markdown;
mod new_job;
mod pairing;
mod panels;
mod settings;
mod sign_in;
mod usage;

use std::sync::Arc;

use ac_console_store::Error;
use axum::{
    Router,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use maud::html;

use self::layout::PageRequest;
use crate::{
    http::error::{ApiError, http_status},
    state::AppState,
};

pub fn routes() -> Router<Arc<AppState>> {
    Router::new()
        .route("/", get(machines::show))
        .route("/machine", get(machine::show))
        .route("/grants", get(grants::show))
        .route("/new", get(new_job::show))
        .route("/jobs", get(jobs::show))
        .route("/conversations", get(conversations::show))
        .route("/conversation", get(conversations::open))
        .route("/approvals", get(jobs::approvals))
        .route("/job", get(job::show))
        .route("/lines", get(log::chunk))
        .route("/panel", post(panels::show))
        .route("/agents", get(agents::show))
        .route("/usage", get(usage::show))
        .route("/activity", get(activity::show))
        .route("/settings", get(settings::show))
        .route("/device", get(pairing::show).post(pairing::decide))
        .route("/login", get(sign_in::show).post(sign_in::sign_in))
        .route("/logout", post(sign_in::sign_out))
        .route("/assets/{name}", get(assets::serve))
}

/// Why a page is not shown.
pub enum PageError {
    Failed(Error),
    /// With the sign-in form.
    SignedOut(Box<Response>),
}

type Page = Result<Response, PageError>;

impl From<Error> for PageError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<ApiError> for PageError {
    fn from(error: ApiError) -> Self {
        Self::Failed(error.0)
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        let fault = match self {
            Self::SignedOut(form) => return *form,
            Self::Failed(error) => error.into_fault(),
        };
        let content = html! {
            section.card.narrow {
                h1 { "That did not work" }
                p role="alert" { (components::with_code(&fault.message)) }
                p { a href="./" { "Back to the console" } }
            }
        };
        (http_status(&fault), layout::document("That did not work", None, content)).into_response()
    }
}
