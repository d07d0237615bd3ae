//! The console's server: its HTTP API, and its end of each machine's link. Its pages are in
//! `ac_console_pages`. This crate is not a public API. The HTTP API is, and `docs/console-api.md`
//! describes it.
//!
//! Everything that the console has acknowledged is durably stored, so the process
//! can be killed at any moment.
//!
//! Each layer imports only from those above it in this table:
//!
//! | Layer | Holds |
//! | --- | --- |
//! | `ac_console_api` | The API's types |
//! | `ac_console_store` | The database, the logs and the blobs |
//! | `ac_console_cluster` | Which machines are connected, and signals of change, across replicas too |
//! | `http` | The listener, TLS, request bodies and error responses |
//! | `services` | One service for each job, such as submitting requests or reading logs |
//! | `link`, `relay` | The WebSocket session with each machine, and HTTP carried over it |
//! | `state` | `ServerState`, which gives each request an `AppState` that is restricted to its caller |
//! | `api`, `oauth` | The HTTP handlers: the API, and the endpoints that need no credential |
//! | `server` | Start-up and the router |
//!
//! # Tasks
//!
//! - One accepts connections on each port, and one serves each HTTP connection.
//! - Each connected machine has a session, a socket writer, and a task for each log commit and each fetch.
//! - Each channel has one that relays it, and one for its client's socket.
//! - [`Console::serve`] runs eight loops. They expire requests, place waiting jobs, delete what is
//!   past its retention, remove unused files, keep logs within their total, index their lines,
//!   deliver notifications, and load a renewed certificate.

pub mod api;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod http;
mod link;
mod oauth;
mod readiness;
mod relay;
mod server;
pub mod services;
pub mod state;

pub use ac_console_store::{Migrated, RetentionChange, SharedSettings, backup, migrate};
pub use api::openapi;
pub use error::StartError;
pub use http::{proxies::TrustedProxy, tls::Tls};
pub use server::{Console, Options};
pub use services::provider::ProviderSettings;

/// A larger body is parsed on a blocking thread, so that links keep their heartbeats.
const MAX_INLINE_BYTES: usize = 256 << 10;
