//! `ac-agent` lets a console run work on a machine that accepts no inbound connection.
//!
//! This crate holds the command line ([`cli`]) and the wiring of the agent's process ([`daemon`]).
//! The work is done by the libraries in `crates/`, which `docs/contributing.md` maps.

mod cli;
mod daemon;
mod verbs;

fn main() -> std::process::ExitCode {
    ac_os::process::initialize();
    cli::main()
}
