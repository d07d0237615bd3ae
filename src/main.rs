//! `ac-agent` lets a console run work on a machine that accepts no inbound connection.
//!
//! A request travels from a door through the gate to a verb. A job then runs under a supervisor
//! process of its own, and its events come back only by reading the journal. Each module imports
//! only from those listed after it here; `docs/architecture.md` explains the whole.
//!
//! [`cli`], [`daemon`], [`doors`], [`scheduler`], [`gate`], [`verbs`], [`service`], [`jobs`],
//! [`supervisor`], [`runtimes`], [`journal`], [`sandbox`], [`mask`], [`git`] and [`net`], [`config`],
//! [`os`].

mod cli;
mod config;
mod daemon;
mod doors;
#[cfg(test)]
#[path = "../protocol/tests/fuzz/mod.rs"]
mod fuzz;
mod gate;
mod git;
mod jobs;
mod journal;
mod mask;
mod net;
mod runtimes;
mod sandbox;
mod scheduler;
mod service;
mod supervisor;
mod verbs;

use ac_os as os;

fn main() -> std::process::ExitCode {
    os::process::initialize();
    cli::main()
}
