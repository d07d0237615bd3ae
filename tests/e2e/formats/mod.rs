//! Data that earlier releases stored must open whole, and data of later ones must stay untouched.

mod assertions;
mod generator;
mod migrations;
mod newer;

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::support::{Agent, Console, World, copy_tree, read};

/// The fixture that release 3.0.0 wrote.
const FIRST_RELEASE: &str = "journal1-segments1-credential1-tokens1-console1";
const SETTINGS: &str = "policy.allow = ['agent.exec.command', 'agent.tools.schedule']";

// What every fixture holds. The old ones cannot change, so neither can these.
const MACHINE_TOKEN: &str = "acm_0000000000000000000000000000000000000000000000000000000000000000";
const MCP_TOKEN: &str = "acx_0000000000000000000000000000000000000000000000000000000000000000";
const JOB: &str = r#"{"command":["sh","-c","printf 'out\\n\\377'; echo err >&2; exit 3"]}"#;
const SCHEDULE: &str =
    r#"{"id":"yearly","when":{"cron":"0 3 1 1 *","timeZone":"UTC"},"body":{"command":["true"]}}"#;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/formats/fixtures")
}

fn stopped_console(fixture: &Path) -> Console {
    let mut console = Console::new(&[]);
    console.kill();
    fs::remove_dir_all(console.path("data")).unwrap();
    copy_tree(&fixture.join("console"), &console.path("data"));
    console
}

/// A running console and a stopped agent, each on a copy of its part of a fixture.
fn restore(fixture: &Path) -> World {
    let mut console = stopped_console(fixture);
    console.start();
    let agent = Agent::new(SETTINGS);
    restore_agent(fixture, &agent, &console.url());
    World { agent, console }
}

fn restore_agent(fixture: &Path, agent: &Agent, console_url: &str) {
    fs::create_dir_all(agent.state()).unwrap();
    copy_tree(&fixture.join("agent"), &agent.state());
    edit(&agent.state().join("credential.json"), |it| it["access"]["url"] = json!(console_url));
}

fn json_in(file: &Path) -> Value {
    serde_json::from_str(&read(file)).unwrap()
}

fn edit(file: &Path, change: impl FnOnce(&mut Value)) {
    let mut content = json_in(file);
    change(&mut content);
    fs::write(file, content.to_string()).unwrap();
}
