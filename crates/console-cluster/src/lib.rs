//! What a console knows besides its storage: which machines are connected, and what has just changed.
//!
//! In an embedded console, [`connections`] and [`changes`] are all there is. On a [`Replica`] they also
//! cover the other replicas, so the console's services need not know which of the two they are in:
//!
//! - A machine's connection holds a lease in the database, without which it can write nothing.
//! - Each change goes to the others as a hint, through the database. A hint can be lost, so whoever may
//!   have missed one reads everything again.
//! - A channel or a relayed request goes straight to the replica that has its machine.

pub mod changes;
pub mod connections;
mod hints;
mod leases;
mod peers;
pub mod quota;
mod replica;
pub mod topics;

pub use replica::Replica;
