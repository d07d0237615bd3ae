//! The real binary, end to end. Each test is named for the behaviour that it shows.

#![expect(clippy::unwrap_used, reason = "a failed step should fail its test")]

#[path = "../support/mod.rs"]
mod support;

mod chaos;
mod config;
mod console_api;
mod crashes;
mod delivery;
mod dialling;
mod gate;
mod http;
mod jobs;
mod layers;
mod legacy;
mod link;
mod pages;
mod pairing;
mod processes;
mod receipts;
mod repos;
mod restores;
mod up;
