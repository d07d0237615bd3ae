//! How a verb is declared, and what every verb may use.
//!
//! A verb is a named operation that a caller can ask of a machine, such as `jobs.start`. Each is
//! declared once as a [`Verb`], and every transport serves it from the [`Registry`]. Its route,
//! its checks and its page of the reference all follow from that declaration.
//!
//! This crate knows nothing of running jobs. A verb that starts one returns a
//! [`NewJob`], and the dispatcher admits it.

mod context;
mod declaration;
pub mod gh;
mod handler;
mod json;
pub mod new_job;
pub mod paths;
pub mod programs;
mod registry;
pub mod repos;
mod summary;

pub use ac_catalog::Deferred;
pub use context::{Context, JobPolicy};
pub use declaration::{Idempotency, JobReply, Requirement, Route, Verb, tool};
pub use handler::{Call, Given, Input, NoArguments, NoInput, Outcome, Output};
pub use json::{count_values, invalid, parse, success, too_large};
pub use new_job::NewJob;
pub use paths::PathScope;
pub use registry::{Registry, no_such_verb};
pub use summary::JobSummary;
