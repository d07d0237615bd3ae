//! The real binary with other programs: Node, and `unshare` for a disk that can fill.

#![expect(clippy::unwrap_used, reason = "a failed step should fail its test")]

#[path = "../support/mod.rs"]
#[expect(unused_imports, reason = "this binary uses a part")]
mod support;

mod chromium;
mod claude;
mod example_console;
mod full_disk;
mod gh;
mod wine;
