//! Coding runtimes: finding them, speaking their protocols, and translating those into one set of
//! events.
//!
//! Each protocol has an `adapter`. An adapter and the [`CodingSession`] around it are state
//! machines, and a supervisor passes their messages over a [`Wire`] to the runtime's process.
//!
//! Background tasks: the daemon runs [`Inventory::follow`], and each [`Wire`] has tasks that read
//! from and write to its process.

mod access;
mod adapter;
mod budget;
mod checkout;
mod codex_refresh;
mod failure;
pub mod front_matter;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
#[cfg(any(test, fuzzing))]
mod harness;
mod instructions;
mod inventory;
mod lines;
mod meter;
mod presets;
pub mod prices;
mod probe;
mod protocols;
mod runtime;
mod session;
#[cfg(test)]
mod tests;
mod transcripts;
mod wire;

pub use ac_logins::pause_refreshes;
pub use access::{Restrictions, RuntimeAccess};
pub use adapter::{ExtraDirs, SessionConfig};
pub use codex_refresh::CodexRefresh;
pub use inventory::Inventory;
pub use probe::{initialize, sessions};
pub use runtime::{Runtime, names};
pub use session::{CodingSession, Ending, SessionEffect, SessionLimits};
pub use transcripts::{claude::project_name as claude_project_name, save_sessions};
pub use wire::Wire;
