//! The real binary, end to end. Each test is named for the behaviour that it shows.
//!
//! Most need `sh`, signals and `/proc`, and so run on Linux only.

#![expect(clippy::unwrap_used, reason = "a failed step should fail its test")]
#![allow(clippy::disallowed_methods, reason = "a test knows the trees that it removes")]

#[path = "../support/mod.rs"]
#[expect(unused_imports, reason = "this binary uses a part")]
mod support;

#[cfg(target_os = "linux")]
use support::http;

#[cfg(target_os = "linux")]
mod agents;
#[cfg(target_os = "linux")]
mod audit;
#[cfg(target_os = "linux")]
mod channels;
#[cfg(target_os = "linux")]
mod chaos;
#[cfg(target_os = "linux")]
mod coding;
#[cfg(target_os = "linux")]
mod config;

#[cfg(target_os = "linux")]
mod authorization;
#[cfg(target_os = "linux")]
mod console_api;
#[cfg(target_os = "linux")]
mod crashes;
#[cfg(target_os = "linux")]
mod delivery;
#[cfg(target_os = "linux")]
mod dialling;
#[cfg(target_os = "linux")]
mod doctor;
#[cfg(target_os = "linux")]
mod drain;
#[cfg(target_os = "linux")]
mod environment;
#[cfg(target_os = "linux")]
mod extensions;
#[cfg(target_os = "linux")]
mod fleet;
#[cfg(target_os = "linux")]
mod formats;
#[cfg(target_os = "linux")]
mod hostile_console;
#[cfg(target_os = "linux")]
mod idempotency;
#[cfg(target_os = "linux")]
mod inputs;
#[cfg(target_os = "linux")]
mod install;
#[cfg(target_os = "linux")]
mod jobs;
mod layout;
#[cfg(target_os = "linux")]
mod legacy;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(target_os = "linux")]
mod link;
#[cfg(target_os = "linux")]
mod load;
#[cfg(target_os = "linux")]
mod masking;
#[cfg(target_os = "linux")]
mod mcp;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(target_os = "linux")]
mod output;
#[cfg(target_os = "linux")]
mod pages;
#[cfg(target_os = "linux")]
mod pairing;
#[cfg(target_os = "linux")]
mod policy;
mod portable;
#[cfg(target_os = "linux")]
mod power_cuts;
#[cfg(target_os = "linux")]
mod processes;
#[cfg(target_os = "linux")]
mod profiles;
mod reference;
#[cfg(target_os = "linux")]
mod repos;
#[cfg(target_os = "linux")]
mod resources;
#[cfg(target_os = "linux")]
mod restores;
#[cfg(target_os = "linux")]
mod schedules;
#[cfg(target_os = "linux")]
mod toolbox;
#[cfg(target_os = "linux")]
mod unconfined;
#[cfg(target_os = "linux")]
mod up;
#[cfg(target_os = "linux")]
mod upgrades;
#[cfg(target_os = "linux")]
mod webhooks;
