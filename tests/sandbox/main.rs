//! The sandbox's conformance suite. `run` beside this file runs it.
//!
//! Every test runs on each backend, through `ac-agent sandbox`. Every rule also runs with no sandbox,
//! as its control, and must pass there.

#![expect(clippy::unwrap_used, reason = "a failed step should fail its test")]
#![allow(clippy::disallowed_methods, reason = "a test knows the trees that it removes")]

#[path = "../support/mod.rs"]
#[expect(unused_imports, reason = "this binary uses a part")]
mod support;

mod files;
mod git;
mod machine;
#[cfg(target_os = "linux")]
mod network;
mod processes;
#[cfg(target_os = "linux")]
mod repositories;
mod tools;
