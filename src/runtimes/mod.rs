//! Coding runtimes: finding them, speaking their dialects, and turning those into one set of events.
//!
//! An [`adapter`] and the [`Dialogue`] around it do no I/O. A supervisor joins them to a [`Wire`].

mod adapter;
mod briefing;
mod checkout;
mod dialects;
mod dialogue;
mod failure;
pub mod front_matter;
mod inquiry;
mod inventory;
mod lines;
mod meter;
mod presets;
pub mod prices;
mod runtime;
#[cfg(test)]
mod tests;
mod wire;

pub use adapter::{Annex, Brief};
pub use dialogue::{Act, Dialogue, Ending, Terms};
pub use inquiry::{break_in, sessions};
pub use inventory::Inventory;
pub use runtime::{Quarters, Runtime, names};
pub use wire::Wire;
