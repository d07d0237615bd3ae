//! The console's services. Each has one job, and owns the transactions for it.
//!
//! The API and the pages act only through these, so both get the same checks and audit entries.

mod agent_jobs;
pub mod agents;
pub mod auth;
pub mod channels;
pub mod codes;
pub mod conversations;
pub mod files;
pub mod jobs;
pub mod logs;
pub mod machines;
pub mod mcp;
pub mod notifiers;
pub mod pairing;
pub mod people;
pub mod placement;
pub mod provider;
pub mod reporting;
pub mod requests;
pub mod retention;
pub mod secrets;
pub mod sessions;
pub mod sign_in;
pub mod tokens;
pub mod usage;
mod waiting_work;

pub use ac_console_cluster::{changes, connections, quota, topics};
use ac_protocol::Id;

/// The span around all work on one request and its job. A job has its request's id.
pub fn request_span(id: &Id) -> tracing::Span {
    tracing::info_span!("request", %id)
}
