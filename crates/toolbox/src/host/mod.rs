//! Tools for the host: its processes, disks, services and packages, and HTTP requests from it.

mod environment;
mod http;
mod journal;
mod nginx;
mod packages;
mod processes;
mod runner;
mod services;
mod system;
mod text;

use ac_config::Config;
use ac_protocol::{ErrorCode, Fault, job::Permission};
use ac_verb::Verb;

pub fn verbs() -> Vec<Verb> {
    let groups = [
        environment::verbs(),
        http::verbs(),
        journal::verbs(),
        nginx::verbs(),
        packages::verbs(),
        processes::verbs(),
        services::verbs(),
        system::verbs(),
    ];
    groups.into_iter().flatten().collect()
}

/// Refuses a change on a read-only machine. These tools run outside the sandbox, so they must
/// check.
fn check_may_change(config: &Config) -> Result<(), Fault> {
    if config.policy.max_permission() == Permission::ReadOnly {
        return Err(refused("this machine's `policy.max_permission` is read_only"));
    }
    Ok(())
}

fn check_network(config: &Config) -> Result<(), Fault> {
    if config.policy.network() {
        return Ok(());
    }
    Err(refused("this machine's `policy.network` is off"))
}

fn refused(message: impl Into<String>) -> Fault {
    Fault::new(ErrorCode::Policy, message)
}

fn cannot<E: std::fmt::Display>(action: &str) -> impl Fn(E) -> Fault {
    move |error| Fault::new(ErrorCode::Failed, format!("cannot {action}: {error}"))
}
