//! A machine whose Claude Code is a stand-in that follows scripts, and the lines of those scripts.

use std::cell::Cell;

use serde_json::{Value, json};

use super::{Browser, signed_in};
use crate::{
    rerun,
    support::{Agent, CLAUDE_LOOP, Console, Origin, World, read, wait_until},
};

const SETTINGS: &str = "jobs.login_environment = false
    policy.allow = ['agent.exec.command', 'agent.git.publish']
    scans.models.m = { input = 3.0, output = 15.0 }";

pub struct Scripted {
    pub world: World,
    scripts: Cell<u32>,
}

pub fn with_scripted(test: impl FnOnce(&mut Scripted, &mut Browser)) {
    rerun::offline(|| {
        let (console, mut agent) = (Console::new(&[]), Agent::new(SETTINGS));
        agent.fake("claude", &[include_str!("scripted.sh"), CLAUDE_LOOP].concat());
        agent.fake("gh", "echo https://forge.invalid/pull/7");
        agent.home.set("PATH", format!("{}:/usr/bin:/bin", agent.path("bin").display()));
        Origin::new(&agent).clone_as("app");
        agent.enrol(&console, &console.url(), &[]).ok();
        agent.start();
        agent.await_link("connected");
        let mut page = signed_in(&console);
        test(&mut Scripted { world: World { agent, console }, scripts: Cell::new(0) }, &mut page);
    });
}

impl Scripted {
    /// Gives the next prompt that has no script this one.
    pub fn script(&self, lines: &[String]) {
        let number = self.scripts.replace(self.scripts.get() + 1);
        self.world.agent.write(&format!("turns/{number:03}"), lines.join("\n"));
    }

    /// Starts a conversation in a worktree, and waits until it has taken its script.
    pub fn start(&self, id: &str, prompt: &str, lines: &[String]) {
        self.script(lines);
        let run = "run box --detach --repo app --worktree --runtime claude --approvals ask --id";
        self.world
            .console
            .cli(&Vec::from_iter(run.split(' ').chain([id, "--prompt", prompt])))
            .ok();
        let turns = self.world.agent.path("turns");
        wait_until("the script's start", || turns.read_dir().unwrap().next().is_none());
    }

    pub fn next_turn(&self, conversation: &str, id: &str, prompt: &str, lines: &[String]) {
        self.script(lines);
        self.world
            .console
            .cli(&["continue", conversation, "--id", id, "--detach", "--prompt", prompt])
            .ok();
    }

    /// What the stand-in has been told of its requests.
    pub fn answers(&self) -> Vec<Value> {
        let path = self.world.agent.path("answers");
        let text = if path.exists() { read(path) } else { String::new() };
        let answer =
            |line| serde_json::from_str::<Value>(line).unwrap()["response"]["response"].take();
        text.lines().map(answer).collect()
    }
}

pub fn say(text: &str) -> String {
    stream(
        json!({ "type": "content_block_delta", "delta": { "type": "text_delta", "text": text } }),
    )
}

pub fn spend(tokens: u32) -> String {
    stream(
        json!({ "type": "message_start", "message": { "id": format!("m{tokens}"), "model": "m" } }),
    ) + &stream(json!({ "type": "message_delta", "usage": { "output_tokens": tokens } }))
}

pub fn tool(id: &str, name: &str, input: Value, output: &str) -> String {
    let call = json!({ "type": "tool_use", "id": id, "name": name, "input": input });
    let result = json!({ "type": "tool_result", "tool_use_id": id, "content": output });
    print(json!({ "type": "assistant", "message": { "content": [call] } }))
        + &print(json!({ "type": "user", "message": { "content": [result] } }))
}

/// Asks, and goes on without the answer.
pub fn request(name: &str, input: Value) -> String {
    let request = json!({ "subtype": "can_use_tool", "tool_name": name, "input": input });
    print(json!({ "type": "control_request", "request_id": input.to_string(), "request": request }))
}

pub fn ask(name: &str, input: Value) -> String {
    request(name, input) + "await_answer"
}

fn stream(event: Value) -> String {
    print(json!({ "type": "stream_event", "event": event }))
}

fn print(message: Value) -> String {
    format!("printf '%s\\n' '{}'\n", message.to_string().replace('\'', r"'\''"))
}
