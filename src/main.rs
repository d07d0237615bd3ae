//! `ac-agent` lets a console run work on a machine that accepts no inbound connection.
//!
//! This crate holds the command line ([`cli`]) and the wiring of the agent's process ([`daemon`]).
//! The work is done by the libraries in `crates/`, which `docs/contributing.md` maps.

mod cli;
mod daemon;
mod verbs;

/// musl's own allocator gives each large buffer back to the kernel, which halves the rate of a job's
/// output.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

fn main() -> std::process::ExitCode {
    ac_os::process::initialize();
    cli::main()
}
