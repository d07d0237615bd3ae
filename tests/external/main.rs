//! The real binary with other programs, which `run` beside this file installs.

#![expect(clippy::unwrap_used, reason = "a failed step should fail its test")]
#![allow(clippy::disallowed_methods, reason = "a test knows the trees that it removes")]

#[path = "../support/mod.rs"]
#[expect(unused_imports, reason = "this binary uses a part")]
mod support;

mod agents;
mod builds;
mod channels;
mod chaos;
mod chromium;
mod claude;
mod coding;
mod confined;
mod console;
mod container;
mod conversations;
mod example_console;
mod extensions;
mod full_disk;
mod gh;
mod leftovers;
mod managers;
mod mcp;
mod ordinary_work;
mod previous;
mod replicas;
mod repositories;
mod rerun;
mod resource_limits;
mod sandbox;
mod service;
mod shipping;
mod signatures;
mod systemd;
mod toolbox;
mod up;
mod upgrades;
mod wine;
