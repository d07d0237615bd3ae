//! The server of `ac-agent`'s reference console. It is no public API: its HTTP API is, and
//! `docs/console-api.md` describes it.
//!
//! Everything that the console has acknowledged is in SQLite or in a log file, so it can be killed
//! at any moment. Its tasks are one for each HTTP connection, one session for each connected
//! machine, and one that expires requests, applies retention, delivers notices and loads a
//! renewed certificate.

mod access;
mod api;
mod body;
mod bounds;

mod error;
mod folder;
mod hub;
mod ledger;
mod limiter;
mod lines;
mod link;
mod listener;
mod log;
mod notify;
mod oauth;
mod pages;
mod proxies;
pub mod record;
mod relay;
mod retention;
mod secret;
mod server;
mod store;
mod tls;
mod topics;
pub mod types;

pub use api::openapi;
pub use error::ConsoleError;
pub use folder::{Address, LocalConsole};
pub use notify::Courier;
pub use proxies::TrustedProxy;
pub use retention::RetentionChange;
pub use server::{Console, Options};
pub use store::backup;
pub use tls::Tls;

fn now() -> ac_protocol::Timestamp {
    ac_protocol::timestamp(std::time::SystemTime::now())
}

fn after(now: ac_protocol::Timestamp, wait: std::time::Duration) -> ac_protocol::Timestamp {
    now.saturating_add(wait.as_millis().try_into().unwrap_or(i64::MAX))
}

/// In a debug build, ends the process on the spot when `AC_CONSOLE_CRASH_AT` names this step.
fn crash_point(step: &str) {
    if cfg!(debug_assertions) && std::env::var("AC_CONSOLE_CRASH_AT").is_ok_and(|at| at == step) {
        std::process::exit(1);
    }
}

/// A larger body is handled on a thread of its own, so that links keep their heartbeats.
const MAX_BYTES_IN_PLACE: usize = 256 << 10;

/// Runs disk work off the threads that serve connections.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> error::Result<T> + Send + 'static,
) -> error::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(std::io::Error::other)?
}
