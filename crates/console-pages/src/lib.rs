//! The console's web pages. This crate is not a public API, and has no background tasks.
//!
//! A page only reads. Each of its forms is an `actions::Action`, which calls the console's API.
//! `assets/live.js` asks for the page again every few seconds and applies what has changed, so all
//! that a page shows must follow from its address and from what the console has stored.
//!
//! Every link is relative and every page is at the top, so any path prefix works. All text goes
//! through maud, which escapes it, and `markdown` is the one place that makes markup of it.

mod access;
mod actions;
mod activity;
mod agents;
mod assets;
mod authorize;
mod command_line;
mod components;
mod conversation;
mod conversations;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod home;
mod inputs;
mod job;
mod jobs;
mod json;
mod layout;
mod log;
mod machine;
mod machines;
mod markdown;
mod new_job;
mod pairing;
mod panels;
mod patch;
mod people;
mod run;
mod settings;
mod sign_in;
mod terminal;
mod usage;
mod words;

use std::sync::Arc;

use ac_console::state::ServerState;
use axum::{
    Router, middleware,
    routing::{get, post},
};

use self::{
    error::{Page, PageError},
    layout::PageRequest,
};

pub fn routes(app: &Arc<ServerState>) -> Router<Arc<ServerState>> {
    Router::new()
        .route("/", get(home::show))
        .route("/machines", get(machines::show))
        .route("/machine", get(machine::show))
        .route("/grants", get(access::show))
        .route("/new", get(new_job::show))
        .route("/jobs", get(jobs::show))
        .route("/job", get(job::show))
        .route("/terminal", get(terminal::show))
        .route("/run", get(run::show))
        .route("/lines", get(log::chunk))
        .route("/conversations", get(conversations::show))
        .route("/conversation", get(conversation::show))
        .route("/panel", post(panels::show))
        .route("/agents", get(agents::show))
        .route("/usage", get(usage::show))
        .route("/activity", get(activity::show))
        .route("/settings", get(settings::show))
        .route("/device", get(pairing::show))
        .route("/people", get(people::show))
        .route("/cli", get(command_line::show))
        .route("/authorize", get(authorize::show))
        .route("/provider", get(sign_in::provider::start))
        .route("/callback", get(sign_in::provider::finish))
        .route("/login", get(sign_in::show).post(sign_in::sign_in))
        .route("/logout", post(sign_in::sign_out))
        .route("/assets/{version}/{name}", get(assets::serve))
        .fallback(error::unknown_address)
        .layer(middleware::from_fn_with_state(app.clone(), error::explain))
        .nest("/act", actions::routes(app))
}
