//! The MCP transport, with a client that is written by hand.

mod tokens;
mod tools;
mod transports;

use serde_json::Value;

use crate::support::{McpClient, World};

/// A machine that allows files and commands, with a folder `work` that holds `note.txt`.
fn machine(settings: &str) -> World {
    let allow = "policy.allow = ['agent.exec.command', 'agent.tools.filesystem', 'agent.tools.shell', \
                 'agent.tools.policy', 'agent.tools.schedule']";
    let world = World::with(&format!("{allow}\n{settings}"));
    world.agent.write("work/note.txt", "one\ntwo\n");
    world
}

/// A new token for `work`, and a client that has it in its URL.
fn client(world: &World, name: &str, flags: &[&str]) -> (McpClient, Value) {
    let issued = world.agent.add_token(name, &[&["--paths", "work"], flags].concat());
    (McpClient::at(&issued["local"]), issued)
}

fn note(world: &World) -> Value {
    serde_json::json!({ "path": world.agent.path("work/note.txt") })
}
