//! The legacy agent's contract: its routes, statuses and error strings, over every transport.

mod access;
mod claude;
mod desktop;
mod gh;
mod listener;
mod preflight;
mod prune;
mod publish;
mod relay;
mod repos;
mod scans;
mod transcripts;
