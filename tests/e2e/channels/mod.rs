//! A job's input, terminals, copies and forwarded ports.

mod copy;
mod forward;
mod stdin;
mod terminal;

use crate::support::{World, wait_until};

/// Cuts the link, kills the agent and kills the console, one after the other, with a step after each.
fn through_each_fault(world: &mut World, mut step: impl FnMut(&str)) {
    world.console.relay.cut();
    step("cut");
    world.agent.restart();
    step("agent");
    world.console.kill();
    world.console.start();
    step("console");
}

/// Waits for an entry of the owner's in the console's activity.
fn await_activity(world: &World, what: &str, part: &str) {
    wait_until(part, || {
        let entries = world.console.operator().get("activity").json();
        let has_it = |it: &serde_json::Value| {
            it["what"] == what
                && it["who"] == "owner"
                && it["detail"].as_str().unwrap().contains(part)
        };
        entries.as_array().unwrap().iter().any(has_it)
    });
}

fn random_bytes(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}
