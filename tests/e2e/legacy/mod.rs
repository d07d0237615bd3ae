//! The legacy agent's contract: its routes, statuses and error strings, at every door.

mod access;
mod claude;
mod listener;
mod relay;
mod repos;
mod scans;
mod transcripts;
