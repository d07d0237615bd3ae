//! Coding runtimes: finding them, speaking their protocols, and translating those into one set of
//! events.
//!
//! Each protocol has an `adapter`. An adapter and the [`CodingSession`] around it are state
//! machines, and a supervisor passes their messages over a [`Wire`] to the runtime's process.
//!
//! Background tasks: the daemon runs [`Inventory::follow`], and each [`Wire`] has tasks that read
//! from and write to its process.

mod adapter;
mod checkout;
mod failure;
pub mod front_matter;
mod instructions;
mod inventory;
mod lines;
mod meter;
mod presets;
pub mod prices;
mod probe;
mod protocols;
mod providers;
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
