//! Extensions, with a scripted server.

mod calls;
mod faults;
mod trust;

use serde_json::{Value, json};

use crate::support::{World, read, wait_until};

const SERVER: &str = include_str!("server.sh");
const FOLDER: &str = ".config/ac-agent/extensions/demo";

/// A machine whose extension `demo` has these further lines, and is enabled and granted.
fn machine(settings: &str, manifest: &str) -> World {
    let world = World::with(settings);
    write(&world, SERVER, manifest);
    world.agent.run(&["extension", "enable", "demo"]).ok();
    world.console.cli(&["grant", "box", "agent.extension.demo"]).ok();
    world
}

fn write(world: &World, server: &str, manifest: &str) {
    world.agent.write(&format!("{FOLDER}/server.sh"), server);
    let manifest = format!("command = ['sh', 'server.sh']\n{manifest}");
    world.agent.write(&format!("{FOLDER}/extension.toml"), manifest);
}

#[track_caller]
fn text(answer: Value) -> String {
    answer["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{answer}")).into()
}

#[track_caller]
fn echo(world: &World) -> String {
    text(world.call("demo:echo", json!({ "text": "hi" })))
}

/// The servers that have started, that of `enable` first.
fn starts(world: &World) -> Vec<u32> {
    read(world.agent.path("starts")).lines().map(|pid| pid.parse().unwrap()).collect()
}

fn calls_of(world: &World, tool: &str) -> usize {
    read(world.agent.path("calls")).lines().filter(|name| *name == tool).count()
}

#[track_caller]
fn await_calls(world: &World, tool: &str, count: usize) {
    wait_until("the server to be called", || calls_of(world, tool) == count);
}
