//! Coding runtimes: finding them, speaking their dialects, and turning those into one set of events.
//!
//! An [`adapter`] and the [`CodingSession`] around it do no I/O. A supervisor joins them to a [`Wire`].

mod adapter;
mod briefing;
mod checkout;
mod failure;
pub mod front_matter;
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
mod wire;

pub use adapter::{ExtraDirs, SessionConfig};
pub use inventory::Inventory;
pub use probe::{initialize, sessions};
pub use runtime::{Runtime, RuntimeAccess, names};
pub use session::{CodingSession, Ending, SessionEffect, SessionLimits};
pub use wire::Wire;
